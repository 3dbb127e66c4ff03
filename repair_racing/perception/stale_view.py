"""Detects that the camera shows no new view of the road: it is frozen or loops, or the car does not move.

Only the lower half of the frame is compared, so a live sky or a clock does not hide a stale road. Each frame is
compared with the last new view, not with the previous frame, so the changes of a slow car add up.

This runs between two networks, on cold caches, where each distinct library function costs more than its arithmetic.
"""

import math

import numpy as np

from repair_racing.core.frames import Map
from repair_racing.perception.thumbnail import BLOCK_COLUMN_COUNT, Thumbnail

# A block has changed if it differs by more than the tolerance, which grows with the frame's contrast. In a dark scene
# the tolerance is under the noise, so a moving car is not taken for a frozen camera.
TOLERANCE_PER_CONTRAST = 0.05
MIN_CONTRAST = 1.5  # levels; the tolerance is 0 up to here
MAX_TOLERANCE = 1.4  # levels; above noise of sigma 5, and above JPEG at quality 30
MAX_CHANGED_FRACTION = 0.25  # of the blocks; allows for an overlay
CLIPPED_LEVEL = 250  # a block that glare has saturated cannot change, so it is no evidence of a stale view
HYSTERESIS_AFTER = 10  # stale frames, after which the tolerance is multiplied by HYSTERESIS
HYSTERESIS = 1.6  # it also applies to a single frame between matches of one view, such as a coarse JPEG encoding

# Earlier views are searched by the upper four rows of road blocks, since overlays lie along the edges of a frame.
BAND_LENGTH = 4 * BLOCK_COLUMN_COUNT
EXACT_HISTORY_LENGTH = 36_000  # frames (30 minutes at 20 Hz): the longest loop of identical pixels
VIEW_HISTORY_LENGTH = 6_000  # new views (5 minutes or more): the longest loop with noise
SHORT_LOOP_LENGTH = 10  # new views; a match with an older view can also be the next lap in a simulator
MAX_REPLAY_DISTANCE = 0.7  # levels
MAX_REPLAY_STEP = 3  # views
MAX_REPLAY_PAUSE = 15  # frames
MIN_JUMP = 2.0  # tolerances
MIN_LOOP_SWITCHES = 2  # switches between stored views, with no new view among them; a car at rest shows one view
MAX_LOOP_STALE_COUNT = 30  # a moving car has stopped by then; a parked one under flickering light must be able to start
KEY_SIZE = 8
KEY_PROJECTION = np.random.default_rng(0).standard_normal((KEY_SIZE, BAND_LENGTH), np.float32)
KEY_PROJECTION -= KEY_PROJECTION.mean(axis=1, keepdims=True)  # small keys keep their precision in float32


