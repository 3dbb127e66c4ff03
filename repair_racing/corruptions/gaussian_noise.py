"""Additive Gaussian noise, for every corruption that uses it."""

from functools import lru_cache
from typing import cast

import cv2
import numpy as np
from numpy.typing import NDArray

from repair_racing.core.frames import Frame


@lru_cache(maxsize=4)
def get_noise_bank(value_count: int) -> NDArray[np.float32]:
    """Return `value_count` fixed standard normal values. The array is shared and read-only."""
    bank = np.random.default_rng(0).standard_normal(value_count, np.float32)
    bank.flags.writeable = False
    return bank


def sample_noise(shape: tuple[int, ...], rng: np.random.Generator, bank_frame_count: int = 16) -> NDArray[np.float32]:
    """Return a random window of a bank `bank_frame_count` times the size of `shape`: ten times faster than a draw."""
    size = int(np.prod(shape))
    start = rng.integers((bank_frame_count - 1) * size)
    return get_noise_bank(bank_frame_count * size)[start : start + size].reshape(shape)


def add_gaussian_noise(frame: Frame, noise: NDArray[np.float32], sigma: float) -> Frame:
    """Return `frame + sigma * noise`, rounded and saturated. `noise` is standard normal, in the shape of `frame`."""
    return cast(Frame, cv2.addWeighted(frame, 1, noise, sigma, 0, dtype=cv2.CV_8U))
