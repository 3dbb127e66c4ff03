"""The steering paper's networks, and its frequency branch for any of them."""

import copy
import math
from collections import OrderedDict
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from repair_racing.core.frames import HEIGHT, SHAPE, WIDTH
from repair_racing.training.networks.steering import SKY_ROWS, SmallController

HALF_ROWS = (HEIGHT - SKY_ROWS) // 2
MEAN_OF_PAIRS = (torch.eye(3).repeat(2, 1) / (4 * 255)).tolist()


class Backbone(nn.Module):
    """The three parts that `SmallController` has too: `prepare`, `features` and `head`."""

    def __init__(self, features: nn.Sequential, head: nn.Sequential, size: tuple[int, int] | None = None) -> None:
        super().__init__()
        self.features, self.head, self.size = features, head, size

    def prepare(self, image: Tensor) -> Tensor:
        pixels = image.permute(0, 3, 1, 2).float() / 255
        return functional.interpolate(pixels, self.size, mode="bilinear") if self.size else pixels

    def forward(self, image: Tensor) -> Tensor:
        command: Tensor = self.head(self.features(self.prepare(image)))
        return command


class NormalizedController(SmallController):
    """Each channel is scaled by its mean and standard deviation, so gain, color casts and uniform haze cancel."""

    @staticmethod
    def prepare(image: Tensor) -> Tensor:
        # Downsampling by sums transposes only the small image, which offsets the cost of normalization in ONNX Runtime.
        rows = image[:, SKY_ROWS:].reshape(-1, HALF_ROWS, 6 * WIDTH)
        pairs = (rows[..., : 3 * WIDTH].float() + rows[..., 3 * WIDTH :].float()).reshape(-1, HALF_ROWS, WIDTH // 2, 6)
        pixels = (pairs @ pairs.new_tensor(MEAN_OF_PAIRS)).permute(0, 3, 1, 2).float()
        # eps, the square of 2.5 gray levels, keeps a black frame finite.
        return functional.instance_norm(pixels, eps=1e-4).contiguous(memory_format=torch.channels_last)


Network = Backbone | SmallController


def create_nvidia() -> Backbone:
    """Bojarski et al., at their 66 × 200."""
    shapes = ((3, 24, 5, 2), (24, 36, 5, 2), (36, 48, 5, 2), (48, 64, 3, 1), (64, 64, 3, 1))
    features = [nn.Sequential(nn.Conv2d(*shape), nn.ELU()) for shape in shapes]
    hidden = [layer for sizes in pairwise((1152, 100, 50, 10)) for layer in (nn.Linear(*sizes), nn.ELU())]
    return Backbone(nn.Sequential(*features), nn.Sequential(nn.Flatten(), *hidden, nn.Linear(10, 2)), (66, 200))


def create_comma() -> Backbone:
    """comma.ai's steering model, at our frame size."""
    shapes = ((3, 16, 8, 4, 2), (16, 32, 5, 2, 2), (32, 64, 5, 2, 2))
    features = [nn.Sequential(nn.Conv2d(*shape), nn.ELU()) for shape in shapes]
    head = (nn.Dropout(0.2), nn.Linear(64 * 8 * 10, 512), nn.Dropout(0.5), nn.ELU(), nn.Linear(512, 2))
    return Backbone(nn.Sequential(*features), nn.Sequential(nn.Flatten(), *head))


class ResidualBlock(nn.Module):
    """A basic or bottleneck block, with the names that published weights use."""

    def __init__(self, inputs: int, width: int, stride: int, bottleneck: bool) -> None:
        super().__init__()
        self.outputs = 4 * width if bottleneck else width
        shapes = [(inputs, width, 3, stride), (width, width, 3, 1)]
        if bottleneck:
            shapes = [(inputs, width, 1, 1), (width, width, 3, stride), (width, self.outputs, 1, 1)]
        self.depth = len(shapes)
        for layer_number, shape in enumerate(shapes, 1):
            self.add_module(f"conv{layer_number}", nn.Conv2d(*shape, shape[2] // 2, bias=False))
            self.add_module(f"bn{layer_number}", nn.BatchNorm2d(shape[1]))
        self.downsample = nn.Sequential()
        if stride > 1 or inputs != self.outputs:
            projection = nn.Conv2d(inputs, self.outputs, 1, stride, bias=False)
            self.downsample = nn.Sequential(projection, nn.BatchNorm2d(self.outputs))

    def forward(self, x: Tensor) -> Tensor:
        y = x
        for layer_number in range(1, self.depth + 1):
            y = self.get_submodule(f"bn{layer_number}")(
                self.get_submodule(f"conv{layer_number}")(y.relu() if layer_number > 1 else y)
            )
        return torch.relu(y + self.downsample(x))


def create_resnet_features(blocks: Sequence[int], bottleneck: bool) -> nn.Sequential:
    """One stage per element of `blocks`, which is its block count."""
    layers: OrderedDict[str, nn.Module] = OrderedDict(
        conv1=nn.Conv2d(3, 64, 7, 2, 3, bias=False), bn1=nn.BatchNorm2d(64), relu=nn.ReLU(), pool=nn.MaxPool2d(3, 2, 1)
    )
    channels = 64
    for stage, count in enumerate(blocks):
        stage_blocks = []
        for index in range(count):
            stage_blocks.append(ResidualBlock(channels, 64 * 2**stage, 2 if stage and not index else 1, bottleneck))
            channels = stage_blocks[-1].outputs
        layers[f"layer{stage + 1}"] = nn.Sequential(*stage_blocks)
    return nn.Sequential(layers)


def create_resnet(blocks: Sequence[int], bottleneck: bool) -> Backbone:
    head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(2048 if bottleneck else 512, 2))
    return Backbone(create_resnet_features(blocks, bottleneck), head)


BACKBONES: dict[str, Callable[[], Network]] = {
    "small": SmallController,
    "normalised": NormalizedController,
    "nvidia": create_nvidia,
    "comma": create_comma,
    "resnet18": lambda: create_resnet((2, 2, 2, 2), bottleneck=False),
    "resnet152": lambda: create_resnet((3, 8, 36, 3), bottleneck=True),
}


class Spectrum(nn.Module):
    """Each channel's centered 2-D Fourier transform over its mean magnitude: real parts, then imaginary ones.

    Fixed cosine and sine matrices replace the FFT, since ONNX has no complex numbers.
    """

    rows: Tensor
    columns: Tensor

    def __init__(self, height: int, width: int) -> None:
        super().__init__()
        self.height, self.width = height, width
        self.register_buffer("rows", _create_dft_basis(height), persistent=False)
        self.register_buffer("columns", _create_dft_basis(width).T.contiguous(), persistent=False)

    def forward(self, pixels: Tensor) -> Tensor:
        with torch.autocast("cpu", enabled=False):  # high frequencies are a thousandth of the mean
            cosine_rows, sine_rows = (self.rows @ pixels.float() @ self.columns).split(self.height, 2)
        cos_cos, cos_sin = cosine_rows.split(self.width, 3)
        sin_cos, sin_sin = sine_rows.split(self.width, 3)
        real, imaginary = cos_cos - sin_sin, cos_sin + sin_cos
        magnitude = (real * real + imaginary * imaginary).sqrt().mean((2, 3), keepdim=True)
        # This epsilon, just below the 8-bit quantization noise, keeps a flat frame finite.
        magnitude = magnitude + 1e-3 * math.sqrt(self.height * self.width)
        return torch.cat([real / magnitude, imaginary / magnitude], 1)


def _create_dft_basis(size: int) -> Tensor:
    steps = torch.arange(size, dtype=torch.float64)
    angles = -2 * math.pi / size * torch.outer(steps - size // 2, steps)
    return torch.cat([angles.cos(), angles.sin()]).float()


class DualBranch(nn.Module):
    def __init__(self, spatial: nn.Sequential, height: int, width: int) -> None:
        super().__init__()
        self.spatial = spatial
        spectral = copy.deepcopy(spatial)
        _double_first_input(spectral)
        self.spectral = nn.Sequential(Spectrum(height, width), spectral)

    def forward(self, pixels: Tensor) -> Tensor:
        return torch.cat([self.spatial(pixels), self.spectral(pixels)], 1)


def add_frequency_branch(network: Network) -> None:
    """A second stack of convolutions reads the spectrum, and the head reads both."""
    height, width = network.prepare(torch.zeros(1, *SHAPE)).shape[2:]
    network.features = nn.Sequential(DualBranch(network.features, height, width))
    _double_first_input(network.head)


def _double_first_input(stack: nn.Module) -> None:
    """The new inputs of a head start at zero weight, so that a warm start keeps its output."""
    layer: Any = next(module for module in stack.modules() if isinstance(module, nn.Conv2d | nn.Linear))
    if isinstance(layer, nn.Conv2d):
        layer.in_channels *= 2
        layer.weight = nn.Parameter(torch.cat([layer.weight, layer.weight], 1))
        layer.reset_parameters()
    else:
        layer.in_features *= 2
        layer.weight = nn.Parameter(torch.cat([layer.weight, torch.zeros_like(layer.weight)], 1))
