"""The nodes of each graph. The launch files and `repair-racing race` both start their processes from this table."""

import pkgutil
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from repair_racing.ros.common.node_main import NodeType

REPAIR_NODES = ("detector", "repair")
COMPOSABLE_NODES = ("camera", *REPAIR_NODES, "controller")
RACE_NODES = (*COMPOSABLE_NODES, "recorder")
CAR_NODES = (*RACE_NODES, "actuator")
COMPOSED = "composed"


class ProcessSpec(NamedTuple):
    name: str
    executable: str  # a console script of this package, and its module in `ros.nodes`
    arguments: tuple[str, ...] = ()
    essential: bool = True  # whether it is respawned after a crash, and the graph ends when it exits


def load_node_type(name: str) -> "NodeType":
    node_type: NodeType = pkgutil.resolve_name(f"repair_racing.ros.nodes.{name}_node:{name.title()}Node")
    return node_type


def list_processes(node_names: Sequence[str], composed: bool) -> list[ProcessSpec]:
    composed_names = tuple(name for name in node_names if composed and name in COMPOSABLE_NODES)
    # A full disk must not stop a real car.
    optional_names = ["recorder"] if "actuator" in node_names else []
    processes = [
        ProcessSpec(name, f"{name}_node", essential=name not in optional_names)
        for name in node_names
        if name not in composed_names
    ]
    return [*processes, ProcessSpec(COMPOSED, "composed_nodes", composed_names)] if composed_names else processes
