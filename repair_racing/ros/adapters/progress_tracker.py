"""Tracks a simulated car's total distance and crash count, and detects that it is stuck."""

from repair_racing.sources.donkey.client import Telemetry

MIN_PROGRESS_M = 0.1
MAX_STEP_M = 2.0  # a longer step between two frames is a reset or a new connection


class ProgressTracker:
    def __init__(self, timeout_s: float) -> None:
        """The car is stuck after `timeout_s` under throttle without progress. 0 disables that."""
        self.distance_m = 0.0
        self.crash_count = 0
        self.stuck = False
        self._timeout_s = timeout_s
        self._previous: Telemetry | None = None
        self._progress_m = self._progress_s = 0.0  # distance and time of the last progress

    def update(self, telemetry: Telemetry, throttle: float, now_s: float) -> None:
        """The caller resets the car after a frame that shows a crash."""
        previous, self._previous = self._previous, telemetry
        if previous is not None and not previous.crashed:
            step_m = telemetry.distance_m - previous.distance_m
            self.distance_m += step_m if abs(step_m) < MAX_STEP_M else 0.0
        if previous is None or throttle == 0 or abs(self.distance_m - self._progress_m) > MIN_PROGRESS_M:
            self._progress_m, self._progress_s = self.distance_m, now_s
        self.stuck |= 0 < self._timeout_s < now_s - self._progress_s
        self.crash_count += telemetry.crashed
