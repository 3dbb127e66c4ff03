"""Batches from DataLoader workers. They depend on the seed and the step alone, not on the number of workers."""

import math
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

import cv2
import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from repair_racing.training.data.pairs import PairBatch, PairSampler
from repair_racing.training.networks.reference_generator import TRAINED_STREAM_LENGTH
from repair_racing.training.trainer import Trainer

MAX_POOL_STEPS, MAX_POOL_FRAMES = 48, 8192  # the shuffle buffer; at most 1 GB
DATA_STREAM = 1  # separates these seeds from those of `Trainer.iterate_steps`
Item = TypeVar("Item")


class _SeededDataset(Dataset[Item], Generic[Item]):
    def __init__(self, sample: Callable[[np.random.Generator], Item], seed: int) -> None:
        self._sample, self._seed = sample, seed

    def __getitem__(self, index: int) -> Item:
        return self._sample(np.random.default_rng([self._seed, index, DATA_STREAM]))


def load_samples(
    trainer: Trainer, sample: Callable[[np.random.Generator], Item], indexes: range, prefetch_count: int = 2
) -> Iterator[Item]:
    """Yield `sample(rng)` for each index, computed by the trainer's workers, `prefetch_count` items ahead."""
    worker_count = trainer.worker_count
    loader = DataLoader(
        _SeededDataset(sample, trainer.config.seed),
        batch_size=None,
        sampler=indexes,
        num_workers=worker_count,
        collate_fn=lambda item: item,
        worker_init_fn=lambda _: cv2.setNumThreads(0),
        multiprocessing_context="fork" if worker_count else None,  # shares the frames, and takes closures
        prefetch_factor=math.ceil(prefetch_count / worker_count) + 1 if worker_count else None,
        generator=torch.Generator(),  # leaves the global generator, which the checkpoint saves, unchanged
    )
    yield from loader


def concatenate_batches(batches: list[PairBatch]) -> PairBatch:
    return PairBatch(*map(torch.cat, zip(*batches, strict=True)))


def load_pair_batches(trainer: Trainer, sampler: PairSampler, batch_size: int) -> Iterator[PairBatch]:
    """Yield a batch for each step, from the step at the first call on. A shuffle buffer mixes the streams."""
    streams_per_item = math.ceil(batch_size / TRAINED_STREAM_LENGTH)
    pool_steps = max(1, min(MAX_POOL_STEPS, MAX_POOL_FRAMES // batch_size, trainer.total_steps))
    items_per_pool = math.ceil(pool_steps * batch_size / (streams_per_item * TRAINED_STREAM_LENGTH))
    first_pool, first_step = divmod(trainer.step, pool_steps)
    pool_count = math.ceil(trainer.total_steps / pool_steps)
    items = load_samples(
        trainer,
        lambda rng: concatenate_batches([sampler.sample_stream(rng) for _ in range(streams_per_item)]),
        range(first_pool * items_per_pool, pool_count * items_per_pool),
        items_per_pool,
    )
    for pool_index in range(first_pool, pool_count):
        pool = concatenate_batches(
            [PairBatch(*(part.to(trainer.device) for part in next(items))) for _ in range(items_per_pool)]
        )
        order = np.random.default_rng([trainer.config.seed, pool_index]).permutation(len(pool.clean))
        for rows in trainer.to_tensor(order).split(batch_size)[first_step:pool_steps]:
            corrupted, clean, *context = pool.select_rows(rows)
            yield PairBatch(corrupted.float(), clean.float(), *context)
        first_step = 0
