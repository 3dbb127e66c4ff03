"""Controllers: frames in, steering and throttle out."""

from itertools import pairwise

from torch import Tensor, nn

SKY_ROWS = 24  # cropped, since they show no road


def _create_block(inputs: int, outputs: int, kernel: int, stride: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(True)
    )


class SmallController(nn.Module):
    """8 MMAC. Channel counts are multiples of 16, which ONNX Runtime's blocked CPU kernels need."""

    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(
            _create_block(3, 16, 5, 2),
            _create_block(16, 32, 3, 2),
            _create_block(32, 32, 3, 1),
            _create_block(32, 64, 3, 2),
            _create_block(64, 64, 3, 1),
            _create_block(64, 64, 3, 2),
        )
        self.head = nn.Sequential(nn.Flatten(), nn.Linear(64 * 3 * 5, 96), nn.ReLU(True), nn.Linear(96, 2))

    @staticmethod
    def prepare(image: Tensor) -> Tensor:
        """The input of `features`: the frame below the sky at half size, channels first, in -1..1."""
        return nn.functional.avg_pool2d(image[:, SKY_ROWS:].permute(0, 3, 1, 2).float(), 2) * (2 / 255) - 1

    def forward(self, image: Tensor) -> Tensor:
        command: Tensor = self.head(self.features(self.prepare(image)))
        return command


DONKEY_CHANNELS = (3, 24, 32, 64, 64, 64)
DONKEY_KERNELS = ((5, 2), (5, 2), (5, 2), (3, 1), (3, 1))  # size, stride
DONKEY_FEATURES = (64, 8, 13)


def create_donkey_convolutions(dropout: float) -> nn.Sequential:
    layers: list[nn.Module] = []
    for (inputs, outputs), (size, stride) in zip(pairwise(DONKEY_CHANNELS), DONKEY_KERNELS, strict=True):
        layers += [nn.Conv2d(inputs, outputs, size, stride), nn.ReLU(), nn.Dropout(dropout)]
    return nn.Sequential(*layers)


class DonkeyLinear(nn.Module):
    """Donkey's `linear` pilot, the repair paper's controller: 47 MMAC."""

    def __init__(self) -> None:
        super().__init__()
        self.features = create_donkey_convolutions(0.2)
        self.head = nn.Sequential(
            nn.Flatten(),
            *(nn.Linear(64 * 8 * 13, 100), nn.ReLU(), nn.Dropout(0.2)),
            *(nn.Linear(100, 50), nn.ReLU(), nn.Dropout(0.2)),
            nn.Linear(50, 2),
        )

    def forward(self, image: Tensor) -> Tensor:
        command: Tensor = self.head(self.features(image.permute(0, 3, 1, 2).float() / 255))
        return command
