"""Translation of the drive train settings in `myconfig.py` to the fields of `Calibration`."""

import re
from collections.abc import Mapping
from typing import Any

from repair_racing.car.pca9685 import MAX_TICKS
from repair_racing.core.errors import UserError
from repair_racing.pilots.car_profile import USE_DONKEY_PART

PULSE_NAMES = {
    "steering": ("steering_left_pwm", "steering_right_pwm"),
    "throttle": ("throttle_forward_pwm", "throttle_stopped_pwm", "throttle_reverse_pwm"),
}
PIN_DRIVE_TRAIN, CHANNEL_DRIVE_TRAINS = "PWM_STEERING_THROTTLE", ("SERVO_ESC", "I2C_SERVO")
CHANNEL_KEYS = {
    "i2c_bus": "PCA9685_I2C_BUSNUM",
    "i2c_address": "PCA9685_I2C_ADDR",
    "steering_channel": "STEERING_CHANNEL",
    "throttle_channel": "THROTTLE_CHANNEL",
}
# The template of Waveshare's donkeycar fork, for a myconfig.py with no config.py beside it.
JETRACER_DEFAULTS = {
    "motor_i2c_address": 0x60,
    "steering_channel": 0,
    "throttle_channel": 0,
    "steering_left_pwm": 230,
    "steering_right_pwm": 440,
    "throttle_forward_pwm": MAX_TICKS,
    "throttle_stopped_pwm": 0,
    "throttle_reverse_pwm": -MAX_TICKS,
}


def read_drive_train(config: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Donkey has stored these as flat keys with channels, then flat keys with pins, then one dictionary."""
    has_pins = set(config) & {PIN_DRIVE_TRAIN, "PWM_STEERING_PIN", "PWM_THROTTLE_PIN"}
    drive_train = config.get("DRIVE_TRAIN_TYPE", PIN_DRIVE_TRAIN if has_pins else CHANNEL_DRIVE_TRAINS[0])
    if drive_train == PIN_DRIVE_TRAIN:
        return _read_pin_settings(config.get(PIN_DRIVE_TRAIN, config), defaults)
    if drive_train not in CHANNEL_DRIVE_TRAINS:
        raise UserError(f"DRIVE_TRAIN_TYPE = {drive_train!r} is not supported; {USE_DONKEY_PART}")
    keys = dict(CHANNEL_KEYS)
    values: dict[str, Any] = {}
    if _has_motor_board(config):
        keys["motor_i2c_address"] = "PCA9685_I2C_ADDR1"
        values |= JETRACER_DEFAULTS
    values |= {name: config[key] for name, key in keys.items() if config.get(key) is not None}
    for name in (*PULSE_NAMES["steering"], *PULSE_NAMES["throttle"]):
        values[name] = int(_read_ticks(config, name.upper(), values.get(name, defaults[name])))
    return values


def _has_motor_board(config: Mapping[str, Any]) -> bool:
    """A JetRacer's throttle values are signed duty cycles, whereas every pulse of an ESC is positive."""
    stopped = _read_ticks(config, "THROTTLE_STOPPED_PWM", 0 if "PCA9685_I2C_ADDR1" in set(config) else 1)
    return stopped == 0 or _read_ticks(config, "THROTTLE_REVERSE_PWM", 1) < 0


def _read_pin_settings(config: Any, defaults: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(config, Mapping):
        raise UserError(f"{PIN_DRIVE_TRAIN} must be a dictionary, as in Donkey's template, not {config!r}")
    values = _read_pins(config)
    for output, names in PULSE_NAMES.items():
        scale = _read_ticks(config, f"PWM_{output.upper()}_SCALE", 1.0)
        inverted = config.get(f"PWM_{output.upper()}_INVERTED")
        for name in names:
            ticks = _read_ticks(config, name.upper(), defaults[name])
            values[name] = int((MAX_TICKS - ticks if inverted else ticks) * scale)
    return values


def _read_ticks(config: Mapping[str, Any], key: str, default: float) -> float:
    value = config.get(key, default)
    if not isinstance(value, int | float) or not abs(value) <= MAX_TICKS:
        raise UserError(f"{key} must be a number of at most {MAX_TICKS}, not {value!r}")
    return value


def _read_pins(config: Mapping[str, Any]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for output in PULSE_NAMES:
        key = f"PWM_{output.upper()}_PIN"
        if key not in config:
            continue
        pin = re.fullmatch(r"PCA9685\.(\d+):(?:0x)?([0-9a-fA-F]+)\.(\d+)", str(config[key]))
        if not pin:
            raise UserError(f"{key} = {config[key]!r} is not a PCA9685 pin such as PCA9685.1:40.0; {USE_DONKEY_PART}")
        board = {"i2c_bus": int(pin[1]), "i2c_address": int(pin[2], 16)}
        if values and not board.items() <= values.items():
            raise UserError(
                f"{key} = {config[key]!r} puts steering and throttle on different boards; {USE_DONKEY_PART}"
            )
        values |= board | {f"{output}_channel": int(pin[3])}
    return values
