"""Parameter-free statistics of a frame, which stay meaningful when they are averaged over many frames.

A generator compares three such vectors: the current frame's, the stream's running mean and the reference's mean.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d, conv2d, max_pool2d

from repair_racing.core.frames import HEIGHT, WIDTH

CELL = 8  # pixels per side of a cell of the thumbnail
GRID = (HEIGHT // CELL, WIDTH // CELL)
CELL_COUNT = GRID[0] * GRID[1]
HALF_WIDTH = WIDTH // 2
SPECTRUM = (45, 60)  # the lowest frequencies of the cosine transform: periods of 5.3 pixels and more
# Vertical and horizontal frequencies of the luminance filters, in half cycles per cell. The signs give the diagonals.
FREQUENCIES = ((0, 1), (1, 0), (0, 2), (2, 0), (0, 4), (4, 0), (2, 2), (2, -2), (4, 4), (4, -4), (7, 7))
TEXTURE_COUNT = len(FREQUENCIES) + 2  # and two chrominance filters
SCALAR_COUNT = 3 * 5 + TEXTURE_COUNT
SECTION_SIZES = (3 * CELL_COUNT, CELL_COUNT, SCALAR_COUNT)  # standardized thumbnail, log spectrum, scalars
STATISTICS_SIZE = sum(SECTION_SIZES)
MEAN_FLOOR, SPREAD_FLOOR = 3.0, 1.0  # in levels of 255, added before a logarithm


class FrameAnalysis(NamedTuple):
    statistics: Tensor  # N x STATISTICS_SIZE. The scalars start with each channel's log mean, then its log spread.
    spectrum: Tensor  # N x 45 x 60: the cosine transform of the luminance


def create_fourier_basis(size: int, sine: bool = False) -> Tensor:
    """The orthonormal DCT-II matrix, frequency by position; with `sine`, the sines of the same frequencies."""
    angles = torch.outer(torch.arange(size), torch.arange(size) + 0.5) * (math.pi / size)
    basis = (angles.sin() if sine else angles.cos()) * math.sqrt(2 / size)
    basis[0] *= math.sqrt(0.5)
    return basis


def _create_cell_filters() -> Tensor:
    """Filters for a frame whose columns and channels are flattened into one axis, which needs no transposition."""
    positions = (torch.arange(CELL) + 0.5) * (math.pi / CELL)

    def create_wave(vertical: int, horizontal: int) -> Tensor:
        wave = (vertical * positions[:, None] + horizontal * positions).cos()
        return (wave - wave.mean())[..., None]

    filters = [color.expand(CELL, CELL, 3) for color in torch.eye(3)]
    filters += [create_wave(*frequency) * torch.ones(3) for frequency in FREQUENCIES]
    filters += [create_wave(0, 2) * torch.tensor([2.0, 0, -2]), create_wave(7, 7) * torch.tensor([1.0, -2, 1])]
    return torch.stack(filters).reshape(-1, 1, CELL, CELL * 3) / CELL**2


def _create_pooling_matrix(size: int, factor: int) -> Tensor:
    return torch.eye(size // factor).repeat_interleave(factor, 1) / factor


class FrameStatistics(nn.Module):
    cell_filters: Tensor
    luminance: Tensor
    row_basis: Tensor
    column_basis: Tensor
    row_pooling: Tensor
    column_pooling: Tensor
    floors: Tensor

    def __init__(self) -> None:
        super().__init__()
        constants = {
            "cell_filters": _create_cell_filters(),
            "luminance": torch.eye(8).repeat_interleave(6, 0) / 6,  # from 16 RGB pixels to 8 means of two
            "row_basis": create_fourier_basis(HEIGHT)[: SPECTRUM[0]] / 2**0.5,
            "column_basis": create_fourier_basis(HALF_WIDTH)[: SPECTRUM[1]].T,
            "row_pooling": _create_pooling_matrix(SPECTRUM[0], 3),
            "column_pooling": _create_pooling_matrix(SPECTRUM[1], 3).T,
            "floors": torch.tensor([MEAN_FLOOR] * 3 + [0] * 3 + [0.1] * TEXTURE_COUNT).reshape(-1, 1, 1),
        }
        for name, value in constants.items():
            self.register_buffer(name, value.contiguous(), persistent=False)

    def forward(self, image: Tensor) -> FrameAnalysis:
        """`image` is float, N x 120 x 160 x 3, from 0 to 255. Each operator costs time, however small its tensors."""
        rows = image.reshape(-1, 1, HEIGHT, WIDTH * 3)
        thumbnail, responses = conv2d(rows, self.cell_filters, stride=(CELL, CELL * 3)).split([3, TEXTURE_COUNT], 1)
        mean = adaptive_avg_pool2d(thumbnail, 1)  # faster than a mean in ONNX Runtime
        centered = thumbnail - mean
        spread = adaptive_avg_pool2d(centered.abs(), 1) + SPREAD_FLOOR
        standardized = centered / spread
        levels = torch.cat([mean, spread, adaptive_avg_pool2d(responses.abs(), 1)], 1)
        shape = [
            adaptive_avg_pool2d(standardized * standardized.abs(), 1),  # skewness
            max_pool2d(torch.cat([standardized, -standardized], 1), GRID),
        ]
        half = (image.reshape(-1, HEIGHT * WIDTH // 16, 48) @ self.luminance).reshape(-1, HEIGHT, HALF_WIDTH)
        spectrum = self.row_basis @ half @ self.column_basis
        log_amplitude = (self.row_pooling @ spectrum.abs() @ self.column_pooling + 0.3).log()
        scalars = torch.cat([(levels + self.floors).log(), *shape], 1)
        sections = [standardized.flatten(1), log_amplitude.flatten(1), scalars.flatten(1)]
        return FrameAnalysis(torch.cat(sections, 1), spectrum)
