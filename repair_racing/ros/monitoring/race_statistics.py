"""Accumulates the result of a race from the graph's status messages."""

import math
from array import array
from typing import Any

import numpy as np

from repair_racing.dashboard.snapshots import CarSnapshot
from repair_racing.perception import DetectionResult
from repair_racing.ros.common.status_messages import CameraStatus, CarStatus, DriveStatus


def round_finite(value: float, digits: int) -> float | None:
    return round(value, digits) if math.isfinite(value) else None


def summarize_drive(car: CarSnapshot, mean_speed_mps: float) -> dict[str, Any]:
    """The keys of `--json` that both cars of a comparison have. A value that is unknown is None."""
    return {
        "laps": round_finite(car.laps, 2),
        "distance_m": round_finite(car.distance_m, 2),
        "crashes": car.crashes,
        "rms_cte_m": round_finite(car.rms_cte_m, 4),
        "mean_speed_mps": round_finite(mean_speed_mps, 3),
    }


class RaceStatistics:
    """Each `now_s` is a time on the monotonic clock."""

    def __init__(self) -> None:
        self.first_command_s = self.last_command_s = math.nan
        self.frame_count = 0
        self.latencies_ms = array("f")
        self.car = CarStatus()
        self._corrupted_count = self._repaired_count = self._stopped_count = self._refused_count = 0
        self._camera = CameraStatus(math.nan, 0, "none")
        self._squared_cte_sum = 0.0
        # DDS discovery can deliver the first status late, when the car is already moving.
        self._unobserved_frame_count = 0
        self._first_distance_m = self._first_status_s = self._mean_speed_mps = math.nan
        self._state = "clear"

    @property
    def duration_s(self) -> float:
        return self.last_command_s - self.first_command_s if self.frame_count else 0.0

    def add_command(self, drive: DriveStatus, detection: DetectionResult, now_s: float) -> None:
        if not self.frame_count:
            self.first_command_s = now_s
        self.last_command_s = now_s
        self.frame_count += 1
        self._corrupted_count += detection.corrupted
        self._repaired_count += detection.repaired
        self._stopped_count += bool(drive.stop_reason)
        state = "repairing" if detection.repaired else "flagged" if detection.corrupted else "clear"
        self._state = drive.stop_reason or state

    def add_camera_status(self, camera: CameraStatus, car: CarStatus, now_s: float) -> None:
        if self.latencies_ms:
            self._mean_speed_mps = (car.distance_m - self._first_distance_m) / (now_s - self._first_status_s)
        else:
            self._unobserved_frame_count = camera.frames - 1
            self._first_distance_m, self._first_status_s = car.distance_m, now_s
        self.latencies_ms.append(camera.latency_ms)
        self._refused_count += bool(car.fault)
        self._squared_cte_sum += car.cte_m**2
        self._camera, self.car = camera, car

    def get_car_snapshot(self, x_m: float = math.nan, y_m: float = math.nan) -> CarSnapshot:
        car = self.car
        rms_cte_m = math.sqrt(self._squared_cte_sum / len(self.latencies_ms)) if self.latencies_ms else math.nan
        return CarSnapshot(x_m, y_m, car.cte_m, car.speed_mps, car.distance_m, car.laps, car.crashes, rms_cte_m)

    def get_result(self) -> dict[str, Any]:
        published_count = self._camera.frames - self._unobserved_frame_count
        p50_ms, p99_ms = np.percentile(self.latencies_ms or [math.nan], [50, 99]).tolist()
        return {
            "seconds": round(self.duration_s, 2),
            "frames": self.frame_count,
            "corrupted_frames": self._corrupted_count,
            "repaired_frames": self._repaired_count,
            "stopped_frames": self._stopped_count,
            "refused_frames": self._refused_count,
            "answered": round(min(len(self.latencies_ms) / published_count, 1.0), 4) if self._camera.frames else None,
            **summarize_drive(self.get_car_snapshot(), self._mean_speed_mps),
            "stuck": self.car.stuck,
            "latency_ms": {"p50": round_finite(p50_ms, 2), "p99": round_finite(p99_ms, 2)},
        }

    def format_status_line(self) -> str:
        camera, car = self._camera, self.car
        parts = [f"{self.duration_s:3.0f} s", f"{camera.corruption:<11}", f"{self._state:<9}"]
        parts.append(f"{camera.latency_ms:4.1f} ms")
        if math.isfinite(car.cte_m):
            parts += [f"{car.speed_mps:.2f} m/s", f"error {car.cte_m:+.2f} m", f"crashes {car.crashes}"]
        return "  ".join(parts)
