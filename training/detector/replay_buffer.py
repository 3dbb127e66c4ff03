"""Hard example mining for the detector."""

import numpy as np
import torch
from torch import Tensor

INITIAL_PRIORITY = 0.1


class ReplayBuffer:
    """Recent samples on the training device. Generating one costs as much as a gradient step on it."""

    def __init__(self, capacity: int) -> None:
        self._tensors: list[Tensor] = []
        self._priorities = np.zeros(capacity)
        self._added_count = 0
        self._indices = np.zeros(0, int)

    def extend_batch(self, new: list[Tensor], size: int, rng: np.random.Generator) -> list[Tensor]:
        """Store the `new` frames, labels and planes, and append stored samples to them, mostly mirrored."""
        capacity, new_count = len(self._priorities), len(new[0])
        self._tensors = self._tensors or [tensor.new_empty((capacity, *tensor.shape[1:])) for tensor in new]
        new_indices = (self._added_count + np.arange(new_count)) % capacity
        self._added_count += new_count
        self._priorities[new_indices] = INITIAL_PRIORITY
        replayed = rng.choice(capacity, size - new_count, p=self._priorities / self._priorities.sum())
        self._indices = np.concatenate([new_indices, replayed])
        indices = torch.from_numpy(self._indices).to(new[0].device)
        for stored, tensor in zip(self._tensors, new, strict=True):
            stored[indices[:new_count]] = tensor
        frames, labels, planes = (stored[indices] for stored in self._tensors)
        mirrored = slice(new_count, new_count + (size - new_count) * 3 // 4)
        frames[mirrored], planes[mirrored] = frames[mirrored].flip(2), planes[mirrored].flip(-1)
        return [frames, labels, planes]

    def update_priorities(self, losses: Tensor) -> None:
        """`losses` belong to the last batch. They are capped, so that mislabeled samples do not dominate."""
        self._priorities[self._indices] = losses.detach().clamp(max=0.6).cpu().numpy() + 0.06
