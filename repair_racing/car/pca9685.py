"""The I2C driver of the PCA9685 PWM controller."""

import fcntl
import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple, cast

from repair_racing.core.errors import UserError

MODE1, MODE2, FIRST_CHANNEL, PRESCALE = 0x00, 0x01, 0x06, 0xFE
RESTART, AUTO_INCREMENT, SLEEP = 0x80, 0x20, 0x10  # bits of MODE1
TOTEM_POLE = 0x04  # a bit of MODE2
MAX_TICKS = 4095
OSCILLATOR_HZ = 25e6
OSCILLATOR_START_S = 0.005


class Pulse(NamedTuple):
    channel: int
    ticks: int  # of 4096 a period; 4.08 microseconds each at 60 Hz


class BoardPulses(NamedTuple):
    address: int
    frequency_hz: int
    pulses: Sequence[Pulse]


class Pca9685:
    """Opening changes nothing on the board. A transfer that fails raises OSError."""

    def __init__(self, bus: int, address: int, frequency_hz: int) -> None:
        self.name = f"the servo board at {address:#x} on /dev/i2c-{bus}"
        self._address = address
        self._prescale = round(OSCILLATOR_HZ / 4096 / frequency_hz) - 1
        try:
            from smbus2 import SMBus

            self._bus = SMBus(bus)
        except ModuleNotFoundError:
            raise UserError("the servo board needs smbus2; in the checkout, run `pip install '.[car]'`") from None
        except PermissionError:
            raise UserError(f"no access to /dev/i2c-{bus}; run `sudo usermod -aG i2c $USER` and log in again") from None
        except FileNotFoundError:
            raise UserError(
                f"/dev/i2c-{bus} does not exist; set i2c_bus to 7 on an Orin Nano, or to 1 on a Nano or Raspberry Pi"
            ) from None

    def acquire_lock(self) -> None:
        """Exclude other actuators from the board. The lock is released when this process exits."""
        try:
            fcntl.lockf(cast(int, self._bus.fd), fcntl.LOCK_EX | fcntl.LOCK_NB, 1, self._address)
        except (BlockingIOError, PermissionError):
            raise UserError(f"another actuator is driving {self.name}; stop it first") from None

    def probe(self) -> None:
        try:
            self.is_running()
        except OSError as error:
            raise UserError(
                f"{self.name} does not respond ({error.strerror}); check its wiring, and i2c_bus and i2c_address "
                "(pins 3 and 5 are bus 7 on an Orin Nano)"
            ) from None

    def is_running(self) -> bool:
        """False from power-on, or a brown-out, until `start`."""
        mode, prescale = (self._bus.read_byte_data(self._address, register) for register in (MODE1, PRESCALE))
        return bool(mode & (AUTO_INCREMENT | SLEEP) == AUTO_INCREMENT and prescale == self._prescale)

    def start(self, pulses: Iterable[Pulse]) -> None:
        """The prescaler is writable only in sleep mode. `pulses` are set there too, so that no stale pulse resumes."""
        self._write_register(MODE1, AUTO_INCREMENT | SLEEP)
        self._write_register(MODE2, TOTEM_POLE)
        self._write_register(PRESCALE, self._prescale)
        self.write(pulses)
        self._write_register(MODE1, AUTO_INCREMENT)
        time.sleep(OSCILLATOR_START_S)
        self._write_register(MODE1, AUTO_INCREMENT | RESTART)

    def write(self, pulses: Iterable[Pulse]) -> None:
        """One transfer a channel, so that a process killed halfway leaves no mix of two pulses."""
        for channel, ticks in pulses:
            self._bus.write_i2c_block_data(self._address, FIRST_CHANNEL + 4 * channel, [0, 0, ticks & 255, ticks >> 8])

    def close(self) -> None:
        self._bus.close()

    def _write_register(self, register: int, value: int) -> None:
        self._bus.write_byte_data(self._address, register, value)
