"""The corruptions that the detector is trained on. Each changes a sample's frame and sets its labels."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, cast

import cv2
import numpy as np
from numpy.typing import NDArray

from repair_racing.core.frames import HEIGHT, WIDTH, Frame
from repair_racing.corruptions import blindness, camera_faults, camera_pipeline, corrupt
from repair_racing.corruptions.blindness import FULL_SCALE_PX, CorruptedFrame
from repair_racing.corruptions.domain_randomization import (
    MIN_TOP_LIGHTNESS,
    add_grain,
    compress_jpeg,
    measure_top_lightness,
    sample_gray_levels,
)
from repair_racing.corruptions.glitches import GLITCHES
from repair_racing.corruptions.synthesis import SceneSample, synthesize_blindness
from repair_racing.training.detector.sample import IGNORED, DetectorSample

ROAD_ROWS = np.s_[HEIGHT // 3 :]

LabeledCorruption = Callable[[DetectorSample], None]


def sample_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def add_haze(sample: DetectorSample) -> None:
    rng = sample.rng
    if rng.random() < 0.6:
        frame, amount = synthesize_blindness("haze", SceneSample(sample.frame, sample.depth_m), rng)
    else:  # denser, nearer, or with another airlight than the paper's
        light = np.clip(rng.uniform(150, 255) + rng.normal(0, 5, 3), 0, 255).tolist()
        depth_m = sample.depth_m if rng.random() < 0.5 else np.linspace(2.5, 0.1, HEIGHT, dtype=np.float32)[:, None]
        depth_m = np.broadcast_to(depth_m + np.float32(rng.exponential(0.3)), sample.depth_m.shape)
        frame, amount = blindness.add_haze(sample.frame, depth_m, sample_log_uniform(rng, 0.27, 2), light)
    sample.add_corruption("haze", frame, min((amount[ROAD_ROWS].mean().item() - 0.3) / 0.75, 0.8), amount)


def _label_blur(sample: DetectorSample, blur_type: str, blurred: CorruptedFrame, recoverable_amount: float) -> None:
    lost_fraction = min((blurred.amount[ROAD_ROWS].mean().item() - recoverable_amount) * 1.1, 0.7)
    sample.add_corruption(blur_type, blurred.frame, lost_fraction, blurred.amount)


def _attach_uniform_map(frame: NDArray[np.generic], size_px: float) -> CorruptedFrame:
    return CorruptedFrame(cast(Frame, frame), np.full((HEIGHT, WIDTH), min(size_px / FULL_SCALE_PX, 1), np.float32))


def add_motion_blur(sample: DetectorSample) -> None:
    rng, choice = sample.rng, sample.rng.random()
    if choice < 0.8:
        flow_px = sample.flow_px
        if choice < 0.15:  # a turn
            flow_px = None
        elif choice < 0.23:  # mostly forward
            flow_px = blindness.compute_ego_flow(sample.depth_m, 1, rng.normal(0, 1.5))
        blurred = synthesize_blindness("motion", SceneSample(sample.frame, sample.depth_m, flow_px), rng)
    else:  # a shake
        half_length, angle = int(rng.integers(3, 12)), rng.choice([0, rng.uniform(0, np.pi)])
        x, y = round(half_length * np.cos(angle)), round(half_length * np.sin(angle))
        kernel = np.zeros((2 * y + 1, 2 * abs(x) + 1), np.float32)
        cv2.line(kernel, (abs(x) - x, 0), (abs(x) + x, 2 * y), (1,))
        blurred = _attach_uniform_map(cv2.filter2D(sample.frame, -1, kernel / kernel.sum()), 2 * half_length + 1)
    _label_blur(sample, "motion", blurred, 0.45)


def add_defocus(sample: DetectorSample) -> None:
    rng, choice = sample.rng, sample.rng.random()
    diameter_px = int(sample_log_uniform(rng, 5, 30))
    if choice < 0.6:
        blurred = synthesize_blindness("defocus", SceneSample(sample.frame, sample.depth_m), rng)
    elif choice < 0.78:
        diameter_px = min(diameter_px, 17)
        kernel = blindness.create_disc_kernel(diameter_px)
        blurred = _attach_uniform_map(cv2.filter2D(sample.frame, -1, kernel), diameter_px)
    else:  # a disc's standard deviation is a quarter of its diameter
        blurred = _attach_uniform_map(cv2.GaussianBlur(sample.frame, (0, 0), diameter_px / 4), diameter_px)
    _label_blur(sample, "defocus", blurred, 0.15)


def add_weather(
    name: str, corruption_type: str, min_severity: float, max_severity: float, sample: DetectorSample
) -> None:
    """Half of the samples have severity 1, the repair paper's own."""
    severity = 1.0 if sample.rng.random() < 0.5 else sample_log_uniform(sample.rng, min_severity, max_severity)
    sample.add_corruption(corruption_type, corrupt(name, sample.frame, sample.rng, severity), (severity - 1.4) / 3)


