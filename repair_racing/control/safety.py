"""Slows and stops the car. All rules count frames, and use the detection result of the raw frame."""

import math
from typing import NamedTuple

from pydantic import Field

from repair_racing.core.config_base import Config
from repair_racing.core.drive_command import STOP, Command, clamp_unit
from repair_racing.perception import DetectionResult

BLIND = "the camera is blind"
FROZEN = "the camera is frozen"
NOT_FINITE = "the controller's output is not finite"

MIN_MOVING_FRAMES = 3  # consecutive new views under throttle after which the car counts as moving
NOISY_EXTRA_FRAMES = 3
START_FRAMES = 50
MAX_START_ATTEMPTS = 3
START_RETRY_FRAMES = 100


class SafetyConfig(Config):
    slow_from: float = Field(
        default=0.2, ge=0, lt=1, description="blindness, from 0 to 1, above which the throttle is reduced"
    )
    slowest: float = Field(
        default=0.35, gt=0, le=1, description="fraction of the throttle that remains just before a stop"
    )
    blind_frames: int = Field(
        default=3, ge=1, description="blind frames that stop the car; twice as many usable frames restart it"
    )
    frozen_frames: int = Field(
        default=8, ge=2, description="frames with no new view, under throttle, that stop the car"
    )


class ControlResult(NamedTuple):
    command: Command
    stop_reason: str = ""  # empty while driving
    error: str = ""  # the failure of the repairer or controller, if there was one


class SafetyFilter:
    """Clamps, slows or stops the command of any controller.

    With `enabled=False` the camera's state has no effect. An invalid command or a failed repairer is still a stop.
    """

    def __init__(self, config: SafetyConfig | None = None, enabled: bool = True) -> None:
        self.config = config or SafetyConfig()
        self.enabled = enabled
        self.max_throttle = 1.0  # applied before slowing, so that a later limit cannot cancel the slowing
        self.engaged = True  # False while the commands do not reach the motor, as on a disarmed car
        self.reset()

    def step(self, command: Command, detection: DetectionResult, controller_error: str = "") -> ControlResult:
        self._last_result = self._filter_command(command, detection, detection.repair_error or controller_error)
        return self._last_result

    def reset(self) -> None:
        self._throttle_scaler = ThrottleScaler()
        self._blindness_monitor = BlindnessMonitor()
        self._frozen_monitor = FrozenFrameMonitor()
        self._last_result = ControlResult(STOP)

    def _filter_command(self, command: Command, detection: DetectionResult, error: str) -> ControlResult:
        speed_factor = 1.0
        if self.enabled:
            has_throttle = self._last_result.command.throttle != 0
            if not self.engaged:
                self._frozen_monitor = FrozenFrameMonitor()  # a disarmed car's view is constant, and it must arm
            speed_factor = self._throttle_scaler.step(detection, self.config)
            blind = self._blindness_monitor.step(detection, self.config)
            frozen = self._frozen_monitor.step(detection, has_throttle and self.engaged, self.config)
            if blind or (detection.blind and not has_throttle):
                return ControlResult(STOP, BLIND, error)
            if frozen:
                return ControlResult(STOP, FROZEN, error)
            if detection.blind and not error:
                return self._last_result
        if error:
            return ControlResult(STOP, error, error)
        steering, throttle = command
        if not (math.isfinite(steering) and math.isfinite(throttle)):
            return ControlResult(STOP, NOT_FINITE)
        throttle = min(max(clamp_unit(throttle), -self.max_throttle), self.max_throttle) * speed_factor
        return ControlResult(Command(clamp_unit(steering), throttle))


class ThrottleScaler:
    """Computes the fraction of its throttle that the car may use."""

    def __init__(self) -> None:
        self._blindness = 0.0

    def step(self, detection: DetectionResult, config: SafetyConfig) -> float:
        self._blindness = (self._blindness + detection.blindness) / 2 if detection.corrupted else 0.0
        excess = max(self._blindness - config.slow_from, 0) / (1 - config.slow_from)
        return 1 - excess * (1 - config.slowest)


class BlindnessMonitor:
    """A blind frame has twice the weight of a usable one, so isolated usable frames neither prevent nor end a stop."""

    def __init__(self) -> None:
        self._blind_counter = 0
        self._stopped = False

    def step(self, detection: DetectionResult, config: SafetyConfig) -> bool:
        limit = 2 * config.blind_frames
        counter = min(self._blind_counter + 2, limit) if detection.blind else max(self._blind_counter - 1, 0)
        self._blind_counter = counter
        self._stopped = counter > 0 if self._stopped else counter == limit
        return self._stopped


class FrozenFrameMonitor:
    """Stops a car whose view is stale under throttle, until a new view arrives.

    Duplicates, exact or in a loop, stop it after `frozen_frames`. One view that differs by noise may also come from a
    car at rest, so it is given `NOISY_EXTRA_FRAMES` more, or `START_FRAMES` if the car was parked or creeping.
    A car that has not moved at all gets `MAX_START_ATTEMPTS` attempts, because its first commands may have been lost.
    """

    def __init__(self) -> None:
        self._moving_count = 0  # consecutive new views under throttle; duplicates do not interrupt them
        self._stale_count = 0  # stale frames since throttle was first applied on this view
        self._noisy_count = 0  # those of them that were not duplicates
        self._duplicate_count = 0  # consecutive duplicates
        self._stopped = False

    def step(self, detection: DetectionResult, has_throttle: bool, config: SafetyConfig) -> bool:
        if detection.stale_count == 0 or detection.stale_count < self._stale_count:  # the new view may be dropped
            if has_throttle and self._noisy_count:  # the view changes too slowly to be new in each frame
                self._moving_count = max(min(self._moving_count, MIN_MOVING_FRAMES - self._noisy_count), 1)
            elif has_throttle:
                self._moving_count += 1
            elif not self._stopped:  # a single new view must not turn a frozen camera into a parked car
                self._moving_count = 0
            self._stale_count = self._noisy_count = self._duplicate_count = 0
        elif has_throttle or self._stopped:
            self._stale_count += 1
            self._noisy_count += has_throttle and not (detection.duplicate or detection.blind)
            self._duplicate_count = self._duplicate_count + 1 if detection.duplicate else 0

        limit = config.frozen_frames - 1
        if self._duplicate_count >= limit and has_throttle:  # the earlier noise no longer indicates a live camera
            self._noisy_count = 0
        if self._noisy_count > 1:
            limit = max(limit + NOISY_EXTRA_FRAMES, START_FRAMES if self._moving_count < MIN_MOVING_FRAMES else 0)
        if self._moving_count:
            self._stopped = self._stale_count >= limit
        else:
            attempt_count, attempt_frames = divmod(self._stale_count, limit + START_RETRY_FRAMES)
            self._stopped = attempt_count >= MAX_START_ATTEMPTS or attempt_frames >= limit
        return self._stopped
