"""The defaults of a real car's graph, its saved parameter file, and the joy node."""

import os
from pathlib import Path

from repair_racing.core.errors import UserError
from repair_racing.ros.common.parameters import Values

CAR_MAX_AGE_S = 0.18  # with the actuator's update period, this gives neutral within 0.2 s of the last frame


def get_saved_parameters_path() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "repair_racing" / "car.yaml"


def get_car_defaults() -> Values:
    saved_path = get_saved_parameters_path()
    return {
        "source": "camera",
        "controller": "",  # required, because the shipped controllers were trained in the simulator
        "max_age_s": CAR_MAX_AGE_S,
        "params_file": str(saved_path) if saved_path.exists() else "",
    }


def find_joy_node() -> str:
    from ament_index_python import PackageNotFoundError, get_package_prefix

    try:
        return str(Path(get_package_prefix("joy"), "lib", "joy", "joy_node"))
    except (PackageNotFoundError, OSError):  # OSError: no ROS installation is sourced
        raise UserError("gamepad=true requires ROS's joy node; run `sudo apt install ros-$ROS_DISTRO-joy`") from None
