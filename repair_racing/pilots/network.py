"""A pilot as both readers give it: for each output, the chain of layers that leads there from the image."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Weights = NDArray[np.float32]
LayerType = Literal["conv", "pool", "crop", "flatten", "dense", "scale", "shift", "relu", "tanh", "sigmoid", "softmax"]

PILOT_TYPES_BY_INPUT = {"mem": "memory", "imu": "imu", "behavior": "behavior"}


class UnsupportedPilotError(Exception):
    """Completes the sentence "the pilot ..."."""


@dataclass(frozen=True, eq=False)
class Layer:
    name: str  # layers of one name and type are shared between the chains
    layer_type: LayerType
    weights: Weights = field(default_factory=lambda: np.zeros(0, np.float32))  # outputs first, then inputs
    bias: Weights | None = None
    window: Sequence[int] = ()  # pool: height, width; crop: top, bottom, left, right
    strides: Sequence[int] = (1, 1)
    padded: bool = False  # TensorFlow's `same`


@dataclass(frozen=True)
class Network:
    shape: tuple[int, int, int]  # of its image: height, width, channels
    heads: Sequence[Sequence[Layer]]  # steering first
    pixel_scale: float = 1 / 255  # of its input; Donkey 2 did not normalize


def get_image_shape(inputs: Mapping[str, Sequence[int | None]], outputs: int) -> tuple[int, int, int]:
    """Return the shape of the single image input. Every other type of Donkey pilot is refused here, by name."""
    if len(inputs) != 1:
        matches = (value for word, value in PILOT_TYPES_BY_INPUT.items() if any(word in name for name in inputs))
        pilot_type = next(matches, "custom")
        raise UnsupportedPilotError(f"is of type {pilot_type}, which takes {len(inputs)} inputs ({', '.join(inputs)})")
    (shape,) = inputs.values()
    if len(shape) == 5:
        raise UnsupportedPilotError(f"is of type rnn (LSTM) or 3d, which takes a sequence of {shape[1]} frames")
    if outputs > 2:
        raise UnsupportedPilotError(f"is of type localizer or latent, which has {outputs} outputs")
    match [size and int(size) for size in shape]:
        case [_, int(height), int(width), 1 | 3 as channels] if 0 < height <= 4096 and 0 < width <= 4096:
            return height, width, channels
    raise UnsupportedPilotError(f"takes an array of shape {list(shape)}, not a gray or RGB image")


def convert_activation(name: str, function: str) -> list[Layer]:
    match function:
        case "linear":
            return []
        case "relu" | "tanh" | "sigmoid" | "softmax":
            return [Layer(name, function)]
    raise UnsupportedPilotError(f"uses the activation {function}")
