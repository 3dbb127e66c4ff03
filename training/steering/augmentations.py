"""The augmentations of a controller's training frames. None of them is one of ImageNet-C's generators."""

from collections.abc import Callable, Sequence
from typing import cast

import cv2
import numpy as np

from repair_racing.core.camera_model import PinholeCameraModel, estimate_ground_depth_m
from repair_racing.core.frames import HEIGHT, WIDTH, Frame
from repair_racing.corruptions import CYCLE, corrupt, glitches
from repair_racing.corruptions.basis_perturbations import Perturbation, apply_perturbation
from repair_racing.corruptions.random_corruptions import apply_random_corruption, jitter_color

# The last argument is the pool of basis perturbations: all of them, or those that the min-max search chose.
Augmentation = Callable[[Frame, np.random.Generator, Sequence[Perturbation]], Frame]
_GLITCHES = (glitches.add_bands, glitches.corrupt_channel, glitches.corrupt_levels, glitches.drop_blocks)
_COLOR_BASIS = np.sin(np.pi * np.outer(np.arange(256) / 255, np.arange(1, 9)))


def augment_camera_pose(frame: Frame, rng: np.random.Generator) -> Frame:
    """Return the same clean scene from another camera: with other colors, and a roll and pitch of the road."""
    if rng.random() < 0.5:
        frame = jitter_color(frame, rng)
    if rng.random() < 0.35:
        transform = cv2.getRotationMatrix2D((WIDTH / 2, HEIGHT), rng.normal(0, 5), rng.uniform(0.95, 1.15))
        transform[:, 2] += (0, rng.normal(0, 5))
        frame = cast(Frame, cv2.warpAffine(frame, transform, (WIDTH, HEIGHT), borderMode=cv2.BORDER_REPLICATE))
    return frame


def shift_laterally(frame: Frame, right_m: float) -> Frame:
    """Warp the ground plane to a viewpoint `right_m` further right, assuming the Donkey simulator's camera."""
    rows, columns = np.indices((HEIGHT, WIDTH), np.float32)
    columns += np.float32(right_m * PinholeCameraModel().focal_px) / estimate_ground_depth_m()
    return cast(Frame, cv2.remap(frame, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE))


def apply_single(frame: Frame, rng: np.random.Generator, pool: Sequence[Perturbation]) -> Frame:
    """Sample from the union of the perturbed sets and the clean one."""
    index = int(rng.integers(len(pool) + 1))
    return pool[index](frame, rng) if index < len(pool) else frame


def apply_augmix(frame: Frame, rng: np.random.Generator, pool: Sequence[Perturbation]) -> Frame:
    """Three chains of one to three perturbations, mixed with one another and with the frame."""
    chains = [[pool[index] for index in rng.integers(len(pool), size=rng.integers(1, 4))] for _ in range(3)]
    mixed, total = frame, rng.beta(1, 1)
    for chain, weight in zip(chains, (1 - total) * rng.dirichlet(np.ones(3)), strict=True):
        total += weight
        mixed = cast(
            Frame, cv2.addWeighted(mixed, 1 - weight / total, apply_perturbation(frame, chain, rng), weight / total, 0)
        )
    return mixed


def apply_chain(frame: Frame, rng: np.random.Generator, pool: Sequence[Perturbation]) -> Frame:
    """Two to five perturbations in sequence, each attenuated at random."""
    sampled = [pool[index] for index in rng.integers(len(pool), size=rng.integers(2, 6))]
    return apply_perturbation(
        frame, [Perturbation(factor, amount * rng.integers(1, 6) / 8) for factor, amount in sampled], rng
    )


def apply_prime(frame: Frame, rng: np.random.Generator, _: Sequence[Perturbation]) -> Frame:
    """PRIME's random filter and random smooth color curves. Its warps are omitted, since they would move the road."""
    augmented = frame
    for is_spectral in rng.random(rng.integers(1, 4)) < 0.5:
        if is_spectral:
            kernel = rng.normal(0, rng.uniform(0, 0.6), (3, 3))
            kernel[1, 1] += 1 - kernel.sum() * rng.uniform(0.8, 1)  # keeps the brightness nearly equal
            augmented = cast(Frame, cv2.filter2D(augmented, -1, kernel))
        else:
            curves = np.arange(256)[:, None] + _COLOR_BASIS @ rng.normal(0, rng.uniform(0, 25), (8, 3))
            augmented = cast(Frame, cv2.LUT(augmented, curves.clip(0, 255).astype(np.uint8)[None]))
    fraction = rng.beta(5, 1)
    return cast(Frame, cv2.addWeighted(augmented, fraction, frame, 1 - fraction, 0))


def add_reflection(frame: Frame, rng: np.random.Generator, _: Sequence[Perturbation]) -> Frame:
    """A reflection in the lens: a rotated and scaled copy of the scene, blended with it."""
    transform = cv2.getRotationMatrix2D((WIDTH / 2, HEIGHT / 2), rng.uniform(45, 315), np.exp(rng.uniform(-1.4, 0.7)))
    reflection = cv2.warpAffine(frame, transform, (WIDTH, HEIGHT), borderMode=cv2.BORDER_REFLECT)
    fraction = rng.uniform(0.15, 0.5)
    return cast(Frame, cv2.addWeighted(frame, 1 - fraction, reflection, fraction, rng.uniform(0, 60)))


def add_glitch(frame: Frame, rng: np.random.Generator, _: Sequence[Perturbation]) -> Frame:
    return _GLITCHES[rng.integers(len(_GLITCHES))](frame, rng)


def add_weather(frame: Frame, rng: np.random.Generator, _: Sequence[Perturbation]) -> Frame:
    return corrupt(CYCLE[rng.integers(len(CYCLE))], frame, rng, rng.uniform(0.5, 3))


AUGMENTATIONS: dict[str, Augmentation] = {
    "clean": lambda frame, rng, _: frame,
    "basis": apply_single,
    "augmix": apply_augmix,
    "chain": apply_chain,
    "prime": apply_prime,
    "family": lambda frame, rng, _: apply_random_corruption(frame, rng),
    "weather": add_weather,
    "ghost": add_reflection,
    "glitch": add_glitch,
}
