import pytest
from hypothesis import given
from hypothesis import strategies as st

from repair_racing.car import calibration
from repair_racing.car.calibration import Calibration
from repair_racing.core.drive_command import STOP, Command
from repair_racing.core.errors import UserError

PULSES = {
    "STEERING_LEFT_PWM": 420,
    "STEERING_RIGHT_PWM": 300,
    "THROTTLE_FORWARD_PWM": 450,
    "THROTTLE_STOPPED_PWM": 380,
    "THROTTLE_REVERSE_PWM": 310,
}
CHANNELS = {"STEERING_CHANNEL": 3, "THROTTLE_CHANNEL": 2, "PCA9685_I2C_BUSNUM": 7, "PCA9685_I2C_ADDR": 0x41}
PINS = {"PWM_STEERING_PIN": "PCA9685.7:41.3", "PWM_THROTTLE_PIN": "PCA9685.7:41.2"}
UNUSED = {"STEERING_CHANNEL": 9, "THROTTLE_STOPPED_PWM": 400}


def get_pulses(calibration, command):
    (board,) = calibration.compute_pulses(command)
    return board.pulses


def read_calibration(directory, values, **overrides):
    (directory / "myconfig.py").write_text("".join(f"{key} = {value!r}\n" for key, value in values.items()))
    return Calibration(myconfig=str(directory / "myconfig.py"), **overrides).with_myconfig()


@pytest.mark.parametrize(
    "values",
    [
        CHANNELS | PULSES,
        {"DRIVE_TRAIN_TYPE": "SERVO_ESC"} | CHANNELS | PULSES,
        {"DRIVE_TRAIN_TYPE": "PWM_STEERING_THROTTLE", "STEERING_CHANNEL": 9} | PINS | PULSES,
        {"PWM_STEERING_THROTTLE": PINS | PULSES} | UNUSED,
        {"DRIVE_TRAIN_TYPE": "I2C_SERVO", "PWM_STEERING_THROTTLE": UNUSED} | CHANNELS | PULSES,
    ],
)
def test_each_generation_of_myconfig_gives_the_same_car(tmp_path, values):
    car = read_calibration(tmp_path, values)
    assert (car.bus, car.i2c_address) == (7, 0x41)
    assert get_pulses(car, STOP) == [(2, 380), (3, 360)]
    assert get_pulses(car, Command(-1, 1)) == [(2, 450), (3, 420)]
    assert get_pulses(car, Command(1, -0.5)) == [(2, 345), (3, 300)]


def test_inversion_is_of_the_duty_cycle_and_comes_before_the_scale(tmp_path):
    car = read_calibration(tmp_path, PINS | PULSES | {"PWM_THROTTLE_INVERTED": True, "PWM_THROTTLE_SCALE": 0.5})
    assert get_pulses(car, STOP) == [(2, (4095 - 380) // 2), (3, 360)]


def test_a_bus_that_is_given_wins_over_the_files(tmp_path):
    assert read_calibration(tmp_path, PINS, i2c_bus=8).bus == 8


def test_an_orin_has_its_header_on_bus_7(tmp_path, monkeypatch):
    monkeypatch.setattr(calibration, "BOARD_MODEL", tmp_path / "model")
    assert Calibration().bus == 1
    (tmp_path / "model").write_bytes(b"NVIDIA Jetson Orin Nano Developer Kit\0")
    assert read_calibration(tmp_path, {"PCA9685_I2C_BUSNUM": None}).bus == 7


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"DRIVE_TRAIN_TYPE": "VESC"}, "VESC.*RepairPart"),
        (PINS | {"PWM_THROTTLE_PIN": "PIGPIO.BCM.18"}, "PIGPIO.*RepairPart"),
        (PINS | {"PWM_THROTTLE_PIN": "PCA9685.1:40.0"}, "different boards"),
        ({"STEERING_CHANNEL": 0}, "are both 0"),
        ({"STEERING_CHANNEL": "1"}, "valid integer"),
        ({"THROTTLE_STOPPED_PWM": 520}, "must lie between"),
        ({"THROTTLE_STOPPED_PWM": "370"}, "THROTTLE_STOPPED_PWM must be a number"),
        ({"PWM_STEERING_THROTTLE": 3}, "dictionary"),
    ],
)
def test_a_config_that_cannot_be_driven_is_refused_by_cause(tmp_path, values, cause):
    with pytest.raises(UserError, match=f"myconfig.py.*{cause}"):
        read_calibration(tmp_path, values)


JETRACER = {"PCA9685_I2C_ADDR1": 0x60, "THROTTLE_STOPPED_PWM": 0, "THROTTLE_REVERSE_PWM": -4095}


@pytest.mark.parametrize(
    ("throttle", "expected"),
    [
        (0.5, [2048, 4095, 0, 0, 2048, 0, 4095, 2048]),
        (0.0, [0, 0, 4095, 0, 0, 4095, 0, 0]),
        (-0.25, [1024, 0, 4095, 1024, 0, 4095, 0, 1024]),
    ],
)
@pytest.mark.parametrize("values", [JETRACER, {"PCA9685_I2C_ADDR1": 0x60}, {"THROTTLE_REVERSE_PWM": -4095}])
def test_jetracer_channels_match_waveshares_driver(tmp_path, values, throttle, expected):
    motor, servo = read_calibration(tmp_path, values).compute_pulses(Command(-1, throttle))
    assert (motor.address, motor.frequency_hz, sorted(motor.pulses)) == (0x60, 1600, list(enumerate(expected)))
    assert servo == (0x40, 60, [(0, 230)])


def test_jetracer_stop_pulse_that_would_move_the_car_is_rejected(tmp_path):
    with pytest.raises(UserError, match=r"throttle_stopped_pwm=0.*not 370"):
        read_calibration(tmp_path, JETRACER | {"THROTTLE_STOPPED_PWM": 370})


@given(st.floats(allow_nan=False), st.floats(allow_nan=False))
def test_pulses_never_leave_the_calibrated_range(steering, throttle):
    (_, throttle_ticks), (_, steering_ticks) = get_pulses(Calibration(), Command(steering, throttle))
    assert 220 <= throttle_ticks <= 500
    assert 290 <= steering_ticks <= 460
