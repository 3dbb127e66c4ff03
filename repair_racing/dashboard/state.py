"""What the live page reads and changes, shared between the race and the request threads."""

import base64
import math
import threading
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from repair_racing.core.errors import UserError, check_choice
from repair_racing.dashboard.snapshots import FrameSnapshot, create_panels
from repair_racing.sources.image_codec import encode_jpeg

FRAME_TIMEOUT_S = 0.5
STALL_S = 1.0
STALL_PERIODS = 3
CENTERLINE_POINTS = 200
JPEG_QUALITY = 90


class DashboardState:
    """Keeps the newest snapshot only. Images are encoded on the thread of the request that asks for them.

    `get_values` returns the value of each control. `choices` lists the valid values of each control that takes a
    name; the others take a number.
    """

    def __init__(
        self,
        get_values: Callable[[], Mapping[str, Any]],
        choices: Mapping[str, Sequence[str]],
        set_value: Callable[[str, str | float], None],
        rate_hz: float,
    ) -> None:
        self.end_reason = ""
        self._get_values, self._choices, self._set_value = get_values, choices, set_value
        self._stall_s = max(STALL_S, STALL_PERIODS / rate_hz)
        self._race_id = uuid.uuid4().hex
        self._snapshot: FrameSnapshot | None = None
        self._received_s = 0.0
        self._changed = threading.Condition()
        self._ended = threading.Event()

    def add_snapshot(self, snapshot: FrameSnapshot) -> None:
        with self._changed:
            self._snapshot, self._received_s = snapshot, time.monotonic()
            self._changed.notify_all()

    def end_race(self, reason: str) -> None:
        """The first reason is kept."""
        self.end_reason = self.end_reason or reason
        self._ended.set()

    def wait_for_end(self, timeout_s: float) -> dict[str, str]:
        self._ended.wait(timeout_s)
        return {"race_id": self._race_id, "end_reason": self.end_reason}

    def wait_for_state(self) -> dict[str, Any]:
        """Wait for the next frame, so that a page that polls continuously is paced by the camera."""
        with self._changed:
            self._changed.wait(FRAME_TIMEOUT_S)
            snapshot, age_s = self._snapshot, time.monotonic() - self._received_s
        return {
            **self.wait_for_end(0),
            "values": self._get_values(),
            "choices": self._choices,
            "stalled_s": age_s if snapshot and age_s > self._stall_s else 0,
            "frame": snapshot and _serialize_snapshot(snapshot),
        }

    def apply_request(self, request: object) -> None:
        """Accept only the values that the page offers, so that a request can never name a file or a module."""
        if not isinstance(request, dict) or not all(isinstance(value, str) for value in request.values()):
            raise UserError('the request must be a JSON object of strings, such as {"corruption": "fog"}')
        if self.end_reason:
            raise UserError(f"the race has ended: {self.end_reason}")
        for name, value in request.items():
            check_choice("control", name, self._get_values())
            if name in self._choices:
                check_choice(name, value, self._choices[name])
                self._set_value(name, value)
            else:
                self._set_value(name, _parse_number(name, value))


def _parse_number(name: str, text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise UserError(f"{name}={text!r} is not a number") from None


def _serialize_snapshot(snapshot: FrameSnapshot) -> dict[str, Any]:
    detection, centerline = snapshot.detection, snapshot.centerline
    cars = {"protected": snapshot.car, "unprotected": snapshot.unprotected and snapshot.unprotected.car}
    numbers = {name: getattr(snapshot, name) for name in ("time_s", "steering", "throttle", "latency_ms")}
    numbers |= {"blindness": detection.blindness, "reference_distance": detection.reference_distance}
    if centerline is not None:
        centerline = centerline[:: max(len(centerline) // CENTERLINE_POINTS, 1)].round(2).tolist()
    return {
        **_replace_nan(numbers),
        "stop_reason": snapshot.stop_reason,
        "panels": {
            name: {"jpeg": base64.b64encode(encode_jpeg(panel.image, JPEG_QUALITY)).decode(), "caption": panel.caption}
            for name, panel in create_panels(snapshot).items()
        },
        "probabilities": _replace_nan(detection.probabilities),
        "cars": {name: _replace_nan(car._asdict()) for name, car in cars.items() if car},
        "centerline": centerline,
    }


def _replace_nan(numbers: Mapping[str, float | None]) -> dict[str, float | None]:
    """JSON has no NaN."""
    return {name: value if value is not None and math.isfinite(value) else None for name, value in numbers.items()}
