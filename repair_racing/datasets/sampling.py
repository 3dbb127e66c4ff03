"""Samples frames and steering labels from a part of a recording."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from repair_racing.core.errors import UserError
from repair_racing.core.frames import SHAPE
from repair_racing.sources import Recording


class FrameSample(NamedTuple):
    frames: NDArray[np.uint8]  # count x height x width x 3, in time order
    labels: NDArray[np.float64]  # the recorded steering; NaN where there is none


def sample_indices(length: int, count: int, start: float = 0.0, end: float = 1.0, clip_length: int = 1) -> list[int]:
    """Return up to `count` ascending indices, in evenly spaced clips, between the fractions `start` and `end`."""
    first, last = start * (length - 1), end * (length - 1)
    if count > round(last) - round(first):
        return list(range(round(first), round(last) + 1)) if length else []
    clip_indices, offsets = np.divmod(np.arange(count), clip_length)
    clip_starts = np.linspace(first, last - count + 1, clip_indices[-1] + 1) + clip_length * np.unique(clip_indices)
    indices: list[int] = np.unique(clip_starts.round().astype(int)[clip_indices] + offsets).clip(0, length - 1).tolist()
    return indices


def read_frames(
    recording: Recording, count: int, start: float = 0.0, end: float = 1.0, clip_length: int = 1
) -> FrameSample:
    indices = sample_indices(len(recording), count, start, end, clip_length)
    frames, labels = np.empty((len(indices), *SHAPE), np.uint8), []
    for index, record in enumerate(recording.take(indices)):
        frames[index] = record.frame
        labels.append(record.steering)
    if not labels:
        raise UserError(f"{recording.path} has no readable frame; give a tub, video, bag or image directory")
    return FrameSample(frames[: len(labels)], np.array(labels, float))


def read_labeled_frames(recording: Recording, count: int, start: float, end: float = 1.0) -> FrameSample:
    """Like `read_frames`, without the frames that have no label. Accuracy is undefined unless the labels vary."""
    frames, labels = read_frames(recording, count, start, end)
    is_labeled = np.isfinite(labels)
    if not is_labeled.any():
        raise UserError(f"{recording.path} has no steering labels; give a tub that was recorded while driving")
    if not np.ptp(labels[is_labeled]):
        raise UserError(
            f"{recording.path} has constant steering from start={start:g} on; lower --start, or give a tub with turns"
        )
    return FrameSample(frames[is_labeled], labels[is_labeled])
