"""The losses between a repaired frame and its clean original."""

import torch
from torch import Tensor
from torch.nn.functional import conv2d, l1_loss

from repair_racing.training.networks.reference_generator import BLOCK
from repair_racing.training.onnx_torch import OnnxController
from repair_racing.training.repair.config import RepairTrainingConfig
from repair_racing.training.trainer import Trainer


def compute_pixel_errors(generated: Tensor, target: Tensor) -> Tensor:
    """Return each frame's L1 error on the paper's scale, where pixels run from -1 to 1."""
    return (generated - target).abs().mean((1, 2, 3)).float() / 127.5


def compute_edge_errors(generated: Tensor, target: Tensor) -> Tensor:
    """Return each frame's root mean square error in the contrast of points 1, 4 and 16 pixels apart.

    Unlike L1, it is not dominated by an error in exposure, and it penalizes a few strong marks.
    """
    upper, lower = (generated - target).unflatten(1, (-1, 2)).unbind(2)
    rows = upper + lower
    near = rows[:, :, 1:] + rows[:, :, :-1]  # 2 x 2 sums, faster than by avg_pool2d
    far = near[:, ::2, ::4]
    contrasts = [3 * (upper - lower), 1.5 * (rows[:, :, 1:] - rows[:, :, :-1])]
    contrasts += [near[:, 2:] - near[:, :-2], near[:, :, 4:] - near[:, :, :-4]]
    contrasts += [far[:, 4:] - far[:, :-4], far[:, :, 4:] - far[:, :, :-4]]
    return (torch.stack([(part * part).mean((1, 2, 3)).float() for part in contrasts]) + 1).sqrt().sum(0) / 1020


def compute_seam_errors(generated: Tensor, target: Tensor) -> Tensor:
    """Return each frame's L1 error in the steps across the generator's block boundaries, which show as a grid."""
    steps = []
    for axis in (1, 2):
        generated_blocks, target_blocks = (frames.unflatten(axis, (-1, BLOCK)) for frames in (generated, target))
        first, last = (
            generated_blocks.select(axis + 1, index) - target_blocks.select(axis + 1, index) for index in (0, -1)
        )
        count = first.shape[axis] - 1
        steps.append((first.narrow(axis, 1, count) - last.narrow(axis, 0, count)).abs().mean((1, 2, 3)).float())
    return (steps[0] + steps[1]) / 255


def compute_paired_terms(
    config: RepairTrainingConfig, corrupted: Tensor, repaired: Tensor, clean: Tensor
) -> dict[str, Tensor]:
    """Return the weighted pixel, edge and seam losses."""
    frame_weights = torch.ones(len(clean), device=clean.device)
    if config.balance:
        frame_weights = (compute_pixel_errors(corrupted[:, ::4], clean[:, ::4]) + 0.06).rsqrt()
    frame_weights = frame_weights / frame_weights.sum()
    losses = {
        "pixel": (config.pixel_weight, compute_pixel_errors),
        "edge": (config.edge_weight, compute_edge_errors),
        "seam": (config.edge_weight, compute_seam_errors),
    }
    return {
        name: weight * (compute_errors(repaired, clean) * frame_weights).sum()
        for name, (weight, compute_errors) in losses.items()
        if weight
    }


class ControllerLoss:
    """Eq. 9: the distance between the commands on a generated and on the clean frame. Controllers alternate by step."""

    def __init__(self, trainer: Trainer, config: RepairTrainingConfig) -> None:
        self.trainer, self.config = trainer, config
        names = config.controllers if config.controller_weight else ()
        models = config.out if any(config.out.glob("*.onnx")) else None
        self.controllers = [OnnxController(name, models).to(trainer.device) for name in names]

    def __call__(self, clean: Tensor, *generated: Tensor) -> dict[str, Tensor]:
        """Return the weighted terms: commands summed over the batches in `generated`, and features of the first."""
        if not self.controllers:
            return {}
        controller = self.controllers[self.trainer.step % len(self.controllers)]
        count = max(1, round(len(clean) * self.config.controller_share))
        with torch.no_grad():
            target_command, target_maps = controller.forward_with_features(clean[:count])
        images = torch.cat([batch[:count] for batch in generated])
        if self.config.smooth:
            images.register_hook(_blur_gradient)
        command, maps = controller.forward_with_features(images.clamp(0, 255))
        loss = l1_loss(command, target_command.repeat(len(generated), 1)) * len(generated)
        terms = {"controller": self.config.controller_weight * loss}
        if self.config.feature_weight and maps:
            pairs = zip(maps, target_maps, strict=True)
            distances = [l1_loss(actual[:count], target) / (target.mean() + 1e-6) for actual, target in pairs]
            terms["features"] = self.config.feature_weight * torch.stack(distances).mean()
        return terms


def _blur_gradient(gradient: Tensor) -> Tensor:
    box = gradient.new_full((3, 1, 5, 5), 1 / 25)
    return conv2d(gradient.permute(0, 3, 1, 2), box, padding=2, groups=3).permute(0, 2, 3, 1)
