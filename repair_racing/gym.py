"""Gymnasium support. Importing this module registers `RepairRacing-v0`. The wrappers take any image environment."""

import dataclasses
from pathlib import Path
from typing import Any, SupportsFloat, cast

import cv2
import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.utils import RecordConstructorArgs

from repair_racing.core.drive_command import PERIOD_S
from repair_racing.core.errors import UserError, check_choice
from repair_racing.core.frames import SHAPE, Frame, Map, convert_to_frame
from repair_racing.corruptions import Corruption, Weather
from repair_racing.perception.reference import ReferenceSource
from repair_racing.perception.repair_stage import RepairSource
from repair_racing.perception.upscaling import restore_resolution
from repair_racing.pipeline import PerceptionPipeline
from repair_racing.sim import Observation, Simulator, Theme, Track

ENVIRONMENT_ID = "RepairRacing-v0"
MAX_EPISODE_STEPS = 2000
CRASH_REWARD = -1.0
CHANNEL_COUNTS = (1, 3, 4)
SIZE_DEPENDENT_CORRUPTIONS = ("rain", "fog", "haze", "motion", "defocus")  # their parameters are in pixels

Info = dict[str, Any]


class CorruptionStream:
    """Applies a `Weather` to consecutive RGB images of any size."""

    def __init__(self, corruption: Corruption, severity: float, seed: int = 0) -> None:
        self._weather = Weather(corruption, severity, seed)
        self._index = 0

    @property
    def needs_depth(self) -> bool:
        return self._weather.needs_depth(self._index)

    def reset(self, seed: int | None) -> None:
        """Without `seed` the frame index continues, so that each episode gets new random draws."""
        if seed is not None:
            self._weather, self._index = dataclasses.replace(self._weather, seed=seed), 0
        self._weather.reset()

    def corrupt_image(self, image: Frame, depth_m: Map | None, info: Info) -> Frame:
        index, self._index = self._index, self._index + 1
        name = info["corruption"] = self._weather.get_name_at(index)
        is_size_dependent = name in SIZE_DEPENDENT_CORRUPTIONS and isinstance(self._weather.name, str)
        is_too_small = min(image.shape[:2]) < 2
        if image.shape == SHAPE or not (is_size_dependent or is_too_small or self._weather.needs_depth(index)):
            return self._weather.apply(image, index, depth_m)
        frame = convert_to_frame(image)
        corrupted = self._weather.apply(frame, index, depth_m)
        return image if corrupted is frame else restore_resolution(image, frame, corrupted)


class RepairRacingEnv(gymnasium.Env[Frame, np.ndarray]):
    """The embedded simulator. An action is (steering, throttle), and the reward is progress near the centerline."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": round(1 / PERIOD_S)}  # noqa: RUF012

    def __init__(
        self,
        track: str | Path | Track = "circuit",
        look: str | Theme | None = None,
        corruption: Corruption = "none",
        severity: float = 1.0,
        render_mode: str | None = None,
    ) -> None:
        if render_mode is not None:
            check_choice("render_mode", render_mode, self.metadata["render_modes"])
        self.render_mode = render_mode
        self.observation_space = spaces.Box(0, 255, SHAPE, np.uint8)
        self.action_space = spaces.Box(-1, 1, (2,), np.float32)
        self._track, self._look = track, look
        self._corruption = CorruptionStream(corruption, severity)
        self.simulator = Simulator(track, 0, look)
        self.state: Observation = self.simulator.reset()  # uncorrupted
        self._frame = self.state.frame

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Frame, Info]:
        """`seed` sets the scenery, sensor noise and corruption. `options` are arguments of `Simulator.place`."""
        super().reset(seed=seed)
        if seed is not None and seed != self.simulator.seed:
            self.simulator = Simulator(self._track, seed, self._look)
        self._corruption.reset(seed)
        self.state = self.simulator.reset()
        if options:
            for name in options:
                check_choice("reset option", name, ("s_m", "offset_m", "heading_rad", "speed_mps"))
            self.state = self.simulator.place(**{"s_m": 0.0, **options})
        return self._create_observation()

    def step(self, action: np.ndarray) -> tuple[Frame, float, bool, bool, Info]:
        if np.shape(action) != (2,):
            raise UserError(f"action must be (steering, throttle); got shape {np.shape(action)}")
        previous, self.state = self.state, self.simulator.step(float(action[0]), float(action[1]))
        centering = max(1 - abs(self.state.cte_m) / self.simulator.track.fence_m, 0)
        reward = CRASH_REWARD if self.state.crashed else (self.state.distance_m - previous.distance_m) * centering
        frame, info = self._create_observation()
        return frame, reward, self.state.crashed, False, info

    def render(self) -> Any:
        return self._frame.copy() if self.render_mode else None

    def _create_observation(self) -> tuple[Frame, Info]:
        names = ("cte_m", "speed_mps", "distance_m", "crashed", "x_m", "y_m", "heading_rad")
        info = {name: getattr(self.state, name) for name in names}
        depth_m = self.state.depth_m if self._corruption.needs_depth else None
        self._frame = self._corruption.corrupt_image(self.state.frame, depth_m, info)
        return self._frame, info


class ImageWrapper(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Transforms the observation's image as 8-bit RGB, and returns it in the environment's own layout and type."""

    def __init__(self, env: gymnasium.Env[Any, Any], key: str | None) -> None:
        super().__init__(env)
        space = env.observation_space
        if isinstance(space, spaces.Dict):
            image_keys = [name for name, subspace in space.items() if _is_image_space(subspace)]
            if key is None and len(image_keys) == 1:
                key = image_keys[0]
            if key is None or key not in image_keys:
                raise UserError(f"key={key!r} does not select an image of the observation; choose from {image_keys}")
            space = space[key]
        elif key is not None:
            raise UserError(f"key={key!r} requires a Dict observation space; got {space}")
        if not _is_image_space(space):
            raise UserError(
                f"the observation space {space} is not an image; expected height x width, with 1, 3 or 4 channels "
                "first or last, and values from 0 to 255 or from 0 to 1"
            )
        self._key, self._space = key, cast(spaces.Box, space)
        self._scale = 255 / float(self._space.high.max())
        self._has_channels_first = len(self._space.shape) == 3 and self._space.shape[2] not in CHANNEL_COUNTS

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._reset_state(seed)
        info = dict(info)
        return self._transform_observation(observation, info), info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, Info]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        info = dict(info)
        return self._transform_observation(observation, info), reward, terminated, truncated, info

    def _reset_state(self, seed: int | None) -> None:
        raise NotImplementedError

    def _transform_image(self, image: Frame, info: Info) -> Frame:
        """Return `image` itself to leave the observation unchanged."""
        raise NotImplementedError

    def _transform_observation(self, observation: Any, info: Info) -> Any:
        array = np.asarray(observation if self._key is None else observation[self._key])
        channels_last = np.atleast_3d(np.moveaxis(array, 0, -1) if self._has_channels_first else array)
        is_gray, levels = channels_last.shape[2] == 1, channels_last[..., :3]
        if array.dtype != np.uint8 or self._scale != 1:
            levels = np.rint(levels * self._scale).clip(0, 255).astype(np.uint8)
        image = np.ascontiguousarray(levels.repeat(3, axis=2) if is_gray else levels)
        transformed: np.ndarray = self._transform_image(image, info)
        if transformed is image:
            return observation
        if is_gray:
            transformed = cv2.cvtColor(transformed, cv2.COLOR_RGB2GRAY)[..., None]
        result = channels_last.astype(self._space.dtype)  # a copy, which keeps any alpha channel
        result[..., :3] = transformed if self._scale == 1 else transformed / self._scale
        result = np.ascontiguousarray(np.moveaxis(result, -1, 0) if self._has_channels_first else result)
        result = result.reshape(array.shape)
        return result if self._key is None else {**observation, self._key: result}


