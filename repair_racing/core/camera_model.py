"""The geometry of a pinhole camera over a flat floor. The defaults are those of the Unity simulator's car."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from repair_racing.core.frames import HEIGHT, WIDTH, Map

FAR_M = 30.0  # the maximum depth, which the sky has


@dataclass(frozen=True)
class PinholeCameraModel:
    height_m: float = 0.21
    pitch_deg: float = 15.0  # downward
    roll_deg: float = 0.0
    focal_px: float = 60.0  # a vertical field of view of 90 degrees
    ahead_m: float = 0.069  # of the car's origin

    def compute_pixel_to_ray(self) -> np.ndarray:
        """Return the matrix from (column, row, 1) to (forward, right, up), in meters at a depth of 1."""
        pitch, roll = math.radians(self.pitch_deg), math.radians(self.roll_deg)
        to_camera = np.array([[0, 0, self.focal_px], [1, 0, (1 - WIDTH) / 2], [0, -1, (HEIGHT - 1) / 2]])
        rolled = np.array([[1, 0, 0], [0, math.cos(roll), math.sin(roll)], [0, -math.sin(roll), math.cos(roll)]])
        pitched = np.array([[math.cos(pitch), 0, math.sin(pitch)], [0, 1, 0], [-math.sin(pitch), 0, math.cos(pitch)]])
        return pitched @ rolled @ (to_camera / self.focal_px)

    def compute_rays(self) -> np.ndarray:
        """Return every pixel's ray, 3 x height x width: forward, right, up."""
        rows, columns = np.indices((HEIGHT, WIDTH))
        pixels = [columns, rows, np.ones_like(rows)]
        return np.einsum("ij,jhw->ihw", self.compute_pixel_to_ray(), pixels).astype(np.float32)

    def compute_ground_depth_m(self) -> Map:
        return (self.height_m / np.maximum(-self.compute_rays()[2], self.height_m / FAR_M)).astype(np.float32)


@cache
def estimate_ground_depth_m() -> Map:
    """Return the depth along the optical axis for a source without depth: the default camera's floor. Read-only."""
    depth_m = PinholeCameraModel().compute_ground_depth_m()
    depth_m.flags.writeable = False
    return depth_m
