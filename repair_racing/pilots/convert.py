"""Conversion of a pilot file and its car's settings to a serialized ONNX controller."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx

from repair_racing.core.errors import UserError
from repair_racing.core.frames import HEIGHT, WIDTH
from repair_racing.core.model_format import BASE_FORMAT_VERSION
from repair_racing.pilots.keras_reader import read_archive, read_h5
from repair_racing.pilots.myconfig import read_myconfig
from repair_racing.pilots.network import Network, UnsupportedPilotError
from repair_racing.pilots.onnx_builder import build_controller
from repair_racing.pilots.preprocessing import read_number, read_preprocessing
from repair_racing.pilots.tflite_reader import read_tflite

log = logging.getLogger(__name__)

MAX_BYTES = 256 * 2**20
FORMATS = "a .h5, .keras or .tflite pilot"


def convert_file(path: Path, config_path: str | Path | None) -> bytes:
    if path.is_dir():
        raise UserError(
            f"{path} is a directory, as a SavedModel is; give the .tflite file that donkeycar saves beside it"
        )
    if not path.is_file():
        raise UserError(f"the pilot {path} does not exist; check the path")
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is over {MAX_BYTES // 2**20} MB; give {FORMATS}")
    config_path = config_path or _find_config(path)
    config: Mapping[str, Any] = read_myconfig(config_path) if config_path else {}
    try:
        network = _read_network(path)
        preprocessing = read_preprocessing(config, network.shape)
        model, pilot_type = build_controller(
            network, preprocessing, read_number(config, "MODEL_CATEGORICAL_MAX_THROTTLE_RANGE")
        )
        onnx.checker.check_model(model, full_check=True)
    except UnsupportedPilotError as error:
        raise UserError(
            f"the pilot {path} {error}; give a linear or categorical one, as `donkey train --type linear` saves"
        ) from error
    except UserError:
        raise
    except Exception as error:  # corruption raises almost any error in h5py, zipfile and the flatbuffer accessors
        cause = " ".join(str(error).split())[:120]
        raise UserError(f"the pilot {path} is corrupt or truncated ({cause}); copy it again") from error
    steps = ", ".join(preprocessing.steps) or "none"
    if config_path:
        log.info("%s: transformations from %s: %s", path.name, config_path, steps)
    elif network.shape[0] < HEIGHT and network.shape[1] == WIDTH:
        log.warning("%s: no myconfig.py path, so frames are resized to fit; if it crops, give --myconfig", path.name)
    metadata = {
        "role": "controller",
        "format_version": str(BASE_FORMAT_VERSION),
        "command": f"repair-racing import-pilot {path.name}",
        "pilot": pilot_type,
        "pilot_input": " x ".join(map(str, network.shape)),
        "transformations": steps,
    }
    onnx.helper.set_model_props(model, metadata)
    return bytes(model.SerializeToString())


def _read_network(path: Path) -> Network:
    """Detect the format by content: older Keras writes HDF5 under the name `.keras` too."""
    content = path.read_bytes()
    if content.startswith(b"\x89HDF"):
        return read_h5(content)
    if content.startswith(b"PK") and path.suffix.lower() not in (".pt", ".pth", ".ckpt"):
        return read_archive(content)
    if content[4:8] == b"TFL3":
        return read_tflite(content)
    if content.startswith(b"version https://git-lfs"):
        raise UserError(f"{path} is a Git LFS pointer, not the pilot; run `git lfs pull`")
    raise UserError(f"{path} is not a Keras or TensorFlow Lite file; give {FORMATS}")


def _find_config(pilot: Path) -> Path | None:
    """A car's directory holds myconfig.py and models/."""
    pilot = pilot.absolute()
    directories = [pilot.parent, *(directory.parent for directory in pilot.parents if directory.name == "models")]
    return next((path for directory in directories if (path := directory / "myconfig.py").is_file()), None)
