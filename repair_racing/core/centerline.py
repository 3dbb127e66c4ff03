"""Positions along and across a road's centerline. The world is right-handed: headings grow counterclockwise from +x."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

SPACING_M = 0.05
MIN_POINT_COUNT = 8
SEARCH_OFFSETS = np.arange(-40, 41)  # the indexes searched around a known position
MAX_LOCAL_DISTANCE_M = 1.5  # if no point in that window is nearer, the whole line is searched


class FrenetPosition(NamedTuple):
    s_m: float  # along the line, from its first point
    cte_m: float  # across it, right positive


def resample_polyline(points: np.ndarray, spacing_m: float, closed: bool = True) -> np.ndarray:
    """Return evenly spaced points on a polyline. Points are complex, x + iy."""
    vertices = np.append(points, points[0]) if closed else points
    s_m = np.append(0, np.cumsum(np.abs(np.diff(vertices))))
    point_count = max(round(s_m[-1] / spacing_m), MIN_POINT_COUNT)
    return np.interp(np.linspace(0, s_m[-1], point_count, endpoint=not closed), s_m, vertices)


class Centerline:
    """A line through `points` (N x 2, in meters), resampled every 5 cm.

    It is `closed` if its ends are within 2 m or five times its longest segment. Otherwise it is an open road.
    """

    def __init__(self, points: ArrayLike) -> None:
        vertices = np.asarray(points, float) @ [1, 1j]
        self.closed = bool(abs(vertices[0] - vertices[-1]) <= max(5 * np.abs(np.diff(vertices)).max(), 2.0))
        self.path = resample_polyline(vertices, SPACING_M, self.closed)  # x + iy
        self.points = np.column_stack([self.path.real, self.path.imag])
        self.length_m = float(np.abs(self.path - self._shift(self.path, -1)).sum())
        self.step_m = self.length_m / (len(self.path) if self.closed else len(self.path) - 1)
        self.tangents = np.exp(1j * np.angle(self._shift(self.path, 2) - self._shift(self.path, -2)))
        turn_rad = np.angle(self._shift(self.tangents, 1) / self._shift(self.tangents, -1))
        self.curvature = turn_rad / (2 * self.step_m)  # left positive

    def wrap_indexes(self, indexes: np.ndarray) -> np.ndarray:
        """Return valid indexes of `path`: modulo its length on a closed line, and clamped on an open one."""
        return indexes % len(self.path) if self.closed else indexes.clip(0, len(self.path) - 1)

    def wrap_position_m(self, s_m: float) -> float:
        """Return `s_m` within 0 to `length_m`, by the rule of `wrap_indexes`."""
        return s_m % self.length_m if self.closed else min(max(s_m, 0.0), self.length_m)

    def locate_point(self, x_m: float, y_m: float, near_s_m: float | None = None) -> FrenetPosition:
        """Return the nearest position. `near_s_m`, the previous one, selects the right section where two cross."""
        point = complex(x_m, y_m)
        if near_s_m is None:
            index = int(np.abs(self.path - point).argmin())
        else:
            window = self.wrap_indexes(SEARCH_OFFSETS + int(near_s_m / self.step_m))
            distances_m = np.abs(self.path[window] - point)
            nearest = int(distances_m.argmin())
            if nearest in (0, len(window) - 1) or distances_m[nearest] > MAX_LOCAL_DISTANCE_M:
                return self.locate_point(x_m, y_m)
            index = int(window[nearest])
        local = (point - complex(self.path[index])) / complex(self.tangents[index])
        along_m = min(max(local.real, -self.step_m), self.step_m)
        return FrenetPosition(self.wrap_position_m(index * self.step_m + along_m), -local.imag)

    def get_pose(self, s_m: float, offset_m: float = 0.0) -> tuple[float, float, float]:
        """Return x, y and heading at `s_m` along the line and `offset_m` to its right. Open ends extend straight."""
        point_count = len(self.path)
        quotient, fraction = divmod(s_m / self.step_m, 1)
        index = int(quotient) if self.closed else min(max(int(quotient), 0), point_count - 2)
        extension = fraction + (quotient - index)  # outside 0..1 beyond an open end
        start, end = index % point_count, (index + 1) % point_count
        tangent = complex(self.tangents[start]) * (1 - fraction) + complex(self.tangents[end]) * fraction
        heading_rad = math.atan2(tangent.imag, tangent.real)
        point = complex(self.path[start]) * (1 - extension) + complex(self.path[end]) * extension
        return point.real + offset_m * math.sin(heading_rad), point.imag - offset_m * math.cos(heading_rad), heading_rad

    def compute_progress_m(self, start_s_m: float, end_s_m: float) -> float:
        """Return the signed distance between two positions; on a closed line, that of the shorter direction."""
        return math.remainder(end_s_m - start_s_m, self.length_m) if self.closed else end_s_m - start_s_m

    def _shift(self, values: np.ndarray, offset: int) -> np.ndarray:
        return values.take(self.wrap_indexes(np.arange(len(values)) + offset))
