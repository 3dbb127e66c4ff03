"""A pilot's steering on held-out frames, clean and corrupted, through the stages that will drive the car."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from repair_racing.control import Controller
from repair_racing.core.frames import Frame
from repair_racing.corruptions import CYCLE, Weather
from repair_racing.corruptions.random_corruptions import apply_random_corruption
from repair_racing.datasets.steering_metrics import Steering, predict_steering
from repair_racing.inference import Runtime
from repair_racing.perception.reference import ReferenceSource
from repair_racing.pipeline import PerceptionPipeline
from repair_racing.training.data.frame_sets import Clip

CLEAN, MIXED, VENUE = "clean", "mixed", "venue"
CORRUPTED = (*CYCLE, MIXED)
CLEAN_FACTOR = 4  # clean and venue frames are one condition each, so more of them fit in the time
MIXED_RUN_LENGTH = 8  # frames that share one random corruption


class Measurement(NamedTuple):
    """One condition behind one repair setup."""

    steering: Steering
    deviation: float  # the mean absolute difference from the target steering
    flagged: float  # the fraction of frames for which the gate was open
    example: Frame  # the pilot's input at the middle frame


Measurements = dict[str, Measurement]


def sample_evenly(clips: Sequence[Clip], count: int) -> Clip:
    """Return up to `count` frames in time order, spread evenly over the clips."""
    positions = [(clip, index) for clip in clips for index in range(len(clip))]
    selected = [
        positions[index] for index in np.linspace(0, len(positions) - 1, min(count, len(positions))).astype(int)
    ]
    frames, commands = zip(*((clip.frames[index], clip.commands[index]) for clip, index in selected), strict=True)
    return Clip("sample", np.stack(frames), np.stack(commands))


class MeasurementSet:
    """The frames of each condition, and the steering that the pilot should give for them.

    The commands of `target_sample` are its target steering, and never the recording's labels.
    """

    def __init__(
        self, source_clips: Sequence[Clip], count: int, pilot: Controller, target_sample: Clip | None = None
    ) -> None:
        self._pilot = pilot
        self.clean = sample_evenly(source_clips, CLEAN_FACTOR * count)
        sample = sample_evenly(source_clips, count)
        self.originals = sample.frames
        self.labels = {CLEAN: self.clean.commands[:, 0].astype(float)}
        self.labels |= dict.fromkeys(CORRUPTED, sample.commands[:, 0].astype(float))
        self.frames: dict[str, Sequence[Frame] | NDArray[np.uint8]] = {CLEAN: self.clean.frames}
        for name in CYCLE:
            weather = Weather(name)
            self.frames[name] = [weather.apply(frame, index) for index, frame in enumerate(self.originals)]
        self.frames[MIXED] = corrupt_randomly(self.originals)
        self.targets = {CLEAN: predict_steering(pilot, self.clean.frames)}
        self.targets |= dict.fromkeys(CORRUPTED, predict_steering(pilot, self.originals))
        if target_sample:
            self.frames[VENUE], self.targets[VENUE] = target_sample.frames, target_sample.commands[:, 0].astype(float)

    def measure_unrepaired(self) -> Measurements:
        return {name: self._summarize(name, frames, 0.0) for name, frames in self.frames.items()}

    def measure_repaired(self, repairer: Path, models: Path | None, reference: ReferenceSource) -> Measurements:
        """Run each condition as a stream of its own."""
        perception = PerceptionPipeline(repairer, models, runtime=Runtime(provider="cpu"), reference=reference)
        measurements = {}
        for name, frames in self.frames.items():
            perception.reset()
            images, detections, _ = zip(*map(perception.step, frames), strict=True)
            flagged = float(np.mean([detection.corrupted for detection in detections]))
            measurements[name] = self._summarize(name, images, flagged)
        return measurements

    def _summarize(self, name: str, images: Sequence[Frame] | NDArray[np.uint8], flagged: float) -> Measurement:
        steering = predict_steering(self._pilot, images)
        deviation = float(np.abs(steering - self.targets[name]).mean())
        return Measurement(steering, deviation, flagged, images[len(images) // 2])


def corrupt_randomly(frames: NDArray[np.uint8]) -> list[Frame]:
    return [
        apply_random_corruption(frame, np.random.default_rng(index // MIXED_RUN_LENGTH))
        for index, frame in enumerate(frames)
    ]
