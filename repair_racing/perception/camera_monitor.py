"""Camera faults that are detected without a network, and therefore whatever a detector was trained on."""

from typing import NamedTuple

import cv2
import numpy as np

from repair_racing.core.frames import HEIGHT, WIDTH, Frame
from repair_racing.perception.stale_view import StaleViewDetector
from repair_racing.perception.thumbnail import (
    BLOCK_COLUMN_COUNT,
    BLOCK_SIZE,
    FIRST_ROAD_ROW,
    Thumbnail,
    compute_deviation,
    compute_thumbnail,
)

SKY_ROW_COUNT = 32  # no Donkey camera sees the road in these rows

FLAT_DEVIATION = 0.8  # levels; a dim room at a quarter of its light has twice this
FLAT_DARK_RATIO = 0.15  # deviation / mean level; in a darker frame this replaces FLAT_DEVIATION, down to half of it
FLAT_UNDER_SKY_RATIO = 0.1  # deviation under the sky / contrast; darkness lowers both, and a cover only the first
FLAT_ROAD_RATIO = 0.02  # the same for the lower half alone, which a plain carpet can fill
STATIC_RATIO = 0.5  # deviation of blocks / deviation of pixels: under 0.4 for noise, and over 0.7 for a scene
SCENE_RATIO = 0.7
SCENE_ROAD_DEVIATION = 3.0  # levels
SCENE_DIFFERENCE_RATIO = 0.3  # difference between adjacent rows / contrast; 9 for white noise

# Static under a clean sky is searched in the bottom rows, which are below the horizon of any camera.
STATIC_SKIPPED_BLOCK_ROWS = 2  # of the road blocks
FIRST_STATIC_ROW = FIRST_ROAD_ROW + STATIC_SKIPPED_BLOCK_ROWS * BLOCK_SIZE
STATIC_ROAD_DIFFERENCE = 7.0  # levels between adjacent rows; 7.9 for uniform noise downscaled from 1280 x 720
STATIC_ROAD_RATIO = 0.25  # deviation of blocks / difference between adjacent rows: 0.11 for white noise
PURE_STATIC_ROAD_RATIO = 0.15  # the same, for noise with no trace of a scene
STATIC_MEDIAN_RATIO = 0.6  # median / mean difference: 0.85 for static, and lower for salt and pepper on a road
STATIC_SKY_RATIO = 0.7  # median difference between adjacent rows in the sky / in the bottom rows


class CameraStatus(NamedTuple):
    featureless: bool
    repeats: int  # number of consecutive preceding frames with identical gray levels
    stale_count: int  # number of frames since the last new view of the road
    duplicate: bool  # whether the lower half repeats that of an earlier frame, exactly or as part of a loop


class CameraMonitor:
    def __init__(self) -> None:
        self._stale_view_detector = StaleViewDetector()
        self._previous_gray = np.empty(0, np.uint8)
        self._repeats = 0

    def step(self, frame: Frame) -> CameraStatus:
        thumbnail = compute_thumbnail(frame)
        featureless = _is_featureless(thumbnail)
        detector = self._stale_view_detector
        detector.step(thumbnail, featureless)
        is_repeat = detector.duplicate and np.array_equal(thumbnail.gray, self._previous_gray)
        self._repeats = self._repeats + 1 if is_repeat else 0
        self._previous_gray = thumbnail.gray
        return CameraStatus(featureless, self._repeats, detector.stale_count, detector.duplicate)


def is_featureless(frame: Frame) -> bool:
    """Return whether the frame, or its part under the sky, is a single color or static."""
    return _is_featureless(compute_thumbnail(frame))


def _is_featureless(thumbnail: Thumbnail) -> bool:
    gray, road_blocks, contrast = thumbnail
    road_deviation = compute_deviation(road_blocks)
    upper_rows, lower_rows = gray[FIRST_STATIC_ROW::3], gray[FIRST_STATIC_ROW + 1 :: 3]
    row_difference = cv2.norm(upper_rows, lower_rows, cv2.NORM_L1) / upper_rows.size
    if road_deviation < min(FLAT_DEVIATION, FLAT_ROAD_RATIO * contrast):
        return True
    if row_difference > STATIC_ROAD_DIFFERENCE and _is_road_static(thumbnail, row_difference):
        return True
    if road_deviation > SCENE_ROAD_DEVIATION and (
        row_difference < SCENE_DIFFERENCE_RATIO * contrast or contrast > SCENE_RATIO * compute_deviation(gray)
    ):
        return False  # most frames end here
    filtered = cv2.medianBlur(gray, 3)  # removes salt and pepper
    blocks = cv2.resize(filtered, (WIDTH // BLOCK_SIZE, HEIGHT // BLOCK_SIZE), interpolation=cv2.INTER_AREA)
    block_deviation = compute_deviation(blocks)
    flat_deviation = min(max(FLAT_DARK_RATIO * cv2.mean(blocks)[0], FLAT_DEVIATION / 2), FLAT_DEVIATION)
    if block_deviation < max(flat_deviation, STATIC_RATIO * compute_deviation(filtered)):
        return True
    under_sky_deviation = compute_deviation(blocks[SKY_ROW_COUNT // BLOCK_SIZE :])
    return under_sky_deviation < min(FLAT_DEVIATION, FLAT_UNDER_SKY_RATIO * block_deviation)


def _is_road_static(thumbnail: Thumbnail, row_difference: float) -> bool:
    """Return whether the bottom rows are white noise that hides the road, or that the sky lacks.

    Sensor noise affects the sky too, and leaves the road's contrast.
    """
    gray, road_blocks, contrast = thumbnail
    deviation = compute_deviation(road_blocks[STATIC_SKIPPED_BLOCK_ROWS * BLOCK_COLUMN_COUNT :])
    if deviation > STATIC_ROAD_RATIO * row_difference:
        return False
    differences = cv2.absdiff(gray[:-1], gray[1:])
    road_median = np.median(differences[FIRST_STATIC_ROW:])
    if road_median < STATIC_MEDIAN_RATIO * row_difference:
        return False
    if deviation < min(PURE_STATIC_ROAD_RATIO * row_difference, FLAT_UNDER_SKY_RATIO * contrast):
        return True
    return bool(np.median(differences[:SKY_ROW_COUNT]) + 1 < STATIC_SKY_RATIO * road_median)
