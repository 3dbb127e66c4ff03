"""The first stage: the detector, the gate, and the decision that the camera is blind."""

from pathlib import Path
from typing import cast

import cv2
from pydantic import Field

from repair_racing.core.config_base import Config
from repair_racing.core.frames import Frame
from repair_racing.corruptions.domain_randomization import measure_top_lightness
from repair_racing.inference import Runtime
from repair_racing.perception.camera_monitor import CameraMonitor
from repair_racing.perception.detection_result import DetectionResult
from repair_racing.perception.detector import BlindnessMaps, Detector, DetectorOutput, find_detector
from repair_racing.perception.gate_calibration import calibrate_gate
from repair_racing.perception.reference import Reference
from repair_racing.perception.reference_distance import compute_features

MAX_BLINDNESS = 0.85  # from this value on, a frame counts as blind
SCORE_HOLD_FRACTION = 0.6
DISTANCE_HOLD_FRACTION = 0.85
NO_ROAD_EVIDENCE_LIMIT = 16.0  # a sum of logits
MAX_EVIDENCE_STEP = 3.0
MIN_HIGHLIGHT_LIGHTNESS = 65  # a quarter of white is 64; the dimmest training recording reaches 70 in every frame


class GateConfig(Config):
    threshold: float = Field(
        default=0.0, ge=0, le=1, description="score at which the gate opens; 0 uses the detector's threshold"
    )
    close_after: int = Field(default=3, ge=1, description="consecutive clean frames that close the gate")


def is_underexposed(frame: Frame) -> bool:
    """Return whether the frame has no highlights. The network can mistake a dimmed bright venue for a dim one."""
    is_dim = frame[::16, ::16].mean() < MIN_HIGHLIGHT_LIGHTNESS  # most frames end here
    return bool(is_dim and measure_top_lightness(frame) < MIN_HIGHLIGHT_LIGHTNESS)


def _is_blind(output: DetectorOutput) -> bool:
    """The test is negated, so that a NaN output counts as blind."""
    return not (output.probabilities["covered"] < 0.5 and output.blindness < MAX_BLINDNESS)


class NoRoadMonitor:
    """A cumulative sum test, so that a wall at close range or one ambiguous frame does not stop the car."""

    def __init__(self) -> None:
        self._evidence = 0.0
        self._is_lost = False

    def step(self, logit: float) -> bool:
        increment = min(max(logit, -MAX_EVIDENCE_STEP), MAX_EVIDENCE_STEP)
        self._evidence = min(max(0.0, self._evidence + increment), NO_ROAD_EVIDENCE_LIMIT)
        self._is_lost = self._evidence >= NO_ROAD_EVIDENCE_LIMIT / (2 if self._is_lost else 1)
        return self._is_lost


class DetectionStage:
    _camera_monitor: CameraMonitor
    _no_road_monitor: NoRoadMonitor
    _open_count: int

    def __init__(
        self,
        models: str | Path | None,
        runtime: Runtime,
        config: GateConfig | None = None,
        reference: Reference | None = None,
    ) -> None:
        self.detector = Detector(find_detector(models), runtime, models)
        self.config = config or GateConfig()
        self.reference = reference
        self._calibration = calibrate_gate(self.detector, reference)
        self.reset()

    @property
    def threshold(self) -> float:
        return self.config.threshold or self._calibration.score_threshold

    def run_detector(self, frame: Frame) -> DetectorOutput:
        """This is stateless and thread-safe."""
        return self.detector(self._turn_upright(frame))

    def step(self, frame: Frame, output: DetectorOutput | None = None) -> tuple[DetectionResult, BlindnessMaps]:
        """`output` is the result of `run_detector` on `frame`, if the caller already has it."""
        calibration, upright = self._calibration, self._turn_upright(frame)
        status = self._camera_monitor.step(upright)
        output = output or self.detector(upright)
        if _is_blind(output) and output.probabilities["noise"] >= 0.5 and not status.featureless:
            output = self._confirm_blindness(upright, output)
        probabilities, score, blindness, no_road_logit, features = output
        distance = calibration.distance(compute_features(upright, features)) if calibration.distance else None
        if status.featureless:
            probabilities["covered"] = score = 1.0
        elif distance is None and is_underexposed(upright):
            probabilities["dark"] = score = 1.0
        # The no-road output is undefined on a covered lens.
        blind = _is_blind(output) or self._no_road_monitor.step(no_road_logit - calibration.no_road_threshold)

        # Hysteresis: a faint corruption must not make the gate flicker. With a reference, the distance provides it.
        is_held = self._open_count > 1
        if distance is None:
            is_flagged = score >= self.threshold * (SCORE_HOLD_FRACTION if is_held else 1)
        else:
            is_flagged = score >= self.threshold or distance >= (DISTANCE_HOLD_FRACTION if is_held else 1)
        self._open_count = self.config.close_after if blind or is_flagged else max(self._open_count - 1, 0)
        corrupted = self._open_count > 0

        result = DetectionResult(
            corrupted=corrupted,
            probabilities=probabilities,
            score=score,
            blindness=1.0 if blind else blindness * corrupted,
            blind=blind,
            repeats=status.repeats,
            stale_count=status.stale_count,
            duplicate=status.duplicate,
            reference_distance=distance,
        )
        return result, BlindnessMaps(self.detector, frame.copy(), probabilities)  # the caller may reuse its buffer

    def reset(self) -> None:
        """Clear the state that earlier frames left. The reference is kept."""
        self._camera_monitor = CameraMonitor()
        self._no_road_monitor = NoRoadMonitor()
        self._open_count = 0

    def _confirm_blindness(self, frame: Frame, output: DetectorOutput) -> DetectorOutput:
        """A dim scene under heavy noise resembles a covered lens, until the noise is filtered out."""
        filtered = self.detector(cast(Frame, cv2.blur(frame, (5, 5))))
        probabilities = output.probabilities | {"covered": filtered.probabilities["covered"]}
        return output._replace(probabilities=probabilities, blindness=min(output.blindness, filtered.blindness))

    def _turn_upright(self, frame: Frame) -> Frame:
        return cast(Frame, cv2.flip(frame, -1)) if self._calibration.is_upside_down else frame
