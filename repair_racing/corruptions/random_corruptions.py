"""Corruptions of single frames at random strengths, so that training generalizes to types that it does not contain."""

from collections.abc import Callable
from typing import Any, cast

import cv2
import numpy as np
from numpy.typing import NDArray

from repair_racing.core.camera_model import estimate_ground_depth_m
from repair_racing.core.frames import HEIGHT, SHAPE, WIDTH, Frame, Map
from repair_racing.corruptions.domain_randomization import compress_jpeg
from repair_racing.corruptions.gaussian_noise import add_gaussian_noise, sample_noise

Pixels = NDArray[Any]
Corruption = Callable[[Frame, np.random.Generator, Map], Pixels]
GRAY_LEVELS = np.arange(256, dtype=np.float32)[:, None] / 255


def apply_curve(frame: Frame, levels: Pixels) -> Frame:
    """Map each channel through a column of `levels`, which runs from 0 to 1."""
    table = (np.broadcast_to(levels, (256, 3)) * 255 + 0.5).clip(0, 255).astype(np.uint8)
    return cast(Frame, cv2.LUT(frame, np.ascontiguousarray(table[None])))


def sample_smooth_field(rng: np.random.Generator) -> Pixels:
    """A smooth random map from 0 to 1, with detail at a random scale."""
    rows = int(rng.choice([2, 3, 5, 9]))
    coarse = cv2.resize(rng.random((rows, rows + 1), np.float32), (40, 30), interpolation=cv2.INTER_CUBIC)
    coarse += rng.uniform(0, 0.2) * cv2.resize(rng.random((12, 16), np.float32), (40, 30))
    return cv2.resize((coarse - coarse.min()) / np.ptp(coarse), (WIDTH, HEIGHT))


def blend_color(frame: Frame, color: Pixels, opacity: Pixels) -> Pixels:
    opacity = opacity.astype(np.float32)
    fill = cv2.add(np.zeros_like(frame), (*color.clip(0, 255).tolist(), 0.0))
    return cv2.blendLinear(frame, fill, 1 - opacity, opacity)


def change_exposure(frame: Frame, rng: np.random.Generator, _: Map) -> Pixels:
    darker = rng.random() < 0.55
    if rng.random() < 0.3:
        return apply_curve(frame, GRAY_LEVELS ** (rng.uniform(1.5, 3) if darker else rng.uniform(0.3, 0.65)))
    if rng.random() < 0.25:
        return apply_curve(frame, GRAY_LEVELS + (-rng.uniform(0.12, 0.3) if darker else rng.uniform(0.15, 0.45)))
    return apply_curve(frame, GRAY_LEVELS * (rng.uniform(0.12, 0.55) if darker else rng.uniform(1.5, 2.8)))


def change_contrast(frame: Frame, rng: np.random.Generator, _: Map) -> Pixels:
    pivot = np.array(cv2.mean(frame)[:3]) / 255 if rng.random() < 0.6 else rng.uniform(0.3, 0.7)
    return apply_curve(frame, (GRAY_LEVELS - pivot) * (rng.uniform(0.15, 0.6) if rng.random() < 0.85 else 1.8) + pivot)


def add_color_cast(frame: Frame, rng: np.random.Generator, _: Map) -> Pixels:
    direction = rng.normal(size=3)
    direction -= direction.mean()
    direction *= rng.uniform(0.2, 0.6) / np.abs(direction).max()
    return apply_curve(frame, GRAY_LEVELS * (1 + direction) if rng.random() < 0.7 else GRAY_LEVELS + 0.45 * direction)


def add_veil(frame: Frame, rng: np.random.Generator, depth_m: Map) -> Pixels:
    shape = sample_smooth_field(rng) if rng.random() < 0.7 else 1 - np.exp(-depth_m * np.float32(rng.uniform(0.2, 1.2)))
    thickest = rng.uniform(0.35, 0.85)
    thinnest = thickest * rng.random() ** 1.5
    color = rng.uniform(130, 255) + rng.normal(0, rng.choice([2, 20]), 3)
    return blend_color(frame, color, thinnest + (thickest - thinnest) * shape)


def add_uneven_light(frame: Frame, rng: np.random.Generator, _: Map) -> Pixels:
    """A glare spot, a vignette or a broad shadow."""
    if rng.random() < 0.3:
        return blend_color(frame, np.zeros(3), rng.uniform(0.5, 0.85) * sample_smooth_field(rng))
    glare = rng.random() < 0.6
    column, row = (rng.uniform(0, WIDTH), rng.uniform(0, 0.7 * HEIGHT)) if glare else (WIDTH / 2, HEIGHT / 2)
    extent_px = rng.uniform(25, 75) if glare else rng.uniform(50, 90)
    spot = np.outer(
        *(np.exp(-(((np.arange(size) - center) / extent_px) ** 2)) for size, center in ((HEIGHT, row), (WIDTH, column)))
    )
    if glare:
        return blend_color(frame, 255 - rng.uniform(0, 1) * np.array([0, 15, 50]), rng.uniform(0.6, 1) * spot)
    return blend_color(frame, np.zeros(3), rng.uniform(0.6, 0.95) * (1 - spot))


