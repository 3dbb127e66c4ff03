"""Upright textured panels, and the nearest panel that each horizontal ray intersects."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike

from repair_racing.sim.rendering.textures import TILE_SIZE

ROADSIDE, BACKGROUND, BEHIND_ROADSIDE = 0, 1, 2  # layers; the roadside is always drawn over the background
PADDING = 12  # texels around a tile, for blurring
VERTICAL_BLURS, HORIZONTAL_BLURS = (1, 3, 7, 13, 23), (1, 3, 9, 23)
NEAR_M = 0.02
RAY_COUNT = 448


class Panels:
    """Collects panels and their textures. Positions are x + iy; a wall is visible only with `left` on the left."""

    def __init__(self) -> None:
        self.tiles: list[np.ndarray] = []
        self.batches: list[np.ndarray] = []

    def add_tile(self, texture: np.ndarray, repeats: bool = False) -> int:
        """Return the atlas column of the texture's first texel."""
        u_start = sum(tile.shape[1] for tile in self.tiles) + PADDING
        border = cv2.BORDER_WRAP if repeats else cv2.BORDER_CONSTANT
        padded = cv2.copyMakeBorder(texture, 0, 0, PADDING, PADDING, border)
        self.tiles.append(cv2.copyMakeBorder(padded, PADDING, PADDING, 0, 0, cv2.BORDER_CONSTANT))
        return u_start

    def add_walls(
        self, layer: int, left: np.ndarray, right: np.ndarray, height_m: ArrayLike, u_start: ArrayLike, texel_count: int
    ) -> None:
        self.batches.append(np.array(np.broadcast_arrays(left, right, 0, height_m, u_start, texel_count, layer)))

    def add_billboards(
        self, layer: int, centers: np.ndarray, radius_m: ArrayLike, height_m: ArrayLike, u_start: ArrayLike
    ) -> None:
        """Add panels that always face the camera."""
        fields = np.broadcast_arrays(centers, centers, radius_m, height_m, u_start, TILE_SIZE, layer)
        self.batches.append(np.array(fields))


class Hits(NamedTuple):
    """One panel for each ray. A pixel of slope t (up over forward) samples the atlas at (u, v - t * v_per_slope)."""

    u: np.ndarray
    v: np.ndarray
    v_per_slope: np.ndarray
    forward_m: np.ndarray
    min_slope: float  # nothing is visible outside these slopes
    max_slope: float


