"""The `save` service, which writes the running car's parameters to the file that its next launch reads."""

import time
from pathlib import Path
from typing import Any

import yaml
from rcl_interfaces.srv import GetParameters, ListParameters
from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.parameter import parameter_value_to_python
from std_srvs.srv import Trigger

from repair_racing.core.errors import UserError
from repair_racing.core.file_io import write_text
from repair_racing.ros.bringup.car_defaults import get_saved_parameters_path
from repair_racing.ros.bringup.node_table import COMPOSABLE_NODES
from repair_racing.ros.common.base_node import BaseNode
from repair_racing.ros.common.node_config import WeatherConfig

RESPONSE_TIMEOUT_S = 2.0
# These are set for one test, and must not return with the next launch.
UNSAVED_PARAMETERS = {*WeatherConfig.model_fields, "allow_simulator_controller", "lan", "use_sim_time"}
PATH_PARAMETERS = {"controller", "repair", "models", "reference", "myconfig"}
KEYWORDS = {"", "auto", "none"}  # never paths


class ParameterSaver:
    """The service is a coroutine, so that the actuator keeps driving while the other nodes respond."""

    def __init__(self, node: BaseNode[Any]) -> None:
        group = ReentrantCallbackGroup()
        self._clients: dict[str, tuple[Any, Any]] = {
            name: (
                node.create_client(ListParameters, f"{name}/list_parameters", callback_group=group),
                node.create_client(GetParameters, f"{name}/get_parameters", callback_group=group),
            )
            for name in (*COMPOSABLE_NODES, node.get_name())
        }
        self._deadlines_s: dict[Any, float] = {}
        node.create_service(Trigger, "save", self._save_parameters, callback_group=group)
        node.create_steady_timer(RESPONSE_TIMEOUT_S / 2, self._expire_requests)

    async def _save_parameters(self, request: Trigger.Request, response: Trigger.Response) -> Trigger.Response:
        path = get_saved_parameters_path()
        try:
            document = {f"/**/{name}": {"ros__parameters": await self._get_values(name)} for name in self._clients}
            write_text(path, yaml.safe_dump(document, sort_keys=False, allow_unicode=True))
        except (UserError, OSError) as error:
            return Trigger.Response(success=False, message=f"nothing was saved: {error}")
        return Trigger.Response(success=True, message=f"saved {path}, the default params_file")

    async def _get_values(self, node_name: str) -> dict[str, Any]:
        list_client, get_client = self._clients[node_name]
        listing = await self._call_service(list_client, ListParameters.Request())
        names = [name for name in listing.result.names if _is_saved(node_name, name)]
        response = await self._call_service(get_client, GetParameters.Request(names=names))
        values: dict[str, Any] = dict(zip(names, map(parameter_value_to_python, response.values), strict=True))
        for name in PATH_PARAMETERS & values.keys():
            if values[name] not in KEYWORDS and Path(values[name]).exists():  # the working directory may change
                values[name] = str(Path(values[name]).absolute())
        return values

    async def _call_service(self, client: Any, request: Any) -> Any:
        future = client.call_async(request)
        self._deadlines_s[future] = time.monotonic() + RESPONSE_TIMEOUT_S
        response = await future
        del self._deadlines_s[future]
        if response is None:
            raise UserError(f"no response from {client.srv_name} in {RESPONSE_TIMEOUT_S:g} s; check that its node runs")
        return response

    def _expire_requests(self) -> None:
        for future, deadline_s in list(self._deadlines_s.items()):
            if time.monotonic() > deadline_s and not future.done():
                future.set_result(None)


def _is_saved(node_name: str, name: str) -> bool:
    """A launch copies `controller` and `myconfig` to the other nodes, so the file states each once."""
    owner = {"controller": "controller", "myconfig": "actuator"}.get(name, node_name)
    is_built_in = name.startswith(("qos_overrides.", "start_type_description_service"))
    return owner == node_name and name not in UNSAVED_PARAMETERS and not is_built_in
