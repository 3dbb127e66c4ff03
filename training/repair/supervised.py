"""A generator trained with no discriminator: the warm start of the shipped CycleGAN and pix2pix."""

from pathlib import Path

from torch import nn

from repair_racing.training.data.pairs import PairSampler
from repair_racing.training.repair.common import (
    create_generator,
    create_generator_optimizer,
    iterate_batches,
    train_generator,
)
from repair_racing.training.repair.config import RepairTrainingConfig, SupervisedConfig
from repair_racing.training.repair.losses import ControllerLoss, compute_paired_terms
from repair_racing.training.trainer import Trainer


def train_network(trainer: Trainer, config: RepairTrainingConfig, sampler: PairSampler) -> nn.Module:
    generator = trainer.initialize_model(create_generator(config))
    controller_loss = ControllerLoss(trainer, config)
    optimizer = create_generator_optimizer(config, generator)
    for batch, _ in iterate_batches(trainer, sampler, optimizer):
        repaired = generator(batch.corrupted, batch.context)
        terms = compute_paired_terms(config, batch.corrupted, repaired, batch.clean)
        trainer.step_optimizer(optimizer, terms | controller_loss(batch.clean, repaired))
    return generator


def train(config: SupervisedConfig) -> Path:
    return train_generator("supervised", config, train_network)
