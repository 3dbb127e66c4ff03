"""Detector and repair for any camera topic. Your controller subscribes to `repair/image` in its place."""

from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, GroupAction
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node

from repair_racing.ros.bringup.launch_actions import LaunchGraph
from repair_racing.ros.bringup.node_table import REPAIR_NODES


def generate_launch_description() -> LaunchDescription:
    graph = LaunchGraph(REPAIR_NODES)
    image = DeclareLaunchArgument("image", default_value="camera/image_raw", description="the camera's image topic")
    remaps = [("camera/image_raw", LaunchConfiguration("image"))]
    nodes = [
        Node(
            package="repair_racing", executable="detector_node", remappings=remaps, **graph.get_node_options("detector")
        ),
        Node(package="repair_racing", executable="repair_node", remappings=remaps, **graph.get_node_options("repair")),
        Node(
            package="repair_racing",
            executable="composed_nodes",
            remappings=remaps,
            **graph.get_node_options("composed"),
        ),
        Node(package="rviz2", executable="rviz2", **graph.get_node_options("rviz")),
    ]
    return LaunchDescription([GroupAction([*graph.declare_arguments(image), *nodes])])
