"""The repair paper's generalized controller: imitation, and equal output on clean and corrupted frames."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray
from torch.nn.functional import mse_loss

from repair_racing.training.data.loading import load_samples
from repair_racing.training.data.pairs import PairSampler
from repair_racing.training.steering import imitation
from repair_racing.training.steering.config import GeneralizedConfig
from repair_racing.training.trainer import Trainer


def train(config: GeneralizedConfig) -> Path:
    trainer = Trainer(config)
    network, optimizer = imitation.create_controller(trainer, config)
    frames, validation_frames = imitation.load_labeled_frames(config)
    sampler = PairSampler(frames, config)
    trainer.set_epoch_size(len(sampler))
    batches: Iterator[tuple[NDArray[Any], ...]] | None = None
    for _ in trainer.iterate_steps(optimizer, schedule=imitation.get_schedule(config), half=True):
        batches = batches or load_samples(
            trainer, partial(sampler.sample_labeled, count=config.batch), range(trainer.step, trainer.total_steps)
        )
        corrupted, clean, commands = (trainer.to_tensor(array) for array in next(batches))
        predicted = network(torch.cat([corrupted, clean]))
        terms = {
            # A constant output minimizes Eq. 5 alone.
            "imitation": imitation.get_loss(config)(predicted, commands.repeat(2, 1)),
            "consistency": config.consistency_weight * mse_loss(*predicted.chunk(2)),
        }
        trainer.step_optimizer(optimizer, terms)
    metadata = imitation.describe_validation_error(trainer, network, validation_frames)
    return trainer.export_model(network, "controller", "generalised", frames, sampler.describe(), **metadata)
