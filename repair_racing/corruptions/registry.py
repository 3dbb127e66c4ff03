"""The corruptions by name, and `Weather`, which applies one to a stream of frames."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from repair_racing.core.drive_command import PERIOD_S
from repair_racing.core.errors import UserError
from repair_racing.core.frames import Frame, Map
from repair_racing.core.plugins import Plugin, is_callable_name
from repair_racing.corruptions import blindness, camera_faults, weather
from repair_racing.corruptions.blindness import ROOM_DEPTH_M, CorruptedFrame

# A built-in name, `package.module:name`, or a callable `(frame, rng, severity[, depth_m]) -> frame`.
Corruption = str | Callable[..., Frame]

IMAGE_CORRUPTIONS: dict[str, Callable[[Frame, np.random.Generator, float], Frame]] = {
    "dark": weather.darken,
    "salt_pepper": weather.add_salt_and_pepper,
    "rain": weather.add_rain,
    "fog": weather.add_fog,
    "snow": weather.add_snow,
    "overexposed": camera_faults.add_overexposure,
    "noise": camera_faults.add_noise,
    "occlusion": camera_faults.add_occlusion,
    "covered": camera_faults.cover_lens,
}
DEPTH_CORRUPTIONS: dict[str, Callable[[Frame, np.random.Generator, float, Map], CorruptedFrame]] = {
    "haze": blindness.apply_haze,
    "motion": blindness.apply_motion,
    "defocus": blindness.apply_defocus,
}

PAPER_CORRUPTIONS = ("dark", "salt_pepper", "rain", "fog", "snow")
CYCLE = (*PAPER_CORRUPTIONS, *DEPTH_CORRUPTIONS)
CORRUPTIONS = (*IMAGE_CORRUPTIONS, *DEPTH_CORRUPTIONS)
CORRUPTION_NAMES = ("none", *CORRUPTIONS, "cycle")
MAX_SEVERITY = 3.0
CLEAN_FRAME_COUNT, CORRUPTED_FRAME_COUNT = round(3.0 / PERIOD_S), round(4.0 / PERIOD_S)  # in each period of `cycle`


def check_severity(severity: float) -> None:
    if not 0 <= severity <= MAX_SEVERITY:
        raise UserError(f"severity must be from 0 to {MAX_SEVERITY:g}, not {severity}")


def check_corruption_name(name: str) -> None:
    """Raise UserError unless `name` is built in, or is a `package.module:name` that imports."""
    _load_plugin(name, CORRUPTION_NAMES)


class CorruptionPlugin(Plugin):
    """A user's corruption. It receives the depth map if its fourth parameter is named `depth_m`."""

    def __init__(self, corruption: Corruption) -> None:
        super().__init__("corruption", corruption)
        self.needs_depth = False
        with suppress(ValueError):  # an extension function may have no signature
            self.needs_depth = list(inspect.signature(self.function).parameters)[3:4] == ["depth_m"]

    def corrupt_frame(self, frame: Frame, rng: np.random.Generator, severity: float, depth_m: Map) -> Frame:
        return self.transform_frame(frame, rng, severity, *([depth_m.copy()] if self.needs_depth else []))


def _load_plugin(corruption: Corruption, built_in_names: tuple[str, ...]) -> CorruptionPlugin | None:
    """Return None for one of `built_in_names`."""
    if callable(corruption) or is_callable_name(corruption):
        return CorruptionPlugin(corruption)
    if corruption not in built_in_names:
        raise UserError(
            f"unknown corruption {corruption!r}; choose from {', '.join(built_in_names)}, or give package.module:name"
        )
    return None


def _apply_corruption(
    corruption: Corruption | CorruptionPlugin,
    frame: Frame,
    rng: np.random.Generator,
    severity: float,
    depth_m: Map | None,
) -> Frame:
    if corruption == "none" or severity == 0:
        return frame
    if depth_m is None:
        depth_m = ROOM_DEPTH_M
    if isinstance(corruption, CorruptionPlugin):
        return corruption.corrupt_frame(frame, rng, severity, depth_m)
    if corruption in IMAGE_CORRUPTIONS:
        return IMAGE_CORRUPTIONS[str(corruption)](frame, rng, severity)
    return DEPTH_CORRUPTIONS[str(corruption)](frame, rng, severity, depth_m).frame


def corrupt(
    name: Corruption, frame: Frame, rng: np.random.Generator, severity: float = 1.0, depth_m: Map | None = None
) -> Frame:
    """Return `frame` corrupted, without modifying it. The default `depth_m` is a flat floor that ends at a wall."""
    plugin = _load_plugin(name, ("none", *CORRUPTIONS))
    check_severity(severity)
    return _apply_corruption(plugin or name, frame, rng, severity, depth_m)


@dataclass(frozen=True)
class Weather:
    """A corruption whose random draws depend only on `seed` and the frame index, so that methods can be compared.

    A user's callable may hold state: keep one `Weather` for each stream, and call `reset` when the stream restarts.
    """

    name: Corruption
    severity: float = 1.0
    seed: int = 0
    _plugin: CorruptionPlugin | None = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_plugin", _load_plugin(self.name, CORRUPTION_NAMES))
        check_severity(self.severity)
        if self.seed < 0:
            raise UserError(f"seed must be 0 or more, not {self.seed}")

    def reset(self) -> None:
        """Call the `reset` method of a user's callable, if it has one."""
        if self._plugin:
            self._plugin.reset()

    def get_name_at(self, index: int) -> str:
        """Return the name of the corruption that frame `index` receives."""
        if not isinstance(self.name, str):
            return str(getattr(self.name, "__name__", type(self.name).__name__))
        if self.name != "cycle":
            return self.name
        period, offset = divmod(index, CLEAN_FRAME_COUNT + CORRUPTED_FRAME_COUNT)
        return "none" if offset < CLEAN_FRAME_COUNT else CYCLE[period % len(CYCLE)]

    def needs_depth(self, index: int) -> bool:
        return self._plugin.needs_depth if self._plugin else self.get_name_at(index) in DEPTH_CORRUPTIONS

    def apply(self, frame: Frame, index: int, depth_m: Map | None = None) -> Frame:
        corruption = self._plugin or self.get_name_at(index)
        if corruption == "none":
            return frame
        # An occlusion is on the lens, so it has the same position in every frame.
        rng = np.random.default_rng([self.seed, 0 if corruption == "occlusion" else index])
        return _apply_corruption(corruption, frame, rng, self.severity, depth_m)
