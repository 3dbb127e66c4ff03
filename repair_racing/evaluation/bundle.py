"""Copies the files of an evaluation to a worker that shares no file system with the client."""

import importlib
import socket
import sys
import sysconfig
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from repair_racing.core.errors import UserError
from repair_racing.core.file_io import expand_user_path
from repair_racing.core.plugins import is_callable_name
from repair_racing.evaluation.fingerprint import hash_package
from repair_racing.evaluation.inputs import Inputs
from repair_racing.inference.model import find_model, read_onnx
from repair_racing.perception.repair_stage import BUILT_IN_REPAIRERS
from repair_racing.sim.tracks.layouts import TRACKS


@dataclass(frozen=True)
class Bundle:
    inputs: Inputs  # `models` and `locations` are relative, like the keys of `files`
    files: dict[str, bytes]
    module_names: tuple[str, ...]  # the user's modules, whose sources are in `files` under code/
    package_hash: str


def create_bundle(inputs: Inputs) -> Bundle:
    """A Donkey pilot is sent as its converted graph, which includes the settings from its myconfig.py."""
    contents = {
        (name, ".onnx"): inputs.load_controller(name).graph for name in inputs.references if not is_callable_name(name)
    }
    for name in inputs.repairs:
        if not is_callable_name(name) and name not in BUILT_IN_REPAIRERS and (path := find_model(name, inputs.models)):
            contents[name, ".onnx"] = read_onnx(path)
    for name in inputs.tracks:
        if name not in TRACKS:
            contents[name, ".csv"] = expand_user_path(name).read_bytes()
    locations = {name: f"{index}{suffix}" for index, (name, suffix) in enumerate(contents)}
    files = {locations[name]: content for (name, _), content in contents.items()}
    if inputs.models:
        files |= {f"models/{path.name}": read_onnx(path) for path in inputs.models.glob("*.onnx")}
    modules = _find_user_modules(inputs.callable_names)
    files |= {f"code/{relative_path}": path.read_bytes() for relative_path, path in modules.values()}
    relative_inputs = replace(inputs, models=inputs.models and Path("models"), locations=locations)
    return Bundle(relative_inputs, files, tuple(modules), hash_package())


class UnpackedBundle:
    """The files are deleted with this object."""

    def __init__(self, bundle: Bundle) -> None:
        if hash_package() != bundle.package_hash:
            raise UserError(
                f"the Dask worker on {socket.gethostname()} has another version of repair_racing or of its shipped "
                "models than the client; install the same one, and restart the worker"
            )
        self._temporary_directory = tempfile.TemporaryDirectory(prefix="repair-racing-")
        directory = Path(self._temporary_directory.name)
        for relative_path, content in bundle.files.items():
            (directory / relative_path).parent.mkdir(parents=True, exist_ok=True)
            (directory / relative_path).write_bytes(content)
        self.code_directory = str(directory / "code")
        self._packages = {name.partition(".")[0] for name in bundle.module_names}
        self.inputs = replace(
            bundle.inputs,
            models=bundle.inputs.models and directory / bundle.inputs.models,
            locations={name: str(directory / path) for name, path in bundle.inputs.locations.items()},
        )

    def unload_user_modules(self) -> None:
        """A worker outlives an evaluation, so it may have imported an earlier version of these modules."""
        for name in [name for name in sys.modules if name.partition(".")[0] in self._packages]:
            del sys.modules[name]
        importlib.invalidate_caches()


def _find_user_modules(callable_names: list[str]) -> dict[str, tuple[str, Path]]:
    """Return the relative and absolute path of each loaded module that shares its import root with a callable.

    Installed libraries are excluded: the workers need their own installation of those.
    """
    modules = {}
    for name, module in list(sys.modules.items()):
        path = Path(getattr(module, "__dict__", {}).get("__file__") or "")
        relative_path = name.replace(".", "/") + ("/__init__.py" if path.name == "__init__.py" else ".py")
        if path.as_posix().endswith(f"/{relative_path}") and name.partition(".")[0] != "repair_racing":
            modules[name] = (path.as_posix().removesuffix(f"/{relative_path}"), relative_path, path)
    module_names = {name.partition(":")[0] for name in callable_names}
    roots = {modules[name][0] for name in module_names & set(modules)}
    roots = {root for root in roots if not root.endswith(("site-packages", "dist-packages"))}
    roots.discard(sysconfig.get_path("stdlib"))
    return {name: (relative_path, path) for name, (root, relative_path, path) in modules.items() if root in roots}
