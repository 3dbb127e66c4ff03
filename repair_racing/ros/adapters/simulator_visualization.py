"""Publishes a simulator's state for rviz: odometry, transforms, the track, and a trail colored by its error."""

import importlib
import importlib.util
import math
from collections import deque
from typing import Any

from builtin_interfaces.msg import Time
from geometry_msgs.msg import Point, Quaternion, Transform, TransformStamped, Vector3
from nav_msgs.msg import Odometry
from std_msgs.msg import ColorRGBA, Float32, Header
from visualization_msgs.msg import Marker

from repair_racing.core.camera_model import PinholeCameraModel
from repair_racing.core.centerline import Centerline
from repair_racing.ros.common import qos, topics
from repair_racing.ros.common.base_node import BaseNode
from repair_racing.ros.common.messages import flip_steering_sign
from repair_racing.sources.donkey.client import Telemetry

WORLD_FRAME, BODY_FRAME, OPTICAL_FRAME = "odom", "base_link", "camera_optical"
TRAIL_INTERVAL_FRAMES = 4
TRAIL_POINT_COUNT = 400
RED_CTE_M = 0.3


def _create_yaw_quaternion(yaw_rad: float) -> Quaternion:
    return Quaternion(z=math.sin(yaw_rad / 2), w=math.cos(yaw_rad / 2))


def create_transforms(telemetry: Telemetry, stamp: Time) -> list[TransformStamped]:
    """Return the transforms from the world to the car, and from the car to its optical frame (z forward, y down)."""
    camera = PinholeCameraModel()
    half_tilt = -(math.pi / 2 + math.radians(camera.pitch_deg)) / 2  # about x, after a rotation of -90° about z
    sin, cos = math.sin(half_tilt) / math.sqrt(2), math.cos(half_tilt) / math.sqrt(2)
    position = Vector3(x=float(telemetry.x_m), y=float(telemetry.y_m))
    camera_position = Vector3(x=camera.ahead_m, z=camera.height_m)
    links = [
        (WORLD_FRAME, BODY_FRAME, position, _create_yaw_quaternion(telemetry.heading_rad)),
        (BODY_FRAME, OPTICAL_FRAME, camera_position, Quaternion(x=sin, y=-sin, z=-cos, w=cos)),
    ]
    return [
        TransformStamped(
            header=Header(stamp=stamp, frame_id=parent),
            child_frame_id=child,
            transform=Transform(translation=translation, rotation=rotation),
        )
        for parent, child, translation, rotation in links
    ]


def _create_odometry(telemetry: Telemetry, stamp: Time) -> Odometry:
    message = Odometry(header=Header(stamp=stamp, frame_id=WORLD_FRAME), child_frame_id=BODY_FRAME)
    message.pose.pose.position = Point(x=float(telemetry.x_m), y=float(telemetry.y_m))
    message.pose.pose.orientation = _create_yaw_quaternion(telemetry.heading_rad)
    message.twist.twist.linear.x = float(telemetry.speed_mps)
    return message


def _create_marker(name: str, marker_type: int, size_m: float, points: list[Point]) -> Marker:
    """The stamp is 0, for which rviz uses the latest transform."""
    scale = Vector3(x=size_m, y=size_m, z=size_m) if marker_type == Marker.SPHERE_LIST else Vector3(x=size_m)
    white = ColorRGBA(r=0.9, g=0.9, b=0.9, a=1.0)
    header = Header(frame_id=WORLD_FRAME)
    return Marker(header=header, ns=name, type=marker_type, scale=scale, color=white, points=points)


def create_track_marker(centerline: Centerline) -> Marker:
    points = [Point(x=x, y=y) for x, y in centerline.points.tolist()]
    return _create_marker("track", Marker.LINE_STRIP, 0.03, points + points[:1] if centerline.closed else points)


class SimulatorVisualization:
    def __init__(self, node: BaseNode[Any]) -> None:
        self._cte_publisher = node.create_lazy_publisher(Float32, topics.CTE)
        self._odometry_publisher = node.create_lazy_publisher(Odometry, topics.ODOMETRY)
        self._track_publisher = node.create_lazy_publisher(Marker, topics.TRACK, qos.LATCHED)
        self._trail_publisher = node.create_lazy_publisher(Marker, topics.TRAIL)
        # Every ROS installation has tf2_msgs. The wheels have neither it nor rviz.
        self._tf_type: Any = importlib.util.find_spec("tf2_msgs") and importlib.import_module("tf2_msgs.msg").TFMessage
        self._tf_publisher = node.create_lazy_publisher(self._tf_type, topics.TF, qos.QUEUED) if self._tf_type else None
        self._published_centerline: Centerline | None = None
        self._trail_points: deque[Point] = deque(maxlen=TRAIL_POINT_COUNT)
        self._trail_colors: deque[ColorRGBA] = deque(maxlen=TRAIL_POINT_COUNT)
        self._frame_count = 0

    def publish_state(self, telemetry: Telemetry, stamp: Time, centerline: Centerline | None) -> None:
        self._cte_publisher.publish_if_subscribed(lambda: Float32(data=float(flip_steering_sign(telemetry.cte_m))))
        self._odometry_publisher.publish_if_subscribed(lambda: _create_odometry(telemetry, stamp))
        if self._tf_publisher and self._tf_publisher.has_subscribers:
            self._tf_publisher.publish(self._tf_type(transforms=create_transforms(telemetry, stamp)))
        is_new = centerline is not self._published_centerline
        if centerline is not None and is_new and self._track_publisher.has_subscribers:
            self._published_centerline = centerline
            self._track_publisher.publish(create_track_marker(centerline))
        self._frame_count += 1
        if self._frame_count % TRAIL_INTERVAL_FRAMES == 0:
            error = min(1.0, abs(float(telemetry.cte_m)) / RED_CTE_M)
            self._trail_points.append(Point(x=float(telemetry.x_m), y=float(telemetry.y_m), z=0.02))
            self._trail_colors.append(ColorRGBA(r=min(2 * error, 1.0), g=min(2 - 2 * error, 1.0), a=1.0))
            self._trail_publisher.publish_if_subscribed(self._create_trail_marker)

    def _create_trail_marker(self) -> Marker:
        marker = _create_marker("trail", Marker.SPHERE_LIST, 0.12, list(self._trail_points))
        marker.colors = list(self._trail_colors)
        return marker
