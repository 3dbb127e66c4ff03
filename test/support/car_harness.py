"""A real car's graph on fake hardware, and a probe through which a test operates it."""

import os
import time
from collections import defaultdict, deque
from contextlib import ExitStack, contextmanager
from functools import cache
from unittest import mock

import numpy as np
import onnx
import onnx.parser
import psutil
import pytest
from diagnostic_msgs.msg import DiagnosticArray
from sensor_msgs.msg import Joy
from std_srvs.srv import Trigger

from repair_racing.ros.bringup.car_defaults import get_car_defaults
from repair_racing.ros.bringup.graph_config import resolve_graph_config
from repair_racing.ros.bringup.node_table import CAR_NODES
from repair_racing.ros.bringup.process_manager import run_processes
from repair_racing.ros.common import qos, topics
from repair_racing.ros.common.messages import get_stamp_ns
from repair_racing.sim import Simulator
from support.fake_hardware import NEUTRAL, Hardware
from support.graph_harness import ENVIRONMENT, Probe, wait_until

DEADLINE_S = 0.25
LIMIT_PULSE = 402  # of the default max_throttle, which the test pilot exceeds
NAN, STALL = 101, 202  # markers in the image's corner that make the test pilot fail

PILOT = f"""
<ir_version: 8, opset_import: ["" : 17]>
pilot (uint8[1, 120, 160, 3] image) => (float[1, 2] command)
<int64[4] origin = {{0, 0, 0, 0}}, int64[4] pixel = {{1, 1, 1, 3}}, int64[2] square = {{256, 256}},
 float nan = {{{NAN}}}, float stall = {{{STALL}}}, int64 iterations = {{4000}}, float zero = {{0}}, bool always = {{1}},
 float[1, 2] target = {{0.5, 0.55}}>
{{
    corner = Slice(image, origin, pixel)
    levels = Cast<to = 1>(corner)
    low = ReduceMin<keepdims = 0>(levels)
    high = ReduceMax<keepdims = 0>(levels)
    gray = Equal(low, high)
    marker = Where(gray, low, zero)
    stalls = Equal(marker, stall)
    count = Cast<to = 7>(stalls)
    trip_count = Mul(count, iterations)
    blank = Expand(zero, square)
    slow = Loop(trip_count, always, blank)
        <body = iterate (int64 i, bool go, float[256, 256] a) => (bool on, float[256, 256] b) {{
        on = Identity(go)
        b = MatMul(a, a)
    }}>
    result = ReduceMax<keepdims = 0>(slow)
    distance = Sub(marker, nan)
    offset = Div(result, distance)
    command = Add(target, offset)
}}
"""


class DeadlineMissedError(AssertionError):
    """The only failure that a busy machine can cause, and so the only one that may become a skip."""


def check_deadline(is_met, message):
    if not is_met:
        raise DeadlineMissedError(message)


@cache
def render_drive_frames():
    simulator = Simulator()
    return np.stack([simulator.place(0.15 * index).frame for index in range(40)])


