"""Maps a frame to a drive command, with a network or a user's callable."""

from collections.abc import Callable, Sequence
from pathlib import Path

from repair_racing import pilots
from repair_racing.core.drive_command import Command
from repair_racing.core.errors import UserError
from repair_racing.core.frames import Frame
from repair_racing.core.plugins import Plugin, PluginError, describe_value, is_callable_name
from repair_racing.inference.model import Model, find_model, list_model_names, read_onnx
from repair_racing.inference.runtime import Runtime
from repair_racing.perception.sample_frames import draw_sample_frames

ControllerSource = str | Path | Callable[[Frame], Sequence[float]]


class Controller:
    """`name` is a model's name, an ONNX file, a Donkey pilot, a callable or `package.module:name`.

    `myconfig` is the configuration file of a Donkey pilot, which by default is searched next to the pilot.
    """

    def __init__(
        self, name: ControllerSource, models: str | Path | None, runtime: Runtime, myconfig: str | Path | None = None
    ) -> None:
        self.plugin: Plugin | None = None
        self._converted_graph: bytes | None = None
        if callable(name) or is_callable_name(name):
            self.plugin = Plugin("controller", name if callable(name) else str(name))
            self(draw_sample_frames()[0])
            self.reset()
            return
        path = find_model(name, models)
        if path is None:
            choices = ", ".join(list_model_names("controller", models))
            raise UserError(
                f"unknown controller {str(name)!r}; choose from {choices}, "
                "or give a model file, a pilot file or package.module:name"
            )
        if path.suffix.lower() in pilots.SUFFIXES or path.is_dir():
            self._converted_graph = pilots.convert_pilot(path, myconfig)
        self._model = Model(path, "controller", runtime, self._converted_graph)

    @property
    def model(self) -> Model:
        """The network. Raises `UserError` if the controller is a callable."""
        if self.plugin:
            raise UserError(f"{self.plugin.label} is a Python callable, but this operation requires a model file")
        return self._model

    @property
    def graph(self) -> bytes:
        """The serialized ONNX model. Raises `UserError` if the controller is a callable."""
        return self._converted_graph or read_onnx(self.model.path)

    @property
    def metadata(self) -> dict[str, str]:
        return {} if self.plugin else self._model.metadata

    @property
    def provider(self) -> str:
        return "none" if self.plugin else self._model.provider

    def __call__(self, frame: Frame) -> Command:
        """Return the raw output, which may be out of range or not finite. Raises `PluginError` if a callable fails."""
        if not self.plugin:
            return Command(*self._model(frame).tolist())
        output = self.plugin(frame)
        try:
            steering, throttle = output
            return Command(steering.__float__(), throttle.__float__())  # float() would also parse a string
        except (AttributeError, TypeError, ValueError, RuntimeError, OverflowError):
            message = f"{self.plugin.label} returned {describe_value(output)}; expected (steering, throttle)"
            raise PluginError(message) from None

    def reset(self) -> None:
        if self.plugin:
            self.plugin.reset()
