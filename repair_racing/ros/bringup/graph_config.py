"""Resolves and validates the parameters of a graph, for the launch files and for `repair-racing race`."""

import difflib
import json
import logging
import os
import re
import shutil
import socket
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic.fields import FieldInfo

from repair_racing.control.simulator_controllers import reject_simulator_controller
from repair_racing.core.errors import UserError, check_choice
from repair_racing.core.file_io import expand_user_path, write_text
from repair_racing.ros.adapters.frame_sources import (
    CameraSource,
    DonkeySource,
    ReplaySource,
    TopicSource,
    get_source_type,
)
from repair_racing.ros.bringup.car_defaults import find_joy_node
from repair_racing.ros.bringup.node_table import CAR_NODES, ProcessSpec, list_processes, load_node_type
from repair_racing.ros.bringup.parameter_file import Sections, matches_node, merge_values, read_parameter_file
from repair_racing.ros.common import environment
from repair_racing.ros.common.node_config import GraphConfig
from repair_racing.ros.common.parameters import Values, build_config, convert_value

NAMESPACE_PATTERN = re.compile(r"/|(/[A-Za-z_][A-Za-z0-9_]*)+")
MAX_NAMESPACE_LENGTH = 190  # a topic's name has at most 247 characters
# `ros2 param dump` writes these for every node. `lan` is a launch argument only, so that no file opens the network.
BUILT_IN_PARAMETERS = {"use_sim_time", "qos_overrides", "start_type_description_service", "lan"}
# Other packages' nodes also use these names, so they do not show that a section is meant for this graph.
GENERIC_NAMES = {"host", "port", "device", "rate_hz", "source", "output", "threshold", "threads", "seed", "reference"}
GENERIC_NAMES |= {"i2c_bus", "i2c_address", "controller", "record", "wheelbase_m", "max_throttle"}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Graph:
    config: GraphConfig
    parameters: dict[str, dict[str, Any]]  # the validated parameters of every node to start

    @property
    def namespace(self) -> str:
        return "/" + self.config.namespace.strip("/")

    @property
    def rviz_layout_path(self) -> Path:
        """Only a simulator publishes the transforms and markers of race.rviz."""
        camera = self.parameters.get("camera")
        is_simulated = camera is not None and issubclass(get_source_type(camera["source"]), DonkeySource)
        return environment.CONFIG_DIRECTORY / ("race.rviz" if is_simulated else "images.rviz")

    def list_processes(self) -> list[ProcessSpec]:
        return list_processes(list(self.parameters), self.config.composed)

    def get_environment(self, runtime_directory: Path) -> dict[str, str]:
        """Return the variables to add for children of the calling process, which then exit with it."""
        return environment.get_node_environment(self.config.lan) | {
            environment.LAUNCHER_PID_VARIABLE: str(os.getpid()),
            environment.STATE_DIRECTORY_VARIABLE: str(runtime_directory),
        }

    def write_parameter_file(self, runtime_directory: Path) -> Path:
        """Write the file that the nodes read. JSON is valid YAML, and its quotes keep a string such as "1" a string."""
        path = runtime_directory / "parameters.yaml"
        document = {
            f"/**/{name}": {"ros__parameters": {**values, "lan": self.config.lan}}
            for name, values in self.parameters.items()
        }
        write_text(path, json.dumps(document, indent=2, ensure_ascii=False))
        return path

    def validate_output_path(self, path: str | Path) -> None:
        """Reject a path that would overwrite, or write into, the recording that is played."""
        source = self.parameters["camera"]["source"]
        is_inside = expand_user_path(path).resolve().is_relative_to(expand_user_path(source).resolve())
        if is_inside and get_source_type(source) is ReplaySource:
            raise UserError(f"{path} would alter the recording {source}; give a path outside it")

    def lock_namespace(self) -> socket.socket | None:
        """Reserve the namespace on this host until the socket closes. Return None if another graph holds it."""
        lock_name = zlib.crc32(f"{environment.get_domain_id()}{self.namespace}".encode())
        lock = socket.socket(socket.AF_UNIX)
        try:
            lock.bind(f"\0repair_racing/{lock_name}")  # an abstract address leaves no file
        except OSError:
            lock.close()
            return None
        return lock


def get_parameter_fields(node_names: Sequence[str]) -> dict[str, FieldInfo]:
    return {key: field for name in node_names for key, field in load_node_type(name).config_type.model_fields.items()}


def get_argument_fields(node_names: Sequence[str]) -> dict[str, FieldInfo]:
    """Return the arguments of a graph of these nodes. An argument reaches every node that has such a parameter."""
    return GraphConfig.model_fields | get_parameter_fields(node_names)


