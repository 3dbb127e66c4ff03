"""Detects corruption in each camera frame, and publishes the result and the blindness maps."""

import sys
from functools import cache, partial
from typing import Any

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray
from sensor_msgs.msg import Image
from std_msgs.msg import Empty, Float32, Header

from repair_racing.core.frames import Frame, Map
from repair_racing.perception import BlindnessMaps, DetectionResult, DetectionStage, GateConfig
from repair_racing.perception.annotation import draw_blindness_overlay
from repair_racing.perception.detector import CORRUPTION_TYPES, MAPPED_TYPES
from repair_racing.ros.common import qos, topics
from repair_racing.ros.common.base_node import DiagnosticReport
from repair_racing.ros.common.image_messages import ImagePublisher, encode_image
from repair_racing.ros.common.inference_node import (
    InferenceNode,
    ReceivedImage,
    create_validation_runtime,
    load_configured_reference,
)
from repair_racing.ros.common.messages import encode_records
from repair_racing.ros.common.node_config import PerceptionConfig
from repair_racing.ros.common.node_main import run_nodes


class DetectorNodeConfig(GateConfig, PerceptionConfig):
    pass


def convert_map_to_gray(blindness_map: Map) -> Frame:
    return np.rint(255 * blindness_map).astype(np.uint8)


class DetectorNode(InferenceNode[DetectorNodeConfig]):
    config_type = DetectorNodeConfig
    live_parameters = GateConfig.model_fields.keys()

    def __init__(self, **options: Any) -> None:
        super().__init__("detector", **options)
        config = self.config
        self.stage = DetectionStage(config.models, self.runtime, config, load_configured_reference(config))
        self._detection = DetectionResult(False, {})
        self._types_publisher = self.create_lazy_publisher(DiagnosticArray, topics.TYPES)
        self._image_publisher = self.create_lazy_publisher(Image, topics.DETECTOR_IMAGE)
        self._distance_publisher = self.create_lazy_publisher(Float32, topics.REFERENCE_DISTANCE)
        self._map_publisher = ImagePublisher(self, topics.MAP)
        self._overlay_publisher = ImagePublisher(self, topics.OVERLAY)
        self._type_map_publishers = {
            name: self.create_lazy_publisher(Image, f"{topics.MAP}/{name}") for name in MAPPED_TYPES
        }
        self._probability_publishers = {
            name: self.create_lazy_publisher(Float32, f"{topics.PROBABILITY}/{name}") for name in CORRUPTION_TYPES
        }
        self.create_subscription(Empty, topics.CAMERA_RESET, lambda _: self.stage.reset(), qos.QUEUED)
        self.subscribe_to_images(topics.IMAGE_RAW, self.on_image, qos.NEWEST)
        self.get_logger().info(f"detector started on {self.input_name}")

    @classmethod
    def validate_config(cls, config: DetectorNodeConfig) -> None:
        DetectionStage(config.models, create_validation_runtime(config))

    def update_config(self, config: DetectorNodeConfig) -> None:
        self.stage.config = config

    def on_image(self, received: ReceivedImage) -> None:
        header, frame = received.message.header, received.frame
        detection, maps = self.run_step(self.stage.step, frame)
        self._detection = detection
        summary = "corrupted" if detection.corrupted else "clear"
        self._types_publisher.publish_if_subscribed(
            lambda: encode_records(header, "blindness", detection, summary=summary)
        )
        self._image_publisher.publish_if_subscribed(lambda: encode_image(frame, header))
        if detection.reference_distance is not None:
            self._distance_publisher.publish_if_subscribed(partial(Float32, data=float(detection.reference_distance)))
        for name, publisher in self._probability_publishers.items():
            if publisher.has_subscribers:
                publisher.publish(Float32(data=float(detection.probabilities[name])))
        self._publish_maps(frame, maps, header)

    def _publish_maps(self, frame: Frame, maps: BlindnessMaps, header: Header) -> None:
        get_fused_map, get_type_maps = cache(maps.compute_fused_map), cache(maps.compute_type_maps)
        self._map_publisher.publish_if_subscribed(lambda: convert_map_to_gray(get_fused_map()), header)
        self._overlay_publisher.publish_if_subscribed(lambda: draw_blindness_overlay(frame, get_fused_map()), header)
        for name, publisher in self._type_map_publishers.items():
            if publisher.has_subscribers:
                publisher.publish(encode_image(convert_map_to_gray(get_type_maps()[name]), header))

    def get_diagnostics(self) -> DiagnosticReport:
        return self.create_report(
            corrupted=self._detection.corrupted,
            reference_distance=self._detection.reference_distance,
            provider=self.stage.detector.model.provider,
        )


def main(args: list[str] | None = None) -> int:
    return run_nodes([DetectorNode], args)


if __name__ == "__main__":
    sys.exit(main())
