"""Faults at the camera: too much light, sensor noise, and objects on the lens."""

from typing import Any, cast

import cv2
import numpy as np
from numpy.typing import NDArray

from repair_racing.core.frames import Frame, Map
from repair_racing.corruptions.gaussian_noise import add_gaussian_noise


def add_overexposure(frame: Frame, rng: np.random.Generator, severity: float) -> Frame:
    """Severity 1 is a gain of 3 and slight glare."""
    return cast(Frame, cv2.convertScaleAbs(frame, alpha=3.0**severity, beta=20 * severity))


def add_noise(frame: Frame, rng: np.random.Generator, severity: float) -> Frame:
    """Gaussian, with a standard deviation of 25 levels at severity 1."""
    return add_gaussian_noise(frame, rng.standard_normal(frame.shape, np.float32), 25 * severity)


def create_occlusion(frame: Frame, rng: np.random.Generator, fraction: float) -> tuple[Frame, Map]:
    """Return the frame with a soft-edged blob over about `fraction` of it, and the blob's opacity."""
    height, width = frame.shape[:2]
    field = cv2.resize(rng.random((3, 4), np.float32), (width, height), interpolation=cv2.INTER_CUBIC)
    edge_level = np.quantile(field[::4, ::4], 1 - fraction) if fraction < 1 else field.min() - 1
    opacity = np.clip((field - np.float32(edge_level)) * rng.uniform(8, 60) + 0.5, 0, 1)
    color = rng.uniform(0, 110) * np.array([1, rng.uniform(0.5, 1), rng.uniform(0.3, 1)])
    blob = np.tile(color.astype(np.uint8), (height, width, 1))
    return cast(Frame, cv2.blendLinear(blob, frame, opacity, 1 - opacity)), opacity


def add_occlusion(frame: Frame, rng: np.random.Generator, severity: float) -> Frame:
    """Severity 1 hides a third of the image, and 3 all of it."""
    return create_occlusion(frame, rng, severity / 3)[0]


def cover_lens(frame: Frame, rng: np.random.Generator, severity: float) -> Frame:
    """The output of a camera that sees nothing: a cap, a finger, glare or static, with a trace of the scene."""
    height, width = frame.shape[:2]
    finger = rng.uniform(40, 255) * np.array([1, rng.uniform(0.05, 0.5), rng.uniform(0.05, 0.4)])
    colors = (np.full(3, rng.uniform(0, 30)), finger, np.full(3, rng.uniform(220, 280)), rng.uniform(0, 255, 3))
    rows, columns = np.ogrid[: float(height), : float(width)]
    radius = np.hypot(rows - height * rng.uniform(0.2, 0.8), columns - width * rng.uniform(0.2, 0.8)) / width
    vignette = 1 - rng.choice((0, rng.random())) * (1 - np.exp(-((radius / rng.uniform(0.25, 0.8)) ** 2)))
    light = (vignette[..., None] * colors[rng.integers(len(colors))]).astype(np.float32)
    light += rng.choice((0, 0.1)) * cv2.blur(frame, (41, 41))
    return simulate_blind_exposure(light, rng)


def simulate_blind_exposure(light: NDArray[Any], rng: np.random.Generator) -> Frame:
    """Record `light` as a camera does that sees no scene: at high gain, so that its own artifacts dominate."""
    height, width = light.shape[:2]
    light = light.astype(np.float32)
    rows, columns = np.meshgrid(
        *(np.linspace(-1, 1, size, dtype=np.float32) for size in (height, width)), indexing="ij"
    )
    if rng.random() < 0.12:  # the weave of a cloth
        waves = [
            np.sin(rng.uniform(12, 70) * (rows * np.cos(angle) + columns * np.sin(angle)))
            for angle in rng.random(2) * 3
        ]
        light *= 1 + rng.uniform(0.03, 0.2) * (waves[0] * waves[1])[..., None]
    if rng.random() < 0.2:  # a fisheye's corners, a letterbox or the car's bumper
        extent = (np.hypot(rows, columns) / 1.45, np.abs(rows), rows)[rng.integers(3)]
        light[extent > rng.uniform(0.7, 0.9)] = rng.choice((0, rng.uniform(0, 40)))
    noise = rng.standard_normal((height, width, rng.choice((1, 3, 3))), np.float32)
    if rng.random() < 0.45:  # a denoiser turns noise into blotches
        noise = cv2.GaussianBlur(noise, (0, 0), rng.uniform(0.7, 3)).reshape(noise.shape)
        noise /= noise.std()
    if rng.random() < 0.15:  # each row is read out with its own offset
        noise += rng.uniform(0.5, 2.5) * rng.standard_normal((height, 1, 1), np.float32)
    light += noise * rng.choice((0, 1, 2, 4, 6, 8, 12, 16, 40, 70))
    return cast(Frame, light.clip(0, 255).round().astype(np.uint8))
