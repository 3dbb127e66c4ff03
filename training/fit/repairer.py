"""Tuning the repairer: on corruptions of the owner's frames, and as a CycleGAN between the two domains."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from repair_racing.core.errors import UserError
from repair_racing.core.frames import SHAPE, Frame
from repair_racing.perception.reference import Reference
from repair_racing.training.data.frame_sets import FrameSet
from repair_racing.training.data.loading import concatenate_batches
from repair_racing.training.data.pairs import PairBatch, PairSampler
from repair_racing.training.fit.target_domain import TargetDomain
from repair_racing.training.onnx_torch import OnnxController
from repair_racing.training.repair import cyclegan, supervised
from repair_racing.training.repair.common import create_generator, iterate_batches
from repair_racing.training.repair.config import CycleGanConfig
from repair_racing.training.repair.losses import ControllerLoss, compute_edge_errors, compute_paired_terms
from repair_racing.training.trainer import Trainer

RECOLORED_FRACTION = 0.2  # the fraction of source streams that get the target domain's colors in place of a corruption
CYCLE_PERIOD, CYCLE_FRAMES = 4, 4  # steps, and frames of each domain: the cycle costs four networks


class RepairerFitConfig(CycleGanConfig):
    batch: int = 12
    vary: float = 0.0  # the target is the owner's own colors
    reference_share: float = 0.9
    learning_rate: float = 2e-3
    controller_weight: float = 100.0
    feature_weight: float = 60.0
    controller_share: float = 1.0
    smooth: bool = False
    identity_weight: float = 0.0  # clean frames are among the pairs
    geometry_weight: float = 50.0
    motion_weight: float = 400.0


class SourceDomainSampler(PairSampler):
    """Some streams get the target domain's colors in place of a corruption."""

    def __init__(
        self,
        frames: FrameSet,
        config: RepairerFitConfig,
        target_domain: TargetDomain | None,
        reference: Reference | None,
    ) -> None:
        # Without a reference, `reference_share` is 0, and any frame serves to disable PairSampler's mirroring.
        super().__init__(frames, config, reference.frames if reference else frames.clips[0].frames[:1])
        self.target_domain = target_domain

    def sample_corruption(self, rng: np.random.Generator) -> Callable[[Frame], Frame]:
        if self.target_domain and rng.random() < RECOLORED_FRACTION:
            return self.target_domain.convert_to_target
        return super().sample_corruption(rng)


def train_domain_adaptation(
    trainer: Trainer, config: RepairerFitConfig, sampler: SourceDomainSampler, target_domain: TargetDomain
) -> nn.Module:
    gan = cyclegan.CycleGan(trainer, config, trainer.initialize_model(create_generator(config)))
    controller_loss = ControllerLoss(trainer, config)
    target_fraction = 0.6 if target_domain.follows_motion else 0.25  # steering takes more frames to learn
    target_count = round(config.batch * target_fraction)
    optimizers = gan.generator_optimizer, gan.discriminator_optimizer
    assert sampler.reference is not None
    for source, rng in iterate_batches(trainer, sampler, *optimizers, batch_size=config.batch - target_count):
        frames, commands = target_domain.frames.sample(rng, target_count, mirror=False)
        converted = np.stack([target_domain.convert_to_source(frame) for frame in frames])
        target = sampler.add_context(frames, converted, sampler.reference, rng)
        target = PairBatch(*(part.to(trainer.device).float() for part in target))
        batch = concatenate_batches([source, target])
        repaired, translated = gan.repair(batch.corrupted, batch.context).split([len(source.clean), target_count])
        terms = compute_paired_terms(config, source.corrupted, repaired, source.clean)
        terms |= controller_loss(source.clean, repaired)
        terms["geometry"] = config.geometry_weight * compute_edge_errors(translated, target.clean).mean()
        if target_domain.follows_motion and config.motion_weight:
            (pilot,) = controller_loss.controllers
            expected = _fill_pilot_throttle(pilot, target.clean, trainer.to_tensor(commands))
            terms["motion"] = config.motion_weight * mse_loss(pilot(translated.clamp(0, 255)).float(), expected)
        if trainer.step % CYCLE_PERIOD:
            trainer.step_optimizer(gan.generator_optimizer, terms)
        else:
            rows = slice(CYCLE_FRAMES)
            unpaired = target.corrupted[rows], source.clean[rows], translated[rows], gan.corrupt(source.clean[rows])
            terms |= gan.compute_terms(*unpaired, source.select_rows(rows).context)
            trainer.step_optimizer(gan.generator_optimizer, terms)
            gan.update_discriminators(*unpaired, rng)
    return gan.repair


@torch.no_grad()
def _fill_pilot_throttle(pilot: nn.Module, frames: Tensor, commands: Tensor) -> Tensor:
    """Motion gives no throttle, so the target throttle is the pilot's own."""
    return commands.where(commands.isfinite(), pilot(frames).float())


def is_differentiable(pilot: Path) -> bool:
    """Every Donkey pilot is. An ONNX file from elsewhere may hold other operators, or take one frame only."""
    try:
        return len(OnnxController(pilot)(torch.zeros(2, *SHAPE))) == 2
    except (UserError, RuntimeError, TypeError):
        return False


def fit_repairer(
    config: RepairerFitConfig, source_domain: FrameSet, target_domain: TargetDomain | None, reference: Reference | None
) -> Path:
    trainer, sampler = Trainer(config), SourceDomainSampler(source_domain, config, target_domain, reference)
    if target_domain is None:
        generator = supervised.train_network(trainer, config, sampler)
        return trainer.export_model(generator, "repairer", "supervised", source_domain, sampler.describe())
    generator = train_domain_adaptation(trainer, config, sampler, target_domain)
    return trainer.export_model(
        generator, "repairer", "cyclegan", source_domain, sampler.describe(), venue=target_domain.frames.describe()
    )
