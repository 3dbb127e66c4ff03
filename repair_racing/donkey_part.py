"""Detection and repair as a donkeycar part before the pilot, and the safety stop as a part after it."""

import logging
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from repair_racing.control.safety import FROZEN, SafetyFilter
from repair_racing.core.drive_command import PERIOD_S, STOP, Command
from repair_racing.core.errors import UserError
from repair_racing.core.frames import Frame
from repair_racing.inference import Runtime
from repair_racing.perception import DetectionResult
from repair_racing.perception.reference import ReferenceSource
from repair_racing.perception.repair_stage import RepairSource
from repair_racing.pipeline import PerceptionPipeline

log = logging.getLogger(__name__)

NO_IMAGE = "the camera gives no image"
LATCH_AFTER_S = 1.0  # after a longer stop, someone may be holding the car
MODE_CHANGE_GAP_S = 0.5  # without a mode input, a gap between calls means that `run_condition` was false
MANUAL_THROTTLE_MODES = ("user", "local_angle")

# Keys of donkeycar's memory.
CAMERA_IMAGE, REPAIRED_IMAGE = "cam/image_array", "cam/image_repaired"
PILOT_ANGLE, PILOT_THROTTLE, USER_THROTTLE, MODE = "pilot/angle", "pilot/throttle", "user/throttle", "user/mode"


class RepairPart:
    """Maps the camera's image to the pilot's. `pilot` is the pilot's file, which locates the `auto` reference."""

    def __init__(
        self,
        models: str | Path | None = None,
        repair: RepairSource = "cyclegan",
        threads: int = 1,
        reference: ReferenceSource = "auto",
        pilot: str | Path | None = None,
    ) -> None:
        self.perception = PerceptionPipeline(repair, models, True, Runtime(threads), reference, pilot)
        self.detection: DetectionResult | None = None  # of the last image
        self.guard = SafetyStopPart(lambda: self.detection)

    def run(self, image: Frame | None, mode: str | None = None) -> Frame | None:
        """Return `image` itself if it is clean or `mode` is "user", and otherwise its repair, with the same shape."""
        self.detection = None
        if image is not None and mode != "user":
            image, self.detection = self.perception.repair_image(image)
        return image

    def install(self, vehicle: Any) -> None:
        """Insert this part before the pilot of an assembled `donkeycar.Vehicle`, and `guard` before its `DriveMode`.

        A vehicle with no pilot is left unchanged. Other parts, such as the tub writer, keep the camera's image.
        """
        entries = vehicle.parts
        pilot = next((e for e in entries if PILOT_THROTTLE in e["outputs"] and PILOT_THROTTLE not in e["inputs"]), None)
        if pilot is None:
            log.info("repair is off: the vehicle has no pilot")
            return
        # The pilot reads the camera either directly or through ImageTransformations.
        sources = [e for e in entries[: entries.index(pilot)] if set(e["outputs"]) & set(pilot["inputs"])]
        reader = next((e for e in [pilot, *reversed(sources)] if CAMERA_IMAGE in e["inputs"]), None)
        drive_mode = next((e for e in entries if {MODE, USER_THROTTLE, PILOT_THROTTLE} <= set(e["inputs"])), None)
        if reader is None or drive_mode is None:
            missing = f"passes {CAMERA_IMAGE} to the pilot" if reader is None else f"selects {PILOT_THROTTLE} by {MODE}"
            raise UserError(f"no part of the vehicle {missing}; call install(V) once, just before V.start")
        reader["inputs"] = [REPAIRED_IMAGE if key == CAMERA_IMAGE else key for key in reader["inputs"]]
        for part, inputs, outputs, successor in (
            (self, [CAMERA_IMAGE, MODE], [REPAIRED_IMAGE], reader),
            (self.guard, [PILOT_ANGLE, PILOT_THROTTLE, MODE], [PILOT_ANGLE, PILOT_THROTTLE], drive_mode),
        ):
            vehicle.add(part, inputs=inputs, outputs=outputs)  # appends, and registers the part with the profiler
            entries.insert(entries.index(successor), entries.pop())


class SafetyStopPart:
    """Slows or stops the pilot's command as `Pipeline` does. A stop of over `LATCH_AFTER_S` latches."""

    latched: bool
    stop_reason: str  # empty while driving
    _stop_duration_s: float
    _latched_at_rest: bool  # whether the latched stop may have come from a live camera on a car at rest

    def __init__(
        self, get_detection: Callable[[], DetectionResult | None], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._get_detection = get_detection
        self._clock = clock
        self._safety = SafetyFilter()
        self._last_call_time_s = clock()
        self.reset()

    def run(self, angle: float | None, throttle: float | None, mode: str | None = None) -> Command:
        command = Command(float(angle or 0), float(throttle or 0))
        now_s = self._clock()
        gap_s, self._last_call_time_s = now_s - self._last_call_time_s, now_s
        if mode in MANUAL_THROTTLE_MODES:
            self.reset()
            return command
        if self.latched and mode is None and gap_s > MODE_CHANGE_GAP_S:
            self.reset()
        if self.latched:
            # Without a mode input this may be `local_angle`, where the driver has paused and still needs the steering.
            keeps_steering = mode is None and self._latched_at_rest and self._is_view_live()
            return Command(command.steering, 0.0) if keeps_steering else STOP

        detection = self._get_detection()
        command, stop_reason = self._safety.step(command, detection)[:2] if detection else (STOP, NO_IMAGE)
        if stop_reason and stop_reason != self.stop_reason:
            log.warning("stopping: %s", stop_reason)
        # A call counts as at least one period, as in `Pipeline`, and as its real duration in a slower loop.
        is_continued = stop_reason and self.stop_reason
        self._stop_duration_s = self._stop_duration_s + max(gap_s, PERIOD_S) if is_continued else 0.0
        self.stop_reason = stop_reason
        if round(self._stop_duration_s, 6) >= LATCH_AFTER_S:
            self.latched = True
            self._latched_at_rest = stop_reason == FROZEN and not (detection and detection.duplicate)
            log.warning("the stop is latched; leave pilot mode and return to it to drive again")
        return command

    def reset(self) -> None:
        """Release a latched stop."""
        self.latched = self._latched_at_rest = False
        self.stop_reason = ""
        self._stop_duration_s = 0.0
        self._safety.reset()

    def _is_view_live(self) -> bool:
        detection = self._get_detection()
        return bool(detection and not detection.blind and detection.stale_count < self._safety.config.frozen_frames)
