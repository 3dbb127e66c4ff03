"""A real car: the camera, the three stages and the actuator. It starts disarmed."""

from launch import LaunchDescription
from launch.actions import GroupAction
from launch_ros.actions import Node

from repair_racing.ros.bringup.car_defaults import get_car_defaults
from repair_racing.ros.bringup.launch_actions import LaunchGraph
from repair_racing.ros.bringup.node_table import CAR_NODES


def generate_launch_description() -> LaunchDescription:
    graph = LaunchGraph(CAR_NODES, get_car_defaults())
    nodes = [
        Node(package="repair_racing", executable="camera_node", **graph.get_node_options("camera")),
        Node(package="repair_racing", executable="detector_node", **graph.get_node_options("detector")),
        Node(package="repair_racing", executable="repair_node", **graph.get_node_options("repair")),
        Node(package="repair_racing", executable="controller_node", **graph.get_node_options("controller")),
        Node(package="repair_racing", executable="composed_nodes", **graph.get_node_options("composed")),
        Node(package="repair_racing", executable="recorder_node", **graph.get_node_options("recorder")),
        Node(package="repair_racing", executable="actuator_node", **graph.get_node_options("actuator")),
        Node(package="joy", executable="joy_node", **graph.get_node_options("gamepad")),
        Node(package="rviz2", executable="rviz2", **graph.get_node_options("rviz")),
    ]
    return LaunchDescription([GroupAction([*graph.declare_arguments(), *nodes])])
