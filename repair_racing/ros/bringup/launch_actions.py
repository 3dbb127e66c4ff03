"""Connects the `Node` actions of a launch file to the graph's resolved parameters."""

import atexit
import difflib
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from launch import Action, LaunchContext
from launch.actions import DeclareLaunchArgument, OpaqueFunction, SetEnvironmentVariable, Shutdown
from launch.conditions import IfCondition
from launch.substitutions import LaunchConfiguration

from repair_racing.core.errors import UserError
from repair_racing.ros.bringup.graph_config import Graph, get_argument_fields, resolve_graph_config
from repair_racing.ros.bringup.node_table import list_processes
from repair_racing.ros.bringup.parameter_file import Sections, read_parameter_file
from repair_racing.ros.common.node_main import EXIT_USER_ERROR
from repair_racing.ros.common.parameters import Values

RESPAWN_DELAY_S = 0.5
PREFIX = "repair_racing."  # of the launch configurations that hold resolved values
LAUNCH_SYSTEM_ARGUMENTS = ("launch-prefix", "launch-prefix-filter", "emulate_tty", "sigterm_timeout", "sigkill_timeout")


class LaunchGraph:
    """Put `declare_arguments()` first in a `GroupAction`, which keeps the defaults out of a parent launch file."""

    def __init__(self, node_names: Sequence[str], defaults: Values | None = None) -> None:
        self._node_names = node_names
        self._defaults = defaults or {}
        self._fields = get_argument_fields(node_names)
        self._processes = {
            process.name: process for composed in (False, True) for process in list_processes(node_names, composed)
        }

    def declare_arguments(self, *other_arguments: DeclareLaunchArgument) -> list[Action]:
        """Resolution precedes the declarations, since a given value overrides the parameter file and a default not."""
        declarations = list(other_arguments)
        for name, field in self._fields.items():
            default = self._defaults.get(name, field.default)
            text = str(default).lower() if isinstance(default, bool) else str(default)
            declarations.append(DeclareLaunchArgument(name, default_value=text, description=field.description))
        names = [declaration.name for declaration in declarations]
        return [OpaqueFunction(function=self._resolve, args=[names]), *declarations]

    def get_node_options(self, name: str) -> dict[str, Any]:
        """Return the keyword arguments of the `Node` action for a process of the node table, `gamepad` or `rviz`."""
        options = {
            "namespace": LaunchConfiguration(f"{PREFIX}namespace"),
            "condition": IfCondition(LaunchConfiguration(f"{PREFIX}{name}", default="false")),
            "output": "screen",
        }
        if name == "rviz":
            options |= {"arguments": ["-d", LaunchConfiguration(f"{PREFIX}layout")], "remappings": [("/tf", "tf")]}
        if process := self._processes.get(name):
            options |= {"arguments": list(process.arguments), "parameters": [LaunchConfiguration(f"{PREFIX}file")]}
            if process.essential:
                options |= {"respawn": True, "respawn_delay": RESPAWN_DELAY_S, "on_exit": _handle_exit}
        return options

    def _resolve(self, context: LaunchContext, argument_names: Sequence[str]) -> list[Action]:
        _validate_command_line(context, argument_names)
        configurations = context.launch_configurations
        arguments = {name: configurations[name] for name in self._fields if configurations.get(name)}
        arguments["namespace"] = _join_namespaces(configurations.get("ros_namespace"), arguments.get("namespace", ""))
        try:
            graph = resolve_graph_config(self._node_names, arguments, self._defaults, _get_parent_parameters(context))
        except ModuleNotFoundError as error:
            raise UserError(f"no module {error.name}; install it with `{sys.executable} -m pip install`") from error
        if (lock := graph.lock_namespace()) is None:
            raise UserError(f"another graph runs in the namespace {graph.namespace}; stop it, or add namespace:=car_2")
        lock.detach()  # held until the launch process exits
        directory = Path(tempfile.mkdtemp(prefix="repair_racing_"))
        atexit.register(shutil.rmtree, directory, ignore_errors=True)
        configurations[f"{PREFIX}namespace"] = graph.namespace
        configurations[f"{PREFIX}layout"] = str(graph.rviz_layout_path)
        configurations[f"{PREFIX}file"] = str(graph.write_parameter_file(directory))
        configurations.update({f"{PREFIX}{name}": "true" for name in _list_enabled_processes(graph)})
        return [SetEnvironmentVariable(*item) for item in graph.get_environment(directory).items()]


def _list_enabled_processes(graph: Graph) -> list[str]:
    other_processes = {"rviz": graph.config.rviz, "gamepad": graph.parameters.get("actuator", {}).get("gamepad")}
    return [process.name for process in graph.list_processes()] + [name for name, on in other_processes.items() if on]


def _join_namespaces(parent: str | None, namespace: str) -> str:
    """A parent that pushes its own `namespace` argument, as Nav2's launch files do, does not get it twice."""
    if not parent or namespace.startswith("/"):
        return namespace
    return parent if parent.endswith(f"/{namespace}") else f"{parent.rstrip('/')}/{namespace}"


def _get_parent_parameters(context: LaunchContext) -> Sections:
    """launch_ros stores each `SetParameter` as a tuple, and each `SetParametersFromFile` as a path."""
    sections: dict[str, dict[str, Any]] = {}
    for entry in context.launch_configurations.get("global_params", ()):
        new_sections = {"/**": dict([entry])} if isinstance(entry, tuple) else read_parameter_file(Path(entry))
        for pattern, values in new_sections.items():
            sections.setdefault(pattern, {}).update(values)
    return sections


def _validate_command_line(context: LaunchContext, argument_names: Sequence[str]) -> None:
    """`ros2 launch` ignores unknown arguments. If another file includes this one, they may be that file's."""
    root_entities = getattr(getattr(context.locals.event, "launch_description", None), "entities", ())
    root_paths = [
        entity.launch_description_source.location
        for entity in root_entities
        if hasattr(entity, "launch_description_source")
    ]
    if Path(context.locals.current_launch_file_path).resolve() not in [Path(path).resolve() for path in root_paths]:
        return
    for argument in context.argv:
        name = argument.partition(":=")[0]
        if name not in (*argument_names, *LAUNCH_SYSTEM_ARGUMENTS):
            hint = "".join(f"did you mean {match}? " for match in difflib.get_close_matches(name, argument_names, 1))
            raise UserError(f"unknown argument {name!r}; {hint}--show-args lists them all")


def _handle_exit(event: Any, context: LaunchContext) -> Shutdown | None:
    """A node that crashed is respawned. One that finished, or rejected its parameters, ends the launch."""
    if context.is_shutdown:
        return None
    if event.returncode == EXIT_USER_ERROR:
        raise UserError(f"{event.process_name} exited with status {EXIT_USER_ERROR}, after the error above")
    return Shutdown(reason=f"{event.process_name} finished") if event.returncode == 0 else None
