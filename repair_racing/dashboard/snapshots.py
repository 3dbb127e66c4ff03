"""What the live page and the video show of one frame."""

from collections.abc import Callable
from pathlib import PurePath
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from repair_racing.core.frames import Frame, Map
from repair_racing.perception import DetectionResult
from repair_racing.perception.annotation import UNNAMED_TYPE, draw_blindness_overlay, get_main_corruption_type


class CarSnapshot(NamedTuple):
    """A simulated car. A value that the simulator does not report is NaN."""

    x_m: float
    y_m: float
    cte_m: float  # left positive
    speed_mps: float
    distance_m: float
    laps: float
    crashes: int
    rms_cte_m: float


class UnprotectedSnapshot(NamedTuple):
    camera_image: Frame
    car: CarSnapshot


class FrameSnapshot(NamedTuple):
    time_s: float  # since the first command
    camera_image: Frame
    blindness_map: Map
    controller_image: Frame
    detection: DetectionResult
    corruption: str  # applied to this frame
    repair_method: str
    steering: float  # left positive
    throttle: float
    stop_reason: str
    latency_ms: float
    car: CarSnapshot | None = None  # with a simulator
    centerline: NDArray[np.float64] | None = None  # count x 2, in meters
    unprotected: UnprotectedSnapshot | None = None  # with `race --compare`


SnapshotCallback = Callable[[FrameSnapshot], None]


class Panel(NamedTuple):
    image: Frame
    caption: str


def create_panels(snapshot: FrameSnapshot) -> dict[str, Panel]:
    """Return each image that is shown, with a caption that describes this frame."""
    corruption = f"Corruption: {snapshot.corruption}"
    overlay = draw_blindness_overlay(snapshot.camera_image, snapshot.blindness_map)
    panels = {
        "camera": Panel(snapshot.camera_image, corruption),
        "blindness": Panel(overlay, f"Detected: {_describe_detection(snapshot.detection)}"),
        "controller": Panel(snapshot.controller_image, f"Repair: {_describe_repair(snapshot)}"),
    }
    if snapshot.unprotected:
        panels["unprotected"] = Panel(snapshot.unprotected.camera_image, "No repair, slowing or stop")
    return panels


def _describe_detection(detection: DetectionResult) -> str:
    corruption_type = get_main_corruption_type(detection)
    if not corruption_type:
        return "no corruption"
    if corruption_type == UNNAMED_TYPE:
        return "corruption, type unclear"
    return f"{corruption_type}, {detection.probabilities[corruption_type]:.0%} confidence"


def _describe_repair(snapshot: FrameSnapshot) -> str:
    if snapshot.detection.repair_error:
        return "failed"
    if snapshot.detection.repaired:
        return f"repairing ({PurePath(snapshot.repair_method).name})"
    return "off" if snapshot.repair_method == "none" else "not needed"
