"""Finished closed-loop runs on disk, keyed by a hash of everything that determines their outcome."""

import zipfile
from pathlib import Path

import cv2
import numpy as np
import onnxruntime

from repair_racing.core.file_io import expand_user_path, write_atomically
from repair_racing.core.plugins import is_callable_name
from repair_racing.evaluation.closed_loop.config import SIMULATOR_REFERENCE, ClosedLoopConfig
from repair_racing.evaluation.closed_loop.episode import EpisodeResult, EpisodeSpec
from repair_racing.evaluation.fingerprint import hash_package
from repair_racing.evaluation.inputs import Inputs, hash_contents, hash_reference
from repair_racing.inference.model import find_model, read_onnx
from repair_racing.perception.repair_stage import BUILT_IN_REPAIRERS
from repair_racing.sim.tracks.layouts import TRACKS

# These choose which runs a sweep has and where they run. Every other field is part of each run's key.
SWEEP_FIELDS = {"controllers", "repairs", "corruptions", "severities", "levels", "tracks", "seeds", "out"}
EXECUTION_FIELDS = {"jobs", "backend", "scheduler"}
HASHED_BY_CONTENT = {"models", "reference"}


class EpisodeCache:
    """A run with a user's callable is never cached: no hash can cover the files and state that the callable reads."""

    def __init__(self, inputs: Inputs, config: ClosedLoopConfig) -> None:
        self._directory = config.out / "runs"
        self._common_key = (
            config.model_dump(exclude=SWEEP_FIELDS | EXECUTION_FIELDS | HASHED_BY_CONTENT),
            config.reference == SIMULATOR_REFERENCE,
            hash_package(),
            [library.__version__ for library in (cv2, np, onnxruntime)],
            _hash_models(inputs.models, "detector*.onnx"),
        )
        # A pilot's graph includes the crop from its myconfig.py, which the pilot's own file does not.
        self._controller_keys = {
            name: (hash_contents([inputs.load_controller(name).graph]), hash_reference(reference))
            for name, reference in inputs.references.items()
            if not is_callable_name(name)
        }
        self._repair_keys = {
            name: _hash_repairer(name, inputs.models) for name in inputs.repairs if not is_callable_name(name)
        }
        self._track_keys = {
            name: hash_contents([] if name in TRACKS else [expand_user_path(name).read_bytes()])
            for name in inputs.tracks
        }

    def load(self, spec: EpisodeSpec) -> EpisodeResult | None:
        if not (path := self._get_path(spec)):
            return None
        try:
            with path.open("rb") as file, np.load(file) as saved:
                return EpisodeResult(saved["trace"], saved["frames"], saved["centerline"], float(saved["width_m"]))
        except (FileNotFoundError, EOFError, ValueError, zipfile.BadZipFile):  # a damaged entry is a cache miss
            return None

    def save(self, spec: EpisodeSpec, episode: EpisodeResult) -> None:
        if path := self._get_path(spec):
            with write_atomically(path) as temporary_path:
                np.savez(temporary_path, **vars(episode))

    def _get_path(self, spec: EpisodeSpec) -> Path | None:
        if any(map(is_callable_name, (spec.controller, spec.repair, spec.condition.corruption))):
            return None
        keys = (self._controller_keys[spec.controller], self._repair_keys[spec.repair], self._track_keys[spec.track])
        return self._directory / f"{hash_contents([repr((spec, keys, self._common_key)).encode()])[:24]}.npz"


def _hash_repairer(name: str, models: Path | None) -> str:
    if name in BUILT_IN_REPAIRERS:
        return "" if name == "none" else _hash_models(models, "*.onnx")  # `ensemble` reads every model
    path = find_model(name, models)
    return hash_contents([read_onnx(path)] if path else [])


def _hash_models(models: Path | None, pattern: str) -> str:
    paths = sorted(models.glob(pattern)) if models else []
    return hash_contents(content for path in paths for content in (bytes(Path(path.name)), read_onnx(path)))
