"""Runs a repair network on a stream of frames, and supplies the statistics of the reference and of the stream."""

import math
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from repair_racing.core.frames import Frame
from repair_racing.inference.model import Model
from repair_racing.inference.runtime import Runtime
from repair_racing.perception.reference import Reference

CONTEXT_INPUTS = {"reference", "stream", "weights"}
STREAM_OUTPUT = "next_stream"
MAX_REFERENCE_FRAMES = 60
MAX_HISTORY = 60  # frames; older ones decay exponentially
# Thresholds on the largest change in the logarithm of a channel's mean or standard deviation:
MIN_JUMP, JUMP_FACTOR, INITIAL_STEP = 0.15, 4.0, 0.1  # from the previous frame; the factor is on the usual step
MAX_DRIFT = 0.5  # of the last few frames from the whole history
RECENT_FRAMES = 6


def _measure_distance(first: list[float], second: list[float]) -> float:
    return max(abs(a - b) for a, b in zip(first, second, strict=True))


def _update_mean(mean: list[float], values: list[float], count: int) -> list[float]:
    return [old + (new - old) / count for old, new in zip(mean, values, strict=True)]


class ChangeDetector:
    """Counts the previous frames that have the current corruption, from the mean and deviation of each channel."""

    def __init__(self) -> None:
        self._count = 0
        self._usual_step, self._step_count = INITIAL_STEP, 1
        self._previous = self._recent = self._mean = [0.0] * 6  # lists, since NumPy is slower on six values

    def count_history(self, frame: Frame) -> int:
        mean, deviation = cv2.meanStdDev(frame[::4])
        signature = [math.log(value + 4) for (value,) in mean.tolist() + deviation.tolist()]
        if self._count:
            step = _measure_distance(signature, self._previous)
            threshold = max(MIN_JUMP, JUMP_FACTOR * self._usual_step)
            self._step_count = min(self._step_count + 1, 20)
            self._usual_step += (min(step, threshold) - self._usual_step) / self._step_count
            if step > threshold:
                self._count = 0
            elif _measure_distance(self._recent, self._mean) > MAX_DRIFT:
                self._count = min(self._count, RECENT_FRAMES)
        count, self._count = self._count, min(self._count + 1, MAX_HISTORY)
        self._previous = signature
        self._recent = _update_mean(self._recent, signature, min(count + 1, RECENT_FRAMES))
        self._mean = _update_mean(self._mean, signature, count + 1)
        return count


class Generator:
    """A callable from frame to frame. A file with `image` as its only input is stateless, and ignores `reference`."""

    def __init__(self, path: Path, runtime: Runtime, reference: Reference | None = None) -> None:
        self.model = Model(path, "repairer", runtime)
        self.provider, self.metadata = self.model.provider, self.model.metadata
        session = self.model.session
        self.takes_reference = {port.name for port in session.get_overridable_initializers()} >= CONTEXT_INPUTS
        self._inputs: dict[str, NDArray[Any]] = {}
        self._weights = np.zeros((1, 2), np.float32)
        if self.takes_reference and reference is not None:
            frames = reference.frames[:: -(-len(reference.frames) // MAX_REFERENCE_FRAMES)]
            statistics = [session.run([STREAM_OUTPUT], {"image": frame[None]})[0] for frame in frames]
            self._inputs["reference"], self._weights[0, 0] = np.mean(statistics, 0), 1
        self.reset()

    def __call__(self, frame: Frame) -> Frame:
        if not self.takes_reference:
            return self.model(frame)
        history_count = self._change_detector.count_history(frame)
        self._weights[0, 1] = history_count / (history_count + 1)
        inputs = {**self._inputs, "image": frame[None], "weights": self._weights}
        repaired, self._inputs["stream"] = self.model.session.run(None, inputs)
        result: Frame = repaired[0]
        return result

    def observe(self, frame: Frame) -> None:
        """A frame that needs no repair ends the corruption, and with it the history."""
        if "stream" in self._inputs:
            self.reset()

    def reset(self) -> None:
        """Forget the stream, and keep the reference."""
        self._change_detector = ChangeDetector()
        self._inputs.pop("stream", None)
