"""Snapshots and a served dashboard, with no graph behind them."""

import http.client
import json
import math
import threading
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

import numpy as np

from repair_racing.core.errors import UserError
from repair_racing.dashboard.snapshots import CarSnapshot, FrameSnapshot, UnprotectedSnapshot
from repair_racing.dashboard.state import DashboardState
from repair_racing.dashboard.web_server import serve_dashboard
from repair_racing.perception import DetectionResult

ANGLES = np.linspace(0, math.tau, 400)
CENTERLINE = np.column_stack([6 * np.cos(ANGLES), 4 * np.sin(ANGLES)])
CHOICES = {"corruption": ["none", "fog"], "repair": ["cyclegan", "none"], "controller": ["plain", "<b>robust</b>"]}


def create_car(index, crashes=0):
    return CarSnapshot(
        *CENTERLINE[index % len(CENTERLINE)], 0.1 * math.sin(index), 1.34, index / 15, 0.1, crashes, 0.04
    )


def create_snapshot(index=0, compare=False, **fields):
    camera, repaired, unprotected = (np.full((120, 160, 3), level, np.uint8) for level in (40, 160, 90))
    return FrameSnapshot(
        time_s=index / 20,
        camera_image=camera,
        blindness_map=np.full((120, 160), 0.5, np.float32),
        controller_image=repaired,
        detection=DetectionResult(True, {"dark": 1.0, "fog": 0.1}, reference_distance=2.5, repaired=True),
        corruption="dark",
        repair_method="cyclegan",
        steering=0.2,
        throttle=0.3,
        stop_reason="",
        latency_ms=5.0,
        car=create_car(index),
        centerline=CENTERLINE,
        unprotected=UnprotectedSnapshot(unprotected, create_car(index // 2, index // 10)) if compare else None,
    )._replace(**fields)


class DashboardHarness:
    """Streams `create_snapshot(index, **fields)` at 20 Hz while `fields` is not None."""

    def __init__(self):
        self.values = {"corruption": "none", "severity": 1.0, "repair": "cyclegan", "controller": "plain"}
        self.state = DashboardState(self.values.copy, CHOICES, self._set_value, rate_hz=20)
        self.fields = {}
        self.url = ""
        self.closed = threading.Event()

    def _set_value(self, name, value):
        if name == "severity" and not 0 <= value <= 2:
            raise UserError(f"severity={value} is too high")
        self.values[name] = value

    def stream_snapshots(self):
        index = 0
        while not self.closed.wait(0.05):
            if (fields := self.fields) is not None:
                self.state.add_snapshot(create_snapshot(index := index + 1, **fields))


@contextmanager
def run_dashboard(port=0):
    harness = DashboardHarness()
    threading.Thread(target=harness.stream_snapshots, daemon=True).start()
    with ExitStack() as stack:
        stack.callback(harness.closed.set)
        harness.url = stack.enter_context(serve_dashboard(harness.state, port))
        harness.stop_server = stack.close
        yield harness


def send_request(url, path, body=None, headers=()):
    """GET, or POST `body` as JSON. Returns the status and the text."""
    connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=30)
    try:
        method, content = ("GET", None) if body is None else ("POST", json.dumps(body))
        connection.request(method, path, content, {"Content-Type": "application/json", **dict(headers)})
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()
