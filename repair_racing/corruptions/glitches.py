"""Faults of the lens cover, the link, the codec and the color pipeline.

The detector learns them as the type `unknown`, so that it also flags types that it was not trained on.
"""

from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from repair_racing.core.frames import HEIGHT, WIDTH, Frame
from repair_racing.corruptions.blindness import pixel_grid

GRAY_LEVELS = np.arange(256)


def corrupt_levels(frame: Frame, rng: np.random.Generator) -> NDArray[Any]:
    """Posterization or solarization."""
    step, threshold = int(rng.integers(28, 90)), np.mean(frame[::8, ::8]) * rng.uniform(0.7, 1.2)
    curve = GRAY_LEVELS // step * step + rng.choice([0, step // 2])
    curve = curve if rng.random() < 0.65 else np.where(threshold > GRAY_LEVELS, GRAY_LEVELS, 255 - GRAY_LEVELS)
    return cv2.LUT(frame, curve.clip(0, 255).astype(np.uint8))


def corrupt_channel(frame: Frame, rng: np.random.Generator) -> NDArray[Any]:
    """One or two channels lose gain or gain an offset, or one is shifted horizontally."""
    channels = rng.permutation(3)
    if rng.random() < 0.2:
        shifted = frame.copy()
        shifted[..., channels[0]] = np.roll(frame[..., channels[0]], rng.integers(4, 12), 1)
        return shifted
    matrix = np.eye(3, 4)
    for channel in channels[: rng.integers(1, 3)]:
        if rng.random() < 0.7:
            matrix[channel, channel] = rng.uniform(0, 0.45)
        else:
            matrix[channel, 3] = rng.uniform(60, 150)
    return cv2.transform(frame, matrix)


def add_bands(frame: Frame, rng: np.random.Generator) -> NDArray[Any]:
    """Flicker or interference, along rows or columns."""
    axis = int(rng.random() < 0.25)
    wave = np.sin(np.arange(frame.shape[axis]) * np.exp(rng.uniform(-1.7, 1.1)) + rng.uniform(0, 6))
    wave = (wave, np.sign(wave), rng.normal(0, 0.7, wave.shape))[rng.integers(3)].astype(np.float32)
    wave = wave.reshape((1, -1, 1) if axis else (-1, 1, 1))
    banded = (
        frame + wave * rng.uniform(20, 70) if rng.random() < 0.5 else frame * (1 - (wave + 1) * rng.uniform(0.2, 0.5))
    )
    return banded.clip(0, 255).astype(np.uint8)


def shift_rows(frame: Frame, rng: np.random.Generator) -> NDArray[Any]:
    shifted, rows = frame.copy(), int(rng.choice([1, 2, 4, 8]))
    for top in range(0, HEIGHT, rows):
        shifted[top : top + rows] = np.roll(frame[top : top + rows], rng.integers(-5 - 3 * rows, 6 + 3 * rows), 1)
    return shifted


def drop_blocks(frame: Frame, rng: np.random.Generator) -> NDArray[Any]:
    corrupted, block_size, has_one_color = frame.copy(), int(rng.integers(5, 30)), rng.random() < 0.6
    color = np.full(3, rng.choice([0, 128, 255]))
    count = round(rng.uniform(0.1, 0.3) * HEIGHT * WIDTH / block_size**2)
    for top, left in rng.integers((HEIGHT - block_size, WIDTH - block_size), size=(count, 2)):
        corrupted[top : top + block_size, left : left + block_size] = (
            color if has_one_color else rng.integers(256, size=3)
        )
    return corrupted


def corrupt_blocks(frame: Frame, rng: np.random.Generator) -> NDArray[Any]:
    """A video stream that lost packets: blocks are displaced, or have the wrong level."""
    block_size = int(rng.integers(4, 17))
    grid = (HEIGHT // block_size, WIDTH // block_size)

    def sample_block_values(sigma: float, channels: int) -> NDArray[Any]:
        values = rng.normal(0, sigma, (*grid, channels)) * (rng.random((*grid, 1)) < rng.uniform(0.4, 1))
        return cv2.resize(values.astype(np.float32), (WIDTH, HEIGHT), interpolation=cv2.INTER_NEAREST)

    if rng.random() < 0.5:
        return displace_pixels(frame, sample_block_values(rng.uniform(5, 14), 2))
    return cv2.add(frame, cv2.merge([sample_block_values(rng.uniform(12, 35), 1)] * 3), dtype=cv2.CV_8U)


def displace_pixels(frame: Frame, shift_px: NDArray[Any]) -> NDArray[Any]:
    x, y = cv2.split(pixel_grid(HEIGHT, WIDTH) + shift_px)
    return cv2.remap(frame, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)


def add_ripple(frame: Frame, rng: np.random.Generator) -> NDArray[Any]:
    """A shaking camera with a rolling shutter: rows are displaced horizontally."""
    phase = np.arange(HEIGHT, dtype=np.float32)[:, None, None] * rng.uniform(0.2, 0.9) + rng.uniform(0, 6)
    return displace_pixels(frame, np.sin(phase) * np.array([rng.uniform(3, 9), rng.normal(0, 1)], np.float32))


def add_ghost(frame: Frame, rng: np.random.Generator) -> NDArray[Any]:
    """A reflection in the lens cover: a displaced copy of the frame is superimposed."""
    ghost = np.roll(frame[:: rng.choice([-1, 1])], rng.integers((12, 12), (HEIGHT - 12, WIDTH - 12)), (0, 1))
    opacity = rng.uniform(0.35, 0.5)
    return cv2.addWeighted(frame, 1 - opacity, ghost, opacity, 0)


def add_mesh(frame: Frame, rng: np.random.Generator) -> NDArray[Any]:
    """Grass, threads, scratches or a dirty film in front of the lens."""
    if rng.random() < 0.5:
        mask = np.zeros((HEIGHT, WIDTH), np.uint8)
        strands = rng.integers((-20, -20), (WIDTH + 20, HEIGHT + 20), (rng.integers(8, 30), 2, 2)).astype(np.int32)
        cv2.polylines(mask, list(strands), False, (255,), int(rng.integers(1, 4)), cv2.LINE_AA)
        opacity = mask * np.float32(rng.uniform(0.6, 1) / 255)
    else:
        rows = int(rng.integers(8, 50))
        film = cv2.resize(rng.random((rows, rows * 4 // 3), np.float32), (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC)
        opacity = np.clip((film - rng.uniform(0.2, 0.7)) * rng.uniform(2, 8), 0, rng.uniform(0.5, 1))
    color = np.clip(rng.choice([rng.uniform(0, 50), rng.uniform(170, 255)]) + rng.normal(0, 15, 3), 0, 255)
    fill = cv2.repeat(color.astype(np.uint8)[None, None], HEIGHT, WIDTH)
    return cv2.blendLinear(frame, fill, 1 - opacity, opacity)


GLITCHES: tuple[Callable[[Frame, np.random.Generator], Frame], ...] = (
    corrupt_levels,
    corrupt_channel,
    add_bands,
    shift_rows,
    drop_blocks,
    corrupt_blocks,
    add_ripple,
    add_ghost,
    add_mesh,
)
