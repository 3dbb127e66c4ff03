"""Algorithm 1 of Shen et al. Its baselines are this loop with parts disabled, so that all get equal steps."""

import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from repair_racing.corruptions.basis_perturbations import LEVELS, Perturbation, list_single_perturbations
from repair_racing.training.data.frame_sets import FrameSet
from repair_racing.training.data.loading import load_samples
from repair_racing.training.export import export_network
from repair_racing.training.muon import Muon
from repair_racing.training.networks.steering import SmallController
from repair_racing.training.steering import losses
from repair_racing.training.steering.augmentations import AUGMENTATIONS, augment_camera_pose
from repair_racing.training.steering.backbones import BACKBONES, add_frequency_branch
from repair_racing.training.steering.config import RobustConfig
from repair_racing.training.steering.imitation import load_labeled_frames
from repair_racing.training.steering.levels_file import read_levels
from repair_racing.training.steering.validation import Validator
from repair_racing.training.trainer import Trainer, compute_learning_rate_factor

CLEAN_STAGE_RATE_FACTOR = 0.03  # of the peak learning rate
CLEAN_STAGE_VALIDATIONS = 3


class RobustBatch(NamedTuple):
    clean: NDArray[np.uint8]
    commands: NDArray[np.float32]
    candidates: NDArray[np.uint8]  # worst_of x the shape of `clean`; empty in a stage on clean frames
    cpu_s: float  # the time that sampling took


