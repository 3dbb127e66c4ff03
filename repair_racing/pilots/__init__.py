"""Donkey pilots as ONNX controllers, with no TensorFlow and without running anything from the file."""

from pathlib import Path

from repair_racing.core.file_io import expand_user_path

SUFFIXES = (".h5", ".hdf5", ".keras", ".tflite")


def convert_pilot(path: str | Path, myconfig: str | Path | None = None) -> bytes:
    """Convert a linear or categorical pilot. A categorical one gains a second, differentiable output, `soft`.

    `myconfig` is the car's myconfig.py. Without it, one beside the pilot or above its `models` directory is used.
    """
    from repair_racing.pilots.convert import convert_file  # onnx is an extra

    return convert_file(expand_user_path(path), myconfig)
