"""What the methods that train a generator share: networks, optimizers, batches and the final validation."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import l1_loss

from repair_racing.training.config import PairConfig
from repair_racing.training.data.frame_sets import load_frames
from repair_racing.training.data.loading import load_pair_batches
from repair_racing.training.data.pairs import PairBatch, PairSampler
from repair_racing.training.muon import Muon
from repair_racing.training.networks.discriminators import Norm, PatchDiscriminator, create_small_discriminator
from repair_racing.training.networks.generators import ResnetGenerator
from repair_racing.training.networks.reference_generator import ReferenceGenerator
from repair_racing.training.repair.config import RepairTrainingConfig
from repair_racing.training.trainer import Trainer, compute_learning_rate_factor

ConfigT = TypeVar("ConfigT", bound=PairConfig)
TrainingLoop = Callable[[Trainer, ConfigT, PairSampler], nn.Module]


def create_generator(config: RepairTrainingConfig, norm: Norm = nn.InstanceNorm2d, dropout: float = 0.0) -> nn.Module:
    """Return a module from (image, context) to image."""
    return ReferenceGenerator() if config.network == "small" else _initialize_normally(ResnetGenerator(norm, dropout))


def create_discriminator(config: RepairTrainingConfig, channels: int = 3, norm: Norm = nn.InstanceNorm2d) -> nn.Module:
    if config.network == "paper":
        return _initialize_normally(PatchDiscriminator(channels, norm=norm))
    return create_small_discriminator(channels)


def create_generator_optimizer(config: RepairTrainingConfig, *generators: nn.Module) -> torch.optim.Optimizer:
    parameters = [parameter for generator in generators for parameter in generator.parameters()]
    if config.network == "small":
        return Muon(parameters, config.learning_rate)
    return torch.optim.Adam(parameters, config.learning_rate, betas=(0.5, 0.999))


def create_discriminator_optimizer(config: RepairTrainingConfig, parameters: Iterable[Tensor]) -> torch.optim.Optimizer:
    return torch.optim.Adam(parameters, min(config.learning_rate, 1e-3), betas=(0.5, 0.999))


def _initialize_normally(network: nn.Module) -> nn.Module:
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d | nn.BatchNorm2d):
            nn.init.normal_(layer.weight, float(isinstance(layer, nn.BatchNorm2d)), 0.02)
            nn.init.zeros_(layer.get_parameter("bias"))
    return network


def iterate_batches(
    trainer: Trainer, sampler: PairSampler, *optimizers: torch.optim.Optimizer, batch_size: int | None = None
) -> Iterator[tuple[PairBatch, np.random.Generator]]:
    """Yield each step's batch and random generator. The paper's networks keep a constant learning rate."""
    config = trainer.config
    is_constant = isinstance(config, RepairTrainingConfig) and config.network == "paper"
    schedule = (lambda _: 1.0) if is_constant else compute_learning_rate_factor
    batches = load_pair_batches(trainer, sampler, batch_size or config.batch)
    thread_count = torch.get_num_threads()
    torch.set_num_threads(max(1, thread_count - trainer.worker_count))  # the workers need their cores
    try:
        for rng in trainer.iterate_steps(*optimizers, schedule=schedule, half=True):
            yield next(batches), rng
    finally:
        torch.set_num_threads(thread_count)


def train_generator(method: str, config: ConfigT, train_network: TrainingLoop[ConfigT]) -> Path:
    """Load the frames, run a method's loop, and export its generator."""
    trainer = Trainer(config)
    training_frames, validation_frames = load_frames(config)
    sampler = PairSampler(training_frames, config)
    trainer.set_epoch_size(len(sampler))
    generator = train_network(trainer, config, sampler)
    ratio = measure_pixel_error_ratio(trainer, generator, PairSampler(validation_frames, config))
    return trainer.export_model(
        generator, "repairer", method, training_frames, sampler.describe(), held_back_pixel_error_ratio=f"{ratio:.3f}"
    )


@torch.no_grad()
def measure_pixel_error_ratio(trainer: Trainer, generator: nn.Module, sampler: PairSampler) -> float:
    """Return the repaired over the unrepaired L1 error, on one stream for every 25 steps, and 100 at most."""
    rng, errors = np.random.default_rng(0), torch.full((2,), 1e-6, device=trainer.device)
    for _ in range(min(1 + trainer.step // 25, 100)):
        batch = PairBatch(*(part.to(trainer.device).float() for part in sampler.sample_stream(rng)))
        repaired = generator.eval()(batch.corrupted, batch.context).clamp(0, 255)
        errors += torch.stack([l1_loss(repaired, batch.clean), l1_loss(batch.corrupted, batch.clean)])
    return float(errors[0] / errors[1])
