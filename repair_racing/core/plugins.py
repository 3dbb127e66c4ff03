"""A user's Python callable as a corruption, repairer or controller."""

import pkgutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from repair_racing.core.errors import UserError


class PluginError(UserError):
    """A user's callable raised an exception or returned an invalid value."""


def is_callable_name(name: object) -> bool:
    """Return whether `name` has the form `package.module:name`."""
    if not isinstance(name, str) or name.count(":") != 1:
        return False
    module, attribute = name.split(":")
    return bool(module and attribute) and "/" not in name and not attribute.endswith((".onnx", ".h5", ".tflite"))


def load_callable(name: str) -> Callable[..., Any]:
    """Import `package.module:name`, searching the working directory last. A class is instantiated without arguments."""
    if (directory := str(Path.cwd())) not in sys.path:
        sys.path.append(directory)
    try:
        target = pkgutil.resolve_name(name)
        function: Callable[..., Any] = target() if isinstance(target, type) else target
    except (Exception, SystemExit) as error:  # importing runs arbitrary user code
        raise PluginError(f"cannot load {name!r} as package.module:name: {format_exception(error)}") from error
    if not callable(function):
        raise PluginError(f"{name!r} is not callable: it is {describe_value(function)}")
    return function


def format_exception(error: BaseException) -> str:
    """Return the type and message of `error` on one line."""
    return " ".join(f"{type(error).__name__}: {error}".split()).removesuffix(":")


def describe_value(value: object) -> str:
    """Return a short one-line description of `value` for an error message."""
    if isinstance(value, np.ndarray):
        return f"a {value.dtype} array of shape {value.shape}"
    text = " ".join(repr(value).split())
    return text if len(text) <= 60 else f"a {type(value).__name__}"


class Plugin:
    """Wraps a callable, given as an object or by name, so that each failure is a one-line `PluginError`.

    The callable receives a copy of the frame, so it may modify its argument.
    """

    def __init__(self, role: str, source: str | Callable[..., Any]) -> None:
        self.function = load_callable(source) if isinstance(source, str) else source
        name = source if isinstance(source, str) else getattr(source, "__name__", type(source).__name__)
        self.label = f"{role} {name!r}"

    def __call__(self, frame: np.ndarray, *arguments: Any) -> Any:
        return self._call(self.label, self.function, frame.copy(), *arguments)

    def transform_frame(self, frame: np.ndarray, *arguments: Any) -> np.ndarray:
        """Call the plugin, and check that it returns an array with the shape and dtype of `frame`."""
        result = self(frame, *arguments)
        if not isinstance(result, np.ndarray) or (result.shape, result.dtype) != (frame.shape, frame.dtype):
            raise PluginError(f"{self.label} returned {describe_value(result)}; expected {describe_value(frame)}")
        return result.copy()  # the callable may reuse its buffer

    def reset(self) -> None:
        """Call the callable's `reset` method, if it has one."""
        if reset := getattr(self.function, "reset", None):
            self._call(f"reset() of {self.label}", reset)

    @staticmethod
    def _call(label: str, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except (Exception, SystemExit) as error:
            raise PluginError(f"{label} raised {format_exception(error)}") from error