def resolve_graph_config(
    node_names: Sequence[str], arguments: Values, defaults: Values | None = None, inherited: Sections | None = None
) -> Graph:
    """Validate everything that can be validated before a node starts.

    Precedence rises from `defaults` to the parameter file, a parent launch file's parameters (`inherited`) and
    `arguments`.
    """
    for name in arguments:
        check_choice("argument", name, get_argument_fields(node_names))
    defaults = defaults or {}
    graph = Graph(build_config(GraphConfig, {**defaults, **arguments}), {})
    _validate_environment(graph)
    sections = read_parameter_file(expand_user_path(graph.config.params_file)) if graph.config.params_file else {}
    _validate_sections(sections, graph.namespace, node_names)
    sections = dict(sections)
    for name, values in merge_values(node_names, graph.namespace, {}, inherited or {}, {}).items():
        pattern = f"{graph.namespace.rstrip('/')}/{name}"
        sections[pattern] = {
            **sections.pop(pattern, {}),
            **{key: value for key, value in values.items() if value != ""},
        }

    configs = {}
    for name, values in merge_values(node_names, graph.namespace, defaults, sections, arguments).items():
        config = load_node_type(name).build_config(values)
        if name != "recorder" or config.record:
            configs[name] = config
            graph.parameters[name] = dict(config) | _select_built_in_parameters(values)
    if "actuator" in configs:
        _validate_real_car(configs, arguments)
    with _suppress_info_logs():  # the nodes log the same messages
        for name, config in configs.items():
            load_node_type(name).validate_config(config)
    if "recorder" in configs:
        graph.validate_output_path(configs["recorder"].record)
        if "actuator" not in configs and not issubclass(get_source_type(configs["camera"].source), DonkeySource):
            graph.parameters["recorder"]["record_applied"] = False
    return graph


@contextmanager
def _suppress_info_logs() -> Iterator[None]:
    logging.disable(logging.INFO)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)


def _select_built_in_parameters(values: Values) -> dict[str, Any]:
    types = {name: int if name.endswith(".depth") else str for name in values if name.startswith("qos_overrides.")}
    return {
        name: convert_value(name, value_type, values[name])
        for name, value_type in {**types, "use_sim_time": bool}.items()
        if name in values
    }


def _validate_real_car(configs: dict[str, Any], arguments: Values) -> None:
    """A parameter file that was written for the simulator must not make a real car follow it."""
    source, controller, actuator = configs["camera"].source, configs["controller"], configs["actuator"]
    if "source" not in arguments and get_source_type(source) not in (CameraSource, TopicSource):
        raise UserError(f"the parameter file's source {source} is not the car's camera; delete it, or add source:=...")
    if not actuator.allow_simulator_controller:
        reject_simulator_controller(controller.resolve_name(controller.models), controller.models)
    if actuator.gamepad:
        find_joy_node()


def _validate_environment(graph: Graph) -> None:
    if not NAMESPACE_PATTERN.fullmatch(graph.namespace) or len(graph.namespace) > MAX_NAMESPACE_LENGTH:
        raise UserError(f"bad namespace {graph.config.namespace!r}; use letters, digits and _, such as car_1")
    environment.get_domain_id()
    environment.check_middleware(graph.config.lan)
    if graph.config.rviz and not shutil.which("rviz2"):
        raise UserError("rviz=true requires rviz2; install it with ROS 2, or use `repair-racing race --view`")


def _validate_sections(sections: Sections, namespace: str, node_names: Sequence[str]) -> None:
    """Reject what is meant for this graph and would have no effect. Other nodes' parameters may be in the file."""
    matched = {pattern for pattern in sections if any(matches_node(pattern, namespace, name) for name in node_names)}
    configured_names = {pattern.rpartition("/")[2] for pattern in matched} | set(CAR_NODES).difference(node_names)
    for pattern, values in sections.items():
        section_name = pattern.rpartition("/")[2]
        names = [name for name in values if name.partition(".")[0] not in BUILT_IN_PARAMETERS]
        if pattern in matched and section_name in node_names:
            for name in names:
                check_choice(f"parameter under {pattern}:", name, get_parameter_fields([section_name]))
        elif pattern in matched:
            _validate_wildcard_names(pattern, names)
        elif names and section_name not in configured_names:
            candidates = [node for node in node_names if set(names) <= get_parameter_fields([node]).keys()]
            is_similar = difflib.get_close_matches(section_name.removesuffix("_node"), candidates, cutoff=0.85)
            if is_similar or (candidates and not GENERIC_NAMES.issuperset(names)):
                raise UserError(
                    f"the parameter file's {pattern} is no node in the namespace {namespace}; "
                    f"did you mean {' or '.join(is_similar or candidates)}?"
                )


def _validate_wildcard_names(pattern: str, names: Sequence[str]) -> None:
    """An unknown name is another node's, unless it is one typing error away from a specific name of ours."""
    known_names = get_parameter_fields(CAR_NODES)
    for name in names:
        if name in GraphConfig.model_fields:
            log.warning("ignoring %s under %s: it is a launch argument, not a parameter", name, pattern)
        elif name not in known_names and (matches := difflib.get_close_matches(name, known_names, 1, cutoff=0.9)):
            message = f"unknown parameter {name!r} under {pattern}; did you mean {matches[0]}?"
            if "_" in matches[0] and not matches[0].startswith(name):
                raise UserError(message)
            log.warning("%s", message)