def add_noise(frame: Frame, rng: np.random.Generator, _: Map) -> Pixels:
    grain = sample_noise(SHAPE, rng, bank_frame_count=8)
    if rng.random() < 0.3:
        grain = cv2.merge([grain[..., 0]] * 3)
    if rng.random() < 0.2:  # impulses
        threshold = rng.uniform(1.3, 2.4)
        return np.where(grain > threshold, np.uint8(255), np.where(grain < -threshold, np.uint8(0), frame))
    if rng.random() < 0.3:  # shot noise grows with the light
        grain = grain * np.sqrt(frame * np.float32(1 / 128))
    return add_gaussian_noise(frame, grain, rng.uniform(8, 50))


def add_blur(frame: Frame, rng: np.random.Generator, _: Map) -> Pixels:
    if rng.random() < 0.5:
        return cv2.GaussianBlur(frame, (0, 0), rng.uniform(0.9, 2.8))
    half_length, angle = rng.uniform(2, 5), rng.normal(0, 0.8)
    x, y = round(half_length * np.cos(angle)), round(half_length * np.sin(angle))
    streak = cv2.line(np.zeros((11, 11), np.float32), (5 - x, 5 - y), (5 + x, 5 + y), (1.0,))
    return cv2.filter2D(frame, -1, streak / streak.sum())


def compress_strongly(frame: Frame, rng: np.random.Generator, _: Map) -> Pixels:
    return compress_jpeg(frame, int(rng.integers(4, 18)))


def add_marks(frame: Frame, rng: np.random.Generator, _: Map) -> Pixels:
    """Streaks, specks or blobs of one color, on the lens or in the air."""
    mask = np.zeros((HEIGHT, WIDTH), np.uint8)
    has_streaks, has_blobs = rng.random() < 0.4, rng.random() < 0.45
    count, radius = (rng.integers(2, 12), 12) if has_blobs and not has_streaks else (rng.integers(25, 140), 2)
    extent_px = np.array([rng.normal(0, 6), rng.uniform(5, 22)]) if has_streaks else np.zeros(2)
    starts = rng.uniform((0, -10), (WIDTH, HEIGHT), (count, 2))
    ends = starts + extent_px * rng.uniform(0.6, 1.2, (count, 1)) + rng.normal(0, radius / 4, (count, 2))
    widths = np.ones(count, int) if has_streaks else rng.integers(1 + radius // 3, 2 * radius, count)
    for start, end, width in zip(starts.astype(int).tolist(), ends.astype(int).tolist(), widths.tolist(), strict=True):
        cv2.line(mask, start, end, (255,), width)
    soft = cv2.GaussianBlur(mask, (0, 0), rng.uniform(0.3, 0.4 + radius / 6))
    color = (
        rng.uniform(180, 255) + rng.normal(0, 5, 3) if rng.random() < 0.6 else rng.random() * np.array([110, 80, 55])
    )
    return blend_color(frame, color, soft * np.float32(rng.uniform(0.5, 1) / 255))


# In the order in which they act on the light: the scene, the air, the lens, the sensor, the codec.
RANDOM_CORRUPTIONS: dict[str, tuple[Corruption, float]] = {
    "uneven_light": (add_uneven_light, 1.0),
    "veil": (add_veil, 2.0),
    "marks": (add_marks, 1.5),
    "blur": (add_blur, 1.0),
    "contrast": (change_contrast, 1.0),
    "color_cast": (add_color_cast, 1.5),
    "exposure": (change_exposure, 2.0),
    "noise": (add_noise, 1.5),
    "compression": (compress_strongly, 0.5),
}


def apply_random_corruption(frame: Frame, rng: np.random.Generator, depth_m: Map | None = None) -> Frame:
    """Apply one, two or three types, each at a random strength."""
    weights = np.array([weight for _, weight in RANDOM_CORRUPTIONS.values()])
    count = rng.choice([1, 2, 3], p=[0.65, 0.28, 0.07])
    selected_names = rng.choice(list(RANDOM_CORRUPTIONS), count, replace=False, p=weights / weights.sum())
    for name, (corruption, _) in RANDOM_CORRUPTIONS.items():
        if name in selected_names:
            frame = np.ascontiguousarray(
                corruption(frame, rng, estimate_ground_depth_m() if depth_m is None else depth_m)
            )
    return frame


def jitter_color(frame: Frame, rng: np.random.Generator) -> Frame:
    """Vary hue, saturation, gain and black level within the range of working cameras. The result counts as clean."""
    gray = np.full((3, 3), 1 / 3)
    hues = np.eye(3)[rng.permutation(3)] if rng.random() < 0.3 else np.eye(3)
    mixing = (gray + rng.uniform(0.6, 1.2) * (hues - gray)) * rng.uniform(0.85, 1.15) * rng.normal(1, 0.02, (3, 1))
    return cast(Frame, cv2.transform(frame, np.hstack([mixing, np.full((3, 1), rng.uniform(-8, 8))])))