def add_darkness(sample: DetectorSample) -> None:
    """Down to a mean level of 2, and with the sensor noise of a raised gain."""
    rng, choice, was_corrupted = sample.rng, sample.rng.random(), sample.labels["corrupted"]
    if choice < 0.3:
        add_weather("dark", "dark", 0.9, 1.9, sample)
    else:
        mean_level = float(np.mean(cv2.mean(sample.frame)[:3])) + 1
        gain = rng.uniform(0.15, 0.55) if choice < 0.8 else min(sample_log_uniform(rng, 2, 15) / mean_level, 0.4)
        tint = 1 + rng.choice([0, 0, 0.2]) * rng.uniform(-1, 1) * np.array([1, 0, -1])  # dusk, or dimmed tungsten
        frame = cast(Frame, cv2.transform(sample.frame, np.diag(gain * tint)))
        if rng.random() < 0.6:
            frame = add_grain(frame, rng, min(sample_log_uniform(rng, 0.7, 10), 0.7 * gain * mean_level))
            sample.ignore_labels("noise")
        sample.add_corruption("dark", frame, (10 - gain * mean_level) / 20)
    if measure_top_lightness(sample.frame) > MIN_TOP_LIGHTNESS + 15:  # it could be a dim venue
        sample.labels |= {"corrupted": was_corrupted or IGNORED, "dark": IGNORED}


def add_overexposure(sample: DetectorSample) -> None:
    rng = sample.rng
    if rng.random() < 0.3:
        frame = camera_faults.add_overexposure(sample.frame, rng, rng.uniform(0.9, 1.5))
    else:
        glare = rng.choice([0, 20, rng.uniform(0, 130)])
        saturating_level = sample_gray_levels(sample.frame)[-int(rng.integers(200, 1000))]
        gain = np.clip((255 - glare) / (saturating_level + 1.0), 1 if glare > 80 else 1.7, 4.5)
        frame = cast(Frame, cv2.convertScaleAbs(sample.frame, alpha=gain, beta=glare))
    sample.add_corruption("overexposed", frame, (frame[ROAD_ROWS][::4, ::4] > 250).mean() * 1.5 - 1)


def add_noise(sample: DetectorSample) -> None:
    if sample.rng.random() < 0.4:
        sample.add_corruption("noise", camera_pipeline.add_noise(sample.frame, sample.rng, sample.rng))
    else:
        sigma = sample_log_uniform(sample.rng, 9, 80)
        sample.add_corruption("noise", add_grain(sample.frame, sample.rng, sigma), (sigma - 40) / 100)


def add_occlusion(sample: DetectorSample) -> None:
    rng = sample.rng
    if rng.random() < 0.6:
        frame, opacity = camera_faults.create_occlusion(sample.frame, rng, rng.uniform(0.1, 0.95))
    else:  # tape, or a sheet of paper
        height, width = rng.integers((35, 45), (HEIGHT + 1, WIDTH + 1))
        height, width = ((HEIGHT, width), (height, WIDTH), (height, width))[rng.integers(3)]
        top, left = (rng.choice([0, limit, rng.integers(limit + 1)]) for limit in (HEIGHT - height, WIDTH - width))
        frame, opacity = sample.frame.copy(), np.zeros((HEIGHT, WIDTH), np.float32)
        colors = (0, rng.integers(50), rng.integers(256), rng.integers(256, size=3))
        frame[top : top + height, left : left + width] = colors[rng.integers(len(colors))]
        opacity[top : top + height, left : left + width] = 1
    frame = add_grain(frame, rng, rng.uniform(0, 2))
    sample.add_corruption("occlusion", frame, opacity[ROAD_ROWS].mean().item(), opacity)
    if opacity[ROAD_ROWS].mean() > 0.75:
        sample.ignore_labels("covered", "no_road")


def cover_lens(sample: DetectorSample) -> None:
    rng, choice = sample.rng, sample.rng.random()
    if choice < 0.5:
        frame = camera_faults.cover_lens(sample.frame, rng, 1)
    elif choice < 0.6:  # cloth or paper, which passes only broad patches of light
        glow = cv2.GaussianBlur(cv2.resize(sample.frame, (20, 15), interpolation=cv2.INTER_AREA), (0, 0), 2.5)
        glow = cv2.addWeighted(glow, rng.uniform(0.1, 0.7), glow, 0, rng.choice([0, rng.uniform(0, 150)]))
        frame = camera_faults.simulate_blind_exposure(cv2.resize(glow, (WIDTH, HEIGHT)), rng)
    else:  # light that leaks in unevenly
        tint = rng.choice(np.array([(1, 1, 1), (1, 0.25, 0.2), rng.random(3)])) * sample_log_uniform(rng, 10, 245)
        rows, columns = np.ogrid[-1:1:30j, -1:1:40j]
        radius = np.hypot(rows * rng.uniform(0.7, 1) - rng.normal(0, 0.2), columns - rng.normal(0, 0.2))
        blotches = cv2.resize(rng.random(tuple(rng.integers(2, 4, 2))), (40, 30), interpolation=cv2.INTER_CUBIC)
        falloff = blotches if rng.random() < 0.4 else (radius * rng.uniform(0.6, 1)) ** rng.uniform(1, 2.5)
        light = (1 - rng.uniform(0.2, 1) * falloff).clip(0, 1)[..., None] * tint + rng.uniform(0, 12)
        frame = camera_faults.simulate_blind_exposure(cv2.resize(light.astype(np.float32), (WIDTH, HEIGHT)), rng)
    if rng.random() < 0.25:
        frame = compress_jpeg(frame, int(rng.integers(25, 90)))
    sample.add_corruption("covered", frame, 1, np.ones_like(sample.depth_m))
    sample.ignore_labels("dark", "overexposed", "noise", "occlusion", "defocus", "no_road")


