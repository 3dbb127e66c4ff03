import math

import numpy as np
import pytest

from repair_racing.car.arming_state_machine import ArmingStateMachine, Limits, Mode
from repair_racing.car.gamepad import GamepadConfig, GamepadState, read_gamepad
from repair_racing.control.watchdog import NO_COMMAND, STALE, WatchdogResult
from repair_racing.core.drive_command import STOP, Command
from repair_racing.core.errors import UserError

FORWARD = WatchdogResult(Command(0.5, 0.2), "")
BLIND = WatchdogResult(Command(0.5, 0.0), "")
REST = GamepadState(STOP)


def create_armed_car(**limits):
    car = ArmingStateMachine(Limits(**limits))
    car.select_command(FORWARD, "", 0.0)
    assert car.arm(Mode.PILOT, 0.0) == ""
    return car


def press_buttons(car, now_s, **buttons):
    car.update_gamepad(REST, now_s)
    car.update_gamepad(GamepadState(STOP, **buttons), now_s)


def test_the_car_starts_disarmed():
    assert ArmingStateMachine(Limits()).select_command(FORWARD, "", 0.0) == STOP


@pytest.mark.parametrize(
    ("pilot", "hardware", "reason"),
    [
        (WatchdogResult(STOP, NO_COMMAND), "", NO_COMMAND),
        (BLIND, "", "has stopped"),
        (FORWARD, "no failsafe", "no failsafe"),
    ],
)
def test_arming_is_refused_until_everything_is_ready(pilot, hardware, reason):
    car = ArmingStateMachine(Limits())
    car.select_command(pilot, hardware, 0.0)
    assert reason in car.arm(Mode.PILOT, 0.0)
    assert car.select_command(FORWARD, "", 0.01) == STOP


@pytest.mark.parametrize(
    ("limits", "requested", "expected"),
    [
        ({}, 1.0, 0.25),
        ({}, -0.5, 0.0),
        ({"throttle_scale": 0.5}, 0.2, 0.1),
        ({"dead_band": 0.15}, 0.01, 0.15),
        ({"dead_band": 0.15}, 0.0, 0.0),
        ({"dead_band": 0.15, "throttle_scale": 0.0}, 0.5, 0.0),
    ],
)
def test_throttle_is_scaled_raised_and_limited(limits, requested, expected):
    assert (
        create_armed_car(**limits).select_command(WatchdogResult(Command(0.0, requested), ""), "", 0.05).throttle
        == expected
    )


@pytest.mark.parametrize(
    ("pilot", "hardware"), [(BLIND, ""), (WatchdogResult(STOP, STALE), ""), (FORWARD, "bus error")]
)
@pytest.mark.parametrize(("duration_s", "expected"), [(0.9, FORWARD.command), (1.1, STOP)])
def test_a_short_stop_resumes_and_a_long_one_disarms(pilot, hardware, duration_s, expected):
    car = create_armed_car()
    assert all(car.select_command(pilot, hardware, now_s) == STOP for now_s in np.arange(0.02, duration_s, 0.02))
    assert car.select_command(FORWARD, "", duration_s) == expected


def test_suspended_actuator_resumes_disarmed():
    car = create_armed_car()
    assert car.select_command(FORWARD, "", 5.0) == STOP
    assert not car.armed


def test_the_emergency_stop_latches_and_its_release_does_not_arm():
    car = create_armed_car()
    press_buttons(car, 0.0, emergency=True)
    car.disarm("by service")
    press_buttons(car, 0.0, pilot=True)
    assert "latched" in car.arm(Mode.PILOT, 0.0)
    assert car.select_command(FORWARD, "", 0.0) == STOP
    for buttons in ({"pilot": True, "manual": True}, {"pilot": True}, {}):
        car.update_gamepad(GamepadState(STOP, **buttons), 0.0)
        assert car.mode is Mode.DISARMED
    press_buttons(car, 0.0, pilot=True)
    assert car.select_command(FORWARD, "", 0.0) == FORWARD.command


def test_a_stick_takes_over_until_the_pilot_button_is_pressed():
    car = create_armed_car()
    car.update_gamepad(REST, 0.0)
    car.update_gamepad(GamepadState(Command(-1.0, -1.0)), 0.0)
    assert car.select_command(BLIND, "", 0.05) == Command(-1.0, -0.25)
    car.update_gamepad(REST, 0.1)
    assert car.select_command(FORWARD, "", 0.1) == STOP
    press_buttons(car, 0.15, pilot=True)
    assert car.select_command(FORWARD, "", 0.15) == FORWARD.command