def sample_batch(
    frames: FrameSet, config: RobustConfig, pool: Sequence[Perturbation] | None, rng: np.random.Generator
) -> RobustBatch:
    """`pool` is None in a stage that trains on clean frames only."""
    started_s = time.process_time()
    images, commands = frames.sample(rng, config.batch // (2 if pool and config.consistency_weight else 1))
    has_throttle = np.isfinite(commands[:, 1])
    if has_throttle.any():  # unlabeled frames get the mean, so that the throttle is constrained in every scene
        commands[~has_throttle, 1] = commands[has_throttle, 1].mean()
    if config.remount:
        images = np.stack([augment_camera_pose(image, rng) for image in images])
    candidates = [
        [
            AUGMENTATIONS[name](image, rng, pool or ())
            for name, image in zip(rng.choice(config.views, len(images)), images, strict=True)
        ]
        for _ in range(config.worst_of if pool else 0)
    ]
    return RobustBatch(images, commands, np.array(candidates, np.uint8), time.process_time() - started_s)


class RobustTrainer:
    """The networks of a run, and the loss terms of each stage."""

    def __init__(self, trainer: Trainer, config: RobustConfig) -> None:
        self.trainer, self.config = trainer, config
        self.network = trainer.initialize_model(BACKBONES[config.backbone]())
        if config.frequency:
            add_frequency_branch(self.network.cpu())
        self.denoiser = losses.Denoiser(self.network.cpu()) if config.denoise_weight else None
        modules = nn.ModuleList([self.network, *([self.denoiser] if self.denoiser else [])])
        modules.register_buffer("cpu_s", torch.zeros(()))  # a buffer, so that the checkpoint saves it
        self.cpu_s = trainer.register_network("model", modules).get_buffer("cpu_s")
        optimizer_class = Muon if isinstance(self.network, SmallController) else torch.optim.Adam
        self.optimizer = optimizer_class(modules.parameters(), lr=config.learning_rate)
        self.loss = losses.LOSSES[config.loss]

    def compute_perturbed_terms(self, batch: RobustBatch) -> dict[str, Tensor]:
        config, network = self.config, self.network.train()
        clean, commands = self.trainer.to_tensor(batch.clean), self.trainer.to_tensor(batch.commands)
        candidates = self.trainer.to_tensor(batch.candidates)
        images = losses.select_hardest(network, candidates, commands) if config.worst_of > 1 else candidates[0]
        if config.consistency_weight:
            images, commands = torch.cat([images, clean]), commands.repeat(2, 1)
        features = network.features(network.prepare(images))
        predicted = network.head(features)
        terms = {"imitation": self.loss(predicted, commands)}
        if config.consistency_weight:
            augmented_output, clean_output = predicted.chunk(2)
            # An output with no label would diverge, since its target would be its own prediction.
            target = clean_output.detach().float().where(commands[: len(clean)].isfinite(), torch.nan)
            terms["consistency"] = config.consistency_weight * self.loss(augmented_output, target)
        if self.denoiser:
            terms["denoise"] = config.denoise_weight * self.denoiser(features[: len(clean)], network.prepare(clean))
        return terms

    def compute_clean_terms(self, batch: RobustBatch) -> dict[str, Tensor]:
        """The network is in eval mode, so that batch norm keeps the statistics of perturbed frames."""
        images, commands = self.trainer.to_tensor(batch.clean), self.trainer.to_tensor(batch.commands)
        return {"imitation": self.loss(self.network.eval()(images), commands)}

    def compute_advbn_terms(self, batch: RobustBatch) -> dict[str, Tensor]:
        images, commands = self.trainer.to_tensor(batch.clean), self.trainer.to_tensor(batch.commands)
        return losses.compute_advbn_terms(self.network, images, commands, self.loss)

    def describe_timing(self) -> dict[str, str]:
        return {"run": self.config.name, "training_cpu_s": f"{float(self.cpu_s):.1f}"}


def train(config: RobustConfig) -> Path:
    config.check_target()
    return fit_controller(config, *load_labeled_frames(config))


def fit_controller(config: RobustConfig, frames: FrameSet, validation_frames: FrameSet) -> Path:
    levels = read_levels(config.levels) if config.levels else LEVELS
    trainer = Trainer(config)
    robust = RobustTrainer(trainer, config)
    validator = Validator(trainer, config, robust.network, validation_frames, levels)
    trainer.set_epoch_size(len(frames))
    clean_stage_start = 1 - config.clean_share

    def compute_rate_factor(progress: float) -> float:
        if progress >= clean_stage_start:
            return CLEAN_STAGE_RATE_FACTOR
        return compute_learning_rate_factor(progress / clean_stage_start)

    # The search starts from each factor's mildest level.
    mildest_levels = {factor: [min(amounts, key=abs)] for factor, amounts in levels.items()}
    pool: list[Perturbation] | None = list_single_perturbations(mildest_levels if config.rounds else levels)
    batches: Iterator[RobustBatch] | None = None
    round_index, validation_index, snapshot_index = 0, -1, 0
    for _ in trainer.iterate_steps(robust.optimizer, schedule=compute_rate_factor, half=True):
        progress = trainer.progress
        if (index := int(progress * (config.snapshots + 1))) > snapshot_index:
            snapshot_index, path = index, config.out / f"{config.name}-{index}.onnx"
            with torch.autocast("cpu", enabled=False):
                export_network(robust.network, path, "controller", frames.clips[0].frames[:1], robust.describe_timing())
        started_s, previous_pool = time.process_time(), pool
        if progress >= clean_stage_start:
            compute_terms, pool = robust.compute_clean_terms, None
            index = int(CLEAN_STAGE_VALIDATIONS * (progress - clean_stage_start) / config.clean_share)
            if index > validation_index and validator.restore_if_worse():
                break
            validation_index = index
        elif progress >= 1 - config.advbn_share:
            compute_terms, pool = robust.compute_advbn_terms, None
        else:
            compute_terms = robust.compute_perturbed_terms
            if (index := int(config.rounds * progress / clean_stage_start)) > round_index:
                round_index, pool = index, validator.find_worst_pool(np.random.default_rng([config.seed, index, 1]))
        if batches is None or pool != previous_pool:  # the batches that the workers have prefetched are obsolete
            steps = range(trainer.step, trainer.total_steps)
            batches = load_samples(trainer, partial(sample_batch, frames, config, pool), steps)
        batch = next(batches)
        trainer.step_optimizer(robust.optimizer, compute_terms(batch))
        robust.cpu_s += time.process_time() - started_s + (batch.cpu_s if trainer.worker_count else 0)
    if validation_index >= 0:
        validator.restore_if_worse()  # the steps after the last validation
    corruptions = ", ".join(sorted(set(config.views) - {"clean"})) or "none"
    metadata = {"validation_accuracy": f"{validator.measure_accuracy():.1f}", **robust.describe_timing()}
    return trainer.export_model(robust.network, "controller", config.METHOD, frames, corruptions, **metadata)
