"""The shipped generator: it moves a frame towards the reference, using the running statistics of the stream."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d, avg_pool2d, conv2d, interpolate, relu

from repair_racing.core.frames import HEIGHT, WIDTH
from repair_racing.training.networks.frame_statistics import (
    CELL_COUNT,
    GRID,
    HALF_WIDTH,
    MEAN_FLOOR,
    SCALAR_COUNT,
    SECTION_SIZES,
    SPECTRUM,
    STATISTICS_SIZE,
    TEXTURE_COUNT,
    FrameStatistics,
    create_fourier_basis,
)

TRAINED_STREAM_LENGTH = 12  # frames per training stream; the network cannot tell longer streams from it
BLOCK = 4  # pixels per side of the blocks that the U-Net works on
ROWS, COLUMNS, FOLDED = HEIGHT // BLOCK, WIDTH // BLOCK, BLOCK * BLOCK * 3
FILTER_GRID = (15, 24)  # control points of the deblurring filter's frequency response


class Context(NamedTuple):
    """What a generator knows besides the frame. All zeros means no reference and no history."""

    reference: Tensor  # N x STATISTICS_SIZE: the mean statistics of the reference
    stream: Tensor  # N x STATISTICS_SIZE: the mean statistics of the previous frames
    weights: Tensor  # N x 2: 1 if there is a reference; the weight of `stream` in the mean that includes this frame

    @classmethod
    def create_empty(cls, count: int, device: torch.device | None = None) -> "Context":
        return cls(*(torch.zeros(count, size, device=device) for size in (STATISTICS_SIZE, STATISTICS_SIZE, 2)))

    def remove_history(self) -> "Context":
        return self._replace(weights=self.weights * self.weights.new_tensor([1, 0]))


def _create_spline_matrix(size: int, point_count: int) -> Tensor:
    """Quadratic B-spline interpolation, position by control point."""
    distances = ((torch.arange(size)[:, None] + 0.5) * point_count / size - 0.5 - torch.arange(point_count)).abs()
    weights = torch.where(distances < 0.5, 0.75 - distances**2, (1.5 - distances).clamp(min=0) ** 2 / 2)
    return weights / weights.sum(1, keepdim=True)


def _create_upsampling_matrix() -> Tensor:
    """From 8 columns of a half-size luminance to 16 RGB pixels: far cheaper than a matrix for a whole row."""
    taps = interpolate(torch.eye(8)[None], scale_factor=2, mode="linear")[0]
    return taps.repeat_interleave(3, 1)


def _create_difference_matrix() -> Tensor:
    """From the log mean and log spread of frame, stream and reference to 8 x 3 candidate corrections."""
    steps = torch.tensor([[0.0, -1, 1], [-1, 1, 0]])  # stream to reference, frame to stream
    colors = torch.stack([torch.eye(3), torch.full((3, 3), 1 / 3)])  # per channel, or shared
    return torch.einsum("ds,mn,kcx->smcdnkx", steps, torch.eye(2), colors).reshape(18, 24)


def _multiply_blocks(blocks: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """A 1 x 1 convolution with weights per frame. For one frame it exports as a single Gemm."""
    return (
        torch.addmm(bias.flatten(), blocks.flatten(0, 1), weight.flatten(0, 1))[None]
        if len(blocks) == 1
        else torch.baddbmm(bias, blocks, weight)
    )


class BlockHead(nn.Module):
    """A 1 x 1 convolution to a block's 48 values, whose kernel has a part that the block's pixels share.

    Most edits are smooth, and the shared part learns them sixteen times as fast. The sum is one constant at run time.
    """

    def __init__(self, input_count: int, initial_bias: float) -> None:
        super().__init__()
        self.per_pixel = nn.Parameter(torch.zeros(FOLDED, input_count, 1, 1))
        self.shared = nn.Parameter(torch.zeros(3, input_count, 1, 1))
        self.bias = nn.Parameter(torch.full((FOLDED,), initial_bias))

    def compute_matrix(self) -> Tensor:
        return 0.3 * (self.per_pixel + self.shared.repeat(BLOCK * BLOCK, 1, 1, 1)).flatten(1).T


class ReferenceGenerator(nn.Module):
    """Three corrections in sequence. Without a reference, it starts as the identity.

    1. Each channel's mean and spread move by a learned mixture of the differences between frame, stream and reference.
    2. A linear filter in the cosine basis, predicted from the amplitude spectra, reverses blur.
    3. A U-Net on 4 x 4 blocks of the standardized frame gives each pixel a gain and an offset. Its global branch sets
       the final exposure and color, and selects which local edits apply.

    A generator of model format 1 is the third stage alone, and initializes it.
    """

    CONTEXT_LAYERS = ("spectrum_encoder", "context_", "filter_")  # the parameters that format 1 lacks
    filter_rows: Tensor
    filter_columns: Tensor
    high_pass: Tensor
    inverse_rows: Tensor
    inverse_columns: Tensor
    upsampling: Tensor
    differences: Tensor
    source_mixing: Tensor
    spectrum_mixing: Tensor
    spectrum_offsets: Tensor
    scalar_offsets: Tensor
    scalar_scales: Tensor
    block_order: Tensor
    row_order: Tensor
    row_tiling: Tensor
    block_tiling: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.statistics = FrameStatistics()
        self.spectrum_encoder = nn.Linear(2 * CELL_COUNT, 48)
        self.context_encoder = nn.Linear(3 * SCALAR_COUNT + 2 + 48, 96)
        self.context_mixture = nn.Linear(96, 16)
        self.context_summary = nn.Conv2d(96, 96, 1)
        self.context_cells = nn.Conv2d(9, 32, 1)
        self.context_coarse = nn.Conv2d(32, 48, 1)
        self.filter_encoder = nn.Linear(96 + 48, 48)
        self.filter_head = nn.Linear(48, 2 * FILTER_GRID[0] * FILTER_GRID[1])

        self.stem = nn.Conv2d(FOLDED, 64, 1)
        self.squeeze = nn.Conv2d(64, 32, 1)
        self.down = nn.Conv2d(32, 48, 3, 2, 1)
        self.regions = nn.Conv2d(48, 48, 3, 1, 1)
        self.summary = nn.Sequential(nn.Conv2d(48 + FOLDED + 1, 96, 1), nn.ReLU(), nn.Conv2d(96, 96, 1), nn.ReLU())
        self.modulation = nn.Conv2d(96, 48, 1)
        self.middle = nn.Conv2d(48, 48, 3, 1, 1)
        self.up = nn.Conv2d(48, 32, 1)
        self.decode = nn.Conv2d(32, 32, 3, 1, 1)
        self.expand = nn.Conv2d(32, 64, 1)
        self.gain = BlockHead(64, 1.0)
        self.offset = BlockHead(64, 0.0)
        self.tone = nn.Conv2d(96, 6, 1)
        self.fine_gate = nn.Conv2d(96, 32, 1)
        self.detail_gate = nn.Conv2d(96, 64, 1)

        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                nn.init.kaiming_normal_(layer.weight, a=1.0)
        context_heads = (self.context_mixture, self.context_summary, self.context_coarse, self.filter_head)
        for layer in (*context_heads, self.modulation, self.tone, self.fine_gate, self.detail_gate):
            for parameter in layer.parameters():
                nn.init.zeros_(parameter)
        self.context_mixture.bias.data[[0, 10]] = torch.tensor([0.7, 0.2]) / 0.15  # from stream to reference
        frequencies = torch.hypot(torch.arange(SPECTRUM[0])[:, None] * 4 / 3, torch.arange(SPECTRUM[1]) * 1.0)
        scalar_offsets = torch.zeros(3, SCALAR_COUNT)
        scalar_offsets[0] = 0.5 * torch.tensor([4.6] * 3 + [3.2] * 3 + [1.0] * TEXTURE_COUNT + [0] * 3 + [2.5] * 6)
        row_bases = [create_fourier_basis(HEIGHT, sine)[: SPECTRUM[0]].T * 2**0.5 for sine in (False, True)]
        constants = {
            "filter_rows": _create_spline_matrix(SPECTRUM[0], FILTER_GRID[0]),
            "filter_columns": _create_spline_matrix(SPECTRUM[1], FILTER_GRID[1]).T,
            "high_pass": (frequencies / 16).clamp(max=1) ** 1.5,  # the filter must not change the tone
            "inverse_rows": torch.cat(row_bases, 1),
            "inverse_columns": torch.stack(
                [create_fourier_basis(HALF_WIDTH, sine)[: SPECTRUM[1]] for sine in (False, True)]
            ),
            "upsampling": _create_upsampling_matrix(),
            "differences": _create_difference_matrix(),
            "source_mixing": torch.tensor([[0.5, 0, 0], [-1, 1, 0], [0, -1, 1]]),  # the frame, and two differences
            "spectrum_mixing": torch.tensor([[1.0, 0, 0], [0, 1, 1]]),  # the frame, and from it to the reference
            "spectrum_offsets": torch.tensor([0.9, 0]).repeat_interleave(CELL_COUNT),
            "scalar_offsets": scalar_offsets,
            "scalar_scales": torch.tensor([2.0] * (SCALAR_COUNT - 6) + [0.8] * 6),
            # ONNX Runtime gathers twice as fast as it transposes.
            "block_order": torch.arange(WIDTH).reshape(BLOCK, COLUMNS).T.flatten(),
            "row_order": torch.arange(WIDTH).reshape(COLUMNS, BLOCK).T.flatten(),
            "row_tiling": torch.eye(3).repeat(1, WIDTH),
            "block_tiling": torch.eye(3).repeat(1, BLOCK * BLOCK),
        }
        for name, value in constants.items():
            self.register_buffer(name, value.contiguous(), persistent=False)

    def migrate_weights(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return the weights of a format-1 generator under today's names, with the context layers at their start."""
        if "gain.own" not in weights:
            return weights
        initial = {name: value for name, value in self.state_dict().items() if name.startswith(self.CONTEXT_LAYERS)}
        return initial | {name.replace(".own", ".per_pixel"): value for name, value in weights.items()}

    def forward(self, image: Tensor, context: Context | None = None) -> Tensor:
        """Return unclipped floats."""
        return self.forward_stream(image, *(context or Context.create_empty(len(image), image.device)))[0]

    def forward_stream(
        self, image: Tensor, reference: Tensor, stream: Tensor, weights: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the repaired frame, and the stream's mean statistics with this frame included."""
        with torch.autocast("cpu", enabled=False):  # bfloat16 is too coarse for the statistics
            image = image.float()
            frame, spectrum = self.statistics(image.detach().clamp(0, 255) if self.training else image)
            has_reference, history_weight = weights.split(1, 1)
            stream = frame + history_weight * (stream - frame)
            reference = stream + has_reference * (reference - stream)
            sources = torch.cat([frame, stream, reference], 1).reshape(-1, 3, STATISTICS_SIZE)
            maps, spectra, scalars = (self.source_mixing @ sources).split(SECTION_SIZES, 2)
            log_tone = sources[:, :, -SCALAR_COUNT : 6 - SCALAR_COUNT]
            cells = relu(self.context_cells(maps.reshape(-1, 9, *GRID)))
            spectrum_features = relu(
                self.spectrum_encoder((self.spectrum_mixing @ spectra).flatten(1) - self.spectrum_offsets)
            )
            scalars = ((scalars - self.scalar_offsets) * self.scalar_scales).flatten(1)
            weights = weights.clamp(max=1 - 1 / TRAINED_STREAM_LENGTH)
            features = relu(self.context_encoder(torch.cat([scalars, weights, spectrum_features], 1)))

            candidates = (log_tone.flatten(1) @ (0.15 * self.differences)).reshape(-1, 8, 3)
            log_gains = self.context_mixture(features).reshape(-1, 2, 8) @ candidates
            mean_gain, spread_gain = log_gains.clamp(-3, 3).exp().split(1, 1)
            frame_mean, stream_mean = log_tone[:, :2, :3].exp().split(1, 1)
            color = (mean_gain * stream_mean + spread_gain * (frame_mean - stream_mean) - MEAN_FLOOR).clamp(min=0)

            centered = image.reshape(-1, HEIGHT, WIDTH * 3) - (frame_mean - MEAN_FLOOR) @ self.row_tiling
            row_gain = spread_gain @ self.row_tiling
            spread = (centered[:, 1::5].abs() * row_gain).mean((1, 2), keepdim=True) + 2
            sharpening = self._compute_sharpening(spectrum, torch.cat([features, spectrum_features], 1))
            rows = (centered + sharpening) * (row_gain / spread)
        return self._restore_blocks(rows, color @ self.block_tiling, spread, cells, features), stream

    def _transpose_blocks(self, pixels: Tensor, leading_size: int, order: Tensor) -> Tensor:
        """Swap the axes of a block's rows and of the columns of blocks. `leading_size` is the size of the first."""
        if self.training:
            return pixels.reshape(-1, ROWS, leading_size, WIDTH // leading_size, 3 * BLOCK).transpose(2, 3)
        return pixels.reshape(-1, WIDTH, 3 * BLOCK).index_select(1, order)

    def _compute_sharpening(self, spectrum: Tensor, features: Tensor) -> Tensor:
        """Return the change that a point-symmetric filter makes. Its sine half handles diagonal blur."""
        response = self.filter_head(relu(self.filter_encoder(features))).reshape(-1, 2, *FILTER_GRID)
        response = (0.5 * self.filter_rows) @ response @ self.filter_columns
        filtered = (response * (spectrum * self.high_pass)[:, None]) @ self.inverse_columns
        change = self.inverse_rows @ filtered.reshape(-1, 2 * SPECTRUM[0], HALF_WIDTH)
        return (change.reshape(-1, HEIGHT * HALF_WIDTH // 8, 8) @ self.upsampling).reshape(-1, HEIGHT, WIDTH * 3)

    def _restore_blocks(self, rows: Tensor, color: Tensor, spread: Tensor, cells: Tensor, features: Tensor) -> Tensor:
        """`rows` is standardized: `color` (N x 1 x 48) was subtracted, and it was divided by `spread` (N x 1 x 1)."""
        blocks = self._transpose_blocks(rows, BLOCK, self.block_order).reshape(-1, ROWS * COLUMNS, FOLDED)
        if self.training:
            detail = relu(self.stem(blocks.reshape(-1, ROWS, COLUMNS, FOLDED).permute(0, 3, 1, 2)))
        else:  # the same convolution, which ONNX Runtime runs with no change of layout
            size = (BLOCK, 3 * BLOCK)
            detail = relu(conv2d(rows[:, None], self.stem.weight.reshape(-1, 1, *size), self.stem.bias, size))
        fine = relu(self.squeeze(detail))
        coarse = relu(self.down(fine) + self.context_coarse(cells))
        regions = relu(self.regions(avg_pool2d(coarse, 5)))
        tone = torch.cat([(color / 100 + 0.05).log() / 4, (spread / 30).log() * 2], 2).reshape(-1, FOLDED + 1, 1, 1)
        summary = self.summary[0](torch.cat([adaptive_avg_pool2d(regions, 1), tone], 1))
        summary = self.summary[1:](summary + self.context_summary(features[..., None, None]))
        regions = interpolate(regions + self.modulation(summary), scale_factor=5.0, mode="bilinear")
        coarse = relu(self.middle(coarse) + regions)
        fine = relu(self.decode(fine + interpolate(self.up(coarse), scale_factor=2.0)))
        detail = relu(self.expand(fine * (1 + 0.3 * self.fine_gate(summary))) + detail)
        detail = detail.permute(0, 2, 3, 1).reshape(-1, ROWS * COLUMNS, 64)

        # The gate and the tone go into the heads' weights, which saves three passes over the frame.
        log_exposure, shift = (self.tone(summary).reshape(-1, 2, 3) @ self.block_tiling).split(1, 1)
        exposure = log_exposure.exp()
        scale = exposure * spread
        matrix_scale = (1 + 0.3 * self.detail_gate(summary)).reshape(-1, 64, 1) * scale
        offset_bias = self.offset.bias * scale + exposure * color + 100 * shift
        gain = _multiply_blocks(detail, self.gain.compute_matrix() * matrix_scale, self.gain.bias * scale)
        offset = _multiply_blocks(detail, self.offset.compute_matrix() * matrix_scale, offset_bias)
        return self._transpose_blocks(blocks * gain + offset, COLUMNS, self.row_order).reshape(-1, HEIGHT, WIDTH, 3)
