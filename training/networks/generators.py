"""The repair paper's generator."""

from torch import Tensor, nn

from repair_racing.training.networks.discriminators import Norm


class _ResidualBlock(nn.Sequential):
    def forward(self, features: Tensor) -> Tensor:
        residual: Tensor = super().forward(features)
        return features + residual


class ResnetGenerator(nn.Module):
    """The repair paper's generator: nine residual blocks, 64 base filters, 14,500 MMAC."""

    def __init__(self, norm: Norm = nn.InstanceNorm2d, dropout: float = 0.0) -> None:
        super().__init__()

        def create_convolution(inputs: int, outputs: int, size: int) -> nn.Module:
            return nn.Conv2d(inputs, outputs, size, padding=size // 2, padding_mode="reflect")

        def create_block() -> nn.Module:
            first = (create_convolution(256, 256, 3), norm(256), nn.ReLU(), nn.Dropout(dropout))
            return _ResidualBlock(*first, create_convolution(256, 256, 3), norm(256))

        self.layers = nn.Sequential(
            *(create_convolution(3, 64, 7), norm(64), nn.ReLU()),
            *(nn.Conv2d(64, 128, 3, 2, 1), norm(128), nn.ReLU()),
            *(nn.Conv2d(128, 256, 3, 2, 1), norm(256), nn.ReLU()),
            *(create_block() for _ in range(9)),
            *(nn.ConvTranspose2d(256, 128, 3, 2, 1, 1), norm(128), nn.ReLU()),
            *(nn.ConvTranspose2d(128, 64, 3, 2, 1, 1), norm(64), nn.ReLU()),
            *(create_convolution(64, 3, 7), nn.Tanh()),
        )

    def forward(self, image: Tensor, context: object = None) -> Tensor:
        generated = self.layers(image.permute(0, 3, 1, 2).float() / 127.5 - 1)
        return ((generated + 1) * 127.5).permute(0, 2, 3, 1)
