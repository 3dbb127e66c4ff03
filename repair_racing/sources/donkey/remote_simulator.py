"""A running Donkey simulator behind the `reset` and `step` interface of the embedded one."""

import math
import time

from repair_racing.core.centerline import Centerline
from repair_racing.core.drive_command import Command
from repair_racing.core.errors import UserError
from repair_racing.sources.donkey.client import DonkeyClient, Telemetry

DEFAULT_TIMEOUT_S = 3.0
CENTERLINE_TIMEOUT_S = 10.0  # for a busy simulator to serve every node


class RemoteSimulator:
    """The simulator runs in real time: `step` returns its next frame, or raises UserError after `timeout_s`.

    The time that a scene takes to load does not count towards `timeout_s`; the client has its own limit for that.
    """

    def __init__(self, client: DonkeyClient, timeout_s: float = DEFAULT_TIMEOUT_S) -> None:
        self._client, self._timeout_s = client, timeout_s
        self._has_pose = False

    @property
    def track(self) -> Centerline | None:
        return self._client.centerline

    def reset(self) -> Telemetry:
        self._client.reset()
        while (telemetry := self._client.read(self._timeout_s)) is None and self._client.is_starting:
            pass
        return self._validate_telemetry(telemetry)

    def step(self, steering: float, throttle: float) -> Telemetry:
        self._client.send(Command(steering, throttle))
        return self._validate_telemetry(self._client.read(self._timeout_s))

    def wait_for_track(self) -> Centerline:
        """Return the centerline, for a caller that steers by it and by the pose. Discards frames until it arrives."""
        deadline = time.monotonic() + min(CENTERLINE_TIMEOUT_S, self._timeout_s)
        while self.track is None and time.monotonic() < deadline:
            self._client.read(0.1)
        if self.track is None or not self._has_pose:
            raise self._create_telemetry_error("centerline or pose")
        return self.track

    def _validate_telemetry(self, telemetry: Telemetry | None) -> Telemetry:
        if telemetry is None:
            cause = self._client.error_message or f"check the simulator at {self._client.address}"
            raise UserError(f"no frame from the Donkey simulator for {self._timeout_s:g} s: {cause}")
        if math.isnan(telemetry.cte_m):
            raise self._create_telemetry_error("cross-track error")
        self._has_pose = not math.isnan(telemetry.x_m + telemetry.y_m + telemetry.heading_rad)
        return telemetry

    def _create_telemetry_error(self, missing: str) -> UserError:
        return UserError(
            f"the simulator at {self._client.address} reports no {missing}; enable extended telemetry in its menu, "
            "and choose a scene with a path"
        )
