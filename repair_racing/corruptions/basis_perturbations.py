"""The steering paper's nine basis perturbations, their levels, and its six combinations."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple, cast

import cv2
import numpy as np
from numpy.typing import NDArray

from repair_racing.core.frames import Frame
from repair_racing.corruptions.gaussian_noise import add_gaussian_noise, sample_noise

PAPER_WIDTH = 455  # its blur kernels and focal length are for images this wide
PAPER_FOCAL_PX = 1000.0
_DARKER_AND_LIGHTER = tuple(sign * alpha for sign in (-1, 1) for alpha in (0.02, 0.2, 0.5, 0.65, 1.0))
CHANNELS = ("R", "G", "B", "H", "S", "V")
BOUNDS = {"H": (0, 179), "V": (10, 255)}  # the others span 0..255

Levels = Mapping[str, Sequence[float]]
LEVELS: Levels = {
    "blur": (7, 17, 37, 67, 107),  # kernel size, in the paper's pixels
    "noise": (20, 50, 100, 150, 200),  # σ, of 255
    "distortion": (1, 10, 50, 200, 500),  # k1 = k2
    **dict.fromkeys(CHANNELS, _DARKER_AND_LIGHTER),  # α, negative towards the lower bound
}


class Perturbation(NamedTuple):
    factor: str
    amount: float

    def __str__(self) -> str:
        return f"{self.factor} {self.amount:g}"

    def __call__(self, frame: Frame, rng: np.random.Generator) -> Frame:
        """Does not modify `frame`."""
        if self.amount == 0:
            return frame
        if self.factor == "blur":
            return _apply_blur(frame, self.amount)
        if self.factor == "noise":
            return add_gaussian_noise(frame, sample_noise(frame.shape, rng), self.amount)
        if self.factor == "distortion":
            return cast(
                Frame, cv2.remap(frame, *_create_distortion_maps(self.amount, *frame.shape[:2]), cv2.INTER_LINEAR)
            )
        table = _create_channel_table(self.factor, self.amount)
        if self.factor in "RGB":
            return cast(Frame, cv2.LUT(frame, table))
        return cast(Frame, cv2.cvtColor(cv2.LUT(cv2.cvtColor(frame, cv2.COLOR_RGB2HSV), table), cv2.COLOR_HSV2RGB))


COMBINED = tuple(
    tuple(map(Perturbation, ("B", "G", "R", "H", "S", "V", "blur", "noise", "distortion"), amounts))
    for amounts in (
        (0.116, 0.347, -0.094, 0.243, -0.208, 0.145, 3, 6, 9),
        (0.296, -0.407, 0.034, -0.046, -0.158, -0.362, 21, 4, 38),
        (0.104, -0.092, 0.142, -0.002, -0.170, -0.060, 1, 4, 49),
        (-0.216, -0.013, -0.208, -0.342, 0.019, -0.186, 3, 5, 4),
        (0.267, 0.027, -0.164, -0.352, 0.201, 0.001, 27, 4, 0),
        (0.307, -0.015, -0.529, 0.285, 0.442, 0.080, 15, 2, 21),
    )
)


def list_single_perturbations(levels: Levels = LEVELS) -> list[Perturbation]:
    """Every level of every factor: 75 with the paper's levels."""
    return [Perturbation(factor, amount) for factor, amounts in levels.items() for amount in amounts]


def apply_perturbation(frame: Frame, chain: Sequence[Perturbation], rng: np.random.Generator) -> Frame:
    for perturbation in chain:
        frame = perturbation(frame, rng)
    return frame


def find_worst_levels(
    compute_error: Callable[[NDArray[np.uint8]], float],
    frames: NDArray[np.uint8],
    rng: np.random.Generator,
    levels: Levels = LEVELS,
) -> list[Perturbation]:
    """The min-max search: return each factor's level with the highest `compute_error(perturbed frames)`."""

    def measure_error(perturbation: Perturbation) -> float:
        return compute_error(np.stack([perturbation(frame, rng) for frame in frames]))

    return [max(list_single_perturbations({factor: amounts}), key=measure_error) for factor, amounts in levels.items()]


def _apply_blur(frame: Frame, kernel_size: float) -> Frame:
    if kernel_size <= 1:
        return frame
    sigma = (0.15 * kernel_size + 0.35) * frame.shape[1] / PAPER_WIDTH  # OpenCV's σ for that kernel size, then scaled
    return cast(Frame, cv2.GaussianBlur(frame, (0, 0), sigma))


@lru_cache(maxsize=64)
def _create_distortion_maps(k: float, height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    focal_px = PAPER_FOCAL_PX * width / PAPER_WIDTH
    camera = np.array([[focal_px, 0, width / 2], [0, focal_px, height / 2], [0, 0, 1]])
    return cv2.initUndistortRectifyMap(
        camera, np.array([k, k, 0.0, 0.0]), np.eye(3), camera, (width, height), cv2.CV_16SC2
    )


@lru_cache(maxsize=256)
def _create_channel_table(channel: str, alpha: float) -> NDArray[np.uint8]:
    table = np.repeat(np.arange(256.0), 3).reshape(256, 1, 3)
    column = table[..., CHANNELS.index(channel) % 3]
    column += abs(alpha) * (BOUNDS.get(channel, (0, 255))[int(alpha > 0)] - column)
    return table.round().astype(np.uint8)
