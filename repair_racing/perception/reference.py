"""The reference: frames like those that the controller was trained on, and the ways to obtain them."""

import logging
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeAlias

import cv2
import numpy as np
from numpy.typing import NDArray

from repair_racing.core.errors import UserError
from repair_racing.core.file_io import expand_user_path
from repair_racing.core.frames import HEIGHT, SHAPE, WIDTH, Frame, convert_to_frame
from repair_racing.inference import Runtime, find_model
from repair_racing.perception.camera_monitor import is_featureless
from repair_racing.perception.detector import Detector, find_detector
from repair_racing.perception.reference_database import find_training_tubs
from repair_racing.perception.reference_file import is_reference_file, read_reference_file, write_reference_file
from repair_racing.sources import Recording, open_recording

REFERENCE_FILE_NAME = "reference.zip"
MIN_FRAMES = 20
MAX_FRAMES = 240
MAX_VENUE_FRAMES = 120
CANDIDATE_COUNT = 360  # frames that are decoded from a source of any length
BLOCK_PX = 8
STATIONARY_CHANGE = 0.06  # in standard deviations of the block image, for 90% of its blocks
STATIONARY, COVERED = "from a parked car", "from a covered lens"

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Reference:
    frames: NDArray[np.uint8] = field(repr=False)  # count x height x width x 3, in time order
    source: str
    excluded: Counter[str] = field(default_factory=Counter)  # sampled frames that were unusable, by cause
    # Frames that the gate must flag even if they are close to `frames`: those of `fit --venue`.
    venue_frames: NDArray[np.uint8] = field(default_factory=lambda: np.empty((0, *SHAPE), np.uint8), repr=False)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a reference file atomically."""
        write_reference_file(expand_user_path(path), self.frames, self.venue_frames, self.source)

    def describe(self) -> str:
        excluded = f" (excluded: {_format_counts(self.excluded)})" if self.excluded else ""
        return f"{len(self.frames)} frames from {self.source}{excluded}"


Frames: TypeAlias = Sequence[Frame] | NDArray[np.uint8]
ReferenceSource: TypeAlias = str | os.PathLike[str] | Frames | Reference | None


def load_reference(
    reference: ReferenceSource = "auto", models: str | Path | None = None, controller: object = None
) -> Reference | None:
    """Resolve "auto", "none", the path of a recording or a reference file, or frames, and log the choice.

    "auto" takes the reference file in `models`, then the tubs that donkeycar lists for the pilot `controller`.
    """
    if reference is None or isinstance(reference, Reference):
        return reference
    if isinstance(reference, str) and reference in ("auto", "none"):
        loaded = _find_reference(models, controller) if reference == "auto" else None
    elif isinstance(reference, str | os.PathLike):
        if not os.fspath(reference):
            raise UserError("reference='' is empty; give auto, none, a recording or a reference file")
        loaded = _read_path(expand_user_path(reference))
    else:
        loaded = create_reference(reference)
    log.info("reference: %s", loaded.describe() if loaded else "none")
    return loaded


def create_reference(frames: Frames, source: str = "the given frames", venue_frames: Frames = ()) -> Reference:
    """Sample `frames`, which are in time order and of any size."""
    if isinstance(frames, np.ndarray) and frames.ndim == 3 and frames.shape[2] in (3, 4):
        frames = frames[None]  # one color image, not a stack of gray images
    try:
        candidates = [convert_to_frame(frames[index]) for index in _sample_indices(len(frames), CANDIDATE_COUNT)]
    except (TypeError, ValueError, KeyError) as error:
        raise UserError(
            f"reference of type {type(frames).__name__} is not a path or a sequence of frames: {error}"
        ) from error
    venue_sample = [convert_to_frame(venue_frames[i]) for i in _sample_indices(len(venue_frames), MAX_VENUE_FRAMES)]
    return replace(
        _select_frames(candidates, source), venue_frames=np.array(venue_sample, np.uint8).reshape(-1, *SHAPE)
    )


def _find_reference(models: str | Path | None, controller: object) -> Reference | None:
    if models and (path := expand_user_path(models) / REFERENCE_FILE_NAME).exists():
        return _read_path(path)
    pilot = find_model(controller, models) if isinstance(controller, str | Path) else None
    try:
        tubs = find_training_tubs(pilot) if pilot and pilot.exists() else []
        return sample_recordings([open_recording(tub) for tub in tubs]) if tubs else None
    except UserError as error:  # the user did not name these files, so they must not prevent a start
        log.warning("no reference for the pilot %s: %s", pilot, error)
        return None


def _read_path(path: Path) -> Reference:
    if not path.exists():
        raise UserError(f"reference {path} does not exist; give auto, none, a recording or a reference file")
    if (path / REFERENCE_FILE_NAME).is_file():
        path /= REFERENCE_FILE_NAME
    if not is_reference_file(path):
        return sample_recordings([open_recording(path)])
    frames, venue_frames, source = read_reference_file(path, range(MIN_FRAMES, MAX_FRAMES + 1))
    return Reference(frames, f"{path}, sampled from {source}", venue_frames=venue_frames)


def sample_recordings(recordings: Sequence[Recording], end_fraction: float = 1.0) -> Reference:
    """Create a reference from the part of each recording before `end_fraction`."""
    weights = np.sqrt([len(recording) for recording in recordings])  # a short tub may hold another lighting condition
    candidates = [
        record.frame
        for recording, count in zip(recordings, np.ceil(CANDIDATE_COUNT * weights / weights.sum()), strict=True)
        for record in recording.take(_sample_indices(round(len(recording) * end_fraction), int(count)))
    ]
    return _select_frames(candidates, ", ".join(str(recording.path) for recording in recordings))


def _select_frames(candidates: Iterable[Frame], source: str) -> Reference:
    detector = Detector(find_detector(None), Runtime(provider="cpu"))
    frames: list[Frame] = []
    excluded: Counter[str] = Counter()
    for frame in candidates:
        if is_featureless(frame) or detector(frame).probabilities["covered"] >= 0.5:
            excluded[COVERED] += 1
        elif frames and _is_same_view(frame, frames[-1]):
            excluded[STATIONARY] += 1
        else:
            frames.append(frame)
    if len(frames) < MIN_FRAMES:
        causes = f" ({_format_counts(excluded)})" if excluded else ""
        raise UserError(
            f"too few usable frames in the reference, {source}: {len(frames)} of {len(frames) + excluded.total()}"
            f"{causes}; give {MIN_FRAMES} or more that were recorded while driving, best a full lap"
        )
    return Reference(np.stack([frames[index] for index in _sample_indices(len(frames), MAX_FRAMES)]), source, excluded)


def _is_same_view(frame: Frame, previous: Frame) -> bool:
    """Compare block averages, so that sensor noise, exposure drift and a passer-by do not count as motion."""
    size = (WIDTH // BLOCK_PX, HEIGHT // BLOCK_PX)
    grays = (cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype(np.float32) for image in (frame, previous))
    blocks = (cv2.resize(gray, size, interpolation=cv2.INTER_AREA).ravel() for gray in grays)
    first, second = ((values - values.mean()) / (values.std() + 1e-6) for values in blocks)
    return bool(np.mean(np.abs(first - second) < STATIONARY_CHANGE) >= 0.9)


def _sample_indices(length: int, max_count: int) -> list[int]:
    indices: list[int] = np.linspace(0, length - 1, min(length, max_count)).round().astype(int).tolist()
    return indices


def _format_counts(counts: Counter[str]) -> str:
    return ", ".join(f"{count} {cause}" for cause, count in counts.most_common())
