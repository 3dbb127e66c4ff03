"""Camera, detector, repair and controller: the graph that `repair-racing race` starts too."""

from launch import LaunchDescription

from repair_racing.ros.bringup.graph_config import RACE
from repair_racing.ros.bringup.launch_actions import launch_description


def generate_launch_description() -> LaunchDescription:
    return launch_description(RACE)
