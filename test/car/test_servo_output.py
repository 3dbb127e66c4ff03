import subprocess
import sys
import time
from contextlib import closing

import pytest

from repair_racing.car.calibration import Calibration
from repair_racing.car.servo_output import ServoOutput
from repair_racing.core.drive_command import Command
from repair_racing.core.errors import UserError
from support.fake_hardware import ADDRESS, MOTOR_ADDRESS, NEUTRAL, PRESCALE, STRAIGHT, wait_for

FULL = Command(-1.0, 1.0)


def wait_until_full_throttle(servos, hardware):
    wait_for(lambda: servos.apply(FULL, time.monotonic()) or hardware.throttle == 500)


@pytest.fixture
def servos(hardware):
    with closing(ServoOutput(Calibration(i2c_bus=1))) as servos:
        yield servos


def test_the_board_starts_in_neutral_at_donkeys_rate_and_ends_in_neutral(hardware):
    with closing(ServoOutput(Calibration(i2c_bus=1))) as servos:
        servos.apply(FULL, time.monotonic())  # the failsafe has not started yet
        assert (hardware.state.registers[PRESCALE], hardware.throttle, hardware.steering) == (101, NEUTRAL, STRAIGHT)
        wait_until_full_throttle(servos, hardware)
        assert hardware.steering == 460
    assert (hardware.throttle, hardware.steering) == (NEUTRAL, STRAIGHT)


def test_a_board_that_a_brown_out_has_reset_is_set_up_again(servos, hardware):
    wait_until_full_throttle(servos, hardware)
    hardware.power_on()
    wait_until_full_throttle(servos, hardware)
    assert hardware.state.registers[PRESCALE] == 101


JETRACER = Calibration(
    i2c_bus=1,
    motor_i2c_address=MOTOR_ADDRESS,
    steering_channel=0,
    throttle_forward_pwm=4095,
    throttle_stopped_pwm=0,
    throttle_reverse_pwm=-4095,
)


@pytest.mark.parametrize("fault", ["actuator hangs", "steering board fails"])
def test_jetracer_motors_stop_after_fault(hardware, fault):
    def read_speeds():
        return {hardware.read_pulse(channel, MOTOR_ADDRESS) for channel in (0, 4, 7)}

    with closing(ServoOutput(JETRACER)) as servos:
        wait_for(lambda: servos.apply(FULL, time.monotonic()) or read_speeds() == {4095})
        assert (hardware.state.motor_registers[PRESCALE], hardware.state.registers[PRESCALE]) == (3, 101)
        assert hardware.read_pulse(0) == 460
        if fault == "actuator hangs":
            wait_for(lambda: read_speeds() == {0})
        else:
            hardware.state.failing_address = ADDRESS
            servos.apply(FULL, time.monotonic())
            servos.apply(FULL, time.monotonic())
            assert read_speeds() == {0}
            assert "0x40" in servos.error_message
            hardware.state.failing_address = 0


def test_a_second_actuator_is_refused_and_leaves_the_board_alone(servos):
    script = "from repair_racing.car.servo_output import *; ServoOutput(Calibration(i2c_bus=1))"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "another actuator is driving" in result.stderr


@pytest.mark.parametrize(
    ("wiring", "cause"),
    [({"i2c_bus": 3}, "/dev/i2c-3 does not exist"), ({"i2c_bus": 1, "i2c_address": 0x41}, "0x41.*does not respond")],
)
def test_wrong_wiring_is_named(hardware, wiring, cause):
    with pytest.raises(UserError, match=cause):
        ServoOutput(Calibration(**wiring))