class CorruptObservation(ImageWrapper, RecordConstructorArgs):
    """Corrupts each image. After `reset(seed=...)` the draws are those of `Weather(corruption, severity, seed)`."""

    def __init__(
        self,
        env: gymnasium.Env[Any, Any],
        corruption: Corruption = "cycle",
        severity: float = 1.0,
        seed: int = 0,
        key: str | None = None,
    ) -> None:
        RecordConstructorArgs.__init__(
            self, corruption=corruption, severity=severity, seed=seed, key=key, _disable_deepcopy=True
        )
        ImageWrapper.__init__(self, env, key)
        self._corruption = CorruptionStream(corruption, severity, seed)

    def _reset_state(self, seed: int | None) -> None:
        self._corruption.reset(seed)

    def _transform_image(self, image: Frame, info: Info) -> Frame:
        base = self.env.unwrapped
        depth_m = base.state.depth_m if self._corruption.needs_depth and isinstance(base, RepairRacingEnv) else None
        return self._corruption.corrupt_image(image, depth_m, info)


class RepairObservation(ImageWrapper, RecordConstructorArgs):
    """Repairs the images that the detector flags, and passes the others unchanged. The arguments are `Pipeline`'s."""

    def __init__(
        self,
        env: gymnasium.Env[Any, Any],
        repair: RepairSource = "cyclegan",
        models: str | Path | None = None,
        gate: bool = True,
        reference: ReferenceSource = "auto",
        key: str | None = None,
    ) -> None:
        RecordConstructorArgs.__init__(
            self, repair=repair, models=models, gate=gate, reference=reference, key=key, _disable_deepcopy=True
        )
        ImageWrapper.__init__(self, env, key)
        self._pipeline = PerceptionPipeline(repair, models, gate, reference=reference)

    def _reset_state(self, seed: int | None) -> None:
        self._pipeline.reset()

    def _transform_image(self, image: Frame, info: Info) -> Frame:
        result, detection = self._pipeline.repair_image(image)
        if detection.repair_error:
            raise UserError(detection.repair_error)
        info.update(corrupted=detection.corrupted, repaired=detection.repaired, blind=detection.blind)
        if detection.reference_distance is not None:
            info["reference_distance"] = detection.reference_distance
        return result


def _is_image_space(space: spaces.Space[Any]) -> bool:
    if not isinstance(space, spaces.Box) or len(space.shape) not in (2, 3):
        return False
    has_channels = len(space.shape) == 2 or space.shape[0] in CHANNEL_COUNTS or space.shape[2] in CHANNEL_COUNTS
    is_unit_float = np.issubdtype(space.dtype, np.floating) and space.high.max() == 1
    return bool(has_channels and space.low.min() == 0 and (space.high.max() == 255 or is_unit_float))


gymnasium.register(ENVIRONMENT_ID, f"{__name__}:RepairRacingEnv", max_episode_steps=MAX_EPISODE_STEPS)
