"""A frame reduced to the mean gray levels of 8 x 8 blocks, on which camera faults are detected."""

from typing import NamedTuple

import cv2
import numpy as np

from repair_racing.core.frames import HEIGHT, WIDTH, Frame, Map

BLOCK_SIZE = 8
BLOCK_OFFSET = 4  # each block overlaps four JPEG blocks, which halves the effect of their quantization
BLOCK_ROW_COUNT = (HEIGHT - BLOCK_OFFSET) // BLOCK_SIZE
BLOCK_COLUMN_COUNT = (WIDTH - BLOCK_OFFSET) // BLOCK_SIZE
FIRST_ROAD_BLOCK_ROW = 7
FIRST_ROAD_ROW = BLOCK_OFFSET + FIRST_ROAD_BLOCK_ROW * BLOCK_SIZE  # the lower half of the frame
ROW_DIFFERENCES = np.diff(np.eye(BLOCK_ROW_COUNT + 1, dtype=np.float32), axis=0) / BLOCK_SIZE
COLUMN_DIFFERENCES = np.diff(np.eye(BLOCK_COLUMN_COUNT + 1, dtype=np.float32), axis=1) / BLOCK_SIZE


class Thumbnail(NamedTuple):
    gray: Frame  # the whole frame
    road_blocks: Map  # the blocks from `FIRST_ROAD_ROW` down, flattened
    contrast: float  # the standard deviation of all blocks, in levels


def compute_thumbnail(frame: Frame) -> Thumbnail:
    gray = cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)
    # Unlike a uint8 resize, the integral image keeps the fractions of a level that show motion in a dark scene.
    corners = cv2.integral(gray)[BLOCK_OFFSET::BLOCK_SIZE, BLOCK_OFFSET::BLOCK_SIZE].astype(np.float32)
    blocks = ROW_DIFFERENCES.dot(corners).dot(COLUMN_DIFFERENCES)  # exact, since all sums are under 2^24
    return Thumbnail(gray, blocks[FIRST_ROAD_BLOCK_ROW:].flatten(), compute_deviation(blocks))


def compute_deviation(values: np.ndarray) -> float:
    """Return the standard deviation of a single-channel array, several times faster than `numpy.std`."""
    return float(cv2.meanStdDev(values)[1].item())
