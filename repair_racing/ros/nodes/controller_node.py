"""Computes a command from each repaired image, and slows or stops the car when the camera cannot see."""

import sys
from functools import partial
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray
from sensor_msgs.msg import Joy
from std_msgs.msg import Float32, Header

from repair_racing.control import Controller, ControlResult, ControlStage, SafetyConfig
from repair_racing.control.simulator_controllers import is_simulator_controller
from repair_racing.core.drive_command import STOP
from repair_racing.core.errors import UserError
from repair_racing.inference import Runtime
from repair_racing.perception import DetectionResult
from repair_racing.ros.common import qos, topics
from repair_racing.ros.common.base_node import DiagnosticReport
from repair_racing.ros.common.inference_node import InferenceNode, ReceivedImage, create_validation_runtime
from repair_racing.ros.common.messages import (
    create_header,
    decode_records,
    encode_command,
    encode_records,
    flip_steering_sign,
    get_stamp_ns,
)
from repair_racing.ros.common.node_config import ControllerConfig, ModelConfig, MyconfigConfig
from repair_racing.ros.common.node_main import run_nodes
from repair_racing.ros.common.stamp_synchronizer import StampSynchronizer
from repair_racing.ros.common.status_messages import ActuatorStatus, DriveStatus

MAX_REPAIR_LAG_FRAMES = 256


class ControllerNodeConfig(SafetyConfig, MyconfigConfig, ControllerConfig, ModelConfig):
    def create_controller(self, runtime: Runtime) -> Controller:
        return Controller(self.resolve_name(self.models), self.models, runtime, self.myconfig or None)

    @property
    def is_simulator_only(self) -> bool:
        return is_simulator_controller(self.resolve_name(self.models), self.models)


class ControllerNode(InferenceNode[ControllerNodeConfig]):
    config_type = ControllerNodeConfig
    live_parameters = ("controller", *SafetyConfig.model_fields)

    def __init__(self, **options: Any) -> None:
        super().__init__("controller", **options)
        self.stage = ControlStage(self.config.create_controller(self.runtime), self.config)
        self._simulator_only = self.config.is_simulator_only
        self._has_actuator = False
        self._stop_reason = ""
        self._latency_ms = 0.0
        self._drive_publisher = self.create_lazy_publisher(Joy, topics.DRIVE)
        self._status_publisher = self.create_lazy_publisher(DiagnosticArray, topics.DRIVE_STATUS, qos.QUEUED)
        self._latency_publisher = self.create_lazy_publisher(Float32, topics.LATENCY)
        self.create_subscription(DiagnosticArray, topics.ACTUATOR_STATUS, self.on_actuator_status, qos.LATCHED)
        synchronizer = StampSynchronizer(2, self.on_match, MAX_REPAIR_LAG_FRAMES)
        self.subscribe_to_images(
            topics.REPAIRED_IMAGE, lambda received: synchronizer.add(0, received.message.header, received), qos.NEWEST
        )
        self.subscribe_to_detections(topics.TYPES, partial(synchronizer.add, 1), qos.RECENT)
        self.subscribe_to_detections(topics.REPAIR_ERROR, self.on_repair_error)
        self.cleanup.callback(self._publish_stop)
        self.get_logger().info(f"controller started with {self.config.resolve_name(self.config.models)}")

    @classmethod
    def validate_config(cls, config: ControllerNodeConfig) -> None:
        config.create_controller(create_validation_runtime(config))

    def update_config(self, config: ControllerNodeConfig) -> None:
        if config.controller != self.config.controller:
            if self._has_actuator:
                raise UserError(f"cannot set controller={config.controller!r} on a real car; restart the graph with it")
            self.stage.controller = config.create_controller(self.runtime)
            self._simulator_only = config.is_simulator_only
        self.stage.safety.config = config

    def on_actuator_status(self, message: DiagnosticArray) -> None:
        """The actuator's limit applies before slowing, or it would cancel the slowing of a fast controller."""
        try:
            (status,) = decode_records(message, ActuatorStatus)
        except UserError as error:
            self.get_logger().warning(f"{topics.ACTUATOR_STATUS}: {error}")
            return
        self._has_actuator = True
        self.stage.safety.engaged = status.engaged
        self.stage.safety.max_throttle = status.throttle_limit

    def on_match(self, received: ReceivedImage, detection: DetectionResult) -> None:
        self._publish_result(self.run_step(self.stage.step, received.frame, detection), received.message.header)

    def on_repair_error(self, header: Header, detection: DetectionResult) -> None:
        self._publish_result(self.run_step(self.stage.safety.step, STOP, detection), header)

    def _publish_result(self, result: ControlResult, header: Header) -> None:
        command, stop_reason = result.command, result.stop_reason
        self._latency_ms = (self.get_time_ns() - get_stamp_ns(header)) / 1e6
        self._drive_publisher.publish(encode_command(command, header, simulator_only=self._simulator_only))
        status = DriveStatus(flip_steering_sign(command.steering), command.throttle, stop_reason)
        self._status_publisher.publish_if_subscribed(
            lambda: encode_records(header, "drive", status, summary=stop_reason)
        )
        self._latency_publisher.publish_if_subscribed(lambda: Float32(data=self._latency_ms))
        if stop_reason and stop_reason != self._stop_reason:
            self.get_logger().warning(f"stopped: {stop_reason}")
        self._stop_reason = stop_reason

    def get_diagnostics(self) -> DiagnosticReport:
        return self.create_report(
            self._stop_reason and f"stopped: {self._stop_reason}",
            latency_ms=round(self._latency_ms, 2),
            provider=self.stage.controller.provider,
        )

    def _publish_stop(self) -> None:
        if self.context.ok():
            self._drive_publisher.publish(encode_command(STOP, create_header(self.get_time_ns())))


def main(args: list[str] | None = None) -> int:
    return run_nodes([ControllerNode], args)


if __name__ == "__main__":
    sys.exit(main())
