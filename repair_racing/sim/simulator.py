"""A car on a track, stepped 50 ms at a time as fast as the CPU allows."""

import math
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple, cast

import cv2
import numpy as np

from repair_racing.core.drive_command import PERIOD_S
from repair_racing.core.errors import UserError, check_choice
from repair_racing.core.frames import SHAPE, Frame, Map
from repair_racing.sim.rendering.renderer import Renderer
from repair_racing.sim.rendering.themes import THEMES, Theme
from repair_racing.sim.tracks.layouts import TRACKS, load_track
from repair_racing.sim.tracks.track import Track
from repair_racing.sim.vehicle_model import HALF_WIDTH_M, VehicleState, advance_vehicle, clamp_controls

FRAME_BYTES = math.prod(SHAPE)
MAX_STEP_S = 0.25


@dataclass(frozen=True, eq=False)
class Observation:
    frame: Frame = field(repr=False)
    cte_m: float  # right positive
    speed_mps: float  # negative in reverse
    distance_m: float  # progress along the centerline, summed over laps
    crashed: bool
    x_m: float
    y_m: float
    heading_rad: float  # counterclockwise from +x
    renderer: Renderer = field(repr=False)

    @cached_property
    def depth_m(self) -> Map:
        """Along the optical axis, up to `camera_model.FAR_M`. Rendered on first use."""
        return self.renderer.render_depth_m(self.x_m, self.y_m, self.heading_rad)


class World(NamedTuple):
    """What does not change while a car drives, so simulators can share it."""

    track: Track
    renderer: Renderer
    noise: np.ndarray  # the positive and the negative part of the sensor noise, each two frames long


def _build_world(track_source: str | Path | Track, seed: int, theme: Theme) -> World:
    track = load_track(track_source)
    rng = np.random.default_rng([seed, theme.seed])
    renderer = Renderer(track, theme, rng)
    noise = np.rint(rng.standard_normal(2 * FRAME_BYTES, np.float32) * theme.noise)
    return World(track, renderer, np.array([noise, -noise]).clip(0, 255).astype(np.uint8))


@lru_cache(maxsize=4)  # a world costs as much as 100 steps and holds 15 MB, and a sweep repeats a few
def _get_shipped_world(track_name: str, seed: int, theme: Theme) -> World:
    return _build_world(track_name, seed, theme)


class Simulator:
    """`seed` sets the scenery, the sun's azimuth and the sensor noise."""

    def __init__(self, track: str | Path | Track = "circuit", seed: int = 0, look: str | Theme | None = None) -> None:
        if seed < 0:
            raise UserError(f"seed must be 0 or more, not {seed}")
        if isinstance(look, str):
            check_choice("look", look, THEMES)
        self.theme, self.seed = THEMES[look] if isinstance(look, str) else look or Theme(), seed
        is_shipped = track in TRACKS and not isinstance(look, Theme)
        world = _get_shipped_world(track, seed, self.theme) if is_shipped else _build_world(track, seed, self.theme)
        self.track, self._renderer, self._noise = world
        self.reset()

    def reset(self) -> Observation:
        """Put the car at rest at the start of the centerline. The same commands then give the same frames."""
        self._rng = np.random.default_rng(self.seed)
        return self.place(0.0)

    def place(self, s_m: float, offset_m: float = 0.0, heading_rad: float = 0.0, speed_mps: float = 0.0) -> Observation:
        """Restart at `s_m` along the centerline, `offset_m` to its right, turned `heading_rad` to its left."""
        if not all(map(math.isfinite, (s_m, offset_m, heading_rad, speed_mps))):
            raise ValueError(f"arguments must be finite; got {s_m=}, {offset_m=}, {heading_rad=}, {speed_mps=}")
        x_m, y_m, tangent_rad = self.track.get_pose(s_m, offset_m)
        self.s_m, self._distance_m = self.track.wrap_position_m(s_m), 0.0
        self._set_state(VehicleState(x_m, y_m, math.remainder(tangent_rad + heading_rad, math.tau), float(speed_mps)))
        self._distance_m = 0.0
        return self._render_observation()

    def step(
        self, steering: float, throttle: float, brake: float | None = None, duration_s: float = PERIOD_S
    ) -> Observation:
        """Advance 50 ms. Unless `brake` is given, a throttle of exactly 0 brakes, as it does through the client."""
        if brake is None:
            brake = float(throttle == 0)
        if not math.isfinite(steering + throttle + brake):
            raise ValueError(f"controls must be finite; got {steering=}, {throttle=}, {brake=}")
        if not 0 < duration_s <= MAX_STEP_S:
            raise ValueError(f"duration_s must be above 0 and at most {MAX_STEP_S}; got {duration_s}")
        if not self._crashed:
            if grade := self.track.compute_grade(self.s_m):
                grade *= math.cos(self.state.heading_rad - self.track.get_pose(self.s_m)[2])
            self._set_state(advance_vehicle(self.state, clamp_controls(steering, throttle, brake), duration_s, grade))
        return self._render_observation()

    def _set_state(self, state: VehicleState) -> None:
        s_m, self._cte_m = self.track.locate_point(state.x_m, state.y_m, self.s_m)
        self._distance_m += self.track.compute_progress_m(self.s_m, s_m)
        self.s_m = s_m
        self._crashed = self.track.fenced and abs(self._cte_m) > self.track.fence_m - HALF_WIDTH_M
        self.state = state._replace(speed_mps=0.0) if self._crashed else state

    def _render_observation(self) -> Observation:
        x_m, y_m, heading_rad, speed_mps = self.state
        start = int(self._rng.random() * FRAME_BYTES)
        positive_noise, negative_noise = self._noise[:, start : start + FRAME_BYTES].reshape(2, *SHAPE)
        frame = cast(Frame, cv2.add(self._renderer.render_frame(x_m, y_m, heading_rad), positive_noise))
        cv2.subtract(frame, negative_noise, frame)
        return Observation(
            frame, self._cte_m, speed_mps, self._distance_m, self._crashed, x_m, y_m, heading_rad, self._renderer
        )


def compute_flow_px(before: Observation, after: Observation) -> np.ndarray:
    """Return each pixel's motion from `before` to `after`: height x width x 2, right and down. Ignores occlusion."""
    camera = before.renderer.camera
    forward, right, up = camera.compute_rays() * before.depth_m
    world = complex(before.x_m, before.y_m) + (forward + camera.ahead_m - 1j * right) * np.exp(1j * before.heading_rad)
    local = (world - complex(after.x_m, after.y_m)) * np.exp(-1j * after.heading_rad) - camera.ahead_m
    ray_to_pixel = np.linalg.inv(camera.compute_pixel_to_ray())
    column, row, depth_m = np.einsum("ij,jhw->ihw", ray_to_pixel, [local.real, -local.imag, up])
    flow_px = np.array([column, row]) / np.maximum(depth_m, 0.01) - np.indices(SHAPE[:2])[::-1]
    return np.ascontiguousarray(flow_px.transpose(1, 2, 0), np.float32)
