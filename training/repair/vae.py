"""The repair paper's VAE baseline, trained to reconstruct the clean frame from a clean or a corrupted one."""

from pathlib import Path

import torch
from torch import nn

from repair_racing.training.data.pairs import PairSampler
from repair_racing.training.networks.autoencoder import VariationalAutoencoder
from repair_racing.training.repair.common import iterate_batches, train_generator
from repair_racing.training.repair.config import VaeConfig
from repair_racing.training.trainer import Trainer

PIXEL_DEVIATION = 25.0  # of the Gaussian likelihood, in levels of 255


def train_network(trainer: Trainer, config: VaeConfig, sampler: PairSampler) -> nn.Module:
    network = trainer.initialize_model(VariationalAutoencoder())
    optimizer = torch.optim.Adam(network.parameters(), config.learning_rate)
    for batch, _ in iterate_batches(trainer, sampler, optimizer):
        mean, log_variance = network.encode(batch.corrupted)
        decoded = network.decode(mean + torch.randn_like(mean) * (log_variance / 2).exp())
        terms = {  # the negative evidence lower bound, per pixel value
            "reconstruction": ((decoded - batch.clean) / PIXEL_DEVIATION).square().mean() / 2,
            "divergence": (mean.square() + log_variance.exp() - log_variance - 1).sum() / 2 / batch.clean.numel(),
        }
        trainer.step_optimizer(optimizer, terms)
    return network


def train(config: VaeConfig) -> Path:
    return train_generator("vae", config, train_network)
