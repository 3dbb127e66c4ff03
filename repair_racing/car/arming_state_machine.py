"""Arming, manual override and throttle limits. Times are arguments, on the steady clock."""

import logging
import math
from enum import Enum

from pydantic import Field, model_validator

from repair_racing.car.gamepad import GamepadState, StickValidator
from repair_racing.control.watchdog import NO_COMMAND, WatchdogResult
from repair_racing.core.config_base import Config
from repair_racing.core.drive_command import STOP, Command
from repair_racing.core.errors import UserError

DISARM_TIMEOUT_S = 1.0  # a longer stop disarms, since someone may be picking the car up
GAMEPAD_TIMEOUT_S = 0.18  # the joy node repeats at 20 Hz, and stops publishing when the gamepad disconnects
PILOT_STOPPED = "the pilot has stopped the car"

log = logging.getLogger(__name__)


class Limits(Config):
    max_throttle: float = Field(
        default=0.25, ge=0, le=1, description="upper limit of the throttle, for the pilot and the gamepad"
    )
    throttle_scale: float = Field(default=1.0, ge=0, le=10, description="multiplies the pilot's throttle")
    dead_band: float = Field(default=0.0, ge=0, le=1, description="minimum throttle that moves the car; a stop stays 0")
    steering_trim: float = Field(
        default=0.0, ge=-0.5, le=0.5, description="offset added to the steering; positive is right"
    )
    stuck_s: float = Field(
        default=3.0, ge=0, le=60, description="disarm when the image is static this long under throttle; 0 never"
    )

    @model_validator(mode="after")
    def validate_dead_band(self) -> "Limits":
        if self.dead_band > self.max_throttle:
            raise UserError(f"dead_band={self.dead_band} must not exceed max_throttle={self.max_throttle}")
        return self


class Mode(Enum):
    DISARMED = "disarmed"
    PILOT = "pilot"
    MANUAL = "manual"
    EMERGENCY = "emergency stop"


class ArmingStateMachine:
    """With `require_gamepad`, arming needs a connected gamepad, since it carries the emergency stop.

    `throttle_multiplier` is donkeycar's AI_THROTTLE_MULT. It applies in addition to `throttle_scale`.
    """

    def __init__(self, limits: Limits, require_gamepad: bool = False, throttle_multiplier: float = 1.0) -> None:
        self.limits = limits
        self.mode = Mode.DISARMED
        self.reason = "not armed yet"  # why the car is stopped, or empty
        self._require_gamepad = require_gamepad
        self._throttle_multiplier = throttle_multiplier
        self._pilot = WatchdogResult(STOP, NO_COMMAND)
        self._hardware_fault = ""
        self._gamepad: GamepadState | None = None
        self._stick_validator = StickValidator()
        self._last_gamepad_s = -math.inf
        self._last_driven_s = -math.inf

    @property
    def armed(self) -> bool:
        return self.mode in (Mode.PILOT, Mode.MANUAL)

    @property
    def pilot_throttle_limit(self) -> float:
        """The pilot's throttle that scales to `max_throttle`. It is never 0, which would be a stop."""
        scale = self.limits.throttle_scale * self._throttle_multiplier
        return min(self.limits.max_throttle / scale, 1.0) if scale and self.limits.max_throttle else 1.0

    def select_command(self, pilot: WatchdogResult, hardware_fault: str, now_s: float) -> Command:
        """Return the command to apply, given the watchdog's result for the pilot and any hardware fault."""
        self._pilot, self._hardware_fault = pilot, hardware_fault
        self._check_gamepad_timeout(now_s)
        # Checked before the current command, so that a process that was suspended resumes disarmed.
        if now_s - self._last_driven_s > DISARM_TIMEOUT_S:
            self.disarm(self.reason or f"the actuator did not run for over {DISARM_TIMEOUT_S:g} s")
        if not self.armed:
            return STOP
        self.reason = self._get_fault(self.mode)
        if self.reason:
            return STOP
        self._last_driven_s = now_s
        limits = self.limits
        if self._gamepad and self.mode is Mode.MANUAL:
            return Command(self._gamepad.sticks.steering, self._gamepad.sticks.throttle * limits.max_throttle)
        throttle = pilot.command.throttle * limits.throttle_scale * self._throttle_multiplier
        return Command(pilot.command.steering, throttle and min(max(throttle, limits.dead_band), limits.max_throttle))

    def arm(self, mode: Mode, now_s: float) -> str:
        """Return the reason for rejection, or an empty string once armed.

        A current pilot command proves that the models are loaded and that frames are arriving.
        """
        self._check_gamepad_timeout(now_s)
        if self.mode is Mode.EMERGENCY:
            return "the emergency stop is latched; release it first"
        if self._require_gamepad and not self._gamepad:
            return "gamepad is true, but no gamepad is connected; connect it, or start with gamepad:=false"
        if self._gamepad and (self._gamepad.sticks != STOP or not self._stick_validator.is_valid):
            return "the gamepad's sticks are not at rest; if they are, check steering_axis and throttle_axis"
        if rejection_reason := self._pilot.fault or self._get_fault(mode):
            return rejection_reason
        self._last_driven_s = now_s
        self._set_mode(mode, "")
        return ""

    def disarm(self, reason: str) -> None:
        if self.armed:
            self._set_mode(Mode.DISARMED, reason)

    def latch_emergency_stop(self, reason: str) -> None:
        if self.mode is not Mode.EMERGENCY:
            self._set_mode(Mode.EMERGENCY, reason)

    def release_emergency_stop(self) -> None:
        if self.mode is Mode.EMERGENCY:
            self._set_mode(Mode.DISARMED, "the emergency stop was released")

    def update_gamepad(self, gamepad: GamepadState, now_s: float) -> None:
        self._check_gamepad_timeout(now_s)
        self._stick_validator.update(gamepad.sticks, now_s)
        previous, self._gamepad, self._last_gamepad_s = self._gamepad, gamepad, now_s
        if gamepad.emergency:
            self.latch_emergency_stop("requested on the gamepad")
        elif gamepad.disarm:
            self.disarm("requested on the gamepad")
        elif gamepad.pilot and gamepad.manual:
            self.release_emergency_stop()
        elif gamepad.sticks != STOP and self._stick_validator.is_valid and self.mode is Mode.PILOT:
            self._set_mode(Mode.MANUAL, self.reason)
        elif previous and not (previous.pilot or previous.manual) and (gamepad.pilot or gamepad.manual):
            # Only a rising edge arms: not a button that was down at connection, or is still down after a release.
            rejection_reason = self.arm(Mode.PILOT if gamepad.pilot else Mode.MANUAL, now_s)
            if rejection_reason:
                log.warning("not armed: %s", rejection_reason)

    def _check_gamepad_timeout(self, now_s: float) -> None:
        if self._gamepad and now_s - self._last_gamepad_s > GAMEPAD_TIMEOUT_S:
            self._gamepad, self._stick_validator = None, StickValidator()
            self.disarm("the gamepad was lost")

    def _get_fault(self, mode: Mode) -> str:
        if self._hardware_fault or mode is Mode.MANUAL:
            return self._hardware_fault
        # A pilot never reverses: on most speed controllers that is a brake the first time and reverse the next.
        return self._pilot.fault or ("" if self._pilot.command.throttle > 0 else PILOT_STOPPED)

    def _set_mode(self, mode: Mode, reason: str) -> None:
        self.mode, self.reason = mode, reason

    def __str__(self) -> str:
        state = f"armed, {self.mode.value}" if self.armed else self.mode.value
        return f"{state}: {self.reason}" if self.reason else state
