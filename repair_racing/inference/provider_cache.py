"""The provider that `repair-racing bench` selected for each model on this machine, and the engine cache."""

import hashlib
import os
from pathlib import Path
from typing import NamedTuple

import onnxruntime as ort

from repair_racing.core.errors import UserError
from repair_racing.core.file_io import write_text


class Tuning(NamedTuple):
    provider: str = "cpu"
    precision: str = "fp32"

    def __str__(self) -> str:
        return self.provider if self.precision == "fp32" else f"{self.provider}-{self.precision}"


TUNINGS = {
    str(tuning): tuning
    for tuning in (Tuning(), Tuning("cpu", "int8"), Tuning("cuda"), Tuning("tensorrt"), Tuning("tensorrt", "fp16"))
}


def load_tuning(graph: bytes) -> Tuning:
    if not _get_cache_directory().is_dir() or not (path := _get_model_directory(graph) / "fastest").is_file():
        return Tuning()
    name = path.read_text(encoding="utf-8", errors="replace").strip()
    if name not in TUNINGS:
        raise UserError(f"{path} names no provider; run `repair-racing bench` again, or delete it")
    return TUNINGS[name]


def save_tuning(graph: bytes, tuning: Tuning) -> None:
    write_text(_get_model_directory(graph) / "fastest", f"{tuning}\n")


def get_engine_directory(graph: bytes, tuning: Tuning) -> Path:
    return _get_model_directory(graph) / str(tuning)


def get_quantized_path(graph: bytes) -> Path:
    return get_engine_directory(graph, TUNINGS["cpu-int8"]) / "model.onnx"


def _get_model_directory(graph: bytes) -> Path:
    """Named by content, so that a retrained model inherits neither an engine nor a precision."""
    return _get_cache_directory() / hashlib.sha256(graph).hexdigest()[:16]


def _get_cache_directory() -> Path:
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return root / "repair_racing" / f"onnxruntime-{ort.__version__}"
