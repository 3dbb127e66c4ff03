"""Publishes commands in physical units, for cars whose motors have their own ROS driver."""

import math
import time
from importlib.util import find_spec
from typing import Any

from geometry_msgs.msg import Twist
from pydantic import Field, field_validator

from repair_racing.core.config_base import Config
from repair_racing.core.drive_command import STOP, Command
from repair_racing.core.errors import UserError, check_choice
from repair_racing.ros.common import qos, topics
from repair_racing.ros.common.base_node import BaseNode
from repair_racing.ros.common.messages import create_header, flip_steering_sign


class OutputConfig(Config):
    output: str = Field(
        default="pca9685",
        description=f"pca9685 (the servo board), ackermann (on {topics.ACKERMANN}) or twist (on {topics.TWIST})",
    )
    full_lock_rad: float = Field(
        default=0.35, gt=0, lt=math.pi / 2, description="with ackermann or twist, the wheel angle at full steering"
    )
    full_speed_mps: float = Field(default=4.0, gt=0, description="with ackermann or twist, the speed at full throttle")
    wheelbase_m: float = Field(default=0.2, gt=0, description="with twist, the distance between the axles")

    @field_validator("output")
    @classmethod
    def validate_output(cls, output: str) -> str:
        check_choice("output", output, ["pca9685", "ackermann", "twist"])
        if output == "ackermann" and not find_spec("ackermann_msgs"):
            raise UserError(
                "output='ackermann' requires ackermann_msgs; run `sudo apt install ros-$ROS_DISTRO-ackermann-msgs`"
            )
        return output


class VelocityOutput:
    """An alternative to `ServoOutput`. It has no failsafe process, so the motor driver needs its own timeout."""

    error_message = ""

    def __init__(self, node: BaseNode[Any], config: OutputConfig) -> None:
        self._node, self._config = node, config
        self._message_type: Any = Twist
        if config.output == "ackermann":
            from ackermann_msgs.msg import AckermannDriveStamped

            self._message_type = AckermannDriveStamped
        topic = topics.TWIST if self._message_type is Twist else topics.ACKERMANN
        self._publisher = node.create_publisher(self._message_type, topic, qos.RELIABLE)

    def apply(self, command: Command, now_s: float) -> None:
        angle_rad = flip_steering_sign(command.steering) * self._config.full_lock_rad
        speed_mps = command.throttle * self._config.full_speed_mps
        message = self._message_type()
        if self._message_type is Twist:  # by the bicycle model, so a stopped car does not rotate
            message.linear.x, message.angular.z = speed_mps, speed_mps * math.tan(angle_rad) / self._config.wheelbase_m
        else:
            message.header = create_header(self._node.get_time_ns(), "base_link")
            message.drive.speed, message.drive.steering_angle = speed_mps, angle_rad
        self._publisher.publish(message)

    def close(self) -> None:
        if self._node.context.ok():
            self.apply(STOP, time.monotonic())
