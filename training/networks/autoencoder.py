"""The repair paper's VAE: the Donkey pilot's convolutions, 32 latent values, and a mirrored decoder."""

import math

import torch
from torch import Tensor, nn

from repair_racing.training.networks.steering import DONKEY_FEATURES, create_donkey_convolutions

LATENTS = 32


class VariationalAutoencoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        features = math.prod(DONKEY_FEATURES)
        self.encoder = nn.Sequential(create_donkey_convolutions(0.0), nn.Flatten(), nn.Linear(features, 2 * LATENTS))
        self.decoder = nn.Sequential(
            *(nn.Linear(LATENTS, features), nn.ReLU(), nn.Unflatten(1, DONKEY_FEATURES)),
            *(nn.ConvTranspose2d(64, 64, 3), nn.ReLU()),
            *(nn.ConvTranspose2d(64, 64, 3), nn.ReLU()),
            *(nn.ConvTranspose2d(64, 32, 5, 2), nn.ReLU()),
            *(nn.ConvTranspose2d(32, 24, 5, 2, output_padding=1), nn.ReLU()),
            *(nn.ConvTranspose2d(24, 3, 5, 2, output_padding=1), nn.Sigmoid()),
        )

    def encode(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """The posterior's mean and log variance."""
        mean, log_variance = self.encoder(image.permute(0, 3, 1, 2).float() / 127.5 - 1).chunk(2, 1)
        return mean, torch.clamp(log_variance, -12, 6)

    def decode(self, latents: Tensor) -> Tensor:
        pixels: Tensor = self.decoder(latents) * 255
        return pixels.permute(0, 2, 3, 1)

    def forward(self, image: Tensor, context: object = None) -> Tensor:
        """Decode the posterior's mean, so that the output is deterministic."""
        return self.decode(self.encode(image)[0])
