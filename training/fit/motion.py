"""Steering estimated from image motion, as a substitute for labels at a venue.

A turn shifts the distant scene sideways shortly after the wheels move. The delay is fitted on the home recording.
"""

from collections.abc import Sequence
from itertools import pairwise

import cv2
import numpy as np
from numpy.typing import NDArray

from repair_racing.core.frames import HEIGHT, WIDTH
from repair_racing.datasets.steering_metrics import Steering, compute_correlation

DISTANT_ROWS = np.s_[: HEIGHT // 2]  # below it, the floor moves whether the car turns or not
SIZE = (WIDTH // 2, HEIGHT // 4)
FRAMES_BEFORE, FRAMES_AFTER = 2, 9  # frames around a command whose shifts predict it
MIN_FRAMES = 200
MIN_SMOOTHNESS = 0.4  # the correlation of consecutive shifts, which is near 0 for unordered images or a parked car
MIN_CORRELATION = 0.5


def measure_shifts(frames: NDArray[np.uint8]) -> NDArray[np.float64]:
    """Return how far the scene moved right since the previous frame, in pixels."""
    window = cv2.createHanningWindow(SIZE, cv2.CV_32F)
    grays = (cv2.cvtColor(frame[DISTANT_ROWS], cv2.COLOR_RGB2GRAY) for frame in frames)
    small = (cv2.resize(gray, SIZE, interpolation=cv2.INTER_AREA).astype(np.float32) for gray in grays)
    windowed = ((gray - gray.mean()) * window for gray in small)
    peaks = (cv2.phaseCorrelate(before, after) for before, after in pairwise(windowed))
    return np.array([0.0, *(2 * shift[0] if peak > 0 else 0.0 for shift, peak in peaks)])


def _build_windows(clips: Sequence[NDArray[np.uint8]]) -> NDArray[np.float64] | None:
    """Return the normalized shifts around each frame, or None if the frames are not a continuous drive."""
    shifts = np.concatenate([measure_shifts(frames) for frames in clips])
    shifts = shifts.clip(*np.quantile(shifts, [0.02, 0.98]))  # a cut in the recording gives a shift of any size
    if len(shifts) < MIN_FRAMES or (compute_correlation(shifts[:-1], shifts[1:]) or 0) < MIN_SMOOTHNESS:
        return None
    padded = np.pad(shifts / np.sqrt(np.mean(shifts**2)), (FRAMES_BEFORE, FRAMES_AFTER), "edge")
    return np.lib.stride_tricks.sliding_window_view(padded, FRAMES_BEFORE + 1 + FRAMES_AFTER)


def estimate_steering(
    source_frames: NDArray[np.uint8], source_steering: Steering, target_clips: Sequence[NDArray[np.uint8]]
) -> tuple[Steering, Steering] | None:
    """Return the steering of `source_frames` and of the concatenated `target_clips`, or None if it is unreliable."""
    source_windows, target_windows = _build_windows([source_frames]), _build_windows(target_clips)
    if source_windows is None or target_windows is None:
        return None
    ridge = 0.05 * len(source_windows) * np.eye(source_windows.shape[1])
    weights = np.linalg.solve(source_windows.T @ source_windows + ridge, source_windows.T @ source_steering)
    if (compute_correlation(source_windows @ weights, source_steering) or 0) < MIN_CORRELATION:
        return None
    return (source_windows @ weights).clip(-1, 1), (target_windows @ weights).clip(-1, 1)
