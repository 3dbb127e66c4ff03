"""Tracks a simulated car along the centerline.

Unity's own `cte` goes stale after reversing or a teleport, so it is used only where nodes or positions are missing.
"""

import math

import numpy as np

from repair_racing.core.centerline import Centerline
from repair_racing.core.donkey_config import DEFAULT_MAX_CTE_M
from repair_racing.core.drive_command import PERIOD_S
from repair_racing.sources.donkey.protocol import UNITS_PER_M, Message, encode_request, parse_number

MAX_NODE_COUNT = 50_000
MAX_LAP_M = 20_000.0
MAX_OVERLAP_M = 2.0
REQUEST_BATCH_SIZE = 256  # so that neither socket buffer fills
MAX_SPEED_MPS = 10.0  # faster progress is a teleport
TELEPORT_MARGIN_M = 0.15  # beyond the displacement that the reported speed explains
SPAWN_RADIUS_M = 0.05
FINISH_MARGIN_M = 0.5  # before the end of an open road, where the camera no longer sees any road


class CenterlineFetcher:
    """Collects the centerline, which Unity serves as one node per request."""

    def __init__(self, node_count: float) -> None:
        self._node_count = int(node_count) if 3 <= node_count <= MAX_NODE_COUNT else 0
        self._nodes: dict[int, tuple[float, float]] = {}
        self._request_count = 0

    @property
    def is_complete(self) -> bool:
        return len(self._nodes) == self._node_count

    def create_requests(self) -> bytes:
        """Return the next batch of requests once the previous batch is answered, and nothing before."""
        if len(self._nodes) < self._request_count:
            return b""
        start = self._request_count
        self._request_count = min(start + REQUEST_BATCH_SIZE, self._node_count)
        return b"".join(encode_request("node_position", index=index) for index in range(start, self._request_count))

    def add_node(self, message: Message) -> None:
        index = parse_number(message, "index")
        if 0 <= index < self._request_count:
            self._nodes[int(index)] = (parse_number(message, "pos_x"), parse_number(message, "pos_z"))

    def build_centerline(self) -> Centerline | None:
        points = np.array([self._nodes[index] for index in range(self._node_count)]) / UNITS_PER_M
        if not 1 < np.linalg.norm(np.diff(points, axis=0), axis=1).sum() < MAX_LAP_M:
            return None
        return Centerline(trim_lap_overlap(points))


def trim_lap_overlap(points: np.ndarray) -> np.ndarray:
    """Drop final nodes that lie past the first, as in Unity's circuit_launch: closing the lap there makes a cusp."""
    forward = points[1] - points[0]
    while len(points) > 3:
        overlap, direction = points[-1] - points[0], points[-1] - points[-2]
        if not (np.linalg.norm(overlap) < MAX_OVERLAP_M and overlap @ forward > 0 and direction @ forward > 0):
            break
        points = points[:-1]
    return points


class Odometry:
    """The car's state from telemetry, in meters and a right-handed frame. A value that is not reported is NaN."""

    def __init__(self, max_cte_m: float = DEFAULT_MAX_CTE_M) -> None:
        self._max_cte_m = max_cte_m
        self._elapsed_s = 0.0
        self.time_s = self.x_m = self.y_m = self.heading_rad = self.cte_m = math.nan
        self.speed_mps = self.distance_m = 0.0
        self.reset_scene()

    @property
    def is_at_spawn(self) -> bool:
        """Whether the car is where it first appeared, and has not crashed."""
        return not self.crashed and self._spawn is not None and self._measure_distance_m(self._spawn) < SPAWN_RADIUS_M

    @property
    def is_at_road_end(self) -> bool:
        line = self.centerline
        return bool(line and not line.closed and self._s_m and self._s_m > line.length_m - FINISH_MARGIN_M)

    def reset_scene(self) -> None:
        """Forget the centerline and the spawn, for a new car."""
        self.centerline: Centerline | None = None
        self._spawn: tuple[float, float] | None = None
        self.reset_episode()

    def reset_episode(self) -> None:
        """Clear the crash, for a car that is back at its spawn."""
        self.crashed = self.off_road = self._was_on_road = False
        self._s_m: float | None = None

    def update_pose(self, telemetry: Message) -> bool:
        """Read the time, pose and speed. Return whether the car was teleported since the previous message."""
        previous_position, previous_speed_mps = (self.x_m, self.y_m), self.speed_mps
        time_s = parse_number(telemetry, "time")
        self._elapsed_s = time_s - self.time_s if time_s > self.time_s else 0.0
        self.time_s = time_s
        self.x_m, self.y_m = parse_number(telemetry, "pos_x"), parse_number(telemetry, "pos_z")
        self.heading_rad = math.remainder(math.radians(90 - parse_number(telemetry, "yaw")), math.tau)
        speeds_mps = (parse_number(telemetry, "vel_z"), parse_number(telemetry, "speed"), self.speed_mps)
        self.speed_mps = next(filter(math.isfinite, speeds_mps))
        self._spawn = self._spawn or (self.x_m, self.y_m)
        max_travel_m = max(abs(previous_speed_mps), abs(self.speed_mps)) * (self._elapsed_s or PERIOD_S)
        return self._measure_distance_m(previous_position) > max_travel_m + TELEPORT_MARGIN_M

    def update_progress(self, telemetry: Message, ignore_hit: bool = False) -> None:
        """Update the cross-track error, distance and crash state, after `update_pose` on the same message."""
        if self.centerline is None or math.isnan(self.x_m + self.y_m):
            self.cte_m = parse_number(telemetry, "cte") / UNITS_PER_M
            self.distance_m += self.speed_mps * self._elapsed_s
            self._s_m = None
        else:
            s_m, self.cte_m = self.centerline.locate_point(self.x_m, self.y_m, self._s_m)
            if self._s_m is not None:
                progress_m = self.centerline.compute_progress_m(self._s_m, s_m)
                if abs(progress_m) < 1 + MAX_SPEED_MPS * self._elapsed_s:
                    self.distance_m += progress_m
            self._s_m = s_m
        # A car that spawns outside the limit must enter it first, or it would be reset forever.
        self._was_on_road |= abs(self.cte_m) <= self._max_cte_m
        self.off_road |= self._was_on_road and abs(self.cte_m) > self._max_cte_m and telemetry.get("fenced") is not True
        self.crashed |= self.off_road or (not ignore_hit and telemetry.get("hit", "none") != "none")

    def _measure_distance_m(self, position: tuple[float, float]) -> float:
        return math.dist(position, (self.x_m, self.y_m))
