"""The detector's model files, and their outputs for a single frame.

ONNX Runtime executes a whole graph whichever output is requested, so the map network is a second file that is
loaded and run on demand.
"""

import base64
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from repair_racing.core.errors import UserError
from repair_racing.core.file_io import expand_user_path
from repair_racing.core.frames import Frame, Map
from repair_racing.inference import Model, Runtime, find_model
from repair_racing.inference.model import SHIPPED_MODELS_DIRECTORY

CORRUPTION_TYPES = (
    "haze",
    "motion",
    "defocus",
    "dark",
    "overexposed",
    "noise",
    "rain",
    "fog",
    "snow",
    "occlusion",
    "covered",
    "unknown",
)
OUTPUTS = (*CORRUPTION_TYPES, "corrupted", "blindness")  # the first output's columns, each from 0 to 1
MAPPED_TYPES = CORRUPTION_TYPES[:3]
PLANES = (*MAPPED_TYPES, "other", "motion_mask")  # the channels of the map network's output
SCENE_OUTPUTS = ["no_road_logit", "features"]  # absent from format 1
EMBEDDING_SIZE = 32  # `features` is the embedding, followed by the pooled activations
SHIPPED_DETECTOR_PATH = SHIPPED_MODELS_DIRECTORY / "detector.onnx"


class DetectorOutput(NamedTuple):
    probabilities: dict[str, float]
    score: float
    blindness: float
    no_road_logit: float  # positive when the camera is rotated, points upward or has a wrong row stride
    features: NDArray[np.float32]  # the space in which the distance from the reference is measured


def find_detector(models: str | Path | None) -> Path:
    return find_model("detector", models) or SHIPPED_DETECTOR_PATH


def get_maps_path(detector_path: Path) -> Path:
    return detector_path.with_stem(f"{detector_path.stem}_maps")


class Detector:
    """Format 1 embeds its map network as base64 metadata, and takes SCENE_OUTPUTS from the shipped detector."""

    def __init__(self, path: Path, runtime: Runtime, models: str | Path | None = None) -> None:
        """The map network is looked up in `models`, or else beside `path`, and defaults to the shipped one."""
        self.model = Model(path, "detector", runtime)
        self._output_names = [output.name for output in self.model.session.get_outputs()]
        try:
            self.threshold = float(self.model.metadata["gate_threshold"])
        except (KeyError, ValueError) as error:
            raise UserError(f"{path} is not a detector: its metadata has no valid gate_threshold") from error
        columns = self.model.metadata.get("columns", " ".join(OUTPUTS))
        if columns.split() != list(OUTPUTS) or self.model.session.get_outputs()[0].shape[1:] != [len(OUTPUTS)]:
            raise UserError(f"{path} is not a detector: its first output must have the columns {' '.join(OUTPUTS)}")
        self.maps_path = get_maps_path(expand_user_path(models) / path.name if models else path)
        if not self.maps_path.exists():
            self.maps_path = get_maps_path(SHIPPED_DETECTOR_PATH)
        self._scene_model = None
        if self._output_names[1:] != SCENE_OUTPUTS:
            del self._output_names[1:]
            self._scene_model = Model(SHIPPED_DETECTOR_PATH, "detector", runtime)

    def __call__(self, frame: Frame) -> DetectorOutput:
        inputs = {"image": frame[None]}
        outputs = self.model.session.run(self._output_names, inputs)
        if self._scene_model:
            outputs += self._scene_model.session.run(SCENE_OUTPUTS, inputs)
        *probabilities, score, blindness = outputs[0][0].tolist()
        by_type = dict(zip(CORRUPTION_TYPES, probabilities, strict=True))
        return DetectorOutput(by_type, score, blindness, outputs[1].item(), outputs[2][0])

    def compute_planes(self, frame: Frame) -> dict[str, Map]:
        """Return the raw maps. Each is meaningful only if its corruption type is present."""
        planes: NDArray[np.float32] = self._maps_model.session.run(["maps"], {"image": frame[None]})[0][0]
        return dict(zip(PLANES, planes, strict=True))

    def read_embedded_graph(self) -> bytes | None:
        """Return the graph with both networks that a format-1 file holds."""
        encoded = self.model.metadata.get("whole_network")
        return base64.b64decode(encoded) if encoded else None

    @cached_property
    def _maps_model(self) -> Model:
        runtime = Runtime(provider="cpu")  # so that the first subscriber never waits for a TensorRT engine
        if graph := self.read_embedded_graph():
            return Model(self.model.path, "detector", runtime, graph)
        return Model(self.maps_path, "detector_maps", runtime)


class BlindnessMaps:
    """The per-pixel blindness of one frame, from 0 (clear) to 1 (blind). Nothing is computed until it is read."""

    def __init__(self, detector: Detector, frame: Frame, probabilities: dict[str, float]) -> None:
        self._detector = detector
        self._frame = frame
        self._probabilities = probabilities

    def compute_type_maps(self) -> dict[str, Map]:
        return {name: self._planes[name] * self._probabilities[name] for name in MAPPED_TYPES}

    def compute_fused_map(self) -> Map:
        other_probability = max(value for name, value in self._probabilities.items() if name not in MAPPED_TYPES)
        fused = np.max([*self.compute_type_maps().values(), self._planes["other"] * other_probability], axis=0)
        return cast(Map, fused.clip(self._probabilities["covered"], 1))

    @cached_property
    def _planes(self) -> dict[str, Map]:
        return self._detector.compute_planes(self._frame)
