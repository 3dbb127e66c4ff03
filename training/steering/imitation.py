"""What the methods that train a controller share: the labeled frames, the network, and the validation error."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import nn

from repair_racing.training.data.frame_sets import Clip, FrameSet, load_frames
from repair_racing.training.muon import Muon
from repair_racing.training.networks.steering import DonkeyLinear, SmallController
from repair_racing.training.steering.config import ImitationConfig, LabeledDataConfig
from repair_racing.training.steering.losses import Loss, compute_imitation_loss, compute_mse_loss
from repair_racing.training.trainer import Trainer, compute_learning_rate_factor


def load_labeled_frames(config: LabeledDataConfig) -> tuple[FrameSet, FrameSet]:
    """Return the training and the validation frames. Throttle labels are from one source, since cars differ."""
    frames, validation_frames = load_frames(config, labeled=True)
    if config.sim_frames and config.data:
        *recorded, simulated = frames.clips
        throttles = np.concatenate([clip.commands[:, 1] for clip in recorded])
        if config.throttle == "sim":
            frames.clips = [*(_fill_throttle(clip, np.nan) for clip in recorded), simulated]
        elif np.isfinite(throttles).any():
            frames.clips = [*recorded, _fill_throttle(simulated, float(np.nanmean(throttles)))]
    return frames, validation_frames


def create_controller(trainer: Trainer, config: ImitationConfig) -> tuple[nn.Module, torch.optim.Optimizer]:
    if config.network == "small":
        small = trainer.initialize_model(SmallController())
        return small, Muon(small.parameters(), config.learning_rate)
    linear = trainer.initialize_model(DonkeyLinear())
    return linear, torch.optim.Adam(linear.parameters(), config.learning_rate)


def get_loss(config: ImitationConfig) -> Loss:
    return compute_imitation_loss if config.network == "small" else compute_mse_loss


def get_schedule(config: ImitationConfig) -> Callable[[float], float]:
    return compute_learning_rate_factor if config.network == "small" else lambda _: 1.0


@torch.no_grad()
def describe_validation_error(trainer: Trainer, network: nn.Module, frames: FrameSet) -> dict[str, str]:
    """Return the mean absolute steering error, as model metadata."""
    images, commands = frames.sample(np.random.default_rng(0), 512, mirror=False)
    steering = torch.cat([network.eval()(batch)[:, 0] for batch in trainer.to_tensor(images).split(64)])
    return {"held_back_steering_error": f"{np.abs(steering.cpu().numpy() - commands[:, 0]).mean():.3f}"}


def _fill_throttle(clip: Clip, throttle: float) -> Clip:
    commands = np.array(clip.commands)
    commands[:, 1] = throttle
    return replace(clip, commands=commands)
