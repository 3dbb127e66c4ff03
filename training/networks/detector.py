"""The detector's networks: the shipped small one, and DeepBlindness's own at full size."""

from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from repair_racing.core.frames import HEIGHT, WIDTH
from repair_racing.perception.detector import EMBEDDING_SIZE, MAPPED_TYPES, OUTPUTS, PLANES

LOGITS = (*OUTPUTS, "no_road")
NO_ROAD_BIAS = -3.0  # so that a barely trained network does not stop the car


class Classification(NamedTuple):
    logits: Tensor  # batch x LOGITS, not calibrated
    embedding: Tensor  # trained so that clean frames of one domain are close together and corrupted frames are not
    pooled: Tensor  # the trunk's average activations


def create_conv_block(in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(in_channels, out_channels, kernel_size, stride, kernel_size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True))


def resize_features(features: Tensor, size: tuple[int, ...]) -> Tensor:
    return functional.interpolate(features, size, mode="bilinear")


def convert_logits_to_maps(planes: Tensor) -> Tensor:
    """As in the paper, the motion map is multiplied by the auxiliary mask."""
    haze, motion, defocus, other, mask = planes.sigmoid().split(1, 1)
    return torch.cat([haze, motion * mask, defocus, other, mask], 1)


class DetectorNetwork(nn.Module):
    """Takes a batch of uint8 frames."""

    map_size = (HEIGHT, WIDTH)
    scale: Tensor
    shift: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("scale", torch.ones(len(LOGITS)))  # Platt scaling, fitted after training
        self.register_buffer("shift", torch.zeros(len(LOGITS)))

    def classify(self, image: Tensor) -> Classification:
        raise NotImplementedError

    def compute_planes(self, image: Tensor) -> Tensor:
        """Return the logits of PLANES at `map_size`."""
        raise NotImplementedError

    def forward(self, image: Tensor, map_indices: Tensor) -> tuple[Classification, Tensor]:
        """Classify every frame, and compute the planes of those at `map_indices`."""
        return self.classify(image), self.compute_planes(image[map_indices])

    def calibrate_logits(self, logits: Tensor) -> Tensor:
        return logits * self.scale + self.shift


def create_filter_bank() -> Tensor:
    """Return 32 filters over 4 × 4 blocks, for color and every order of detail, from discrete Legendre polynomials.

    They read a frame as one plane of interleaved channels, which avoids a transpose.
    """
    orders = torch.tensor([[1.0, 1, 1, 1], [-3, -1, 1, 3], [1, -1, -1, 1], [-1, 3, -3, 1]])
    shapes = torch.einsum("ay,bx->abyx", *[functional.normalize(orders)] * 2)
    luma, *chromas = torch.tensor([[5.0, 9, 2], [12, -12, 0], [-6, -6, 12]]) / 16  # exact in bfloat16
    slopes = (shapes[0, 1], shapes[1, 0])
    diagonals = [(shapes[0, order] + sign * shapes[order, 0]) * 0.5**0.5 for order in (1, 2) for sign in (1, -1)]
    pairs = [
        *((color, shapes[0, 0] / 4) for color in torch.eye(3)),
        *((luma, shape) for shape in [*shapes.flatten(0, 1)[1:], *diagonals]),
        *((chroma, shape) for chroma in chromas for shape in (shapes[0, 0] / 4, *slopes, shapes[2, 2])),
        *((-luma, shapes[0, 0] / 4), (torch.tensor([-1.0, 0, 0]), shapes[0, 0] / 4)),  # the distance from white
    ]
    return torch.stack([shape[..., None] * color for color, shape in pairs]).reshape(32, 1, 4, 12)


