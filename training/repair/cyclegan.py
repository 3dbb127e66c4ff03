"""CycleGAN with the controller loss: the repair paper's Eq. 10."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from repair_racing.training.data.pairs import PairSampler
from repair_racing.training.networks.reference_generator import Context
from repair_racing.training.repair.common import (
    create_discriminator,
    create_discriminator_optimizer,
    create_generator,
    create_generator_optimizer,
    iterate_batches,
    train_generator,
)
from repair_racing.training.repair.config import CycleGanConfig
from repair_racing.training.repair.losses import ControllerLoss, compute_paired_terms, compute_pixel_errors
from repair_racing.training.trainer import Trainer

REPLAY_BUFFER_SIZE = 50


class Discriminator(nn.Module):
    """A least-squares discriminator for one domain, with a replay buffer of earlier generated frames."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network
        self.replay_buffer: list[Tensor] = []

    def compute_generator_loss(self, generated: Tensor) -> Tensor:
        scores: Tensor = self.network(generated)
        return (scores - 1).square().mean()

    def compute_loss(self, real: Tensor, generated: Tensor, rng: np.random.Generator) -> Tensor:
        fakes = []
        for image in generated.detach():
            if len(self.replay_buffer) < REPLAY_BUFFER_SIZE:
                self.replay_buffer.append(image.clone())
            elif rng.random() < 0.5:
                index = rng.integers(REPLAY_BUFFER_SIZE)
                image, self.replay_buffer[index] = self.replay_buffer[index], image.clone()
            fakes.append(image)
        scores: Tensor = self.network(torch.stack(fakes))
        return (self.compute_generator_loss(real) + scores.square().mean()) / 2


class CycleGan:
    """The `repair` generator, its inverse `corrupt`, and a discriminator for each domain."""

    def __init__(self, trainer: Trainer, config: CycleGanConfig, repair: nn.Module) -> None:
        self.trainer, self.config, self.repair = trainer, config, repair
        self.corrupt = trainer.register_network("corrupt", create_generator(config))
        self.clean_discriminator, self.corrupted_discriminator = (
            trainer.register_network(f"{domain}_discriminator", Discriminator(create_discriminator(config)))
            for domain in ("clean", "corrupted")
        )
        self.generator_optimizer = create_generator_optimizer(config, repair, self.corrupt)
        self.discriminator_optimizer = create_discriminator_optimizer(
            config, [*self.clean_discriminator.parameters(), *self.corrupted_discriminator.parameters()]
        )

    def compute_terms(
        self, corrupted: Tensor, clean: Tensor, repaired: Tensor, synthesized: Tensor, clean_context: Context | None
    ) -> dict[str, Tensor]:
        """Return the adversarial, cycle and identity losses. `synthesized` is `self.corrupt(clean)`.

        Of `clean_context` only the reference is used, since neither `clean` nor `synthesized` is part of its stream.
        """
        context = clean_context and clean_context.remove_history()
        cycle = compute_pixel_errors(self.corrupt(repaired), corrupted).mean()
        cycle = cycle + compute_pixel_errors(self.repair(synthesized, context), clean).mean()
        terms = {
            "adversarial": self.clean_discriminator.compute_generator_loss(repaired)
            + self.corrupted_discriminator.compute_generator_loss(synthesized),
            "cycle": self.config.cycle_weight * cycle,
        }
        if self.config.identity_weight:
            identity = compute_pixel_errors(self.repair(clean, context), clean).mean()
            identity = identity + compute_pixel_errors(self.corrupt(corrupted), corrupted).mean()
            terms["identity"] = self.config.identity_weight * identity
        return terms

    def update_discriminators(
        self, corrupted: Tensor, clean: Tensor, repaired: Tensor, synthesized: Tensor, rng: np.random.Generator
    ) -> None:
        loss = self.clean_discriminator.compute_loss(clean, repaired, rng)
        loss = loss + self.corrupted_discriminator.compute_loss(corrupted, synthesized, rng)
        self.trainer.step_optimizer(self.discriminator_optimizer, {"discriminators": loss})


def train_network(trainer: Trainer, config: CycleGanConfig, sampler: PairSampler) -> nn.Module:
    gan = CycleGan(trainer, config, trainer.initialize_model(create_generator(config)))
    controller_loss = ControllerLoss(trainer, config)
    optimizers = gan.generator_optimizer, gan.discriminator_optimizer
    batch_size = config.batch if config.paired else 2 * config.batch
    for batch, rng in iterate_batches(trainer, sampler, *optimizers, batch_size=batch_size):
        first, last = (
            batch.select_rows(slice(config.batch)),
            batch.select_rows(slice(-config.batch, None)),
        )  # equal if paired
        corrupted, clean = first.corrupted, last.clean
        repaired, synthesized = gan.repair(corrupted, first.context), gan.corrupt(clean)
        terms = gan.compute_terms(corrupted, clean, repaired, synthesized, last.context)
        if config.paired:
            # These are not the paper's. Over many corruptions, the cycle alone rewards leaving a trace of each.
            terms |= compute_paired_terms(config, corrupted, repaired, clean)
            terms |= controller_loss(clean, repaired, synthesized)
        trainer.step_optimizer(gan.generator_optimizer, terms)
        gan.update_discriminators(corrupted, clean, repaired, synthesized, rng)
    return gan.repair


def train(config: CycleGanConfig) -> Path:
    return train_generator("cyclegan", config, train_network)
