"""The base class of the detector, repair and controller nodes."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from diagnostic_msgs.msg import DiagnosticArray
from rclpy.qos import QoSProfile
from std_msgs.msg import Header

from repair_racing.core.errors import UserError
from repair_racing.core.frames import Frame, convert_to_frame
from repair_racing.inference import Runtime
from repair_racing.perception import DetectionResult
from repair_racing.perception.reference import Reference, load_reference
from repair_racing.ros.common import qos
from repair_racing.ros.common.base_node import ERROR, OK, WARN, BaseNode, DiagnosticReport
from repair_racing.ros.common.image_messages import ImageDecoder, ImageMessage, get_image_type
from repair_racing.ros.common.messages import decode_records
from repair_racing.ros.common.node_config import ModelConfig, PerceptionConfig

ModelConfigT = TypeVar("ModelConfigT", bound=ModelConfig)


class ReceivedImage(NamedTuple):
    message: ImageMessage
    image: Frame  # RGB, at the camera's size
    frame: Frame  # at the models' size


def create_validation_runtime(config: ModelConfig) -> Runtime:
    """Validate the provider's name, and return a CPU runtime, which builds no engine."""
    Runtime(config.threads, config.provider)
    return Runtime(provider="cpu")


def load_configured_reference(config: PerceptionConfig) -> Reference | None:
    return load_reference(config.reference, config.models or None, config.controller)


class InferenceNode(BaseNode[ModelConfigT]):
    def __init__(self, name: str, **options: Any) -> None:
        super().__init__(name, **options)
        self.runtime = Runtime(self.config.threads, self.config.provider)
        self._decoder = ImageDecoder(self)
        self.step_ms = 0.0

    def subscribe_to_images(self, topic: str, callback: Callable[[ReceivedImage], None], profile: QoSProfile) -> None:
        def on_image(message: ImageMessage) -> None:
            if (image := self._decoder.decode(message)) is not None:
                callback(ReceivedImage(message, image, convert_to_frame(image)))

        self.create_subscription(get_image_type(self, topic), topic, on_image, profile)
        self.input_name = self.resolve_topic_name(topic)

    def subscribe_to_detections(
        self, topic: str, callback: Callable[[Header, DetectionResult], None], profile: QoSProfile = qos.NEWEST
    ) -> None:
        def on_detection(message: DiagnosticArray) -> None:
            try:
                (detection,) = decode_records(message, DetectionResult)
            except UserError as error:
                self.get_logger().warning(f"{topic}: {error}", throttle_duration_sec=5.0)
            else:
                callback(message.header, detection)

        self.create_subscription(DiagnosticArray, topic, on_detection, profile)

    def run_step(self, step: Callable[..., Any], *inputs: Any) -> Any:
        """Run the stage on one frame, and record its duration for the diagnostics."""
        start_s = time.monotonic()
        result = step(*inputs)
        self.step_ms = 1000 * (time.monotonic() - start_s)
        self.count_input()
        return result

    def create_report(self, warning: str = "", **values: object) -> DiagnosticReport:
        values = {"step_ms": round(self.step_ms, 2), "bad_images": self._decoder.dropped_count, **values}
        if self._decoder.error_message:
            return DiagnosticReport(ERROR, self._decoder.error_message, values)
        if self.is_input_silent:
            return DiagnosticReport(WARN, "no frames", values)
        return DiagnosticReport(WARN if warning else OK, warning or "running", values)
