"""Random corruptions of a stream of frames, as a camera records them: several stages, then sensor noise and JPEG.

A stage is called with two generators. `rng` restarts for each frame, so the parameters that it gives stay constant
over the stream. `frame_rng` gives the patterns that may differ in each frame, such as the positions of raindrops.
"""

from collections.abc import Callable
from typing import Any, cast

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from repair_racing.core.frames import HEIGHT, SHAPE, WIDTH, Frame
from repair_racing.corruptions import glitches, random_corruptions
from repair_racing.corruptions.blindness import ROOM_DEPTH_M, create_disc_kernel
from repair_racing.corruptions.domain_randomization import add_grain, compress_jpeg, sample_depth_map
from repair_racing.corruptions.gaussian_noise import add_gaussian_noise, sample_noise
from repair_racing.corruptions.random_corruptions import GRAY_LEVELS, apply_curve, blend_color, sample_smooth_field
from repair_racing.corruptions.weather import map_lightness

Pixels = NDArray[Any]
Stage = Callable[[Frame, Generator, Generator], Pixels]
SIZE = (WIDTH, HEIGHT)


def _sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


def _sample_fractal_field(rng: Generator, decay: float) -> Pixels:
    """A cloud-like map from 0 to 1. Each octave is `decay` times weaker than the one before."""
    field = rng.random((2, 3), np.float32)
    for octave, size in enumerate(((5, 4), (10, 8), (20, 15), (40, 30), (80, 60)), 1):
        field = cv2.resize(field, size) + rng.random(size[::-1], np.float32) * decay**-octave
    return cv2.resize(cv2.normalize(field, field, 0, 1, cv2.NORM_MINMAX), SIZE).clip(0, 1)


def _create_line_kernel(length_px: float, angle_rad: float, one_sided: bool = False) -> Pixels:
    """An antialiased line. A one-sided line fades away from the center, like a trail."""
    radius = int(length_px if one_sided else length_px / 2) + 1
    y, x = np.ogrid[-radius : radius + 1, -radius : radius + 1]
    along, across = x * np.cos(angle_rad) + y * np.sin(angle_rad), y * np.cos(angle_rad) - x * np.sin(angle_rad)
    if one_sided:
        profile = (along + 1).clip(0, 1) * np.exp(-2 * (along / length_px) ** 2)
    else:
        profile = (length_px / 2 + 0.5 - np.abs(along)).clip(0, 1)
    kernel = profile * (1 - np.abs(across)).clip(0, 1)
    kernel = kernel[np.ix_(*((kernel + kernel[::-1, ::-1]).sum(axis) > 1e-3 for axis in (1, 0)))]
    return cast(Pixels, (kernel / kernel.sum()).astype(np.float32))


def _multiply_map(frame: Frame, gain: Pixels) -> Pixels:
    return cv2.multiply(frame, cv2.merge([gain.astype(np.float32)] * 3), dtype=cv2.CV_8U)


