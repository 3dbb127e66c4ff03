"""The node through which `race` observes its graph. It runs in the command's process, outside the control path."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray
from nav_msgs.msg import Odometry
from numpy.typing import NDArray
from rclpy.context import Context
from rclpy.node import Node
from sensor_msgs.msg import Image
from visualization_msgs.msg import Marker

from repair_racing.core.frames import SHAPE
from repair_racing.dashboard.snapshots import CarSnapshot, FrameSnapshot, SnapshotCallback
from repair_racing.perception import DetectionResult
from repair_racing.ros.common import qos, topics
from repair_racing.ros.common.image_messages import decode_frame, encode_image
from repair_racing.ros.common.messages import decode_records
from repair_racing.ros.common.stamp_synchronizer import StampSynchronizer
from repair_racing.ros.common.status_messages import CameraStatus, CarStatus, DriveStatus
from repair_racing.ros.monitoring.live_parameters import LiveParameters
from repair_racing.ros.monitoring.race_statistics import RaceStatistics
from repair_racing.ros.monitoring.unprotected_car import ComparisonThread

IMAGE_TOPICS = (topics.DETECTOR_IMAGE, topics.MAP, topics.REPAIRED_IMAGE)


class MonitorNode(Node):
    """Subscribes to images only if there are `callbacks`, since a topic is computed only for its subscribers."""

    def __init__(
        self,
        namespace: str,
        context: Context,
        parameters: LiveParameters,
        callbacks: Sequence[SnapshotCallback] = (),
        comparison: ComparisonThread | None = None,
    ) -> None:
        super().__init__(
            "monitor",
            namespace=namespace,
            context=context,
            enable_rosout=False,
            start_parameter_services=False,
            use_global_arguments=False,
        )
        self.statistics = RaceStatistics()
        self._live_parameters, self._snapshot_callbacks, self._comparison = parameters, callbacks, comparison
        self._position: tuple[float, float] | None = None
        self._centerline: NDArray[np.float64] | None = None

        self._snapshot_parts = StampSynchronizer(2 + len(IMAGE_TOPICS), self._on_snapshot_parts, qos.QUEUED.depth)
        commands = StampSynchronizer(2, self._on_command, qos.QUEUED.depth)
        self.create_subscription(DiagnosticArray, topics.REPAIR_STATUS, commands.inputs[0], qos.QUEUED)
        self.create_subscription(DiagnosticArray, topics.DRIVE_STATUS, commands.inputs[1], qos.QUEUED)
        self.create_subscription(DiagnosticArray, topics.CAMERA_STATUS, self._on_camera_status, qos.QUEUED)
        if callbacks or comparison:
            parameters.connect(self)
        if callbacks:
            self.create_subscription(Odometry, topics.ODOMETRY, self._on_odometry, qos.NEWEST)
            self.create_subscription(Marker, topics.TRACK, self._on_track, qos.LATCHED)
            for topic, callback in zip(IMAGE_TOPICS, self._snapshot_parts.inputs[2:], strict=True):
                self.create_subscription(Image, topic, callback, qos.BUFFERED)

    def _on_command(self, repair_status: DiagnosticArray, drive_status: DiagnosticArray) -> None:
        (drive,) = decode_records(drive_status, DriveStatus)
        (detection,) = decode_records(repair_status, DetectionResult)
        self.statistics.add_command(drive, detection, time.monotonic())
        fields = {
            "time_s": self.statistics.duration_s,
            "detection": detection,
            "repair_method": repair_status.status[0].message,
            "steering": drive.steering,
            "throttle": drive.throttle,
        }
        self._snapshot_parts.add(0, drive_status.header, (drive.stop_reason, fields))
        if detection.repair_error:  # no repaired image is published for this frame
            black_image = encode_image(np.zeros(SHAPE, np.uint8), drive_status.header)
            self._snapshot_parts.inputs[-1](black_image)

    def _on_camera_status(self, message: DiagnosticArray) -> None:
        camera, car = decode_records(message, CameraStatus, CarStatus)
        self.statistics.add_camera_status(camera, car, time.monotonic())
        if self._comparison:
            self._comparison.follow_frame(camera.frames, dict(self._live_parameters.values))
        fields = {"corruption": camera.corruption, "latency_ms": camera.latency_ms, "car": self._get_car_snapshot()}
        self._snapshot_parts.add(1, message.header, (car.fault, fields))

    def _get_car_snapshot(self) -> CarSnapshot | None:
        return self.statistics.get_car_snapshot(*self._position) if self._position else None

    def _on_odometry(self, message: Odometry) -> None:
        self._position = (message.pose.pose.position.x, message.pose.pose.position.y)

    def _on_track(self, message: Marker) -> None:
        self._centerline = np.array([(point.x, point.y) for point in message.points])

    def _on_snapshot_parts(self, command: tuple[str, Any], camera: tuple[str, Any], *images: Image) -> None:
        (stop_reason, command_fields), (watchdog_fault, camera_fields) = command, camera
        camera_image, blindness_image, controller_image = map(decode_frame, images)
        snapshot = FrameSnapshot(
            camera_image=camera_image,
            blindness_map=np.divide(blindness_image[..., 0], 255, dtype=np.float32),
            controller_image=controller_image,
            stop_reason=stop_reason or watchdog_fault,
            centerline=self._centerline,
            **command_fields,
            **camera_fields,
        )
        if self._comparison is None:
            self._publish_snapshot(snapshot)
        elif snapshot.car:
            self._comparison.forward_snapshot(snapshot, self._publish_snapshot)

    def _publish_snapshot(self, snapshot: FrameSnapshot) -> None:
        for callback in self._snapshot_callbacks:
            callback(snapshot)
