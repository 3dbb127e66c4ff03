"""Finding a model file, checking it against its role, and running it."""

from contextlib import suppress
from importlib import resources
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from repair_racing.core.errors import UserError
from repair_racing.core.file_io import expand_user_path
from repair_racing.core.frames import SHAPE, Frame
from repair_racing.inference.runtime import Runtime

Role = Literal["detector", "detector_maps", "repairer", "controller"]

FORMAT_VERSION = 2  # every earlier version is read too
SHIPPED_MODELS_DIRECTORY = Path(str(resources.files("repair_racing.models")))
IMAGE = ("tensor(uint8)", [1, *SHAPE])
EXTERNAL_DATA_KEY = b"\n\x08location"  # as protobuf encodes it in a tensor's `external_data`
FIRST_OUTPUT = {"repairer": IMAGE, "controller": ("tensor(float)", [1, 2])}


def list_model_names(role: Role, models: str | Path | None = None) -> list[str]:
    """Return the names that can fill `role`, for messages that list the choices."""
    paths = [*SHIPPED_MODELS_DIRECTORY.glob("*.onnx"), *(expand_user_path(models).glob("*.onnx") if models else ())]
    names = set()
    for path in paths:
        with suppress(UserError):
            names.add(Model(path, role, Runtime(provider="cpu")).path.stem)
    return sorted(names)


def find_model(name: str | Path, models: str | Path | None = None) -> Path | None:
    """Return the file that `name` refers to: a path, or a name in the user's directory, or a shipped name."""
    directories = [SHIPPED_MODELS_DIRECTORY]
    if models:
        directories.insert(0, expand_user_path(models))
        if not any(directories[0].glob("*.onnx")):
            raise UserError(f"no .onnx file in {models}; give a directory written by `fit` or `train`")
    if Path(name).suffix or Path(name).name != str(name):
        return expand_user_path(name)
    return next((path for directory in directories if (path := directory / f"{name}.onnx").exists()), None)


def read_onnx(path: Path) -> bytes:
    """Return a self-contained graph: weights in external data files, as torch exports them, are embedded."""
    graph = path.read_bytes()
    if EXTERNAL_DATA_KEY not in graph:
        return graph
    import onnx

    return bytes(onnx.load(path).SerializeToString())


class Model:
    """A warm ONNX Runtime session whose file has been checked against `role`."""

    def __init__(self, path: Path, role: Role, runtime: Runtime, graph: bytes | None = None) -> None:
        """`graph` is the file's content in ONNX form, where the file itself has another format."""
        if not path.is_file():
            raise UserError(f"the {role} {path} does not exist; check the path")
        self.path = path
        try:
            self.session = runtime.create_session(graph or read_onnx(path))
        except (UserError, ModuleNotFoundError):
            raise
        except Exception as error:  # ONNX Runtime's errors share no narrower base class
            cause = " ".join(str(error).rpartition(" : ")[2].split())
            raise UserError(f"{path} is not a valid ONNX model ({cause}); copy or export it again") from error
        self.metadata: dict[str, str] = self.session.get_modelmeta().custom_metadata_map
        self._validate_role(role)
        self._output_names = [self.session.get_outputs()[0].name]
        self(np.zeros(SHAPE, np.uint8))

    def __call__(self, frame: Frame) -> NDArray[Any]:
        """The first output, without its batch axis."""
        output: NDArray[Any] = self.session.run(self._output_names, {"image": frame[None]})[0][0]
        return output

    @property
    def provider(self) -> str:
        return str(self.session.get_providers()[0])

    def _validate_role(self, role: Role) -> None:
        """Files from other tools have no metadata, and are validated by their input and output alone."""
        declared_role = self.metadata.get("role", role)
        if declared_role != role:
            raise UserError(f"{self.path} is a {declared_role}, not a {role}; give a {role} model")
        version = self.metadata.get("format_version", str(FORMAT_VERSION))
        if version not in map(str, range(1, FORMAT_VERSION + 1)):
            raise UserError(f"{self.path} has model format {version}, not {FORMAT_VERSION}; upgrade repair_racing")
        inputs = {port.name: _get_signature(port) for port in self.session.get_inputs()}
        if inputs != {"image": IMAGE}:
            raise UserError(f"{self.path} is not a {role}: its one input must be `image`, uint8 {IMAGE[1]}")
        expected = FIRST_OUTPUT.get(role)
        if expected and _get_signature(self.session.get_outputs()[0]) != expected:
            raise UserError(f"{self.path} is not a {role}: its first output must be {expected[0]} {expected[1]}")


def _get_signature(port: Any) -> tuple[str, list[int]]:
    """Return an input's or output's type and shape, with a free batch axis read as 1."""
    return port.type, [size if isinstance(size, int) else 1 for size in port.shape]
