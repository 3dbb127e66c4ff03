"""The image transformations that donkeycar applies before a pilot. They are stored in myconfig.py."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from repair_racing.core.errors import UserError
from repair_racing.core.frames import HEIGHT, WIDTH
from repair_racing.pilots.network import Weights

# The values of donkeycar's template, for a myconfig.py with no config.py beside it.
DEFAULTS = {
    "IMAGE_H": HEIGHT,
    "IMAGE_W": WIDTH,
    "ROI_CROP_TOP": 45,
    "ROI_CROP_BOTTOM": 0,
    "ROI_CROP_LEFT": 0,
    "ROI_CROP_RIGHT": 0,
    "ROI_TRAPEZE_LL": 0,
    "ROI_TRAPEZE_LR": 160,
    "ROI_TRAPEZE_UL": 20,
    "ROI_TRAPEZE_UR": 140,
    "ROI_TRAPEZE_MIN_Y": 60,
    "ROI_TRAPEZE_MAX_Y": 120,
    "MODEL_CATEGORICAL_MAX_THROTTLE_RANGE": 0.8,
}
GRAY = np.array([[0.299, 0.587, 0.114]], np.float32)
SWAP = np.eye(3, dtype=np.float32)[::-1]
COLOR_MATRICES = {"RGB2BGR": SWAP, "BGR2RGB": SWAP, "RGB2GRAY": GRAY, "BGR2GRAY": GRAY @ SWAP}
MASKS = ("CROP", "TRAPEZE", "TRAPEZE_EDGE")
RESIZES = ("RESIZE", "SCALE")


@dataclass(frozen=True)
class Preprocessing:
    """In order: resize to `size`, keep `rows`, mix the channels, multiply by `mask`."""

    size: tuple[int, int]
    rows: range
    color_matrix: Weights  # the pilot's channels x 3
    mask: Weights  # the pilot's height x width
    steps: tuple[str, ...]  # their names in myconfig.py


def read_number(config: Mapping[str, Any], name: str) -> Any:
    value = config.get(name, DEFAULTS[name]) or 0
    if not isinstance(value, int | float) or not abs(value) <= 10_000:
        raise UserError(f"{name} in myconfig.py is {value!r}; set it to a number of at most 10,000")
    return value


def read_preprocessing(config: Mapping[str, Any], shape: tuple[int, int, int]) -> Preprocessing:
    height, width, channels = shape
    steps = _read_steps(config)
    camera = int(read_number(config, "IMAGE_H")), int(read_number(config, "IMAGE_W"))
    color_matrix, mask = np.eye(3, dtype=np.float32), np.ones((height, width), np.float32)
    for index, step in enumerate(steps):
        if step in MASKS:
            size = camera if set(steps[index:]) & set(RESIZES) else (height, width)
            mask *= cv2.resize(_build_mask(step, config, *size), (width, height))
        elif step in COLOR_MATRICES and len(color_matrix) == 3:
            color_matrix = COLOR_MATRICES[step] @ color_matrix
    if not mask.any():
        raise UserError("the ROI_ settings in myconfig.py hide the whole image; give the file the pilot trained with")
    if len(color_matrix) != channels:
        color_matrix = GRAY @ color_matrix if channels == 1 else np.repeat(color_matrix, 3, axis=0)

    # donkeycar 3 had no list of steps. It cut the rows off, so its pilots are that much shorter than the camera.
    if not steps and height < camera[0] and ("ROI_CROP_TOP" in config or "ROI_CROP_BOTTOM" in config):
        top, bottom = (
            int(read_number(config, name)) if name in config else 0 for name in ("ROI_CROP_TOP", "ROI_CROP_BOTTOM")
        )
        if min(top, bottom) >= 0 and top + height + bottom == camera[0]:
            return Preprocessing((camera[0], width), range(top, top + height), color_matrix, mask, ("CROP",))
    return Preprocessing((height, width), range(height), color_matrix, mask, steps)


def _read_steps(config: Mapping[str, Any]) -> tuple[str, ...]:
    steps: list[str] = []
    supported = (*MASKS, *COLOR_MATRICES, *RESIZES)
    for name in ("TRANSFORMATIONS", "POST_TRANSFORMATIONS"):
        listed = config.get(name) or []
        if not isinstance(listed, list | tuple):
            raise UserError(f"{name} in myconfig.py is {listed!r}; write it as a list, such as ['CROP']")
        for step in listed:
            if step not in supported:
                raise UserError(f"{name} in myconfig.py has {step!r}; train a pilot with only {', '.join(supported)}")
        steps += listed
    return tuple(steps)


def _build_mask(step: str, config: Mapping[str, Any], height: int, width: int) -> Weights:
    """Donkey fills a polygon with its edges, so a crop keeps one more row below and one more column on the right."""
    if step == "CROP":
        top, bottom, left, right = (
            read_number(config, f"ROI_CROP_{side}") for side in ("TOP", "BOTTOM", "LEFT", "RIGHT")
        )
        upper = lower = left, right
    else:
        top, bottom = read_number(config, "ROI_TRAPEZE_MIN_Y"), read_number(config, "ROI_TRAPEZE_MAX_Y")
        upper, lower = (
            (read_number(config, f"ROI_TRAPEZE_{row}L"), read_number(config, f"ROI_TRAPEZE_{row}R")) for row in "UL"
        )
    if step != "TRAPEZE":  # measured inwards from each edge
        bottom, upper, lower = height - bottom, (upper[0], width - upper[1]), (lower[0], width - lower[1])
    corners = np.array([(upper[0], top), (upper[1], top), (lower[1], bottom), (lower[0], bottom)], np.int32)
    mask = np.zeros((max(height, 1), max(width, 1)), np.uint8)
    cv2.fillConvexPoly(mask, corners, (1,))
    return mask.astype(np.float32)
