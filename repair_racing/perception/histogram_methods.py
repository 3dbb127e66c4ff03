"""Two baselines that correct contrast and color with no network."""

from collections import deque
from collections.abc import Iterable
from typing import cast

import cv2
import numpy as np

from repair_racing.core.frames import Frame

CLAHE_CLIP_LIMIT = 4.0
CLAHE_TILE_COUNT = (2, 2)  # finer grids, such as the usual 8 x 8, changed the steering of Donkey pilots more
WINDOW_LENGTH = 16  # frames; the histogram of a single frame depends too much on its content
GRAY_LEVELS = np.arange(256)


def apply_clahe(frame: Frame) -> Frame:
    """Apply contrast-limited adaptive histogram equalization to the lightness channel."""
    lab = cv2.cvtColor(frame, cv2.COLOR_RGB2LAB)
    lab[..., 0] = cv2.createCLAHE(CLAHE_CLIP_LIMIT, CLAHE_TILE_COUNT).apply(lab[..., 0])
    return cast(Frame, cv2.cvtColor(lab, cv2.COLOR_LAB2RGB))


class HistogramMatcher:
    """Maps each channel so that its histogram over the last `WINDOW_LENGTH` frames equals the reference's."""

    def __init__(self, reference_frames: Iterable[Frame]) -> None:
        self._reference_quantiles = _compute_quantiles(map(_compute_histograms, reference_frames))
        self._window: deque[np.ndarray] = deque(maxlen=WINDOW_LENGTH)

    def __call__(self, frame: Frame) -> Frame:
        self._window.append(_compute_histograms(frame))
        channels = zip(_compute_quantiles(self._window), self._reference_quantiles, strict=True)
        table = np.stack([np.interp(source, target, GRAY_LEVELS) for source, target in channels], axis=-1)
        return cast(Frame, cv2.LUT(frame, np.rint(table).astype(np.uint8)[None]))

    def observe(self, frame: Frame) -> None:
        """A frame that needs no repair ends the corruption that the window describes."""
        self.reset()

    def reset(self) -> None:
        self._window.clear()


def _compute_histograms(frame: Frame) -> np.ndarray:
    return np.stack([cv2.calcHist([frame], [channel], None, [256], [0, 256]).ravel() for channel in range(3)])


def _compute_quantiles(histograms: Iterable[np.ndarray]) -> np.ndarray:
    """Return the mid-rank of each level in each channel, from 0 to 1."""
    counts = np.sum(list(histograms), axis=0, dtype=np.float64)
    return cast(np.ndarray, (counts.cumsum(axis=1) - counts / 2) / counts.sum(axis=1, keepdims=True))
