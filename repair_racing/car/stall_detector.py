"""Detects from the camera alone that a car under throttle does not move."""

from repair_racing.core.frames import Frame
from repair_racing.perception.stale_view import StaleViewDetector
from repair_racing.perception.thumbnail import compute_thumbnail

TOLERANCE_FACTOR = 2.0  # a stalled motor shakes the camera, and a moving car has seconds to change its view


class StallDetector:
    """Times the same stale views that stop the controller, so that the actuator also covers other controllers."""

    def __init__(self) -> None:
        self._stale_view_detector: StaleViewDetector | None = None
        self._new_view_time_s = 0.0

    def step(self, frame: Frame, now_s: float) -> float:
        """Return the time in seconds since the last new view."""
        if self._stale_view_detector is None:
            self._stale_view_detector = StaleViewDetector(TOLERANCE_FACTOR)
        self._stale_view_detector.step(compute_thumbnail(frame))
        if not self._stale_view_detector.stale_count:
            self._new_view_time_s = now_s
        return now_s - self._new_view_time_s

    def reset(self) -> None:
        self._stale_view_detector = None
