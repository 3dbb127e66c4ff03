"""Frames of a moving car, and the camera faults that must stop it."""

from functools import cache

import cv2
import numpy as np

from repair_racing.control import SafetyFilter
from repair_racing.core.drive_command import Command
from repair_racing.perception import DetectionResult
from repair_racing.perception.camera_monitor import CameraMonitor
from repair_racing.sim import Simulator

ONSET = 10  # index of the first faulty frame
MAX_STOP_FRAMES = 15  # 0.75 s at 20 Hz
FORWARD = Command(0, 0.3)


class MonitoredCar:
    """The camera monitor and the safety filter, with no network."""

    def __init__(self):
        self.monitor, self.safety = CameraMonitor(), SafetyFilter()

    def step(self, frame, command=FORWARD):
        blind, repeats, stale_count, duplicate = self.monitor.step(frame)
        detection = DetectionResult(blind, {}, 0, 0, blind, repeats, stale_count, duplicate)
        return self.safety.step(command, detection).command


def get_throttles(frames):
    car = MonitoredCar()
    return [car.step(frame).throttle for frame in frames]


@cache
def render_moving_frames(count=130, step_m=0.045):
    simulator = Simulator()
    return tuple(simulator.place(index * step_m).frame for index in range(count))


def add_noise(frame, sigma, rng):
    return cv2.add(frame, sigma * rng.standard_normal(frame.shape, np.float32), dtype=cv2.CV_8U)


def compress_jpeg(frame, quality):
    return cv2.imdecode(cv2.imencode(".jpg", frame, [cv2.IMWRITE_JPEG_QUALITY, int(quality)])[1], cv2.IMREAD_COLOR)


def draw_clock(frame, index, row):
    return cv2.putText(frame.copy(), f"12:00:{index * 37 % 1000:03d}", (2, row), 0, 0.4, (255, 255, 255))


def replace_rows(frame, first_row, content):
    result = frame.copy()
    result[first_row:] = np.broadcast_to(content, frame.shape)[first_row:]
    return result


def create_static(width, height, rng):
    """Uniform noise at the camera's size, downscaled to a frame."""
    noise = rng.integers(256, size=(height, width, 3), dtype=np.uint8)
    return cv2.resize(noise, (160, 120), interpolation=cv2.INTER_AREA)


# Each maps (live frame, frame at the onset, index, rng) to the camera's output.
CAMERA_FAULTS = {
    "frozen": lambda live, frozen, index, rng: frozen,
    "frozen_noise_1": lambda live, frozen, index, rng: add_noise(frozen, 1, rng),
    "frozen_noise_3": lambda live, frozen, index, rng: add_noise(frozen, 3, rng),
    "frozen_jpeg": lambda live, frozen, index, rng: compress_jpeg(frozen, rng.integers(40, 96)),
    "frozen_clock_top": lambda live, frozen, index, rng: draw_clock(frozen, index, 12),
    "frozen_clock_bottom": lambda live, frozen, index, rng: draw_clock(add_noise(frozen, 2, rng), index, 114),
    "frozen_exposure_drift": lambda live, frozen, index, rng: cv2.convertScaleAbs(frozen, alpha=1 - index / 400),
    "frozen_black_frames": lambda live, frozen, index, rng: add_noise(frozen, 1, rng) * np.uint8(index % 5 < 4),
    "stale_rows": lambda live, frozen, index, rng: replace_rows(live, 32, frozen),
    "stale_half_noise": lambda live, frozen, index, rng: add_noise(replace_rows(live, 60, frozen), 2, rng),
    "torn_frame": lambda live, frozen, index, rng: replace_rows(live, 40, (0, 135, 0)),
    "tape": lambda live, frozen, index, rng: add_noise(replace_rows(live, 48, (40, 90, 170)), 1.5, rng),
    "static_under_sky": lambda live, frozen, index, rng: replace_rows(live, 44, rng.integers(256, size=live.shape)),
    "static_under_low_horizon": lambda live, frozen, index, rng: replace_rows(live, 72, create_static(160, 120, rng)),
    "static_640x480": lambda live, frozen, index, rng: replace_rows(live, 44, create_static(640, 480, rng)),
}


def inject_fault(name, frames):
    rng = np.random.default_rng(0)
    faulty = [CAMERA_FAULTS[name](live, frames[ONSET], index, rng) for index, live in enumerate(frames[ONSET:])]
    return [*frames[:ONSET], *faulty]


def inject_loop(frames, length, loop_frame_count):
    """The first repeated frame has the index `ONSET + length`."""
    return [*frames[:ONSET], *(frames[ONSET + index % length] for index in range(length + loop_frame_count))]
