"""Corrupted frames and their clean originals, with the reference and the stream that a generator would have."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from repair_racing.core.frames import Frame
from repair_racing.corruptions import PAPER_CORRUPTIONS, corrupt
from repair_racing.corruptions.blindness import ROOM_DEPTH_M
from repair_racing.corruptions.camera_pipeline import STAGES, CameraPipeline, Stage, record_frame, sample_stages
from repair_racing.corruptions.domain_randomization import RandomDomain
from repair_racing.corruptions.random_corruptions import jitter_color
from repair_racing.corruptions.synthesis import SceneSample
from repair_racing.training.config import PairConfig
from repair_racing.training.data.frame_sets import FrameSet
from repair_racing.training.networks.frame_statistics import FrameStatistics
from repair_racing.training.networks.reference_generator import TRAINED_STREAM_LENGTH, Context

Frames = NDArray[np.uint8]

# The paper's configurations hold clean frames and three corruptions in equal parts, at its own severity.
CONFIGURATIONS = {
    "A": dict.fromkeys(("none", "dark", "salt_pepper", "rain"), 1.0),
    "B": dict.fromkeys(("none", "dark", "salt_pepper", "fog"), 1.0),
    "all": {
        "none": 2.0,
        **dict.fromkeys(PAPER_CORRUPTIONS, 1.0),
        "snow": 1.6,
        **dict.fromkeys(("haze", "motion", "defocus"), 0.6),
    },
}
REFERENCE_LENGTH = 10
STREAM_STRIDES = (1, 1, 2, 4, 8, 1000)  # a long stride stands in for a long history
# Probabilities per stream:
RECORDED, STATIC, FOREIGN_REFERENCE = 0.4, 0.4, 0.05
# Probabilities per frame:
NO_HISTORY, SHORT_HISTORY, STALE_HISTORY = 0.17, 0.2, 0.03


class PairBatch(NamedTuple):
    corrupted: Tensor
    clean: Tensor
    reference: Tensor
    stream: Tensor
    weights: Tensor

    @property
    def context(self) -> Context:
        return Context(self.reference, self.stream, self.weights)

    def select_rows(self, rows: slice | Tensor) -> "PairBatch":
        return PairBatch(*(part[rows] for part in self))


class PairSampler:
    """Draws streams of frames that share one scene, one random domain and one corruption.

    With `reference`, the frames are those of one car: they are not mirrored, and every stream has that reference.
    Otherwise each stream's reference comes from another part of its scene.
    """

    def __init__(self, frames: FrameSet, config: PairConfig, reference: Frames | None = None) -> None:
        self.frames, self.config = frames, config
        weights = CONFIGURATIONS[config.configuration]
        self._names, self._probabilities = list(weights), np.array(list(weights.values())) / sum(weights.values())
        self._statistics = FrameStatistics()
        self.reference = None if reference is None else self.compute_statistics(reference).mean(0)

    def __len__(self) -> int:
        """The size of the data set that holds each frame under each named corruption."""
        return len(self.frames) * len(self._names)

    def describe(self) -> str:
        named = [name for name in self._names if name != "none"]
        return ", ".join(named + ([f"random {name}" for name in STAGES] if self.config.family else []))

    def compute_statistics(self, frames: Frames) -> Tensor:
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            statistics: Tensor = self._statistics(torch.tensor(frames).float()).statistics
        return statistics

    def sample_corruption(self, rng: Generator) -> Callable[[Frame], Frame]:
        """Return one stream's corruption. A subclass may add its own."""
        varied = self.config.configuration == "all"
        if rng.random() < self.config.family:
            stages = sample_stages(rng)
        else:
            name = str(rng.choice(self._names, p=self._probabilities))
            severity = rng.uniform(0.5, 2.2) if varied and rng.random() < 0.5 else 1.0
            if name == "none":
                return lambda frame: frame
            stages = [_create_named_stage(name, severity)]
        if varied and rng.random() < RECORDED:
            stages.append(record_frame)
        return CameraPipeline(stages, rng, static=varied and rng.random() < STATIC)

    def sample_labeled(self, rng: Generator, count: int) -> tuple[Frames, Frames, NDArray[np.float32]]:
        """Return independent corrupted frames, clean frames and commands, for training a controller."""
        clean, commands = self.frames.sample(rng, count)
        for index in np.flatnonzero(rng.random(count) < self.config.vary):
            clean[index] = jitter_color(clean[index], rng)
        return np.stack([self.sample_corruption(rng)(frame) for frame in clean]), clean, commands

    def sample_stream(self, rng: Generator) -> PairBatch:
        """Return TRAINED_STREAM_LENGTH pairs. The history of each is a subset of the others."""
        stream_frames, reference_frames = _split_scene(self.frames.sample_scene(rng), rng)
        if self.reference is None and rng.random() < 0.5:
            stream_frames, reference_frames = (
                [cv2.flip(frame, 1) for frame in frames] for frames in (stream_frames, reference_frames)
            )
        apply_domain = self._sample_domain(stream_frames[0], rng)
        clean = apply_domain(stream_frames)
        reference = self.reference
        if reference is None:
            if rng.random() < FOREIGN_REFERENCE:  # another course is not a corruption
                reference_frames = _split_scene(self.frames.sample_scene(rng), rng)[1]
            reference = self.compute_statistics(apply_domain(reference_frames)).mean(0)
        corrupted = np.stack(list(map(self.sample_corruption(rng), clean)))
        return self.add_context(corrupted, clean, reference, rng)

    def add_context(self, corrupted: Frames, clean: Frames, reference: Tensor, rng: Generator) -> PairBatch:
        """Give each frame of the stream `corrupted` a random history, and most of them the reference."""
        count = len(corrupted)
        draws = rng.random(count)
        lengths = np.where(draws < NO_HISTORY + SHORT_HISTORY, rng.integers(1, 7, count), count - 1)
        lengths[draws < NO_HISTORY] = 0
        ages = (np.arange(count)[:, None] - np.arange(count)) % count
        history = ((ages > 0) & (ages <= lengths[:, None])) / np.maximum(lengths, 1)[:, None]
        with torch.autocast("cpu", enabled=False):
            stream = torch.tensor(history).float() @ self.compute_statistics(corrupted)
        for index in np.flatnonzero(draws > 1 - STALE_HISTORY):  # a corruption that sets in too slowly for a reset
            stream[index].lerp_(self.compute_statistics(clean[index - 1][None])[0], rng.uniform(0.3, 1))
        has_reference = rng.random(count) < self.config.reference_share
        weights = torch.tensor(np.stack([has_reference, lengths / (lengths + 1)], 1)).float()
        return PairBatch(
            torch.from_numpy(corrupted), torch.from_numpy(clean), reference.repeat(count, 1), stream, weights
        )

    def _sample_domain(self, anchor: Frame, rng: Generator) -> Callable[[Sequence[Frame]], Frames]:
        if rng.random() >= self.config.vary:
            return np.stack
        domain = RandomDomain(anchor, self.frames.sample_scene(rng), rng)  # type: ignore[arg-type]
        return lambda frames: np.stack([domain.apply(SceneSample(frame, ROOM_DEPTH_M)).frame for frame in frames])


def _create_named_stage(name: str, severity: float) -> Stage:
    return lambda frame, _, frame_rng: corrupt(name, frame, frame_rng, severity)


def _split_scene(frames: Frames, rng: Generator) -> tuple[list[Frame], list[Frame]]:
    """Return a stream and a reference, from parts of `frames` that do not overlap."""
    stream_size = max(1, round(len(frames) * rng.uniform(0.3, 0.6)))
    stride = max(1, min(int(rng.choice(STREAM_STRIDES)), stream_size // TRAINED_STREAM_LENGTH))
    stream_indexes = np.arange(TRAINED_STREAM_LENGTH) * stride % stream_size
    stream_indexes += rng.integers(stream_size - stream_indexes.max())
    fractions = (np.arange(REFERENCE_LENGTH) + rng.random()) / REFERENCE_LENGTH
    reference_indexes = stream_size + (fractions * (len(frames) - stream_size)).astype(int)
    start = rng.integers(len(frames))
    stream, reference = (list(frames[(start + part) % len(frames)]) for part in (stream_indexes, reference_indexes))
    return stream, reference
