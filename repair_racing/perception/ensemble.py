"""Blends several repairs of one frame, weighted by their detector scores."""

from pathlib import Path
from typing import cast

import cv2
import numpy as np

from repair_racing.core.frames import Frame
from repair_racing.inference.model import find_model, list_model_names
from repair_racing.inference.runtime import Runtime
from repair_racing.perception.detector import Detector, find_detector
from repair_racing.perception.generator import Generator
from repair_racing.perception.reference import Reference

TEMPERATURE = 0.1  # a repair whose cost is higher by this much gets 1/e of the weight


class Ensemble:
    """Its members are the shipped repairers and those in `models`. Each repairs the frame and its median filtering."""

    def __init__(self, models: str | Path | None, runtime: Runtime, reference: Reference | None = None) -> None:
        paths = [cast(Path, find_model(name, models)) for name in list_model_names("repairer", models)]
        # A generator holds the state of one stream, so each file has one for the frames and one for their medians.
        self.members = [Generator(path, runtime, reference) for path in paths for _ in range(2)]
        self.detector = Detector(find_detector(models), runtime)

    def __call__(self, frame: Frame) -> Frame:
        sources = (frame, cast(Frame, cv2.medianBlur(frame, 3)))
        repairs = [member(sources[index % 2]) for index, member in enumerate(self.members)]
        costs = np.array([output.score + output.blindness for output in map(self.detector, repairs)], np.float32)
        weights = np.exp((costs.min() - costs) / TEMPERATURE)
        return cast(Frame, (np.tensordot(weights / weights.sum(), np.stack(repairs), 1) + 0.5).astype(np.uint8))

    def observe(self, frame: Frame) -> None:
        for member in self.members:
            member.observe(frame)

    def reset(self) -> None:
        for member in self.members:
            member.reset()