class CarTestHarness(Probe):
    def __init__(self, graph, processes, hardware):
        super().__init__(graph.namespace)
        self.graph, self.processes, self.hardware, self.state = graph, processes, hardware, hardware.state
        self.arming_timeout_s = 30
        self.diagnostics = defaultdict(str)  # each node's summary
        self.command_ages_s = deque(maxlen=1000)
        self.node.create_subscription(DiagnosticArray, topics.DIAGNOSTICS, self._on_diagnostics, qos.QUEUED)
        self.node.create_subscription(Joy, topics.APPLIED, self._on_applied, qos.QUEUED)

    def _on_diagnostics(self, message):
        for status in message.status:
            if status.name.startswith(f"{self.graph.namespace}/"):
                self.diagnostics[status.name.rpartition("/")[2]] = status.message

    def _on_applied(self, message):
        self.command_ages_s.append((time.time_ns() - get_stamp_ns(message.header)) / 1e9)

    @property
    def has_throttle(self):
        return NEUTRAL < (self.hardware.throttle or 0) <= LIMIT_PULSE

    def trigger(self, service, retry_timeout_s=0.5):
        return self.call_service(Trigger, service, Trigger.Request(), retry_timeout_s)

    def start_driving(self):
        """Arm as soon as the car allows it, and wait until it has throttle."""
        deadline_s = time.monotonic() + self.arming_timeout_s
        while not ((response := self.trigger("arm")).success and self.has_throttle):
            if time.monotonic() > deadline_s:
                self.arming_timeout_s = 3  # a broken car fails its other tests quickly
                raise AssertionError(f"{response.message}; pulse {self.hardware.throttle}; {dict(self.diagnostics)}")
            time.sleep(0.02)

    @contextmanager
    def assert_stops(self, deadline_s=DEADLINE_S):
        """The fault in the block, injected under throttle, must put neutral on the bus within `deadline_s`."""
        self.start_driving()
        stop_count, self.fault_s = self.state.stops, time.monotonic()
        yield
        wait_until(lambda: self.state.stops > stop_count and self.hardware.throttle == NEUTRAL, "neutral", 5)
        delay_s = self.state.stopped_s - self.fault_s
        print(f"neutral after {1000 * delay_s:.0f} ms")
        check_deadline(delay_s < deadline_s, f"neutral after {delay_s:.3f} s, over the deadline of {deadline_s} s")

    def assert_stays_stopped(self, duration_s=0.2):
        end_s = time.monotonic() + duration_s
        while time.monotonic() < end_s:
            assert self.hardware.throttle == NEUTRAL
            time.sleep(0.005)

    def assert_resumes(self):
        """A stop of under a second needs no arming. A recovery that was too late for that must still allow arming."""
        try:
            wait_until(lambda: self.has_throttle, "throttle", 2)
        except AssertionError as error:
            self.start_driving()
            raise DeadlineMissedError("the car did not resume within a second") from error

    def assert_keeps_driving(self, duration_s):
        """There must be no stop, no growing command age, and no memory growth."""
        self.start_driving()
        stop_count, memory_mb = self.state.stops, self.measure_memory_mb()
        self.command_ages_s.clear()
        time.sleep(duration_s)
        ages_s, growth_mb = list(self.command_ages_s), self.measure_memory_mb() - memory_mb
        assert ages_s
        assert growth_mb < 30  # a 1280 x 720 image is 2.8 MB, and a few are in transit
        print(f"{len(ages_s)} commands, {1000 * np.median(ages_s):.1f} ms old; {growth_mb:+.1f} MB")
        check_deadline(self.state.stops == stop_count, "a command expired")
        check_deadline(len(ages_s) > 15 * duration_s, f"only {len(ages_s)} commands in {duration_s} s")
        check_deadline(np.median(ages_s[-10:]) < 0.05, f"commands are {np.median(ages_s[-10:]):.3f} s old")

    def measure_memory_mb(self):
        pids = [process.popen.pid for process in self.processes if process.popen.poll() is None]
        return sum(psutil.Process(pid).memory_info().rss for pid in pids) / 1e6

    def get_process(self, name):
        if name == "failsafe":
            return self.get_process("actuator").children()[0]
        return psutil.Process(next(process.popen.pid for process in self.processes if process.name == name))

    def kill_process(self, name):
        self.get_process(name).kill()
        for process in self.processes:
            if process.name == name:
                process.popen.wait()

    def respawn_processes(self):
        """Start the exited processes again, with the same command and environment, as `ros2 launch` does."""
        for process in self.processes:
            if process.popen.poll() is not None:
                process.start()


@contextmanager
def start_car(directory, **arguments):
    hardware = Hardware(directory)
    np.save(directory / "frames.npy", render_drive_frames())
    onnx.save(onnx.parser.parse_model(PILOT), directory / "pilot.onnx")
    environment = ENVIRONMENT | hardware.get_environment() | {"XDG_CONFIG_HOME": str(directory)}
    # A repairer would erase the markers.
    arguments = {"controller": str(directory / "pilot.onnx"), "repair": "none", "i2c_bus": 1, **arguments}
    with ExitStack() as stack:
        with pytest.MonkeyPatch.context() as patch, mock.patch.dict(os.environ, environment):
            hardware.patch_bus(patch.setattr)
            graph = resolve_graph_config(CAR_NODES, arguments, get_car_defaults())
            processes = stack.enter_context(run_processes(graph))
        yield stack.enter_context(CarTestHarness(graph, processes, hardware))
