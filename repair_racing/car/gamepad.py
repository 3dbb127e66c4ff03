"""A gamepad's sticks and buttons, as ROS's joy node reports them: left and up are positive."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from pydantic import Field, model_validator

from repair_racing.core.config_base import Config
from repair_racing.core.drive_command import STOP, Command
from repair_racing.core.errors import UserError

MIN_REST_S = 0.25  # longer than a trigger takes to cross the dead zone


class GamepadConfig(Config):
    """The defaults suit a wired Xbox gamepad."""

    gamepad: bool = Field(default=False, description="start ROS's joy node with the car")
    steering_axis: int = Field(default=0, ge=0, description="gamepad axis that steers: the left stick, sideways")
    throttle_axis: int = Field(default=4, ge=0, description="gamepad axis that drives: the right stick, up and down")
    stick_dead_zone: float = Field(
        default=0.15, ge=0, le=0.5, description="a stick within this of its center is at rest"
    )
    pilot_button: int = Field(
        default=7, ge=0, description="gamepad button that arms, or returns control to the pilot: Start"
    )
    manual_button: int = Field(default=6, ge=0, description="gamepad button that arms for manual driving: Back")
    disarm_button: int = Field(default=0, ge=0, description="gamepad button that disarms: A")
    emergency_button: int = Field(
        default=1, ge=0, description="gamepad button of the emergency stop: B; pilot and manual together release it"
    )

    @model_validator(mode="after")
    def validate_unique_indexes(self) -> "GamepadConfig":
        for indexes in (self.axes, self.buttons):
            if len(set(indexes)) < len(indexes):
                raise UserError(f"each gamepad axis and button needs its own index, not {indexes}")
        return self

    @property
    def axes(self) -> tuple[int, ...]:
        return self.steering_axis, self.throttle_axis

    @property
    def buttons(self) -> tuple[int, ...]:
        return self.pilot_button, self.manual_button, self.disarm_button, self.emergency_button


class GamepadState(NamedTuple):
    sticks: Command  # exactly 0 at rest
    pilot: bool = False
    manual: bool = False
    disarm: bool = False
    emergency: bool = False


class StickValidator:
    """Tracks whether the configured axes of one connection have been seen at rest.

    Over Bluetooth an Xbox gamepad numbers its axes differently, and axis 4 is a trigger that rests at full scale.
    """

    def __init__(self) -> None:
        self.is_valid = False
        self._last_deflected_s = -math.inf

    def update(self, sticks: Command, now_s: float) -> None:
        if sticks != STOP:
            self._last_deflected_s = now_s
        elif now_s - self._last_deflected_s >= MIN_REST_S:
            self.is_valid = True


def read_gamepad(axes: Sequence[float], buttons: Sequence[int], config: GamepadConfig) -> GamepadState:
    if len(axes) <= max(config.axes) or len(buttons) <= max(config.buttons):
        raise UserError(
            f"the gamepad has only {len(axes)} axes and {len(buttons)} buttons, but axes {config.axes} and buttons "
            f"{config.buttons} are configured; set the axis and button parameters from `ros2 topic echo joy`"
        )
    left, up = (axes[index] for index in config.axes)
    if not math.isfinite(left + up):
        raise UserError(f"the gamepad's axes {config.axes} are not finite ({left}, {up}); restart the joy node")
    sticks = Command(*(_apply_dead_zone(value, config.stick_dead_zone) for value in (-left, up)))
    return GamepadState(sticks, *(bool(buttons[index]) for index in config.buttons))


def _apply_dead_zone(value: float, dead_zone: float) -> float:
    return math.copysign(min(max(abs(value) - dead_zone, 0) / (1 - dead_zone), 1.0), value)
