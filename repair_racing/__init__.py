"""Keeps a camera-driven Donkey car on its line when the image goes bad."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from repair_racing.pipeline import Pipeline

__all__ = ["Pipeline"]


def __getattr__(name: str) -> object:
    # Imported on first use, so that `--help` and the failsafe process start without OpenCV or ONNX Runtime.
    if name == "Pipeline":
        from repair_racing.pipeline import Pipeline

        return Pipeline
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