class StaleViewDetector:
    """Time per frame and memory are bounded by the two history lengths."""

    def __init__(self, anchor_tolerance_factor: float = 1.0) -> None:
        self._anchor_tolerance_factor = anchor_tolerance_factor
        self.stale_count = 0  # number of frames since the last new view
        self.duplicate = False  # whether the last frame repeats an earlier one, exactly or as part of a loop
        self._hashes: set[int] = set()
        self._older_hashes: set[int] = set()
        self._history = _ViewHistory()
        self._anchor_index = -1  # of the view that the previous frame showed
        self._anchor_frame_count = 0
        self._switch_count = 0  # changes of the anchor since the last new view
        self._allows_outlier = False  # whether the previous frame matched the anchor
        self._previous_blocks = np.empty(0, np.float32)

    def step(self, thumbnail: Thumbnail, featureless: bool = False) -> None:
        """Update `stale_count` and `duplicate`. A featureless frame, such as a black one, is never a new view."""
        blocks = thumbnail.road_blocks
        self.duplicate = self._record_hash(hash(blocks.tobytes()))
        self.stale_count += 1
        if featureless or self.duplicate:
            return
        key = KEY_PROJECTION.dot(blocks[:BAND_LENGTH])
        tolerance = min(TOLERANCE_PER_CONTRAST * max(thumbnail.contrast - MIN_CONTRAST, 0), MAX_TOLERANCE)
        if self._history.count and self._match_view(blocks, key, tolerance):
            self.duplicate = self._switch_count >= MIN_LOOP_SWITCHES and self.stale_count <= MAX_LOOP_STALE_COUNT
        else:
            if self.stale_count == 2 and not self._history.is_recent(self._anchor_index):
                # A single match with an old view was a coincidence. A gap in the history would look like a jump.
                self._history.append(self._previous_blocks, KEY_PROJECTION.dot(self._previous_blocks[:BAND_LENGTH]))
            self._anchor_index = self._history.append(blocks, key)
            self.stale_count = self._anchor_frame_count = self._switch_count = 0
        self._previous_blocks = blocks

    def _record_hash(self, digest: int) -> bool:
        """Return whether `digest` was recorded before."""
        seen = digest in self._hashes or digest in self._older_hashes
        if len(self._hashes) >= EXACT_HISTORY_LENGTH:
            self._older_hashes, self._hashes = self._hashes, set()
        self._hashes.add(digest)
        return seen

    def _match_view(self, blocks: Map, key: Map, tolerance: float) -> bool:
        """Return whether `blocks` shows a stored view, which then becomes the anchor."""
        history = self._history
        hysteresis = HYSTERESIS if self.stale_count > HYSTERESIS_AFTER else 1.0
        anchor_tolerance = tolerance * max(hysteresis, self._anchor_tolerance_factor)
        change = self._compute_anchor_change(blocks, anchor_tolerance)
        allows_outlier, self._allows_outlier = self._allows_outlier, change <= anchor_tolerance
        if change <= anchor_tolerance:
            self._anchor_frame_count += 1
            # A replay advances. Otherwise the car is at rest where it drove before, and must be able to start.
            return history.is_recent(self._anchor_index) or self._anchor_frame_count <= MAX_REPLAY_PAUSE

        index = history.find_nearest(key)
        distance = _compute_distance(blocks, history[index])
        if history.is_recent(index):
            matches = distance <= tolerance * hysteresis
        else:
            matches = distance <= min(tolerance, MAX_REPLAY_DISTANCE) * hysteresis and self._is_replay(index, tolerance)
        if matches and _compute_change(blocks, history[index]) <= tolerance * hysteresis:
            self._anchor_index, self._anchor_frame_count = index, 0
            self._switch_count += 1
            return True
        return allows_outlier and change <= tolerance * HYSTERESIS

    def _compute_anchor_change(self, blocks: Map, tolerance: float) -> float:
        """Compare directly, and if the change exceeds `tolerance`, after compensating for a change of exposure."""
        anchor = self._history[self._anchor_index]
        if (change := _compute_change(blocks, anchor)) <= tolerance:
            return change
        exposure_ratio = float(blocks.dot(anchor)) / (float(anchor.dot(anchor)) + 1e-6)
        return min(change, _compute_change(blocks, exposure_ratio * anchor))

    def _is_replay(self, index: int, tolerance: float) -> bool:
        """A loop jumps back and then follows the stored order. A car approaches a pose of its last lap gradually."""
        history = self._history
        if self._anchor_index != history.count - 1:
            return index <= self._anchor_index + MAX_REPLAY_STEP
        approach = range(max(index - SHORT_LOOP_LENGTH, history.first_index), index + 1)
        return all(_compute_distance(self._previous_blocks, history[i]) > MIN_JUMP * tolerance for i in approach)


class _ViewHistory:
    """A ring buffer of views, indexed from the start of the stream and searched by their keys."""

    def __init__(self) -> None:
        self.count = 0
        self._views: dict[int, Map] = {}
        self._keys = np.empty((VIEW_HISTORY_LENGTH, KEY_SIZE), np.float32)
        self._half_norms = np.empty(VIEW_HISTORY_LENGTH, np.float32)

    def __getitem__(self, index: int) -> Map:
        return self._views[index % VIEW_HISTORY_LENGTH]

    @property
    def first_index(self) -> int:
        return max(self.count - VIEW_HISTORY_LENGTH, 0)

    def is_recent(self, index: int) -> bool:
        return self.count - index <= SHORT_LOOP_LENGTH

    def append(self, blocks: Map, key: Map) -> int:
        """Store a view, and return its index."""
        slot = self.count % VIEW_HISTORY_LENGTH
        self._views[slot], self._keys[slot], self._half_norms[slot] = blocks, key, key.dot(key) / 2
        self.count += 1
        return self.count - 1

    def find_nearest(self, key: Map) -> int:
        """Return the index of the view whose key has the least Euclidean distance from `key`."""
        slot = int((self._half_norms[: self.count] - self._keys[: self.count].dot(key)).argmin())
        return self.count - 1 - (self.count - 1 - slot) % VIEW_HISTORY_LENGTH


def _compute_change(blocks: Map, view: Map) -> float:
    """Return the difference in levels that at most `MAX_CHANGED_FRACTION` of the unclipped blocks exceed."""
    differences = abs(blocks - view)
    differences.sort()
    return float(differences[-1 - int(MAX_CHANGED_FRACTION * np.count_nonzero(view < CLIPPED_LEVEL))])


def _compute_distance(blocks: Map, view: Map) -> float:
    """Return the RMS difference over the band, which a small change of pose raises far more than noise does."""
    difference = blocks[:BAND_LENGTH] - view[:BAND_LENGTH]
    return math.sqrt(float(difference.dot(difference)) / BAND_LENGTH)