def add_shadows(frame: Frame, rng: Generator, frame_rng: Generator) -> Pixels:
    """Polygons, bands or foliage, with hard or soft edges."""
    opacity, sigma, choice, top = rng.uniform(0.3, 0.75), rng.choice([0, 0, 1, 3]), rng.random(), rng.choice([0, 0, 55])
    mask = np.zeros((HEIGHT, WIDTH), np.float32)
    if choice < 0.4:
        for _ in range(rng.integers(1, 4)):
            corners = frame_rng.integers((-20, int(top)), (WIDTH + 20, HEIGHT + 10), (frame_rng.integers(3, 7), 2))
            cv2.fillPoly(mask, [corners.astype(np.int32)], (1.0,))
    elif choice < 0.8:
        y, x = np.ogrid[-HEIGHT // 2 : HEIGHT // 2, -WIDTH // 2 : WIDTH // 2]
        angle, period_px = frame_rng.normal(rng.choice([0, 0, 1.57]), 0.5), _sample_log_uniform(rng, 25, 350)
        phase = (x * np.cos(angle) + y * np.sin(angle)) / period_px + frame_rng.random()
        mask[:] = phase % 1 < rng.uniform(0.3, 0.55)
    else:
        mask[:] = _sample_fractal_field(frame_rng, rng.uniform(1.1, 2)) > 0.5
    return _multiply_map(frame, 1 - opacity * (cv2.GaussianBlur(mask, (0, 0), sigma) if sigma else mask))


def add_glare(frame: Frame, rng: Generator, frame_rng: Generator) -> Pixels:
    """The sun or a lamp: a bloom that is added or blended, and sometimes flare discs."""
    column, row = frame_rng.uniform(0, WIDTH), frame_rng.uniform(-10, 0.6 * HEIGHT)
    y, x = np.ogrid[0:HEIGHT:2, 0:WIDTH:2]
    distance = np.hypot(x - column, y - row).astype(np.float32) / rng.uniform(20, 90)
    bloom = np.exp(-(distance ** rng.uniform(1, 3))) * rng.uniform(0.5, 1.3)
    for _ in range(rng.choice([0, 0, 6])):
        disc = np.hypot(x - frame_rng.uniform(0, WIDTH), y - frame_rng.uniform(0, HEIGHT)) < frame_rng.uniform(3, 18)
        bloom = bloom + disc * frame_rng.uniform(0.05, 0.25)
    bloom, color = cv2.resize(bloom.astype(np.float32), SIZE), 255 - rng.random() * np.array([0, 25, 80])
    if rng.random() < 0.5:
        return blend_color(frame, color, bloom.clip(0, 1))
    return cv2.add(frame, cv2.merge([bloom * level for level in color.tolist()]), dtype=cv2.CV_8U)


def add_fog(frame: Frame, rng: Generator, frame_rng: Generator) -> Pixels:
    """A veil that is uniform, cloud-like, or thicker with the distance."""
    choice, thickest = rng.random(), rng.uniform(0.35, 0.88)
    if choice < 0.4:
        thickness = _sample_fractal_field(frame_rng, rng.uniform(1.3, 2.4))
    elif choice < 0.55:
        thickness = sample_smooth_field(frame_rng)
    elif choice < 0.8:
        thickness = np.repeat(np.linspace(1, 0, HEIGHT)[:, None] ** _sample_log_uniform(rng, 0.5, 2), WIDTH, 1)
    else:
        thickness = 1 - np.exp(-sample_depth_map(rng) * np.float32(rng.uniform(0.2, 1.2)))
    thinnest = thickest * rng.choice([0, rng.random(), rng.random(), 1])
    color = rng.uniform(130, 255) + rng.normal(0, rng.choice([0, 4, 20]), 3)
    if choice < 0.4 and rng.random() < 0.6:  # the fog's brightness varies, and the transmission does not
        veil = cv2.merge([thickness * level for level in color.tolist()])
        return cv2.addWeighted(frame, 1 - thickest, veil, thickest, 0, dtype=cv2.CV_8U)
    return blend_color(frame, color, thinnest + (thickest - thinnest) * thickness)


def add_precipitation(frame: Frame, rng: Generator, frame_rng: Generator) -> Pixels:
    """Rain or snowflakes, smeared by their fall, often under an overcast or a whitened sky."""
    rows = int(rng.choice([120, 120, 80, 50, 30]))
    drops = frame_rng.random((rows, rows * 4 // 3), np.float32) < _sample_log_uniform(rng, 0.004, 0.08)
    length_px = rng.choice([1, rng.uniform(2, 8), rng.uniform(8, 20)])
    kernel = _create_line_kernel(float(length_px), frame_rng.normal(1.57, 0.4))
    opacity = cv2.filter2D(cv2.resize(drops.astype(np.float32), SIZE), -1, kernel)
    opacity = (opacity * rng.uniform(0.6, 1.6) * length_px**0.6).clip(0, 1)
    gain, lift = ((1, 0), (rng.uniform(0.6, 0.9), 0), (rng.uniform(0.8, 1.3), rng.uniform(0, 0.3)))[rng.integers(3)]
    wet = blend_color(apply_curve(frame, GRAY_LEVELS * gain + lift), np.full(3, rng.uniform(190, 280)), opacity)
    return cv2.blur(wet, (int(rng.choice([1, 1, 1, 2, 3, 5])),) * 2)


def add_lens_deposit(frame: Frame, rng: Generator, frame_rng: Generator) -> Pixels:
    """Frost, mud or water on the lens cover."""
    choice = rng.random()
    if choice < 0.45:
        crystals = _sample_fractal_field(frame_rng, rng.uniform(0.9, 1.6)) ** rng.uniform(0.7, 2)
        crystals = crystals + rng.uniform(0, 0.4) * frame_rng.random((HEIGHT, WIDTH), np.float32) * crystals
        color = 255 - rng.random() * np.array([70, 30, 0])
        crystals += rng.uniform(0, 0.5)
        frost = cv2.merge([crystals * level for level in color.tolist()])
        return cv2.addWeighted(frame, rng.uniform(0.55, 1), frost, rng.uniform(0.3, 0.7), 0, dtype=cv2.CV_8U)
    rows = int(rng.integers(6, 45))
    blobs = cv2.resize(frame_rng.random((rows, rows * 4 // 3), np.float32), SIZE, interpolation=cv2.INTER_CUBIC)
    opacity = ((blobs - rng.uniform(0.68, 0.92)) * rng.uniform(4, 25)).clip(0, 1)
    if choice < 0.75:
        return blend_color(frame, rng.uniform(0.1, 1.2) * np.array([90, 62, 35]), opacity * rng.uniform(0.7, 1))
    water = cv2.add(cv2.blur(frame, (int(rng.integers(1, 9)),) * 2), (*rng.uniform(20, 110) * np.array([0.8, 1, 1]), 0))
    return cv2.blendLinear(frame, water, 1 - opacity, opacity)


def add_motion_blur(frame: Frame, rng: Generator, frame_rng: Generator) -> Pixels:
    choice, length_px = rng.random(), rng.choice([rng.uniform(3, 17), rng.integers(2, 8) * 2 + 1])
    if choice < 0.12:  # driving forward
        center, zoom = (WIDTH / 2, rng.choice([HEIGHT / 2, rng.uniform(30, 60)])), length_px / 55
        matrices = [cv2.getRotationMatrix2D(center, 0, 1 + zoom * step / 5) for step in range(1, 6)]
        return cv2.convertScaleAbs(
            sum((cv2.warpAffine(frame, m, SIZE) for m in matrices), frame.astype(np.uint16)), alpha=1 / 6
        )
    angle = (0, 0, frame_rng.normal(0, 0.4), frame_rng.uniform(0, np.pi), np.pi / 4 * rng.integers(4))[rng.integers(5)]
    kernel = _create_line_kernel(float(length_px), angle + np.pi * rng.integers(2), one_sided=choice > 0.88)
    return cv2.filter2D(frame, -1, kernel)


def add_defocus_blur(frame: Frame, rng: Generator, frame_rng: Generator) -> Pixels:
    """A disc, a Gaussian, a box, a lower resolution, or frosted glass."""
    choice = rng.random()
    if choice < 0.38:
        return cv2.filter2D(frame, -1, create_disc_kernel(int(rng.integers(3, 14))))
    if choice < 0.72:
        return cv2.GaussianBlur(frame, (0, 0), rng.uniform(0.8, 3.5))
    if choice < 0.8:
        return cv2.blur(frame, (int(rng.integers(1, 5)) * 2 + 1,) * 2)
    if choice < 0.92:
        scale, interpolation = rng.uniform(0.2, 0.6), int(rng.choice([cv2.INTER_NEAREST_EXACT, cv2.INTER_LINEAR]))
        small = cv2.resize(frame, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        return cv2.resize(small, SIZE, interpolation=interpolation)
    shifts = (frame_rng.random((HEIGHT, WIDTH, 2), np.float32) - 0.5) * rng.uniform(2, 7)
    return cv2.GaussianBlur(glitches.displace_pixels(frame, shifts), (0, 0), rng.uniform(0.4, 1.2))


def change_light(frame: Frame, rng: Generator, frame_rng: Generator) -> Pixels:
    """Dusk or a lamp: gain, gamma and color temperature together, with an unsteady level."""
    gain = _sample_log_uniform(rng, 0.15, 0.7) if rng.random() < 0.75 else rng.uniform(1.2, 2.5)
    gain *= np.exp(frame_rng.normal(0, rng.choice([0, 0, 0, 0, 0.3])))
    warmth, gamma = rng.normal(0, rng.choice([0, 0.22])), np.exp(rng.normal(0.1, 0.25) * rng.integers(2))
    return apply_curve(frame, GRAY_LEVELS**gamma * gain * np.exp(warmth * np.array([1, 0, -1.2])))


def change_color_space(frame: Frame, rng: Generator, frame_rng: Generator) -> Pixels:
    """Saturation, hue, HSV value or HLS lightness."""
    choice = rng.random()
    if choice < 0.3:
        levels = np.arange(256.0)
        return map_lightness(
            frame, np.where(levels < rng.choice([256, rng.uniform(90, 200)]), levels * rng.uniform(1.3, 2.8), levels)
        )
    table = np.repeat(np.arange(256.0)[None, :, None], 3, 2)
    if choice < 0.6:
        table[..., 1] *= rng.choice([rng.uniform(0, 0.5), rng.uniform(1.6, 4)])
    elif choice < 0.72:
        table[..., 0] = (table[..., 0] + rng.normal(0, 15)) % 180
    else:
        table[..., 2] += rng.uniform(25, 130) * rng.choice([1, 1, -0.6])
    hsv = cv2.LUT(cv2.cvtColor(frame, cv2.COLOR_RGB2HSV), table.clip(0, 255).astype(np.uint8))
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)


def add_noise(frame: Frame, rng: Generator, frame_rng: Generator) -> Pixels:
    """Gaussian, shot, speckle or impulse noise."""
    choice, sigma = rng.random(), _sample_log_uniform(rng, 7, 60)
    if choice < 0.25:
        channel_count, probability = rng.choice([1, 3]), _sample_log_uniform(rng, 0.01, 0.12)
        draws = frame_rng.random((HEIGHT, WIDTH, channel_count), np.float32)
        return np.where(draws < probability, np.uint8(0), np.where(draws > 1 - probability, np.uint8(255), frame))
    if choice < 0.45:
        return add_grain(frame, frame_rng, 0.6 * sigma)
    deviation = (
        (frame * np.float32(1 / 128)) ** 0.5 if choice < 0.6 else frame * np.float32(1 / 128) if choice < 0.7 else 1
    )
    return add_gaussian_noise(frame, sample_noise(SHAPE, frame_rng) * deviation, sigma)


def add_glitch(frame: Frame, rng: Generator, frame_rng: Generator) -> Pixels:
    choices = (glitches.add_bands, glitches.corrupt_channel, glitches.corrupt_levels, glitches.add_mesh)
    return choices[rng.integers(len(choices))](frame, rng)


def _adapt_random_corruption(name: str, varies: bool = False) -> Stage:
    corruption = random_corruptions.RANDOM_CORRUPTIONS[name][0]
    return lambda frame, rng, frame_rng: corruption(frame, frame_rng if varies else rng, ROOM_DEPTH_M)


# In the order in which they act on the light, each with its relative frequency.
STAGES: dict[str, tuple[Stage, float]] = {
    "shadows": (add_shadows, 1.1),
    "uneven_light": (_adapt_random_corruption("uneven_light"), 0.7),
    "fog": (add_fog, 1.8),
    "precipitation": (add_precipitation, 1.0),
    "marks": (_adapt_random_corruption("marks", varies=True), 0.4),
    "glare": (add_glare, 1.0),
    "lens_deposit": (add_lens_deposit, 1.0),
    "motion_blur": (add_motion_blur, 1.7),
    "defocus_blur": (add_defocus_blur, 1.7),
    "light": (change_light, 1.3),
    "exposure": (_adapt_random_corruption("exposure"), 1.5),
    "contrast": (_adapt_random_corruption("contrast"), 0.7),
    "color_cast": (_adapt_random_corruption("color_cast"), 1.1),
    "color_space": (change_color_space, 0.8),
    "noise": (add_noise, 1.5),
    "glitch": (add_glitch, 0.3),
    "compression": (_adapt_random_corruption("compression"), 0.4),
}
STAGE_COUNT_PROBABILITIES = (0.7, 0.24, 0.06)  # of one, two and three stages


def record_frame(frame: Frame, rng: Generator, frame_rng: Generator) -> Frame:
    """Add a working camera's sensor noise and JPEG compression, which hide the traces of synthesis."""
    sigma, quality = _sample_log_uniform(rng, 0.7, 7), rng.choice([75, rng.integers(45, 96)])
    has_noise, has_jpeg = rng.random(2) < 0.8
    frame = add_grain(frame, frame_rng, sigma) if has_noise else frame
    return compress_jpeg(frame, int(quality)) if has_jpeg else frame


def sample_stages(rng: Generator) -> list[Stage]:
    weights = np.array([weight for _, weight in STAGES.values()])
    count = 1 + rng.choice(len(STAGE_COUNT_PROBABILITIES), p=STAGE_COUNT_PROBABILITIES)
    indexes = np.sort(rng.choice(len(STAGES), count, replace=False, p=weights / weights.sum()))
    return [list(STAGES.values())[index][0] for index in indexes]


class CameraPipeline:
    """One corruption of a stream. With `static`, its patterns stay in place, as dirt on a lens does."""

    def __init__(self, stages: list[Stage], rng: Generator, static: bool = False) -> None:
        self._stages, self._static, self._rng = stages, static, rng
        self._seeds = rng.integers(2**62, size=(len(stages), 2)).tolist()

    def __call__(self, frame: Frame) -> Frame:
        for stage, (parameter_seed, pattern_seed) in zip(self._stages, self._seeds, strict=True):
            is_static = self._static and stage not in (add_noise, record_frame)
            frame_rng = np.random.default_rng(pattern_seed) if is_static else self._rng
            frame = np.ascontiguousarray(stage(frame, np.random.default_rng(parameter_seed), frame_rng))
        return frame