class FilterBank(nn.Module):
    """A fixed first layer. The fourth root of each response makes sharpness and noise measurable at any exposure."""

    kernels: Tensor
    offsets: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("kernels", create_filter_bank(), persistent=False)
        self.register_buffer("offsets", torch.tensor([0.0] * 30 + [255.0] * 2), persistent=False)

    def forward(self, image: Tensor) -> Tensor:
        dtype = torch.bfloat16 if torch.is_autocast_enabled("cpu") else torch.float32
        if torch.jit.is_tracing():  # ONNX Runtime is fastest on a convolution, and torch on the equal matrix product
            pixels = image.to(dtype).reshape(-1, 1, HEIGHT, 3 * WIDTH)
            responses = functional.conv2d(pixels, self.kernels, self.offsets, (4, 12))
        else:
            blocks = image.reshape(-1, HEIGHT // 4, 4, WIDTH // 4, 12).transpose(2, 3).flatten(3).to(dtype)
            responses = functional.linear(blocks, self.kernels.flatten(1), self.offsets).permute(0, 3, 1, 2)
        return responses.abs_().add_(0.4).sqrt_().sqrt_()


class MapNetwork(nn.Module):
    """A U-Net from the filter bank to the logits of PLANES, at half the frame's size."""

    def __init__(self) -> None:
        super().__init__()
        block = create_conv_block
        self.fine = block(32, 32, 1)
        self.middle = nn.Sequential(block(32, 48, stride=2), block(48, 48))
        self.coarse = block(48, 64, stride=2)
        self.position_embedding = nn.Parameter(torch.zeros(1, 64, 8, 10))
        self.layout = nn.Sequential(block(64, 64, stride=2), block(64, 32, 1))
        self.global_features = nn.Sequential(nn.Flatten(), nn.Linear(32 * 4 * 5, 128), nn.ReLU())
        self.context, self.strength = nn.Linear(128, 64), nn.Linear(128, 32)
        self.up_coarse = nn.Sequential(block(64, 64), block(64, 64), block(64, 48, 1))
        self.up_middle = nn.Sequential(block(48, 48), block(48, 32, 1))
        self.up_fine = block(32, 32)
        self.heads = nn.Conv2d(32, 4 * len(PLANES), 1)

    def forward(self, responses: Tensor) -> Tensor:
        fine = self.fine(responses)
        middle = self.middle(fine)
        coarse = self.coarse(middle) + self.position_embedding.to(middle.dtype)
        global_features = self.global_features(self.layout(coarse))
        decoded = self.up_coarse(coarse + self.context(global_features)[..., None, None])
        decoded = self.up_middle(resize_features(decoded, middle.shape[2:]) + middle)
        decoded = self.up_fine(resize_features(decoded, fine.shape[2:]) + fine)
        return functional.pixel_shuffle(self.heads(decoded + self.strength(global_features)[..., None, None]), 2)


class SmallDetector(DetectorNetwork):
    """A classifier of 10 million multiply-adds, and a larger map network that shares no weight with it."""

    map_size = (HEIGHT // 2, WIDTH // 2)

    def __init__(self) -> None:
        super().__init__()
        block = create_conv_block
        self.filter_bank = FilterBank()
        self.fine = block(32, 32, 1)
        self.middle = block(32, 32, stride=2)
        self.coarse = nn.Sequential(block(32, 48, stride=2), block(48, 48))
        self.layout = block(48, 16, stride=2)
        self.scene = nn.Sequential(block(48, 48, stride=2), block(48, 48), block(48, 32, stride=2))
        pooled_size = 32 + 32 + 48
        self.summary = nn.Sequential(
            nn.Linear(pooled_size + 48 + 16 * 4 * 5 + 32 * 2 * 3, 160), nn.ReLU(), nn.Linear(160, 128), nn.ReLU()
        )
        self.classifiers = nn.Linear(128, len(LOGITS))
        self.embedding = nn.Linear(128 + pooled_size, EMBEDDING_SIZE)
        self.mapper = MapNetwork()
        nn.init.constant_(self.classifiers.bias[-1:], NO_ROAD_BIAS)

    def classify(self, image: Tensor) -> Classification:
        fine = self.fine(self.filter_bank(image))
        middle = self.middle(fine)
        coarse = self.coarse(middle)
        pooled = torch.cat([functional.adaptive_avg_pool2d(level, 1) for level in (fine, middle, coarse)], 1).flatten(1)
        spatial = (functional.max_pool2d(coarse, (8, 10)), self.layout(coarse), self.scene(coarse))
        summary = self.summary(torch.cat([pooled, *(features.flatten(1) for features in spatial)], 1))
        return Classification(self.classifiers(summary), self.embedding(torch.cat([summary, pooled], 1)), pooled)

    def compute_planes(self, image: Tensor) -> Tensor:
        planes: Tensor = self.mapper(self.filter_bank(image))
        return planes


class MaskResidualBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.body = nn.Sequential(create_conv_block(channels, channels), create_conv_block(channels, channels)[:2])

    def forward(self, features: Tensor) -> Tensor:
        summed: Tensor = features + self.body(features)
        return summed.relu()


class PaperDetector(DetectorNetwork):
    """The U-Net, the mask head of four residual blocks, and one small VGG for each map, which reads that map.

    A fourth VGG, on the `other` map, gives the outputs that the paper does not have.
    """

    def __init__(self) -> None:
        super().__init__()
        block = create_conv_block

        def create_stages(channels: list[tuple[int, int]]) -> nn.ModuleList:
            return nn.ModuleList(nn.Sequential(block(before, after), block(after, after)) for before, after in channels)

        self.down = create_stages(list(pairwise((3, 64, 128, 256, 512, 512))))
        self.up = create_stages([(1024, 256), (512, 128), (256, 64), (128, 64)])
        self.heads = nn.Conv2d(64, len(PLANES) - 1, 1)
        self.mask = nn.Sequential(*(MaskResidualBlock(64) for _ in range(4)), nn.Conv2d(64, 1, 3, padding=1))
        self.classifiers = nn.ModuleList(
            nn.Sequential(
                *(block(65, 32), nn.MaxPool2d(2), block(32, 32), nn.MaxPool2d(2)),
                *(nn.Conv2d(32, output_count, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten()),
            )
            for output_count in (1, 1, 1, len(LOGITS) - len(MAPPED_TYPES))
        )
        self.embedding = nn.Linear(64 + 128, EMBEDDING_SIZE)
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.xavier_uniform_(layer.weight)
        nn.init.constant_(self.get_parameter("classifiers.3.4.bias")[-1:], NO_ROAD_BIAS)

    def forward(self, image: Tensor, map_indices: Tensor | slice = slice(None)) -> tuple[Classification, Tensor]:
        skips = [self.down[0](image.float().permute(0, 3, 1, 2) / 127.5 - 1)]
        for stage in self.down[1:]:
            skips.append(stage(functional.max_pool2d(skips[-1], 2)))
        first, features = skips[0], skips.pop()
        for stage, skip in zip(self.up, reversed(skips), strict=True):
            features = stage(torch.cat([skip, resize_features(features, skip.shape[2:])], 1))
        planes = torch.cat([self.heads(features), self.mask(first)], 1)
        maps = convert_logits_to_maps(planes).split(1, 1)
        logits = [vgg(torch.cat([first, plane], 1)) for vgg, plane in zip(self.classifiers, maps, strict=False)]
        pooled = torch.cat([level.mean((2, 3)) for level in skips[:2]], 1)
        return Classification(torch.cat(logits, 1), self.embedding(pooled), pooled), planes[map_indices]

    def classify(self, image: Tensor) -> Classification:
        return self.forward(image)[0]

    def compute_planes(self, image: Tensor) -> Tensor:
        return self.forward(image)[1]


NETWORKS: dict[str, type[DetectorNetwork]] = {"small": SmallDetector, "paper": PaperDetector}