@pytest.mark.parametrize("sticks", [STOP, Command(0.0, 1.0)])
def test_gamepad_timeout_disarms(sticks):
    car = create_armed_car()
    car.update_gamepad(REST, 0.0)
    car.update_gamepad(GamepadState(sticks), 0.0)
    assert car.select_command(FORWARD, "", 0.15).throttle > 0
    assert car.select_command(FORWARD, "", 0.2) == STOP
    car.update_gamepad(GamepadState(sticks), 0.25)
    assert car.select_command(FORWARD, "", 0.25) == STOP


def hold_sticks(car, sticks, start_s, end_s):
    """Publish `sticks` at 20 Hz, and return the set of applied commands."""
    commands = set()
    for now_s in np.arange(start_s, end_s, 0.05):
        car.update_gamepad(GamepadState(sticks), now_s)
        commands.add(car.select_command(FORWARD, "", now_s))
    return commands


def test_trigger_on_throttle_axis_is_ignored_even_after_it_crosses_zero():
    car, trigger = create_armed_car(), Command(0.0, 1.0)
    assert hold_sticks(car, trigger, 0.0, 1.0) == {FORWARD.command}
    assert hold_sticks(car, STOP, 1.0, 1.1) == {FORWARD.command}
    assert hold_sticks(car, trigger, 1.1, 2.0) == {FORWARD.command}
    car.update_gamepad(GamepadState(trigger, emergency=True), 2.0)
    assert car.mode is Mode.EMERGENCY


def test_stick_held_at_connection_works_after_it_has_rested():
    car = create_armed_car()
    hold_sticks(car, Command(1.0, 0.0), 0.0, 0.2)
    hold_sticks(car, STOP, 0.2, 0.6)
    assert hold_sticks(car, Command(0.0, 1.0), 0.6, 0.7) == {Command(0.0, 0.25)}


def test_reconnected_gamepad_must_rest_again():
    car = create_armed_car()
    car.update_gamepad(REST, 0.0)
    car.select_command(FORWARD, "", 0.5)
    assert car.arm(Mode.PILOT, 0.5) == ""
    assert hold_sticks(car, Command(0.0, 1.0), 0.5, 1.0) == {FORWARD.command}


def test_required_gamepad_must_be_connected_to_arm():
    car = ArmingStateMachine(Limits(), require_gamepad=True)
    car.select_command(FORWARD, "", 0.0)
    assert "no gamepad is connected" in car.arm(Mode.PILOT, 0.0)
    car.update_gamepad(REST, 0.0)
    assert "no gamepad is connected" in car.arm(Mode.PILOT, 0.5)
    car.update_gamepad(REST, 0.6)
    assert car.arm(Mode.PILOT, 0.6) == ""


def test_neither_a_button_held_at_connection_nor_a_stick_off_center_arms():
    car = ArmingStateMachine(Limits())
    car.select_command(FORWARD, "", 0.0)
    for gamepad in (
        GamepadState(STOP, pilot=True),
        GamepadState(STOP, pilot=True),
        REST,
        GamepadState(Command(0.0, 1.0), manual=True),
    ):
        car.update_gamepad(gamepad, 0.0)
        assert not car.armed
    hold_sticks(car, STOP, 0.05, 0.4)
    press_buttons(car, 0.4, manual=True)
    assert car.mode is Mode.MANUAL


def test_sticks_follow_the_joy_nodes_signs():
    buttons = [0, 1, 0, 0, 0, 0, 0, 0]
    assert read_gamepad([1.0, 0, 1, 0, 1.0], buttons, GamepadConfig()) == GamepadState(
        Command(-1.0, 1.0), emergency=True
    )
    assert read_gamepad([0.1, 0, 1, 0, -0.1], buttons, GamepadConfig()).sticks == STOP
    for axes in ([0.0, 0.0], [math.nan] * 8):
        with pytest.raises(UserError, match="gamepad"):
            read_gamepad(axes, buttons, GamepadConfig())


@pytest.mark.parametrize("limits", [{"max_throttle": 1.5}, {"dead_band": 0.3}, {"throttle_scale": math.nan}])
def test_limits_out_of_range_are_refused(limits):
    with pytest.raises(UserError, match=next(iter(limits))):
        Limits(**limits)
