"""Clean frames and their commands, from the simulator and from recordings, split by time."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from repair_racing.core.errors import UserError
from repair_racing.core.frames import SHAPE
from repair_racing.datasets.splits import GAP, VALIDATION_START
from repair_racing.sources import open_recording
from repair_racing.training.config import MAX_FRAMES, MIN_FRAMES, TrainingConfig
from repair_racing.training.data.simulator_dataset import FRAMES_PER_WORLD, load_simulator_frames

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Clip:
    """Frames from one source, in time order."""

    name: str
    frames: NDArray[np.uint8]  # count x height x width x 3
    commands: NDArray[np.float32]  # count x 2: steering, throttle; NaN where there is no label
    scenes: NDArray[np.integer] | None = None  # each frame's simulated world, ascending; None for a single scene

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, part: slice) -> "Clip":
        scenes = None if self.scenes is None else self.scenes[part]
        return replace(self, frames=self.frames[part], commands=self.commands[part], scenes=scenes)

    def split(self) -> tuple["Clip", "Clip"]:
        """Return the start, for training, and the end, for validation."""
        boundary = round(len(self) * VALIDATION_START)
        return self[: boundary - round(len(self) * GAP)], self[boundary:]

    def get_scene_frames(self, index: int) -> NDArray[np.uint8]:
        """Return all frames of the scene that the frame at `index` shows."""
        if self.scenes is None:
            return self.frames
        start, stop = np.searchsorted(self.scenes, [self.scenes[index], self.scenes[index] + 1])
        return self.frames[start:stop]


class FrameSet:
    """Clips, and the fraction of each batch that each supplies."""

    def __init__(self, clips: Sequence[Clip], weights: Sequence[float] | None = None) -> None:
        self.clips = list(clips)
        clip_weights = np.array([len(clip) for clip in clips] if weights is None else weights, float)
        self.fractions = clip_weights / clip_weights.sum()

    def __len__(self) -> int:
        return sum(map(len, self.clips))

    def describe(self) -> str:
        return ", ".join(f"{clip.name} ({len(clip)} frames)" for clip in self.clips)

    def sample(
        self, rng: np.random.Generator, count: int, mirror: bool = True
    ) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
        """Return frames and their commands. With `mirror`, half are flipped, and their steering is negated."""
        frames, commands = np.empty((count, *SHAPE), np.uint8), np.empty((count, 2), np.float32)
        for row, clip_index in enumerate(rng.choice(len(self.clips), count, p=self.fractions)):
            clip = self.clips[clip_index]
            index = rng.integers(len(clip))
            frames[row], commands[row] = clip.frames[index], clip.commands[index]
            if mirror and rng.random() < 0.5:
                cv2.flip(frames[row], 1, frames[row])
                commands[row, 0] *= -1
        return frames, commands

    def sample_scene(self, rng: np.random.Generator) -> NDArray[np.uint8]:
        """Return all frames of one recording, or of one simulated world."""
        clip = self.clips[rng.choice(len(self.clips), p=self.fractions)]
        return clip.get_scene_frames(int(rng.integers(len(clip))))


def allocate_frames(lengths: Sequence[int], limit: int) -> list[int]:
    """Return how many frames to keep of each recording: short ones whole, and an equal number of each long one."""
    counts = list(lengths)
    for rank, index in enumerate(np.argsort(lengths, kind="stable")):
        counts[index] = min(lengths[index], max(MIN_FRAMES, limit // (len(lengths) - rank)))
        limit -= counts[index]
    return counts


def select_positions(length: int, count: int, run_length: int = 1) -> list[int]:
    """Return `count` of `length` positions, in evenly spaced runs of `run_length` consecutive ones."""
    skipped = np.linspace(0, length - count, -(-count // run_length)).round().astype(int)
    positions: list[int] = (np.arange(count) + skipped.repeat(run_length)[:count]).tolist()
    return positions


def read_clips(
    paths: Sequence[Path], labeled: bool = False, limit: int = MAX_FRAMES, run_length: int = 1
) -> list[Clip]:
    """Return one clip per recording, with `limit` frames in all at most. `labeled` keeps only frames with steering."""
    recordings = [open_recording(path) for path in paths]
    clips = []
    for path, recording, size in zip(paths, recordings, allocate_frames([*map(len, recordings)], limit), strict=True):
        records = recording.take(select_positions(len(recording), size, run_length))
        frames, commands = np.empty((size, *SHAPE), np.uint8), np.empty((size, 2), np.float32)
        count = 0
        for record in tqdm(records, f"reading {path.name}", size, leave=False, disable=None):
            if not labeled or record.steering is not None:
                frames[count], commands[count] = record.frame, np.array([record.steering, record.throttle], float)
                count += 1
        clip = Clip(path.resolve().name, frames[:count], commands[:count].clip(-1, 1))
        for cause, skipped_count in recording.skipped.items():
            log.info("%s: skipped %d (%s)", path, skipped_count, cause)
        _validate_clip(path, clip, labeled)
        clips.append(clip)
    return clips


def _validate_clip(path: Path, clip: Clip, labeled: bool) -> None:
    if labeled and not len(clip):
        raise UserError(f"{path} has no steering labels; give a tub that was recorded while driving")
    if len(clip) < MIN_FRAMES:
        raise UserError(f"{path} has {len(clip)} usable frames; training needs {MIN_FRAMES} or more")
    if labeled and np.ptp(clip.commands[:, 0]) == 0:
        raise UserError(f"{path} has constant steering; give a tub in which the car turns")


def load_frames(config: TrainingConfig, labeled: bool = False) -> tuple[FrameSet, FrameSet]:
    """Return the training and the validation frames. Simulated validation frames are from other tracks and themes."""
    clips = read_clips(config.data, labeled, config.max_frames)
    weights = [len(clip) ** 0.5 for clip in clips]  # so that a long recording does not dominate a short one
    if config.sim_frames:
        weights = [(1 - config.sim_share) * weight / sum(weights) for weight in weights]
        frames, commands = load_simulator_frames(config.sim_frames, config.sim_look, config.cache)
        clips.append(Clip("embedded simulator", frames, commands, np.arange(len(frames)) // FRAMES_PER_WORLD))
        weights.append(config.sim_share if weights else 1.0)
    if not clips:
        raise UserError("nothing to learn from: data=() and sim_frames=0; give --data, or --sim-frames above 0")
    training, validation = zip(*(clip.split() for clip in clips), strict=True)
    return FrameSet(training, weights), FrameSet(validation, weights)
