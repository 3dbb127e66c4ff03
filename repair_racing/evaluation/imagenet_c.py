"""ImageNet-C's corruptions, for measurement only: no shipped model trains or is selected on them."""

import threading
import warnings
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np

from repair_racing.core.errors import UserError
from repair_racing.core.frames import Frame, Map

PREFIX = "imagenet_"  # its fog and snow differ from the repair paper's
LEVELS = (1, 2, 3, 4, 5)
# The random training corruptions include veils, blurs and marks, but none is generated as one of these is.
UNSEEN = tuple(PREFIX + name for name in ("zoom_blur", "pixelate", "frost", "fog", "snow", "spatter"))
# The steering paper's seven. The random training corruptions include their own motion blur and JPEG compression.
STEERING_PAPER = (*UNSEEN[:5], f"{PREFIX}motion_blur", f"{PREFIX}jpeg_compression")
_REMAINING = (
    *("elastic_transform", "glass_blur", "defocus_blur", "gaussian_blur", "contrast", "brightness", "saturate"),
    *("gaussian_noise", "shot_noise", "impulse_noise", "speckle_noise"),
)
NAMES = (*UNSEEN, *STEERING_PAPER[5:], *(PREFIX + name for name in _REMAINING))
_SEEDED_BY_ARGUMENT = ("glass_blur", "impulse_noise")
_global_rng_lock = threading.Lock()


class ImageNetWeather(NamedTuple):
    """An ImageNet-C corruption with the interface of `Weather`."""

    name: str
    level: int
    seed: int

    def needs_depth(self, index: int) -> bool:
        return False

    def apply(self, frame: Frame, index: int, depth_m: Map | None = None) -> Frame:
        return apply_corruption(self.name, frame, np.random.default_rng([self.seed, index]), self.level)


def check_installed() -> None:
    # No extra can list the library, since it requires the OpenCV build that overwrites the headless one.
    if not (find_spec("imagecorruptions") and find_spec("numba")):
        raise UserError("ImageNet-C needs `pip install '.[evaluate]' && pip install --no-deps imagecorruptions-imaug`")


def apply_corruption(name: str, frame: Frame, rng: np.random.Generator, level: int) -> Frame:
    from imagecorruptions import corrupt

    library_name, seed = name.removeprefix(PREFIX), int(rng.integers(2**31))
    options = {"seed": seed} if library_name in _SEEDED_BY_ARGUMENT else {}
    with _global_rng_lock, warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # spatter divides by 0 when it draws no drop
        np.random.seed(seed)  # noqa: NPY002 - the library draws from NumPy's global generator
        return np.ascontiguousarray(corrupt(frame, level, library_name, **options))
