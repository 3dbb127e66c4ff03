"""The two decisions that Algorithm 1 takes on validation frames: which levels to train on, and when to stop."""

import copy
import logging

import numpy as np
import torch
from numpy.typing import NDArray

from repair_racing.corruptions.basis_perturbations import (
    Levels,
    Perturbation,
    find_worst_levels,
    list_single_perturbations,
)
from repair_racing.datasets.splits import TEST_START, VALIDATION_START
from repair_racing.datasets.steering_metrics import compute_mean_accuracy, get_full_lock_deg
from repair_racing.training.data.frame_sets import FrameSet
from repair_racing.training.steering.backbones import Network
from repair_racing.training.steering.config import RobustConfig
from repair_racing.training.trainer import Trainer

# The fraction of each validation clip that is read. It ends short of the frames that `evaluate robustness` scores.
READ_FRACTION = 0.9 * (TEST_START - VALIDATION_START) / (1 - VALIDATION_START)

log = logging.getLogger(__name__)


class Validator:
    def __init__(
        self, trainer: Trainer, config: RobustConfig, network: Network, frames: FrameSet, levels: Levels
    ) -> None:
        clips = [clip[: max(1, int(READ_FRACTION * len(clip)))] for clip in frames.clips]
        self._frames = FrameSet(clips, frames.fractions.tolist())
        self._trainer, self._config, self._network, self._levels = trainer, config, network, levels
        self._full_lock_deg = get_full_lock_deg(config.data)
        self._best_accuracy, self._best_weights = -1.0, network.state_dict()

    def find_worst_pool(self, rng: np.random.Generator) -> list[Perturbation]:
        """Return each factor's level with the lowest accuracy."""
        frames, commands = self._frames.sample(rng, self._config.validation_frames, mirror=False)
        pool = find_worst_levels(lambda batch: -self._compute_accuracy(batch, commands), frames, rng, self._levels)
        log.debug("worst levels: %s", ", ".join(map(str, pool)))
        return pool

    def measure_accuracy(self) -> float:
        """Return the mean of the clean and the perturbed accuracy, on the same frames at every call."""
        rng, pool = np.random.default_rng(0), list_single_perturbations(self._levels)
        frames, commands = self._frames.sample(rng, 10 * self._config.validation_frames, mirror=False)
        perturbed = np.stack([pool[index % len(pool)](frame, rng) for index, frame in enumerate(frames)])
        return (self._compute_accuracy(frames, commands) + self._compute_accuracy(perturbed, commands)) / 2

    def restore_if_worse(self) -> bool:
        """The stopping rule of the second stage: if accuracy has fallen, restore the best weights and return True."""
        accuracy = self.measure_accuracy()
        if accuracy < self._best_accuracy:
            self._network.load_state_dict(self._best_weights)
            return True
        self._best_accuracy, self._best_weights = accuracy, copy.deepcopy(self._network.state_dict())
        return False

    @torch.no_grad()
    def _compute_accuracy(self, frames: NDArray[np.uint8], commands: NDArray[np.float32]) -> float:
        self._network.eval()
        steering = torch.cat([self._network(batch)[:, 0] for batch in self._trainer.to_tensor(frames).split(48)])
        return compute_mean_accuracy(steering.float().cpu().numpy().clip(-1, 1), commands[:, 0], self._full_lock_deg)
