"""The losses of the methods that train a controller."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from repair_racing.core.frames import SHAPE
from repair_racing.training.steering.backbones import Network

THROTTLE_WEIGHT = 4.0  # throttle varies far less than steering
ADVBN_STEP_COUNT, ADVBN_STEP_SIZE, ADVBN_BOUND = 6, 0.2, 1.1
DENOISED_SCALE = 4  # the decoder's upsampling factor

Loss = Callable[[Tensor, Tensor], Tensor]


def compute_imitation_loss(predicted: Tensor, commands: Tensor) -> Tensor:
    """Smooth L1, which limits the effect of outliers among a driver's labels. A NaN label contributes no loss."""
    predicted = predicted.float()
    target = commands.where(commands.isfinite(), predicted.detach())
    error = (predicted - target) * commands.new_tensor([1.0, THROTTLE_WEIGHT])
    return functional.smooth_l1_loss(error, torch.zeros_like(error), beta=0.1)


def compute_mse_loss(predicted: Tensor, commands: Tensor) -> Tensor:
    return functional.mse_loss(predicted.float(), commands.where(commands.isfinite(), predicted.detach().float()))


LOSSES: dict[str, Loss] = {"smooth_l1": compute_imitation_loss, "mse": compute_mse_loss}


def select_hardest(network: Network, candidates: Tensor, commands: Tensor) -> Tensor:
    """MaxUp: of each frame's `candidates` (candidate x frame x image), return the one with the highest loss."""
    network.eval()
    with torch.no_grad():
        errors = torch.stack([(network(images) - commands).square().nansum(1) for images in candidates])
    network.train()
    return candidates[errors.argmax(0), torch.arange(len(commands))]


def compute_advbn_terms(network: Network, frames: Tensor, commands: Tensor, loss: Loss) -> dict[str, Tensor]:
    """Shu et al.: early layers are frozen, and later ones train on the worst shift of their features' statistics."""
    layers = list(network.features)
    split_index = max(1, len(layers) // 2) + (len(layers) > 6)  # a ResNet's first four are its stem
    frozen_layers = nn.Sequential(*layers[:split_index]).eval()
    trained_layers = nn.Sequential(*layers[split_index:], network.head).eval()
    with torch.no_grad():
        features = frozen_layers(network.prepare(frames))
    mean = features.mean((0, 2, 3), keepdim=True)

    def compute_adversarial_loss(scales: Tensor) -> Tensor:
        return loss(trained_layers(scales[0] * (features - mean) + scales[1] * mean), commands)

    scales = torch.ones(2, *mean.shape, device=mean.device)
    for _ in range(ADVBN_STEP_COUNT):
        (gradient,) = torch.autograd.grad(compute_adversarial_loss(scales.requires_grad_()), scales)
        scales = (scales.detach() + ADVBN_STEP_SIZE * gradient.sign()).clamp(1 - ADVBN_BOUND, 1 + ADVBN_BOUND)
    # As with the paper's auxiliary batch norm, adversarial features do not update the running statistics.
    clean = loss(trained_layers.train()(features), commands)
    norms = [module for module in trained_layers.modules() if isinstance(module, nn.BatchNorm2d)]
    for norm in norms:
        norm.track_running_stats = False
    adversarial = compute_adversarial_loss(scales)
    for norm in norms:
        norm.track_running_stats = True
    return {"imitation": clean, "adversarial": adversarial}


class Denoiser(nn.Module):
    """AutoJoin's auxiliary task: decode the clean frame from an augmented frame's features. It is not exported."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        with torch.no_grad():
            channels = network.eval().features(network.prepare(torch.zeros(1, *SHAPE))).shape[1]
        self.decoder = nn.Sequential(
            *(nn.Conv2d(channels, 96, 3, padding=1), nn.ReLU()),
            *(nn.Conv2d(96, 3 * DENOISED_SCALE**2, 1), nn.PixelShuffle(DENOISED_SCALE)),
        )

    def forward(self, features: Tensor, prepared_clean: Tensor) -> Tensor:
        decoded = self.decoder(features)
        return functional.mse_loss(decoded, functional.adaptive_avg_pool2d(prepared_clean, decoded.shape[2:]))
