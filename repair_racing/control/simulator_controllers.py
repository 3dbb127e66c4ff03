"""Recognizes the controllers that were trained in the simulator, which must not drive a real car."""

from pathlib import Path

import numpy as np

from repair_racing.core.errors import UserError
from repair_racing.core.frames import SHAPE
from repair_racing.core.plugins import is_callable_name
from repair_racing.inference.model import SHIPPED_MODELS_DIRECTORY, Model, find_model
from repair_racing.inference.runtime import Runtime

SHIPPED_CONTROLLERS = ("plain", "robust")
EMBEDDED_SIMULATOR = "embedded simulator"  # its entry in a model's `data` metadata
UNITY_PREFIX = "unity_"  # of the public recordings of the Donkey simulator
PROBE_COUNT = 3
OUTPUT_TOLERANCE = 1e-5


def is_simulator_controller(name: str | Path, models: str | Path | None = None) -> bool:
    """Return whether the model was trained on simulator data only, or computes what a shipped controller does.

    Its file name and directory are irrelevant: `fit` saves the owner's pilot as plain.onnx.
    """
    path = None if is_callable_name(name) else find_model(name, models)
    if path is None or path.suffix.lower() != ".onnx":
        return False
    shipped_paths = [SHIPPED_MODELS_DIRECTORY / f"{shipped}.onnx" for shipped in SHIPPED_CONTROLLERS]
    if path.resolve() in map(Path.resolve, shipped_paths):
        return True
    runtime = Runtime(provider="cpu")
    model = Model(path, "controller", runtime)
    datasets = model.metadata.get("data", "").split(", ")
    real_datasets = [dataset for dataset in datasets if not dataset.startswith((EMBEDDED_SIMULATOR, UNITY_PREFIX))]
    if not real_datasets and any(dataset.startswith(EMBEDDED_SIMULATOR) for dataset in datasets):
        return True
    outputs = _compute_probe_outputs(model)
    return any(
        np.allclose(outputs, _compute_probe_outputs(Model(shipped, "controller", runtime)), 0, OUTPUT_TOLERANCE)
        for shipped in shipped_paths
    )


def reject_simulator_controller(name: str, models: str) -> None:
    if is_simulator_controller(name, models):
        raise UserError(
            f"controller={name!r} is {find_model(name, models)}, which was trained in the simulator; give your own "
            "car's pilot as controller:=FILE, or the directory that `fit` wrote for it as models:=DIR"
        )


def _compute_probe_outputs(model: Model) -> np.ndarray:
    frames = np.random.default_rng(0).integers(0, 256, (PROBE_COUNT, *SHAPE), np.uint8)
    return np.stack([model(frame) for frame in frames])
