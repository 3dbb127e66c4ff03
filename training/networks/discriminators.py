"""Discriminators."""

from collections.abc import Callable

from torch import Tensor, nn

Norm = Callable[[int], nn.Module]


class PatchDiscriminator(nn.Module):
    """Scores patches as real or generated. The defaults give the 70 x 70 PatchGAN; a pair has 6 channels."""

    def __init__(self, channels: int = 3, width: int = 64, stride: int = 2, norm: Norm = nn.InstanceNorm2d) -> None:
        super().__init__()
        layers: list[nn.Module] = [nn.Conv2d(channels, width, 4, stride, 1), nn.LeakyReLU(0.2, True)]
        for layer_stride in (2, 2, 1):
            layers += [nn.Conv2d(width, 2 * width, 4, layer_stride, 1), norm(2 * width), nn.LeakyReLU(0.2, True)]
            width *= 2
        self.layers = nn.Sequential(*layers, nn.Conv2d(width, 1, 4, 1, 1))

    def forward(self, image: Tensor) -> Tensor:
        scores: Tensor = self.layers(image.permute(0, 3, 1, 2).float() / 127.5 - 1)
        return scores


def create_small_discriminator(channels: int = 3) -> PatchDiscriminator:
    """3 MMAC, and without normalization, so that it detects a wrong brightness or color."""
    return PatchDiscriminator(channels, width=8, stride=4, norm=nn.Identity)
