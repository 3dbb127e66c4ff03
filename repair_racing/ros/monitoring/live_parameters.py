"""The node parameters that the live page shows and sets, and that the unprotected car follows."""

import threading
from collections.abc import Sequence
from typing import Any

from rcl_interfaces.msg import ParameterEvent
from rcl_interfaces.srv import SetParameters
from rclpy.node import Node
from rclpy.parameter import Parameter, parameter_value_to_python

from repair_racing.core.errors import UserError
from repair_racing.corruptions import CORRUPTION_NAMES
from repair_racing.inference.model import list_model_names
from repair_racing.perception.repair_stage import list_repair_names
from repair_racing.ros.adapters.frame_sources import CameraSource, TopicSource, get_source_type
from repair_racing.ros.bringup.graph_config import Graph
from repair_racing.ros.common import qos
from repair_racing.ros.common.node_config import ControllerConfig

CONTROL_NODES = {"corruption": "camera", "severity": "camera", "repair": "repair", "controller": "controller"}
PARAMETER_NODES = CONTROL_NODES | {"seed": "camera"}
RESPONSE_TIMEOUT_S = 5.0


class LiveParameters:
    """Follows `/parameter_events`, so that a change with `ros2 param set` is seen too."""

    def __init__(self, graph: Graph) -> None:
        self.values: dict[str, Any] = {}
        self._graph = graph
        self._clients: dict[str, Any] = {}
        for name, node_name in PARAMETER_NODES.items():
            self._store_value(name, graph.parameters[node_name][name])

    def connect(self, node: Node) -> None:
        self._prefix = f"{node.get_namespace().rstrip('/')}/"
        node.create_subscription(ParameterEvent, "/parameter_events", self._on_event, qos.QUEUED)
        self._clients = {
            name: node.create_client(SetParameters, f"{name}/set_parameters") for name in set(CONTROL_NODES.values())
        }

    def get_controls(self) -> dict[str, Any]:
        return {name: self.values[name] for name in CONTROL_NODES}

    def list_choices(self) -> dict[str, Sequence[str]]:
        """The built-in names, and the one that the race was started with."""
        parameters = self._graph.parameters
        # The commands for a real camera may drive a real car, which the shipped controllers do not know.
        is_real = get_source_type(parameters["camera"]["source"]) in (CameraSource, TopicSource)
        choices = {
            "corruption": CORRUPTION_NAMES,
            "repair": list_repair_names(parameters["repair"]["models"]),
            "controller": [] if is_real else list_model_names("controller", parameters["controller"]["models"]),
        }
        return {name: list(dict.fromkeys([*names, self.values[name]])) for name, names in choices.items()}

    def set_value(self, name: str, value: str | float) -> None:
        """Blocks until the node responds, so it must not run on the executor's thread."""
        node_name = CONTROL_NODES[name]
        if node_name not in self._clients:
            raise UserError(f"cannot set {name}={value!r}: the race has not started")
        request = SetParameters.Request(parameters=[Parameter(name, value=value).to_parameter_msg()])
        responded = threading.Event()
        future = self._clients[node_name].call_async(request)
        future.add_done_callback(lambda _: responded.set())
        if not responded.wait(RESPONSE_TIMEOUT_S):
            raise UserError(f"cannot set {name}={value!r}: no response from the {node_name} node")
        if not (result := future.result().results[0]).successful:
            raise UserError(result.reason)
        self._store_value(name, value)

    def _on_event(self, event: ParameterEvent) -> None:
        for parameter in event.changed_parameters:
            if event.node == f"{self._prefix}{PARAMETER_NODES.get(parameter.name)}":
                self._store_value(parameter.name, parameter_value_to_python(parameter.value))

    def _store_value(self, name: str, value: Any) -> None:
        if name == "controller":
            value = ControllerConfig(controller=value).resolve_name(self._graph.parameters["controller"]["models"])
        self.values[name] = value
