"""The plain controller: imitation on clean frames."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from repair_racing.training.data.frame_sets import FrameSet
from repair_racing.training.data.loading import load_samples
from repair_racing.training.steering import imitation
from repair_racing.training.steering.augmentations import augment_camera_pose, shift_laterally
from repair_racing.training.steering.config import PlainConfig
from repair_racing.training.trainer import Trainer

LATERAL_SHIFT_STD_M = 0.12
RECOVERY_STEERING_PER_M = 1.2  # close to the expert's correction


def sample_batch(
    frames: FrameSet, config: PlainConfig, rng: np.random.Generator
) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
    if not config.augment:
        return frames.sample(rng, config.batch, mirror=False)
    if config.sim_frames and config.data and config.sim_share < 1:
        recorded_count = rng.binomial(config.batch, 1 - config.sim_share)
        recorded = FrameSet(frames.clips[:-1], frames.fractions[:-1].tolist()).sample(rng, recorded_count)
        simulated = FrameSet(frames.clips[-1:]).sample(rng, config.batch - recorded_count)
        images, commands = np.concatenate([recorded[0], simulated[0]]), np.concatenate([recorded[1], simulated[1]])
        for index in range(recorded_count):  # unlike the simulator's expert, drivers seldom record a recovery
            right_m = rng.normal(0, LATERAL_SHIFT_STD_M)
            images[index] = shift_laterally(images[index], right_m)
            commands[index, 0] = np.clip(commands[index, 0] - RECOVERY_STEERING_PER_M * right_m, -1, 1)
    else:
        images, commands = frames.sample(rng, config.batch)
    return np.stack([augment_camera_pose(image, rng) for image in images]), commands


def train(config: PlainConfig) -> Path:
    trainer = Trainer(config)
    network, optimizer = imitation.create_controller(trainer, config)
    frames, validation_frames = imitation.load_labeled_frames(config)
    trainer.set_epoch_size(len(frames))
    batches: Iterator[tuple[NDArray[Any], ...]] | None = None
    for _ in trainer.iterate_steps(optimizer, schedule=imitation.get_schedule(config), half=True):
        batches = batches or load_samples(
            trainer, partial(sample_batch, frames, config), range(trainer.step, trainer.total_steps)
        )
        images, commands = (trainer.to_tensor(array) for array in next(batches))
        trainer.step_optimizer(optimizer, {"imitation": imitation.get_loss(config)(network(images), commands)})
    metadata = imitation.describe_validation_error(trainer, network, validation_frames)
    return trainer.export_model(network, "controller", "plain", frames, "none", **metadata)
