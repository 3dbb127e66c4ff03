"""Repairs the camera images that the detector flags, and forwards the others unchanged."""

import sys
from dataclasses import replace
from functools import partial
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray
from sensor_msgs.msg import Image

from repair_racing.core.frames import Frame
from repair_racing.inference import Runtime
from repair_racing.perception import DetectionResult, RepairStage
from repair_racing.perception.reference import Reference
from repair_racing.perception.upscaling import restore_resolution
from repair_racing.ros.common import qos, topics
from repair_racing.ros.common.base_node import DiagnosticReport
from repair_racing.ros.common.image_messages import ImagePublisher
from repair_racing.ros.common.inference_node import (
    InferenceNode,
    ReceivedImage,
    create_validation_runtime,
    load_configured_reference,
)
from repair_racing.ros.common.messages import encode_records, get_stamp_ns
from repair_racing.ros.common.node_config import PerceptionConfig, RepairConfig
from repair_racing.ros.common.node_main import run_nodes
from repair_racing.ros.common.stamp_synchronizer import StampSynchronizer

RepairResult = tuple[Frame, DetectionResult]

MAX_DETECTOR_LAG_FRAMES = 16


class RepairNodeConfig(RepairConfig, PerceptionConfig):
    def create_stage(self, runtime: Runtime, reference: Reference | None) -> RepairStage:
        return RepairStage(self.repair, self.models, runtime, self.gate, reference)


class RepairNode(InferenceNode[RepairNodeConfig]):
    config_type = RepairNodeConfig
    live_parameters = RepairConfig.model_fields.keys()

    def __init__(self, **options: Any) -> None:
        super().__init__("repair", **options)
        self._reference = load_configured_reference(self.config)
        self.stage = self.config.create_stage(self.runtime, self._reference)
        self._repair_error = ""
        self._last_stamp_ns = 0
        self._last_detection: DetectionResult | None = None  # None while an image waits for its detection
        self._image_publisher = ImagePublisher(self, topics.REPAIRED_IMAGE)
        self._status_publisher = self.create_lazy_publisher(DiagnosticArray, topics.REPAIR_STATUS, qos.QUEUED)
        self._error_publisher = self.create_lazy_publisher(DiagnosticArray, topics.REPAIR_ERROR)
        self._synchronizer = StampSynchronizer(2, self.on_match, MAX_DETECTOR_LAG_FRAMES)
        self.subscribe_to_images(topics.IMAGE_RAW, self.on_image, qos.RECENT)
        self.subscribe_to_detections(topics.TYPES, partial(self._synchronizer.add, 1))
        self.get_logger().info(f"repair started with {self.config.repair}")

    @classmethod
    def validate_config(cls, config: RepairNodeConfig) -> None:
        config.create_stage(create_validation_runtime(config), load_configured_reference(config))

    def update_config(self, config: RepairNodeConfig) -> None:
        self.stage = config.create_stage(self.runtime, self._reference)

    def on_image(self, received: ReceivedImage) -> None:
        """While the gate is open, repair the frame at once, in parallel with its detection in another process.

        A frame that the detector drops would waste that work, so this is done only while both nodes keep up.
        """
        stamp_ns = get_stamp_ns(received.message.header)
        period_ms, self._last_stamp_ns = (stamp_ns - self._last_stamp_ns) / 1e6, stamp_ns
        previous, self._last_detection = self._last_detection, None
        early_result = None
        if previous and self._needs_repair(previous) and not previous.blind and period_ms > 2 * self.step_ms:
            early_result = self.run_step(self.stage.step, received.frame, previous)
        self._synchronizer.add(0, received.message.header, (received, early_result))

    def on_match(self, image_input: tuple[ReceivedImage, RepairResult | None], detection: DetectionResult) -> None:
        received, early_result = image_input
        self._last_detection = detection
        if early_result is None:
            repaired, detection = self.run_step(self.stage.step, received.frame, detection)
        else:
            repaired, early = early_result
            if self._needs_repair(detection):
                error = "" if detection.blind else early.repair_error  # a blind frame has no scene to preserve
                detection = replace(detection, repaired=early.repaired, repair_error=error)
        header = received.message.header
        if detection.repair_error:  # no image is published, so no controller drives on
            self._error_publisher.publish(encode_records(header, "repair", detection, summary=detection.repair_error))
            if not self._repair_error:
                self.get_logger().error(f"publishing no images: {detection.repair_error}")
        else:
            self._publish_image(received, repaired if detection.repaired else None)
        self._repair_error = detection.repair_error
        self._status_publisher.publish_if_subscribed(
            lambda: encode_records(header, "repair", detection, summary=self.config.repair)
        )

    def _needs_repair(self, detection: DetectionResult) -> bool:
        return detection.corrupted or not self.config.gate

    def _publish_image(self, received: ReceivedImage, repaired: Frame | None) -> None:
        message, image, frame = received
        if repaired is not None:
            encoding = message.encoding if isinstance(message, Image) else "rgb8"
            self._image_publisher.publish_if_subscribed(
                lambda: restore_resolution(image, frame, repaired), message.header, encoding
            )
        elif isinstance(message, Image):
            self._image_publisher.forward(message, image)
        else:
            self._image_publisher.publish_if_subscribed(lambda: image, message.header)

    def get_diagnostics(self) -> DiagnosticReport:
        return self.create_report(self._repair_error, method=self.config.repair, provider=self.stage.provider)


def main(args: list[str] | None = None) -> int:
    return run_nodes([RepairNode], args)


if __name__ == "__main__":
    sys.exit(main())
