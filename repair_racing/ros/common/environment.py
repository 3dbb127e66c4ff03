"""The environment of a node's process: DDS confinement, and the variables that a launcher sets."""

import importlib
import os
from importlib import metadata, resources
from pathlib import Path

from repair_racing.core.errors import UserError

CONFIG_DIRECTORY = Path(str(resources.files("repair_racing.config")))
LOOPBACK_PROFILE_PATH = CONFIG_DIRECTORY / "loopback.xml"

DDS_MODE_VARIABLE = "REPAIR_RACING_DDS"  # "loopback" or "lan"; if it is set, a node does not change its environment
LAUNCHER_PID_VARIABLE = "REPAIR_RACING_LAUNCHER_PID"  # a node exits when this process does
STATE_DIRECTORY_VARIABLE = "REPAIR_RACING_STATE_DIRECTORY"  # for what a node keeps across a respawn

INTERFACE_MODULES = (
    "std_srvs.srv",
    *(f"{name}_msgs.msg" for name in ("sensor", "diagnostic", "geometry", "nav", "visualization")),
)
MAX_DOMAIN_ID = 232
HUMBLE_RCLPY_VERSION = 3
FIRST_RCLPY_WITH_FASTDDS_VARIABLE = 9  # Kilted, which warns about the old name


def get_rclpy_version() -> int:
    """Return rclpy's major version without importing it, or 0 if it is not installed."""
    return next((int(package.version.split(".")[0]) for package in metadata.distributions(name="rclpy")), 0)


def get_node_environment(lan: bool = False) -> dict[str, str]:
    """Return the variables to add to the environment before `rclpy.init`.

    ROS's setup scripts export the open defaults, so an existing value does not show that the user chose it.
    """
    environment = {
        DDS_MODE_VARIABLE: "lan" if lan else "loopback",
        "OPENBLAS_NUM_THREADS": "1",  # the idle workers of these two libraries spin
        "OPENCV_FOR_THREADS_NUM": "1",
    }
    if lan:
        return environment
    profile = str(LOOPBACK_PROFILE_PATH)
    has_new_name = get_rclpy_version() >= FIRST_RCLPY_WITH_FASTDDS_VARIABLE
    return environment | {
        # With this range the middleware adds no transport or peer to the profile, which is how Humble always behaves.
        "ROS_AUTOMATIC_DISCOVERY_RANGE": "SYSTEM_DEFAULT",
        "ROS_STATIC_PEERS": "",
        "ROS_DISCOVERY_SERVER": "",
        "ROS_LOCALHOST_ONLY": "",
        "FASTDDS_DEFAULT_PROFILES_FILE": profile,
        "FASTRTPS_DEFAULT_PROFILES_FILE": "" if has_new_name else profile,
    }


def get_domain_id() -> int:
    text = os.environ.get("ROS_DOMAIN_ID") or "0"
    if not text.isdecimal() or int(text) > MAX_DOMAIN_ID:
        raise UserError(f"ROS_DOMAIN_ID is {text!r}; set it to an integer from 0 to {MAX_DOMAIN_ID}, or unset it")
    return int(text)


def get_middleware_name() -> str:
    if name := os.environ.get("RMW_IMPLEMENTATION"):
        return name
    from rclpy.utilities import get_rmw_implementation_identifier

    return str(get_rmw_implementation_identifier())


def describe_installation() -> str:
    """Import what the nodes need, which may raise ImportError, and return the release and the middleware."""
    for module in ("rclpy.node", *INTERFACE_MODULES):
        importlib.import_module(module)
    return f"{os.environ.get('ROS_DISTRO') or 'rclpy'} with {get_middleware_name()}"


def check_middleware(lan: bool) -> None:
    """Cyclone DDS binds its unicast sockets to every interface, and Zenoh's router listens on all of them."""
    name = get_middleware_name()
    if not lan and not name.startswith("rmw_fastrtps"):
        raise UserError(
            f"the middleware {name} cannot be confined to loopback; set RMW_IMPLEMENTATION=rmw_fastrtps_cpp, "
            "or add lan:=true if other hosts may command the graph"
        )