def add_veil(sample: DetectorSample) -> None:
    """A misted lens: a uniform veil, up to one that leaves almost no contrast."""
    rng = sample.rng
    opacity, light = rng.uniform(0.35, 0.95), np.clip(rng.uniform(110, 255) + rng.normal(0, 5, 3), 0, 255)
    frame, amount = blindness.add_haze(sample.frame, np.ones_like(sample.depth_m), -np.log(1 - opacity), [*light])
    sample.add_corruption("unknown", frame, (opacity - 0.55) * 1.8, amount)
    sample.ignore_labels("haze", "overexposed", *(["covered"] if opacity > 0.9 else []))


def add_glitch(sample: DetectorSample) -> None:
    sample.add_corruption("unknown", GLITCHES[sample.rng.integers(len(GLITCHES))](sample.frame, sample.rng))
    sample.ignore_labels("occlusion", "noise")


class UntypedStage(NamedTuple):
    weight: float
    certain_change: float  # mean change in levels, under which the frame could be another venue's normal appearance
    ambiguous_labels: tuple[str, ...]


# The stages of the camera pipeline that have no type of their own.
UNTYPED_STAGES = {
    "shadows": UntypedStage(2, 20, ("dark", "occlusion")),
    "uneven_light": UntypedStage(1, 30, ("haze", "dark", "overexposed", "occlusion")),
    "fog": UntypedStage(1.3, 16, ("haze", "fog", "overexposed", "blindness")),
    "precipitation": UntypedStage(1, 1.5, ("rain", "noise", "snow", "haze", "defocus")),
    "marks": UntypedStage(1, 1.5, ("rain", "noise", "occlusion")),
    "glare": UntypedStage(1.2, 22, ("haze", "fog", "overexposed")),
    "lens_deposit": UntypedStage(1.5, 2, ("haze", "fog", "noise", "occlusion")),
    "light": UntypedStage(1, math.inf, ("dark", "overexposed")),
    "exposure": UntypedStage(1.3, math.inf, ("haze", "dark", "overexposed", "snow")),
    "contrast": UntypedStage(1, math.inf, ("haze", "dark")),
    "color_cast": UntypedStage(1.4, 18, ()),
    "color_space": UntypedStage(1.2, 45, ("haze", "dark", "overexposed", "snow")),
    "compression": UntypedStage(0.6, 0, ("defocus",)),
}


def add_untyped_corruption(sample: DetectorSample) -> None:
    """A mild one is labeled only as a shift from the reference."""
    rng, earlier_labels = sample.rng, dict(sample.labels)
    weights = np.array([stage.weight for stage in UNTYPED_STAGES.values()])
    name = str(rng.choice(list(UNTYPED_STAGES), p=weights / weights.sum()))
    frame = np.ascontiguousarray(camera_pipeline.STAGES[name][0](sample.frame, rng, rng))
    change = np.mean(cv2.mean(cv2.absdiff(frame, sample.frame))[:3])
    darkest, lower_tercile, brightest = sample_gray_levels(frame)[[6, 400, -6]].tolist()
    is_misexposed = (
        brightest < MIN_TOP_LIGHTNESS - 10 or lower_tercile < 4 or brightest < 1.8 * darkest or darkest > 100
    )
    is_certain = change > UNTYPED_STAGES[name].certain_change or (change > 10 and is_misexposed)
    is_visible = is_certain or change > 3
    sample.add_corruption("unknown", frame)
    sample.ignore_labels(*UNTYPED_STAGES[name].ambiguous_labels)
    ambiguous = ([] if is_certain else ["corrupted", "unknown"]) + ([] if is_visible else ["shifted"])
    sample.labels |= {label: earlier_labels[label] or IGNORED for label in ambiguous}


# Each with its sampling weight, in the order in which they act on the light.
LABELED_CORRUPTIONS: dict[LabeledCorruption, float] = {
    add_haze: 3,
    partial(add_weather, "fog", "fog", 0.9, 3): 3.5,
    partial(add_weather, "rain", "rain", 0.6, 2.5): 1,
    partial(add_weather, "snow", "snow", 0.7, 1.5): 2.5,
    add_untyped_corruption: 14,
    add_veil: 0.8,
    add_motion_blur: 3.5,
    add_defocus: 2.8,
    add_occlusion: 1.5,
    add_darkness: 3.5,
    add_overexposure: 1.2,
    cover_lens: 2.5,
    add_noise: 1,
    partial(add_weather, "salt_pepper", "noise", 0.15, 3): 0.6,
    add_glitch: 3,
}
MAPPED_CORRUPTIONS = {add_haze, add_motion_blur, add_defocus}
