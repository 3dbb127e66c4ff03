"""A road around a centerline."""

import numpy as np
from numpy.typing import ArrayLike

from repair_racing.core.centerline import Centerline
from repair_racing.core.errors import UserError

WIDTH_M = 1.25
MIN_WIDTH_M, MAX_WIDTH_M = 0.4, 4.0
SHOULDER_M = 0.125  # between the road's edge and the fence
MAX_EXTENT_M = 250.0
MAX_LENGTH_M = 1500.0  # OpenCV's remap takes at most 32,766 points, and a fence has one every 5 cm


class Track(Centerline):
    """`heights_m`, one for each point, add gravity to the car's motion; the ground is still drawn flat.

    Without fences the car can leave the road, as in Unity's generated scenes. An open road never has fences.
    """

    def __init__(
        self, points: ArrayLike, width_m: float = WIDTH_M, heights_m: ArrayLike | None = None, fenced: bool = True
    ) -> None:
        vertices = np.asarray(points, float)
        if vertices.ndim != 2 or vertices.shape[1] != 2 or len(vertices) < 3 or not (np.abs(vertices) < 1e7).all():
            raise UserError("a centerline needs three or more points of finite x and y, in meters")
        if not MIN_WIDTH_M <= width_m <= MAX_WIDTH_M:
            raise UserError(f"width_m={width_m:g} is invalid; give a width from {MIN_WIDTH_M:g} to {MAX_WIDTH_M:g} m")
        extent_m = np.ptp(vertices, axis=0).max()
        if not width_m < extent_m <= MAX_EXTENT_M:
            raise UserError(f"the track spans {extent_m:g} m; scale it to between its width and {MAX_EXTENT_M:g} m")
        segments_m = np.linalg.norm(np.roll(vertices, -1, axis=0) - vertices, axis=1)
        if segments_m.sum() > MAX_LENGTH_M:
            raise UserError(f"the lap is longer than {MAX_LENGTH_M:g} m; give one lap, with the points in order")
        super().__init__(vertices)
        self.width_m = width_m
        self.fence_m = width_m / 2 + SHOULDER_M  # from the centerline
        self.fenced = fenced and self.closed
        self._s_m = np.arange(len(self.path)) * self.step_m
        self._heights_m = None
        if heights_m is not None:
            vertex_s_m = np.append(0, segments_m[:-1].cumsum())
            period_m = segments_m.sum() if self.closed else None
            self._heights_m = np.interp(self._s_m, vertex_s_m, np.asarray(heights_m, float), period=period_m)

    def get_height_m(self, s_m: float) -> float:
        if self._heights_m is None:
            return 0.0
        return float(np.interp(self.wrap_position_m(s_m), self._s_m, self._heights_m))

    def compute_grade(self, s_m: float) -> float:
        """Return the rise over the run at `s_m`, in the driving direction."""
        return (self.get_height_m(s_m + self.step_m) - self.get_height_m(s_m - self.step_m)) / (2 * self.step_m)