class RayCaster:
    """Casts `RAY_COUNT` horizontal rays, with right over forward evenly spaced within ±`max_direction`."""

    def __init__(
        self, panels: Panels, max_direction: float, focal_px: float, camera_height_m: float, has_low_roadside: bool
    ) -> None:
        table = np.hstack(panels.batches)
        radius_m, height_m, u_start, texel_count, layer = table[2:].real
        self._endpoints = table[:2].astype(np.complex64)
        self._billboard_offsets = (np.array([[1j], [-1j]]) * radius_m).astype(np.complex64)
        self._layer_starts = (layer * RAY_COUNT).astype(np.intp)
        texels_per_m = (TILE_SIZE / height_m).astype(np.float32)
        horizon_v = (PADDING + TILE_SIZE - 0.5) - camera_height_m * texels_per_m
        self._attributes = np.array([u_start - 0.5, texel_count, texels_per_m, horizon_v], np.float32)
        self._max_direction, self._focal_px = max_direction, focal_px
        self._rays_per_unit = (RAY_COUNT - 1) / (2 * max_direction)
        self._layers = [BACKGROUND, BEHIND_ROADSIDE, ROADSIDE] if has_low_roadside else [BACKGROUND, ROADSIDE]
        directions = np.linspace(-max_direction, max_direction, RAY_COUNT, dtype=np.float32)
        self._directions = np.tile(directions, len(self._layers))

        # The atlas holds a copy of every tile for each pair of blurs. A pixel samples the copy that fits its footprint.
        sheet = np.hstack(panels.tiles)
        self.atlas = np.hstack([cv2.blur(sheet, (x, y)) for y in VERTICAL_BLURS for x in HORIZONTAL_BLURS])
        footprints, sheet_width = np.arange(256)[:, None], sheet.shape[1]
        horizontal, vertical = (np.abs(footprints - blurs).argmin(1) for blurs in (HORIZONTAL_BLURS, VERTICAL_BLURS))
        self._horizontal_blur_offsets = (horizontal * sheet_width).astype(np.float32)
        self._vertical_blur_offsets = (vertical * len(HORIZONTAL_BLURS) * sheet_width).astype(np.float32)

    def compute_ray_indexes(self, right_over_forward: np.ndarray) -> np.ndarray:
        return np.rint((right_over_forward + self._max_direction) * self._rays_per_unit).astype(np.intp)

    def cast_rays(self, origin: complex, axis: complex) -> list[Hits]:
        """Return the hits of each layer, farthest first."""
        endpoints = (self._endpoints - origin) * axis.conjugate() + self._billboard_offsets  # forward + i left
        forward_m = np.maximum(endpoints.real, 1e-4)
        edges = (self._max_direction - endpoints.imag / forward_m) * self._rays_per_unit
        start, stop = np.ceil(edges.clip(0, RAY_COUNT)).astype(np.intp)
        # A panel that faces away has its endpoints swapped, and covers no ray.
        visible = ((stop > start) & (forward_m[0] + forward_m[1] > NEAR_M)).nonzero()[0]
        if not len(visible):
            return []
        # The painter's algorithm: write panel indexes into the rays from far to near.
        visible = visible[np.abs(endpoints[0] + endpoints[1])[visible].argsort()[::-1]]
        ray_counts = (stop - start)[visible]
        offsets = (stop + self._layer_starts)[visible] - ray_counts.cumsum()
        panel_indexes = visible.repeat(ray_counts)
        ray_indexes = np.arange(len(panel_indexes)) + offsets.repeat(ray_counts)
        nearest = np.full(len(self._directions), -1)
        nearest[ray_indexes] = panel_indexes
        if BEHIND_ROADSIDE in self._layers:
            occluded = (ray_indexes < RAY_COUNT) & (nearest[ray_indexes] != panel_indexes)
            nearest[ray_indexes[occluded] + BEHIND_ROADSIDE * RAY_COUNT] = panel_indexes[occluded]
        return self._intersect_panels(endpoints, nearest)

    def _intersect_panels(self, endpoints: np.ndarray, nearest: np.ndarray) -> list[Hits]:
        left, right = endpoints.take(nearest, axis=1, mode="wrap")
        u_start, texel_count, texels_per_m, v = self._attributes.take(nearest, axis=1, mode="wrap")
        span = right - left
        determinant = np.minimum(span.imag + self._directions * span.real, -1e-6)
        fraction = (-(left.imag + self._directions * left.real) / determinant).clip(0, 1)
        forward_m = np.maximum(left.real + fraction * span.real, NEAR_M)
        v_per_slope = forward_m * texels_per_m
        u = u_start + fraction * texel_count
        u += self._vertical_blur_offsets.take((v_per_slope / self._focal_px).astype(np.intp), mode="clip")
        footprint = texel_count * forward_m / determinant / -self._focal_px
        u += self._horizontal_blur_offsets.take(footprint.astype(np.intp), mode="clip")
        missed = nearest < 0
        u[missed], v[missed] = 0, 0
        bottom_slopes = np.where(missed, 0, (v - (TILE_SIZE + 2 * PADDING)) / v_per_slope)
        min_slopes = bottom_slopes.reshape(-1, RAY_COUNT).min(axis=1).tolist()
        max_slopes = (v / v_per_slope).reshape(-1, RAY_COUNT).max(axis=1).tolist()
        v_per_slope[missed] = 0
        hits = []
        for layer in self._layers:
            if min_slopes[layer] < max_slopes[layer]:
                rays = slice(layer * RAY_COUNT, (layer + 1) * RAY_COUNT)
                slopes = min_slopes[layer], max_slopes[layer]
                hits.append(Hits(u[rays], v[rays], v_per_slope[rays], forward_m[rays], *slopes))
        return hits
