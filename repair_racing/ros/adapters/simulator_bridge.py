"""Sends commands to a simulator through the watchdog, and publishes the simulated car's state."""

import math
import threading
import time
from typing import Any

from sensor_msgs.msg import Joy
from std_msgs.msg import Empty, Header

from repair_racing.control.watchdog import Watchdog, WatchdogResult
from repair_racing.core.drive_command import STOP
from repair_racing.ros.adapters.frame_sources import FrameSourceConfig
from repair_racing.ros.adapters.progress_tracker import MAX_STEP_M, ProgressTracker
from repair_racing.ros.adapters.simulator_visualization import BODY_FRAME, SimulatorVisualization
from repair_racing.ros.common import qos, topics
from repair_racing.ros.common.base_node import BaseNode
from repair_racing.ros.common.messages import (
    create_header,
    decode_command,
    encode_command,
    flip_steering_sign,
    get_stamp_ns,
)
from repair_racing.ros.common.status_messages import CarStatus
from repair_racing.sources.donkey.client import DonkeyClient, Telemetry

WATCHDOG_PERIOD_S = 0.025


def _compute_step_m(previous: Telemetry, telemetry: Telemetry) -> float:
    return math.hypot(telemetry.x_m - previous.x_m, telemetry.y_m - previous.y_m)


class SimulatorBridge:
    def __init__(self, node: BaseNode[Any], client: DonkeyClient, config: FrameSourceConfig) -> None:
        self.client = client
        self.progress = ProgressTracker(config.give_up_s)
        self._node = node
        self._watchdog = Watchdog(config.max_age_s)
        self.result = self._watchdog.get_result(time.monotonic())
        self._visualization = SimulatorVisualization(node)
        self._applied_publisher = node.create_lazy_publisher(Joy, topics.APPLIED, qos.QUEUED)
        self._reset_publisher = node.create_lazy_publisher(Empty, topics.CAMERA_RESET, qos.QUEUED)
        self._telemetry: Telemetry | None = None
        self._lock = threading.Lock()  # when composed, commands arrive on the reader thread and the timer on another
        self._closed = False
        node.create_steady_timer(WATCHDOG_PERIOD_S, self._check_watchdog)

    def apply_command(self, message: Joy) -> None:
        times = get_stamp_ns(message.header), self._node.get_time_ns(), time.monotonic()
        with self._lock:
            self._send_result(self._watchdog.submit_command(decode_command(message), *times), message.header)

    def update_telemetry(self, telemetry: Telemetry) -> None:
        previous, self._telemetry = self._telemetry, telemetry
        if previous and (previous.crashed or _compute_step_m(previous, telemetry) > MAX_STEP_M):
            self._reset_publisher.publish(Empty())  # the views from the start recur, which is not a looping camera
        self.progress.update(telemetry, self.result.command.throttle, time.monotonic())
        if telemetry.crashed:
            self._node.get_logger().warning(f"crash after {self.progress.distance_m:.1f} m; back to the start")
            self.client.reset()

    def publish_state(self, header: Header) -> None:
        if self._telemetry:
            self._visualization.publish_state(self._telemetry, header.stamp, self.client.centerline)

    def get_status(self) -> CarStatus:
        telemetry, progress, centerline = self._telemetry, self.progress, self.client.centerline
        if telemetry is None:
            return CarStatus(self.result.fault)
        laps = math.nan if centerline is None else progress.distance_m / centerline.length_m
        measurements = flip_steering_sign(telemetry.cte_m), telemetry.speed_mps, progress.distance_m, laps
        return CarStatus(self.result.fault, *measurements, progress.crash_count, progress.stuck)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self.client.send(STOP)

    def _check_watchdog(self) -> None:
        with self._lock:
            if (result := self._watchdog.get_result(time.monotonic())) != self.result:
                self._send_result(result, create_header(self._node.get_time_ns(), BODY_FRAME))

    def _send_result(self, result: WatchdogResult, header: Header) -> None:
        if self._closed:
            return
        self.client.send(result.command)
        previous, self.result = self.result, result
        self._applied_publisher.publish_if_subscribed(lambda: encode_command(result.command, header))
        if result.fault and result.fault != previous.fault:
            self._node.get_logger().warning(f"stopped: {result.fault}")
