"""Runs the stages in order: detection, repair, control."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from repair_racing.control import Controller, ControlStage
from repair_racing.control.controller import ControllerSource
from repair_racing.core.frames import Frame, Map, convert_to_frame
from repair_racing.inference import Runtime
from repair_racing.perception import BlindnessMaps, DetectionResult, DetectionStage, RepairStage
from repair_racing.perception.reference import ReferenceSource, load_reference
from repair_racing.perception.repair_stage import RepairSource
from repair_racing.perception.upscaling import restore_resolution


@dataclass(frozen=True)
class Step:
    corrupted: bool  # whether the gate is open
    probabilities: dict[str, float]  # by corruption type
    image: Frame  # the controller's input
    repaired: bool  # whether `image` is a repairer's output
    steering: float
    throttle: float
    stop_reason: str  # why the throttle is 0, or empty
    reference_distance: float | None  # 1 at the gate's threshold; None without a reference
    error: str  # the failure of the repairer or controller, or empty
    _compute_map: Callable[[], Map] = field(repr=False)

    @cached_property
    def blindness_map(self) -> Map:
        """From 0 (clear) to 1 (blind), computed on first use."""
        return self._compute_map()


class PerceptionPipeline:
    """Detection and repair, for use in front of any controller. `pilot` only locates the `auto` reference."""

    def __init__(
        self,
        repair: RepairSource = "cyclegan",
        models: str | Path | None = None,
        gate: bool = True,
        runtime: Runtime | None = None,
        reference: ReferenceSource = "auto",
        pilot: str | Path | None = None,
    ) -> None:
        runtime = runtime or Runtime()
        self.reference = load_reference(reference, models, pilot)
        self.detection_stage = DetectionStage(models, runtime, reference=self.reference)
        self.repair_stage = RepairStage(repair, models, runtime, gate, self.reference)

    def step(self, image: Frame) -> tuple[Frame, DetectionResult, BlindnessMaps]:
        """Return the controller's input at the models' size, the detection result and the lazy maps."""
        frame = convert_to_frame(image)
        detection, maps = self.detection_stage.step(frame)
        return *self.repair_stage.step(frame, detection), maps

    def repair_image(self, image: Frame) -> tuple[Frame, DetectionResult]:
        """Like `step`, but the result has the shape of `image`, and is `image` itself unless it was repaired."""
        frame = convert_to_frame(image)
        repaired, detection, _ = self.step(frame)
        return restore_resolution(image, frame, repaired) if detection.repaired else image, detection

    def reset(self) -> None:
        """Clear the state that earlier frames left. The reference is kept."""
        self.detection_stage.reset()
        self.repair_stage.reset()


class Pipeline:
    """Maps frames to drive commands. Each `step` counts as 50 ms."""

    def __init__(
        self,
        repair: RepairSource = "cyclegan",
        controller: ControllerSource = "plain",
        models: str | Path | None = None,
        gate: bool = True,
        threads: int = 1,
        provider: str = "auto",
        reference: ReferenceSource = "auto",
        safety_stop: bool = True,
    ) -> None:
        runtime = Runtime(threads, provider)
        self.control_stage = ControlStage(Controller(controller, models, runtime), safety_stop=safety_stop)
        pilot = None if callable(controller) else controller
        self.perception = PerceptionPipeline(repair, models, gate, runtime, reference, pilot)

    def step(self, frame: Frame) -> Step:
        image, detection, maps = self.perception.step(frame)
        command, stop_reason, error = self.control_stage.step(image, detection)
        return Step(
            detection.corrupted,
            detection.probabilities,
            image,
            detection.repaired,
            *command,
            stop_reason,
            detection.reference_distance,
            error,
            maps.compute_fused_map,
        )

    def reset(self) -> None:
        """Clear the state that earlier frames left, and call the `reset` of callables. The reference is kept."""
        self.perception.reset()
        self.control_stage.reset()
