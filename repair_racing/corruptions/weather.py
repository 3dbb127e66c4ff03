"""The image-repair paper's five corruptions. At severity 1 each follows that paper's recipe.

They differ from ImageNet-C's: this fog does not depend on depth, and this snow has no flakes.
"""

from typing import cast

import cv2
import numpy as np
from numpy.typing import NDArray

from repair_racing.core.frames import Frame

GRAY_LEVELS = np.arange(256.0)
RAIN_STREAK_PX = 20
FOG_DISC_COUNT = 50
FOG_RADIUS_PX = 13
FOG_DISC = cv2.circle(np.zeros((2 * FOG_RADIUS_PX + 1,) * 2, np.uint8), (FOG_RADIUS_PX,) * 2, FOG_RADIUS_PX, 1, -1)


def map_lightness(frame: Frame, curve: NDArray[np.floating]) -> Frame:
    """Replace each 8-bit HLS lightness by its entry in `curve`, truncated to a byte."""
    hls = cv2.cvtColor(frame, cv2.COLOR_RGB2HLS)
    cv2.insertChannel(cv2.LUT(cv2.extractChannel(hls, 1), np.minimum(curve, 255).astype(np.uint8)), hls, 1)
    return cast(Frame, cv2.cvtColor(hls, cv2.COLOR_HLS2RGB))


def darken(frame: Frame, rng: np.random.Generator, severity: float) -> Frame:
    return map_lightness(frame, GRAY_LEVELS * 0.25**severity)


def add_salt_and_pepper(frame: Frame, rng: np.random.Generator, severity: float) -> Frame:
    """The paper's 5% counts channels, so about 14% of pixels change. The last row and column never do."""
    height, width = frame.shape[:2]
    pixel_count = round(0.025 * severity * frame.size)
    corrupted = frame.copy()
    channel_count = frame.size // (height * width)
    pixels = corrupted.reshape(-1).view(f"V{channel_count}")  # one element a pixel is three times faster to index
    for level in (b"\xff", b"\x00"):
        rows, columns = rng.integers(height - 1, size=pixel_count), rng.integers(width - 1, size=pixel_count)
        pixels.put(rows * width + columns, level * channel_count)
    return corrupted


def add_rain(frame: Frame, rng: np.random.Generator, severity: float) -> Frame:
    height, width = frame.shape[:2]
    streak_count = int(severity * height * width / 500)
    slant = int(rng.integers(-10, 10))
    starts = rng.integers((max(-slant, 0), 0), (width - max(slant, 0), height - RAIN_STREAK_PX), (streak_count, 2))
    streaks = (starts[:, None] + [(0, 0), (slant, RAIN_STREAK_PX)]).astype(np.int32)
    streaked = cv2.polylines(frame.copy(), list(streaks), False, (200, 200, 200))
    return map_lightness(cast(Frame, cv2.blur(streaked, (3, 3))), GRAY_LEVELS * 0.7**severity)


def add_fog(frame: Frame, rng: np.random.Generator, severity: float) -> Frame:
    """The result of blending white discs in sequence depends only on how many cover a pixel, so they are counted."""
    height, width = frame.shape[:2]
    side = len(FOG_DISC)
    disc_counts = np.zeros((height, width), np.uint8)
    for row, column in rng.integers((height - side + 1, width - side + 1), size=(FOG_DISC_COUNT, 2)).tolist():
        window = disc_counts[row : row + side, column : column + side]
        np.add(window, FOG_DISC, window)
    transmission = cv2.LUT(disc_counts, ((1 - 0.04 * severity) ** GRAY_LEVELS).astype(np.float32))
    blended = cv2.blendLinear(frame, np.full_like(frame, 255), transmission, 1 - transmission)
    return cast(Frame, cv2.blur(blended, (2, 2)))


def add_snow(frame: Frame, rng: np.random.Generator, severity: float) -> Frame:
    return map_lightness(frame, np.where(GRAY_LEVELS < 140, GRAY_LEVELS * (1 + 1.5 * severity), GRAY_LEVELS))
