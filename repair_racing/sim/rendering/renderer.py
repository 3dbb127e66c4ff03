"""Renders a world from a pose: the sky, the ground, then upright panels from far to near."""

import math
from typing import NamedTuple, cast

import cv2
import numpy as np

from repair_racing.core.frames import HEIGHT, WIDTH, Frame, Map
from repair_racing.sim.rendering import textures
from repair_racing.sim.rendering.ground import Ground
from repair_racing.sim.rendering.ray_caster import RayCaster
from repair_racing.sim.rendering.scenery import place_scenery
from repair_racing.sim.rendering.themes import Theme
from repair_racing.sim.tracks.track import Track

Pose = tuple[float, float, float]  # x_m, y_m, heading_rad


class RenderLayer(NamedTuple):
    """One layer of panels, over the `rows` of the frame that it covers."""

    rows: slice
    image: np.ndarray  # premultiplied RGBA
    alpha: np.ndarray
    forward_m: np.ndarray  # by ray


class Rendering(NamedTuple):
    pose: Pose
    frame: Frame
    layers: list[RenderLayer]


class Renderer:
    def __init__(self, track: Track, theme: Theme, rng: np.random.Generator) -> None:
        self.camera = camera = theme.camera
        self._forward, right, up = camera.compute_rays()
        direction, self._slope = right / self._forward, up / self._forward
        self._ground = Ground(track, theme, rng)
        self._ground_depth_m = camera.compute_ground_depth_m()
        has_low_roadside = 0 < theme.barrier_height_m < camera.height_m or theme.cones > 0
        panels = place_scenery(track, theme, self._ground, rng)
        max_direction = float(np.abs(direction).max())
        self._ray_caster = RayCaster(panels, max_direction, camera.focal_px, camera.height_m, has_low_roadside)
        self._ray_indexes = self._ray_caster.compute_ray_indexes(direction)
        # Negated, so that they ascend for `searchsorted`.
        self._row_min_slopes, self._row_max_slopes = -self._slope.min(axis=1), -self._slope.max(axis=1)

        self._ground_start_row = int((up < 0).any(axis=1).argmax())
        self._sky_end_row = int((up < 0).all(axis=1).argmax())
        self._sky_mask = (up[: self._sky_end_row] >= 0).astype(np.uint8)
        pixel_to_ray = camera.compute_pixel_to_ray() @ [[1, 0, 0], [0, 1, self._ground_start_row], [0, 0, 1]]
        self._pixel_to_floor = pixel_to_ray * [[1], [-1], [-1 / camera.height_m]]  # forward and left of the camera

        row_count, self._panorama_width = textures.PANORAMA_SHAPE
        self._panorama = np.tile(textures.create_panorama(theme, rng), (1, 2, 1))
        elevation = (up / np.hypot(self._forward, right))[: self._sky_end_row] / textures.PANORAMA_SLOPE
        self._sky_v = np.clip((1 - elevation) * (row_count - 1), 0, row_count - 2.01)
        self._sky_u = (np.arctan(direction[: self._sky_end_row]) / math.tau + 0.5) * self._panorama_width
        # It serves a stationary car, and the depth of the latest frame. Threads may share it: it is replaced whole.
        self._latest: Rendering | None = None

    def render_frame(self, x_m: float, y_m: float, heading_rad: float) -> Frame:
        """Return the frame without sensor noise. The caller must not modify it."""
        pose = x_m, y_m, heading_rad
        if (latest := self._latest) and latest.pose == pose:
            return latest.frame
        origin, axis = self._compute_camera_pose(pose)
        to_world = np.array([[axis.real, -axis.imag, origin.real], [axis.imag, axis.real, origin.imag], [0, 0, 1]])
        canvas = np.empty((HEIGHT, WIDTH, 4), np.uint8)
        self._ground.draw_rows(to_world @ self._pixel_to_floor, canvas[self._ground_start_row :])
        shift_px = -heading_rad / math.tau % 1 * self._panorama_width
        sky = cv2.remap(self._panorama, self._sky_u + shift_px, self._sky_v, cv2.INTER_LINEAR)
        cv2.copyTo(sky, self._sky_mask, canvas[: self._sky_end_row])
        layers = self._render_layers(origin, axis)
        for layer in layers:
            transparency, target = cv2.cvtColor(~layer.alpha, cv2.COLOR_GRAY2RGBA), canvas[layer.rows]
            cv2.add(layer.image, cv2.multiply(target, transparency, scale=1 / 255), target)
        frame = cast(Frame, cv2.cvtColor(canvas, cv2.COLOR_RGBA2RGB))
        self._latest = Rendering(pose, frame, layers)
        return frame

    def render_depth_m(self, x_m: float, y_m: float, heading_rad: float) -> Map:
        pose, latest = (x_m, y_m, heading_rad), self._latest
        layers = latest.layers if latest and latest.pose == pose else None
        depth_m = self._ground_depth_m.copy()
        for rows, _, alpha, forward_m in layers or self._render_layers(*self._compute_camera_pose(pose)):
            panel_depth_m = forward_m.take(self._ray_indexes[rows], mode="clip") / self._forward[rows]
            cv2.copyTo(np.minimum(depth_m[rows], panel_depth_m), (alpha > 127).view(np.uint8), depth_m[rows])
        return depth_m

    def _compute_camera_pose(self, pose: Pose) -> tuple[complex, complex]:
        """Return the camera's position and its unit forward axis, as x + iy."""
        x_m, y_m, heading_rad = pose
        axis = complex(math.cos(heading_rad), math.sin(heading_rad))
        return complex(x_m, y_m) + self.camera.ahead_m * axis, axis

    def _render_layers(self, origin: complex, axis: complex) -> list[RenderLayer]:
        atlas, layers = self._ray_caster.atlas, []
        for hits in self._ray_caster.cast_rays(origin, axis):
            rows = slice(
                self._row_min_slopes.searchsorted(-hits.max_slope), self._row_max_slopes.searchsorted(-hits.min_slope)
            )
            if rows.start < rows.stop:
                indexes = self._ray_indexes[rows]  # all in range; mode="clip" is twice as fast as the bounds check
                u, v = hits.u.take(indexes, mode="clip"), hits.v.take(indexes, mode="clip")
                v -= self._slope[rows] * hits.v_per_slope.take(indexes, mode="clip")
                v.clip(0, len(atlas) - 2.01, out=v)  # the atlas's outer rows are transparent, and borders are slow
                image = cv2.remap(atlas, u, v, cv2.INTER_LINEAR)
                layers.append(RenderLayer(rows, image, cv2.extractChannel(image, 3), hits.forward_m))
        return layers
