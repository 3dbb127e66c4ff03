"""Fake hardware in a file that every process maps: two PCA9685s behind smbus2's ioctl, a camera and a wall clock."""

import ctypes
import errno
import mmap
import os
import time
from pathlib import Path

import smbus2.smbus2 as smbus

BUS, ADDRESS, MOTOR_ADDRESS = 1, 0x40, 0x60
MODE1, PRESCALE, SLEEP, AUTO_INCREMENT = 0x00, 0xFE, 0x10, 0x20
NEUTRAL, STRAIGHT = 370, 375
MOVING, STILL, COVERED = range(3)


class State(ctypes.Structure):
    _fields_ = (
        ("registers", ctypes.c_uint8 * 256),
        ("motor_registers", ctypes.c_uint8 * 256),  # a JetRacer's second board
        ("failing_address", ctypes.c_int),  # every transfer to this board fails
        ("failing_writes", ctypes.c_int),  # this many of the next writes fail
        ("stops", ctypes.c_int),  # times that the throttle has gone to neutral
        ("stopped_s", ctypes.c_double),  # the last of them, on the monotonic clock
        ("clock_offset_ns", ctypes.c_int64),
        ("unplugged", ctypes.c_bool),
        ("view", ctypes.c_int),
        ("marker", ctypes.c_uint8),  # drawn in the image's corner, for a model to react to
        ("camera_hz", ctypes.c_int),
        ("camera_size", ctypes.c_int * 2),
    )


class Hardware:
    def __init__(self, directory):
        self.directory = Path(directory)
        self.file = self.directory / "state"
        self._addresses = {}  # the selected I2C address of each file descriptor
        is_new = not self.file.exists()
        if is_new:
            self.file.write_bytes(bytes(ctypes.sizeof(State)))
        with self.file.open("r+b") as file:
            self.state = State.from_buffer(mmap.mmap(file.fileno(), 0))
        if is_new:
            self.state.camera_hz, self.state.camera_size = 20, (160, 120)
            self.power_on()

    def get_environment(self):
        tests = Path(__file__).parents[1]
        path = [tests / "support" / "site", tests, os.environ.get("PYTHONPATH")]
        return {"FAKE_CAR": str(self.directory), "PYTHONPATH": os.pathsep.join(str(part) for part in path if part)}

    def power_on(self):
        """A chip starts in sleep mode, at 200 Hz, with every channel off."""
        for registers in (self.state.registers, self.state.motor_registers):
            registers[:] = bytes(256)
            registers[MODE1], registers[PRESCALE] = SLEEP | 0x01, 0x1E
            registers[9:70:4] = [0x10] * 16

    def get_registers(self, address):
        return self.state.registers if address == ADDRESS else self.state.motor_registers

    def read_pulse(self, channel, address=ADDRESS):
        """Return the ticks, or None when the channel is off."""
        registers = bytes(self.get_registers(address))
        offsets = (6 + 4 * channel, 8 + 4 * channel)
        on, off = (int.from_bytes(registers[offset : offset + 2], "little") for offset in offsets)
        return None if registers[MODE1] & SLEEP or off & 0x1000 else off - on

    @property
    def throttle(self):
        return self.read_pulse(0)

    @property
    def steering(self):
        return self.read_pulse(1)

    def patch_bus(self, patch):
        def open_bus(bus, number):
            bus.fd = os.open(self.file if number == BUS else self.directory / "absent", os.O_RDWR)

        patch(smbus.SMBus, "open", open_bus)
        patch(smbus, "ioctl", self._ioctl)

    def patch_clock(self, patch):
        true_ns = time.time_ns
        patch(time, "time_ns", lambda: true_ns() + self.state.clock_offset_ns)

    def patch_camera(self, patch):
        import cv2

        patch(cv2, "VideoCapture", lambda *arguments: Capture(self, arguments))

    def _ioctl(self, fd, request, argument):
        state, address = self.state, self._addresses.get(fd)
        if request == smbus.I2C_SLAVE:
            self._addresses[fd] = argument
        elif address not in (ADDRESS, MOTOR_ADDRESS) or address == state.failing_address:
            raise OSError(errno.EREMOTEIO, "Remote I/O error")
        elif argument.read_write == smbus.I2C_SMBUS_READ:
            argument.data.contents.byte = self.get_registers(address)[argument.command]
        elif state.failing_writes > 0:
            state.failing_writes -= 1
            raise OSError(errno.EREMOTEIO, "Remote I/O error")
        else:
            data = argument.data.contents
            is_block = argument.size == smbus.I2C_SMBUS_I2C_BLOCK_DATA
            self._write(address, argument.command, data.block[1 : 1 + data.block[0]] if is_block else [data.byte])

    def _write(self, address, register, values):
        state, before, registers = self.state, self.throttle, self.get_registers(address)
        mode = registers[MODE1]
        if register == PRESCALE and not mode & SLEEP:
            return
        if not mode & AUTO_INCREMENT:
            values = values[-1:]
        ctypes.memmove(ctypes.addressof(registers) + register, bytes(values), len(values))
        if self.throttle == NEUTRAL != before:
            state.stopped_s = time.monotonic()
            state.stops += 1


class Capture:
    """Stands in for cv2.VideoCapture, and plays the RGB frames in `frames.npy` forward and back."""

    def __init__(self, hardware, arguments):
        import numpy as np

        self.state, self.arguments, self.controls = hardware.state, arguments, {}
        self.frames = np.load(hardware.directory / "frames.npy")
        self.rng = np.random.default_rng()  # with a fixed seed, a reopened camera would replay its frames exactly
        self.opened = not self.state.unplugged
        self.count, self.taken_s = 0, time.monotonic()
        hardware.capture = self

    def isOpened(self):
        return self.opened

    def set(self, control, value):
        self.controls[control] = value
        return True

    def get(self, control):
        return 1000 * self.taken_s

    def grab(self):
        self.taken_s = max(self.taken_s + 1 / self.state.camera_hz, time.monotonic())
        time.sleep(max(self.taken_s - time.monotonic(), 0))
        self.count += 1
        return not self.state.unplugged

    def retrieve(self):
        import cv2

        last = len(self.frames) - 1
        index = abs((self.count + last) % (2 * last) - last) if self.state.view == MOVING else 0
        image = self.frames[index] ^ self.rng.integers(0, 2, self.frames.shape[1:], "uint8")
        if self.state.view == MOVING:  # vibration, without which the replayed frames are a loop that stops the car
            transform = cv2.getRotationMatrix2D(self.rng.uniform(0, 120, 2).tolist(), self.rng.uniform(-3, 3), 1.05)
            transform[:, 2] += self.rng.uniform(-6, 6, 2)
            image = cv2.warpAffine(image, transform, image.shape[1::-1], borderMode=cv2.BORDER_REPLICATE)
            # Faint moving shadows, since two poses on a plain road can look alike by chance.
            image = cv2.subtract(image, cv2.resize(self.rng.integers(0, 12, (6, 8, 3), "uint8"), image.shape[1::-1]))
        if self.state.view == COVERED:
            image[:] = 0
        image[:2, :2] = self.state.marker
        image = cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
        return True, cv2.resize(image, tuple(self.state.camera_size), interpolation=cv2.INTER_NEAREST)

    def release(self):
        self.opened = False


def wait_for(condition, timeout_s=10.0):
    deadline_s = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline_s, f"still false after {timeout_s} s"
        time.sleep(0.005)
    return result
