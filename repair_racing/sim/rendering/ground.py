"""The ground. A coarse map gives each pixel its position along and across the road, and a fine strip gives its color.

Distance from a line interpolates almost exactly, so the markings stay sharp however coarse the map is.
"""

import cv2
import numpy as np

from repair_racing.sim.rendering import textures
from repair_racing.sim.rendering.themes import Theme
from repair_racing.sim.tracks.track import Track

CELL_M = 0.07
LIGHT_CELL_M = 0.025
MARGIN_M = 3.0
PERIOD_M = 2.5  # the strip and its mirror image
UNIT_LIGHT = 128  # the value in the light map that stands for a gain of 1
BLURS = np.array([1, 3, 5, 9, 15, 25, 45, 81, 161])  # footprints of one pixel across the road, in texels
WARP_FLAGS = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
CELL_SCALE, LIGHT_CELL_SCALE = (np.array([[1], [1], [cell_m]]) for cell_m in (CELL_M, LIGHT_CELL_M))


class Ground:
    def __init__(self, track: Track, theme: Theme, rng: np.random.Generator) -> None:
        self._origin = complex(*(track.points.min(axis=0) - MARGIN_M))
        self._world_to_map = np.array([[1, 0, -self._origin.real], [0, 1, -self._origin.imag], [0, 0, 1]])
        size_m = np.ptp(track.points, axis=0)[::-1] + 2 * MARGIN_M
        s_m, self._offset_m = self._compute_frenet_maps(track, (size_m / CELL_M).astype(int))
        row_count, column_count = textures.STRIP_SHAPE
        phase = s_m * (max(round(track.length_m / PERIOD_M), 1) / track.length_m)
        self._u_map = self._offset_m * (textures.ROAD_TEXELS / track.width_m) + (column_count - 1) / 2
        self._v_map = np.abs(phase - np.floor(phase) - 0.5) * (2 * (row_count - 1))
        self._outside_u = float(self._u_map[0, 0])
        strip = textures.create_road_strip(theme, track.width_m, rng)
        self._strips = np.vstack([cv2.blur(strip, (blur, min(blur, row_count - 1))) for blur in BLURS])
        self._strip_offsets = (row_count * np.abs(np.arange(256)[:, None] - BLURS).argmin(axis=1)).astype(np.float32)
        self._light_map = _create_light_map(theme, size_m, rng)
        self._shadow = theme.shadow

    def _compute_frenet_maps(self, track: Track, shape: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return every cell's position along the road, and its offset to the right."""
        path, rotations = (track.path - self._origin).astype(np.complex64), track.tangents.conj().astype(np.complex64)
        path_cells = tuple((np.array([path.imag, path.real]) / CELL_M).round().astype(int))
        off_path = np.ones(shape, np.uint8)
        off_path[path_cells] = 0
        _, labels = cv2.distanceTransformWithLabels(off_path, cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL)
        index_by_label = np.zeros(labels.max() + 1, np.intp)
        index_by_label[labels[path_cells]] = np.arange(len(path))
        nearest = index_by_label.take(labels)
        grid = ((np.arange(shape[1]) + 1j * np.arange(shape[0])[:, None]) * CELL_M).astype(np.complex64)
        local = (grid - path.take(nearest)) * rotations.take(nearest)
        # The distance transform is approximate, so refine it by one Newton step, limited by the curvature.
        curvature = track.curvature.astype(np.float32)[nearest]
        correction_m = np.clip(local.real / np.maximum(1 - local.imag * curvature, 1), -1, 1)
        nearest = track.wrap_indexes(nearest + np.rint(correction_m / track.step_m).astype(np.intp))
        local = (grid - path.take(nearest)) * rotations.take(nearest)
        return nearest.astype(np.float32) * track.step_m + local.real, -local.imag

    def compute_clearance_m(self, points: np.ndarray) -> np.ndarray:
        """Return the distance from each of `points` (x + iy) to the centerline."""
        cells = ((points - self._origin) / CELL_M).astype(np.complex64).view(np.float32).reshape(1, -1, 2)
        return np.abs(cv2.remap(self._offset_m, cells, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)[0])

    def add_shadows(self, shadows: list[np.ndarray]) -> None:
        """Darken convex polygons. Each array holds one polygon per row, as x + iy."""
        mask = np.zeros_like(self._light_map)
        for polygons in shadows:
            cells = (polygons - self._origin) / LIGHT_CELL_M
            for polygon in np.stack([cells.real, cells.imag], axis=-1).round().astype(np.int32):
                cv2.fillConvexPoly(mask, polygon, round(255 * self._shadow))
        self._light_map = cv2.multiply(self._light_map, ~cv2.blur(mask, (2, 2)), scale=1 / 255)

    def draw_rows(self, pixel_to_world: np.ndarray, canvas: np.ndarray) -> None:
        """Fill the RGBA `canvas`. `pixel_to_world` is the homography from its pixels to the ground."""
        size = canvas.shape[1::-1]
        pixel_to_map = self._world_to_map @ pixel_to_world
        to_cells, to_light_cells = pixel_to_map * CELL_SCALE, pixel_to_map * LIGHT_CELL_SCALE
        u = cv2.warpPerspective(self._u_map, to_cells, size, flags=WARP_FLAGS, borderValue=self._outside_u)
        v = cv2.warpPerspective(self._v_map, to_cells, size, flags=WARP_FLAGS)
        light = cv2.warpPerspective(self._light_map, to_light_cells, size, flags=WARP_FLAGS, borderValue=UNIT_LIGHT)
        # Anti-aliasing: each pixel samples the copy of the strip whose blur matches its footprint.
        gradient = cv2.absdiff(u[1:, 1:], u[:-1, 1:]) + cv2.absdiff(u[1:, 1:], u[1:, :-1])
        footprint = cv2.copyMakeBorder(cv2.convertScaleAbs(gradient, alpha=0.8), 1, 0, 1, 0, cv2.BORDER_REPLICATE)
        v += cv2.LUT(footprint, self._strip_offsets)
        u.clip(0, textures.STRIP_SHAPE[1] - 3, out=u)
        colors = cv2.remap(self._strips, u, v, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        cv2.multiply(colors, cv2.cvtColor(light, cv2.COLOR_GRAY2RGBA), canvas, scale=1 / UNIT_LIGHT)


def _create_light_map(theme: Theme, size_m: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    def sample_noise(scale_m: float) -> np.ndarray:
        shape, cell_counts = (size_m / 0.1).astype(int), (size_m / scale_m).astype(int) + 1
        return textures.sample_smooth_noise(rng, (shape[0], shape[1]), (cell_counts[0], cell_counts[1]))

    gain = 1 + theme.mottle * (sample_noise(1.6) + 0.4 * sample_noise(0.3))
    gain = gain + theme.glare * np.clip(sample_noise(0.9) - 0.9, 0, 1)
    row_count, column_count = (size_m / LIGHT_CELL_M).astype(int)
    return cv2.resize(cv2.convertScaleAbs(gain, alpha=UNIT_LIGHT), (column_count, row_count))
