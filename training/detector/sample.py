"""One training sample of the detector: a frame, its labels and its maps."""

import cv2
import numpy as np
from numpy.typing import NDArray

from repair_racing.core.frames import Frame, Map
from repair_racing.corruptions.blindness import FULL_SCALE_PX
from repair_racing.corruptions.synthesis import SceneSample
from repair_racing.perception.detector import MAPPED_TYPES, OUTPUTS, PLANES

# `corrupted` is decided without a reference. `shifted` means that the frame differs from clean frames of its domain.
LABELS = (*OUTPUTS, "no_road", "shifted")
IGNORED = float("nan")  # an ambiguous label, which the loss skips


class DetectorSample:
    """Corruptions are applied one after another, and each adds its labels."""

    def __init__(self, scene: SceneSample, rng: np.random.Generator, with_maps: bool = True) -> None:
        self.frame, self.depth_m, self.flow_px = scene
        self.rng = rng
        self.labels = dict.fromkeys(LABELS, 0.0)
        self._maps: dict[str, Map] = {}
        self._with_maps = with_maps

    def add_corruption(
        self, corruption_type: str, frame: Frame, blindness: float = 0.0, amount: Map | None = None
    ) -> None:
        """`blindness` is the unrecoverable fraction of the image. Without `amount`, the map is the relative change."""
        if self._with_maps:
            plane = corruption_type if corruption_type in MAPPED_TYPES else "other"
            amount = _measure_relative_change(self.frame, frame) if amount is None else amount
            self._maps[plane] = np.maximum(amount, self._maps.get(plane, 0))
        self.labels |= dict.fromkeys((corruption_type, "corrupted", "shifted"), 1.0)
        self.labels["blindness"] = min(max(self.labels["blindness"], blindness), 1.0)
        self.frame = frame

    def ignore_labels(self, *names: str) -> None:
        """Exclude from the loss those of `names` that are 0."""
        self.labels |= {name: IGNORED for name in names if not self.labels[name]}

    def clear_maps(self) -> None:
        self._maps.clear()

    def build_planes(self, size: tuple[int, int]) -> NDArray[np.float32]:
        """As in the paper, a corrupted frame does not constrain the maps of the types that it lacks."""
        planes = np.full((len(PLANES), *size), IGNORED if self._maps else 0, np.float32)
        for name, amount in self._maps.items():
            planes[PLANES.index(name)] = cv2.resize(amount, size[::-1], interpolation=cv2.INTER_AREA)
        planes[-1] = planes[PLANES.index("motion")] > 1 / FULL_SCALE_PX
        return planes


def _measure_relative_change(before: Frame, after: Frame) -> Map:
    change, level = (
        cv2.blur(cv2.cvtColor(combine(after, before), cv2.COLOR_RGB2GRAY), (7, 7)) for combine in (cv2.absdiff, cv2.max)
    )
    relative_change: Map = np.minimum(change / (level + np.float32(8)), 1)
    return relative_change
