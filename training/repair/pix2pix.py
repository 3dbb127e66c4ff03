"""pix2pix with the controller loss: the repair paper's Eq. 11."""

from pathlib import Path

import torch
from torch import Tensor, nn

from repair_racing.training.data.pairs import PairSampler
from repair_racing.training.repair.common import (
    create_discriminator,
    create_discriminator_optimizer,
    create_generator,
    create_generator_optimizer,
    iterate_batches,
    train_generator,
)
from repair_racing.training.repair.config import Pix2PixConfig
from repair_racing.training.repair.losses import ControllerLoss, compute_paired_terms
from repair_racing.training.trainer import Trainer


def train_network(trainer: Trainer, config: Pix2PixConfig, sampler: PairSampler) -> nn.Module:
    generator = trainer.initialize_model(create_generator(config, nn.BatchNorm2d, dropout=0.5))
    discriminator = trainer.register_network("discriminator", create_discriminator(config, 6, nn.BatchNorm2d))
    controller_loss = ControllerLoss(trainer, config)
    generator_optimizer = create_generator_optimizer(config, generator)
    discriminator_optimizer = create_discriminator_optimizer(config, discriminator.parameters())

    def compute_adversarial_loss(corrupted: Tensor, candidate: Tensor, is_real: bool) -> Tensor:
        scores = discriminator(torch.cat([corrupted, candidate], 3))
        return nn.functional.binary_cross_entropy_with_logits(scores, torch.full_like(scores, is_real))

    for batch, _ in iterate_batches(trainer, sampler, generator_optimizer, discriminator_optimizer):
        corrupted, clean = batch.corrupted, batch.clean
        repaired = generator(corrupted, batch.context)
        real_loss = compute_adversarial_loss(corrupted, clean, True)
        fake_loss = compute_adversarial_loss(corrupted, repaired.detach(), False)
        trainer.step_optimizer(discriminator_optimizer, {"discriminator": (real_loss + fake_loss) / 2})
        terms = {
            "adversarial": compute_adversarial_loss(corrupted, repaired, True),
            **compute_paired_terms(config, corrupted, repaired, clean),
            **controller_loss(clean, repaired),
        }
        trainer.step_optimizer(generator_optimizer, terms)
    return generator


def train(config: Pix2PixConfig) -> Path:
    return train_generator("pix2pix", config, train_network)
