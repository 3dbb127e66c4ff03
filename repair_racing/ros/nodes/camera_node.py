"""Publishes a source's frames with the selected corruption. With a simulator it also applies the commands."""

import sys
import threading
import time
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray
from sensor_msgs.msg import CameraInfo, Joy
from std_msgs.msg import Header

from repair_racing.core.camera_model import PinholeCameraModel
from repair_racing.core.errors import UserError
from repair_racing.core.frames import HEIGHT, WIDTH
from repair_racing.corruptions import Weather
from repair_racing.ros.adapters.frame_sources import (
    SOURCE_PARAMETERS,
    DonkeySource,
    FrameSourceConfig,
    StampedFrame,
    get_source_type,
)
from repair_racing.ros.adapters.simulator_bridge import SimulatorBridge
from repair_racing.ros.common import qos, topics
from repair_racing.ros.common.base_node import ERROR, OK, WARN, BaseNode, DiagnosticReport
from repair_racing.ros.common.image_messages import ImagePublisher
from repair_racing.ros.common.messages import create_header, encode_records, get_stamp_ns
from repair_racing.ros.common.node_config import WeatherConfig
from repair_racing.ros.common.node_main import run_nodes
from repair_racing.ros.common.parameters import Values
from repair_racing.ros.common.status_messages import CameraStatus, CarStatus

READ_TIMEOUT_S = 0.1
DRAIN_TIMEOUT_S = 0.3  # for the command of a recording's last frame


def create_weather(config: WeatherConfig) -> Weather:
    return Weather(config.corruption, config.severity, config.seed)


def create_camera_info(header: Header, simulated: bool) -> CameraInfo:
    """A real camera's matrices are 0, which means uncalibrated."""
    info = CameraInfo(header=header, height=HEIGHT, width=WIDTH)
    if simulated:
        focal, column, row = PinholeCameraModel().focal_px, (WIDTH - 1) / 2, (HEIGHT - 1) / 2
        info.distortion_model, info.d = "plumb_bob", [0.0] * 5
        info.k = [focal, 0.0, column, 0.0, focal, row, 0.0, 0.0, 1.0]
        info.r = [1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0]
        info.p = [focal, 0.0, column, 0.0, 0.0, focal, row, 0.0, 0.0, 0.0, 1.0, 0.0]
    return info


class CameraNode(BaseNode[FrameSourceConfig]):
    config_type = FrameSourceConfig
    live_parameters = WeatherConfig.model_fields.keys()

    def __init__(self, **options: Any) -> None:
        super().__init__("camera", **options)
        config = self.config
        source_type = get_source_type(config.source)
        source_type.validate_config(config)
        self._weather = create_weather(config)
        self.source = source = source_type(self, config)
        self.cleanup.callback(self.source.close)
        self._check_corruption(config)
        self._bridge = SimulatorBridge(self, source.client, config) if isinstance(source, DonkeySource) else None
        self._command_received = False
        self._frame_count = 0  # since the first command, so that every run has the same corruptions
        self._closing = False
        self._status_publisher = self.create_lazy_publisher(DiagnosticArray, topics.CAMERA_STATUS, qos.QUEUED)
        if self.source.is_relayed:
            self._image_publisher = ImagePublisher(self, topics.IMAGE_RAW)
            self._info_publisher = self.create_lazy_publisher(CameraInfo, topics.CAMERA_INFO)
            self.input_name = f"the source {config.source}"
        self.create_subscription(Joy, topics.DRIVE, self.on_drive, qos.NEWEST)
        # The executor starts the reader, so that composed nodes are connected before the first frame.
        self._reader = threading.Thread(target=self._read_frames, daemon=True)
        self._start_timer = self.create_steady_timer(0.001, self._start_reader)
        self.cleanup.callback(self._stop_reader)
        self.get_logger().info(f"camera started with the source {config.source}")

    @classmethod
    def get_unused_parameters(cls, values: Values) -> set[str]:
        return SOURCE_PARAMETERS - set(get_source_type(str(values.get("source", "sim"))).parameters)

    @classmethod
    def validate_config(cls, config: FrameSourceConfig) -> None:
        create_weather(config)
        get_source_type(config.source).validate_config(config)

    def update_config(self, config: FrameSourceConfig) -> None:
        self._check_corruption(config)
        self._weather = create_weather(config)

    def _check_corruption(self, config: FrameSourceConfig) -> None:
        if config.corruption != "none" and not self.source.is_relayed:
            raise UserError(
                f"cannot apply corruption={config.corruption!r}, because the detector reads {config.source} directly; "
                "give the graph a namespace, and the topic its full name"
            )

    def _start_reader(self) -> None:
        self._start_timer.cancel()
        if self._reader.ident is None:
            self._reader.start()

    def _read_frames(self) -> None:
        try:
            while not self._closing:
                if stamped_frame := self.source.read(READ_TIMEOUT_S, self._command_received):
                    self.on_frame(stamped_frame)
        except EOFError:
            time.sleep(DRAIN_TIMEOUT_S)
            self.get_logger().info("the recording has ended")
            self.request_exit()
        except Exception as error:
            if self.context.ok():
                self.request_exit(error)

    def on_frame(self, stamped_frame: StampedFrame) -> None:
        frame, stamp_ns, frame_id, telemetry = stamped_frame
        weather, index, bridge = self._weather, self._frame_count, self._bridge
        header = create_header(stamp_ns, frame_id)
        self._frame_count += self._command_received
        self.count_input()
        if bridge and telemetry:
            bridge.update_telemetry(telemetry)
        depth_m = telemetry.depth_m if telemetry else None
        self._image_publisher.publish_if_subscribed(lambda: weather.apply(frame, index, depth_m), header)
        self._info_publisher.publish_if_subscribed(lambda: create_camera_info(header, bridge is not None))
        if bridge:
            bridge.publish_state(header)
            bridge.client.request_depth(weather.needs_depth(index + 1))

    def on_drive(self, message: Joy) -> None:
        latency_ms = (self.get_time_ns() - get_stamp_ns(message.header)) / 1e6
        self._command_received = True
        bridge = self._bridge
        if bridge:
            bridge.apply_command(message)
        if self._status_publisher.has_subscribers:
            corruption = self._weather.get_name_at(max(self._frame_count - 1, 0))
            camera = CameraStatus(latency_ms, self._frame_count, corruption)
            car = bridge.get_status() if bridge else CarStatus()
            self._status_publisher.publish(encode_records(message.header, "camera", camera, car))
        if bridge and bridge.progress.stuck and not self._closing:
            self._closing = True
            self.get_logger().warning(f"the car is stuck: no progress under throttle for {self.config.give_up_s:g} s")
            self.request_exit()

    def get_diagnostics(self) -> DiagnosticReport:
        values = {"source": self.config.source, "corruption": self._weather.get_name_at(self._frame_count)}
        if self.source.error_message:
            return DiagnosticReport(ERROR, self.source.error_message, values)
        if self.source.is_relayed and self.is_input_silent:
            return DiagnosticReport(WARN, f"no frames from {self.config.source}", values)
        if self._bridge and self._bridge.result.fault:
            return DiagnosticReport(WARN, f"stopped: {self._bridge.result.fault}", values)
        return DiagnosticReport(OK, "running", values)

    def _stop_reader(self) -> None:
        self._closing = True
        if self._bridge:
            self._bridge.close()
        if self._reader.is_alive():
            self._reader.join(timeout=1)


def main(args: list[str] | None = None) -> int:
    return run_nodes([CameraNode], args)


if __name__ == "__main__":
    sys.exit(main())
