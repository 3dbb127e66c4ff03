"""The mapping from commands to PCA9685 pulses, from parameters or from the owner's `myconfig.py`."""

from pathlib import Path

from pydantic import ConfigDict, Field, model_validator

from repair_racing.car.drive_train import read_drive_train
from repair_racing.car.pca9685 import MAX_TICKS, BoardPulses, Pulse
from repair_racing.core.config_base import Config
from repair_racing.core.drive_command import Command, clamp_command
from repair_racing.core.errors import UserError
from repair_racing.pilots.myconfig import read_myconfig

BOARD_MODEL = Path("/proc/device-tree/model")
SERVO_FREQUENCY_HZ, MOTOR_FREQUENCY_HZ = 60, 1600


class Calibration(Config):
    """The names, units and defaults are Donkey's: ticks of 4096 at 60 Hz."""

    model_config = ConfigDict(strict=True)

    myconfig: str = Field(
        default="", description="your Donkey car's myconfig.py; its wiring and pulses take precedence"
    )
    i2c_bus: int = Field(
        default=-1,
        ge=-1,
        le=255,
        description="I2C bus of the PCA9685; -1 is myconfig.py's, or else that of header pins 3 and 5",
    )
    i2c_address: int = Field(default=0x40, ge=0x40, le=0x7F, description="I2C address of the PCA9685; 64 is 0x40")
    motor_i2c_address: int = Field(
        default=0, ge=0, le=0x7F, description="I2C address of a JetRacer's motor board, 96 (0x60); 0 is an ESC"
    )
    steering_channel: int = Field(default=1, ge=0, le=15, description="channel of the steering servo")
    throttle_channel: int = Field(default=0, ge=0, le=15, description="channel of the speed controller")
    steering_left_pwm: int = Field(default=460, ge=1, le=MAX_TICKS, description="pulse of full left")
    steering_right_pwm: int = Field(default=290, ge=1, le=MAX_TICKS, description="pulse of full right")
    throttle_forward_pwm: int = Field(default=500, ge=1, le=MAX_TICKS, description="pulse of full forward")
    throttle_stopped_pwm: int = Field(default=370, ge=0, le=MAX_TICKS, description="pulse of neutral")
    throttle_reverse_pwm: int = Field(default=220, ge=-MAX_TICKS, le=MAX_TICKS, description="pulse of full reverse")

    @model_validator(mode="after")
    def validate_channels_and_pulses(self) -> "Calibration":
        forward, stopped, reverse = self.throttle_forward_pwm, self.throttle_stopped_pwm, self.throttle_reverse_pwm
        if self.motor_i2c_address:
            if self.motor_i2c_address < 0x40 or self.motor_i2c_address == self.i2c_address:
                raise UserError(
                    f"motor_i2c_address={self.motor_i2c_address} must be 64 or more, and differ from i2c_address"
                )
            if stopped or reverse > 0 or self.throttle_channel > 8:
                raise UserError(
                    "a motor board needs throttle_stopped_pwm=0, throttle_reverse_pwm of 0 or less and "
                    f"throttle_channel of 8 or less, not {stopped}, {reverse} and {self.throttle_channel}"
                )
        elif self.steering_channel == self.throttle_channel:
            raise UserError(f"steering_channel and throttle_channel are both {self.steering_channel}; they must differ")
        elif min(stopped, reverse) < 1 or not (reverse <= stopped < forward or forward < stopped <= reverse):
            raise UserError(
                f"throttle_stopped_pwm={stopped} must lie between throttle_reverse_pwm={reverse} and "
                f"throttle_forward_pwm={forward}, and all three must be positive"
            )
        return self

    @property
    def bus(self) -> int:
        if self.i2c_bus >= 0:
            return self.i2c_bus
        return 7 if BOARD_MODEL.exists() and b"Orin" in BOARD_MODEL.read_bytes() else 1

    def compute_pulses(self, command: Command) -> list[BoardPulses]:
        """Return the pulses of each board. Throttle comes first, so that a stop is written first."""
        steering, throttle = clamp_command(command)
        left, right, stopped = self.steering_left_pwm, self.steering_right_pwm, self.throttle_stopped_pwm
        full = self.throttle_forward_pwm if throttle > 0 else self.throttle_reverse_pwm
        throttle_ticks = round(stopped + abs(throttle) * (full - stopped))
        steering_pulse = Pulse(self.steering_channel, round(left + (steering + 1) / 2 * (right - left)))
        if not self.motor_i2c_address:
            pulses = [Pulse(self.throttle_channel, throttle_ticks), steering_pulse]
            return [BoardPulses(self.i2c_address, SERVO_FREQUENCY_HZ, pulses)]
        motor_pulses = _compute_motor_pulses(self.throttle_channel, throttle_ticks)
        return [
            BoardPulses(self.motor_i2c_address, MOTOR_FREQUENCY_HZ, motor_pulses),
            BoardPulses(self.i2c_address, SERVO_FREQUENCY_HZ, [steering_pulse]),
        ]

    def with_myconfig(self) -> "Calibration":
        """Return a copy with the values of `myconfig`. A setting that the file omits keeps its current value."""
        if not self.myconfig:
            return self
        config = read_myconfig(self.myconfig)
        try:
            values = read_drive_train(config, dict(self))
            if self.i2c_bus >= 0:
                values["i2c_bus"] = self.i2c_bus
            return self.replace(**values)
        except UserError as error:
            raise UserError(f"{self.myconfig}: {error}") from None


def _compute_motor_pulses(first_channel: int, signed_ticks: int) -> list[Pulse]:
    """Drive the H-bridges of Waveshare's JetRacer with the channel values of Waveshare's donkeycar fork."""
    duty, forward, reverse = abs(signed_ticks), signed_ticks > 0, signed_ticks <= 0
    speed = {0: duty, 7: duty, 4: duty * forward, 3: duty * reverse}
    direction = {1: MAX_TICKS * forward, 6: MAX_TICKS * forward, 2: MAX_TICKS * reverse, 5: MAX_TICKS * reverse}
    # A stop removes the speed before the direction changes; a start sets the direction before the speed.
    ordered = direction | speed if duty else speed | direction
    return [Pulse(first_channel + offset, ticks) for offset, ticks in ordered.items()]
