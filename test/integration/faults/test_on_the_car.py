"""The executables of car.launch.py, one process each, from the camera device to the I2C bus."""

import math
import signal
import sys
import time

import psutil
import pytest
from sensor_msgs.msg import Joy

from repair_racing.ros.bringup.car_defaults import get_car_defaults
from repair_racing.ros.bringup.graph_config import resolve_graph_config
from repair_racing.ros.bringup.node_table import CAR_NODES
from repair_racing.ros.common.environment import get_node_environment
from repair_racing.ros.common.messages import create_header
from repair_racing.sources import open_recording
from support.car_harness import LIMIT_PULSE, NAN, STALL, start_car
from support.fake_hardware import COVERED, MOVING, NEUTRAL, STILL, STRAIGHT
from support.graph_harness import LoggedProcess, list_dds_addresses, wait_until

PROCESS_NAMES = ["camera", "detector", "repair", "controller", "actuator", "failsafe"]

SUSPENDED_VIEWER = """
import os, signal, rclpy
from sensor_msgs.msg import Image, Joy
rclpy.init(args=["--ros-args", "--disable-external-lib-logs"])
node, received = rclpy.create_node("viewer", namespace="car"), set()
types = dict.fromkeys(["camera/image_raw", "blindness/image", "blindness/map", "repair/image"], Image) | {"drive": Joy}
for topic, message_type in types.items():
    node.create_subscription(message_type, topic, lambda _, topic=topic: received.add(topic), 5)
while len(received) < len(types):
    rclpy.spin_once(node)
os.kill(os.getpid(), signal.SIGSTOP)
"""


@pytest.fixture(scope="module")
def running_car(real_time_priority, tmp_path_factory):
    directory = tmp_path_factory.mktemp("car")
    with start_car(directory, namespace="car", device="/dev/video0", record=str(directory / "tub")) as car:
        wait_until(lambda: car.diagnostics["controller"] == "running" and car.diagnostics["actuator"], "the graph")
        car.initial_state = (car.diagnostics["actuator"], car.hardware.throttle, car.hardware.steering)
        yield car


@pytest.fixture
def car(running_car):
    """Each test leaves the shared car as it found it, so the tests run in any order."""
    running_car.respawn_processes()
    yield running_car
    state = running_car.state
    state.marker = state.failing_writes = state.clock_offset_ns = state.unplugged = 0
    state.view, state.camera_hz, state.camera_size = MOVING, 20, (160, 120)


@pytest.fixture
def restore_actuator(car):
    yield
    car.respawn_processes()
    car.trigger("release")
    car.set_parameters("actuator", max_throttle=0.25, throttle_scale=1.0, steering_trim=0.0, stuck_s=3.0)


def test_car_starts_disarmed_and_follows_the_pilot_once_armed(car):
    assert car.initial_state == ("disarmed: not armed yet", NEUTRAL, STRAIGHT)
    car.start_driving()
    wait_until(lambda: (car.hardware.throttle, car.hardware.steering) == (LIMIT_PULSE, 332), "half right at the limit")


def test_nodes_listen_on_loopback_only(car):
    car.start_driving()
    for process in car.processes:
        assert wait_until(lambda process=process: list_dds_addresses(process.popen.pid)) == {"127.0.0.1"}


def test_emergency_stop_latches(car, restore_actuator):
    with car.assert_stops():
        car.trigger("emergency_stop")
    assert "latched" in car.trigger("arm").message
    car.trigger("release")
    car.assert_stays_stopped()


def test_gamepad_overrides_the_pilot_is_recorded_and_disarms_when_lost(car):
    publisher = car.node.create_publisher(Joy, "joy", 1)
    wait_until(publisher.get_subscription_count)

    def hold_sticks(deflection, duration_s):
        for _ in range(round(duration_s / 0.03)):
            publisher.publish(Joy(axes=[deflection, 0.0, 1.0, 0.0, deflection], buttons=[0] * 8))
            car.fault_s = time.monotonic()  # the gamepad is lost after its last message
            time.sleep(0.03)

    def read_recorded_commands():
        paths = car.hardware.directory.glob("tub*/catalog_0.catalog")
        tubs = [path.parent for path in paths if '"user/mode": "user"' in path.read_text()]
        return {(round(row.steering, 2), round(row.throttle, 2)) for tub in tubs for row in open_recording(tub)}

    def override_pilot():
        hold_sticks(0.0, 0.7)
        car.trigger("arm")
        hold_sticks(0.0, 0.15)
        hold_sticks(1.0, 0.2)
        return (car.hardware.throttle, car.hardware.steering) == (LIMIT_PULSE, 460)  # full left

    with car.assert_stops():
        wait_until(override_pilot, "manual driving", 20)
    wait_until(lambda: car.diagnostics["actuator"] == "disarmed: the gamepad was lost", timeout_s=5)
    assert {(0.5, 0.25), (-1.0, 0.25)} <= wait_until(read_recorded_commands, timeout_s=5)
    car.node.destroy_publisher(publisher)


def test_live_parameters_are_applied_and_saved_for_the_next_launch(car, restore_actuator, monkeypatch):
    car.start_driving()
    too_high, read_only = car.set_parameters("actuator", max_throttle=2.0, throttle_stopped_pwm=400)
    assert "out of range" in too_high.reason
    assert "read-only" in read_only.reason
    assert "on a real car" in car.set_parameters("controller", controller="plain")[0].reason
    car.set_parameters("actuator", throttle_scale=0.2, steering_trim=-0.5)
    wait_until(lambda: (car.hardware.throttle, car.hardware.steering) == (384, STRAIGHT), timeout_s=5)
    car.set_parameters("detector", close_after=5)
    try:
        assert car.trigger("save", retry_timeout_s=5).success
    finally:
        car.set_parameters("detector", close_after=3)

    monkeypatch.setenv("XDG_CONFIG_HOME", str(car.hardware.directory))
    car.hardware.patch_bus(monkeypatch.setattr)
    saved = resolve_graph_config(CAR_NODES, {}, get_car_defaults()).parameters
    expected = {name: dict(values) for name, values in car.graph.parameters.items() if name != "recorder"}
    expected["actuator"] |= {"throttle_scale": 0.2, "steering_trim": -0.5}
    expected["detector"]["close_after"] = 5
    assert saved == expected


@pytest.mark.parametrize("name", PROCESS_NAMES)
def test_sigstop_of_process_sets_neutral(car, name):
    car.start_driving()
    process = car.get_process(name)
    try:
        with car.assert_stops():
            process.suspend()
        car.assert_stays_stopped(0.1)
    finally:
        process.resume()
    car.assert_resumes()


def test_actuator_suspended_for_over_a_second_resumes_disarmed(car):
    try:
        with car.assert_stops():
            car.get_process("actuator").suspend()
        car.assert_stays_stopped(1.0)
    finally:
        car.get_process("actuator").resume()
    time.sleep(0.05)  # it may have been suspended between selecting a command and writing it
    car.assert_stays_stopped()


@pytest.mark.parametrize("marker", [NAN, STALL], ids=["NaN", "stall"])
def test_failing_model_sets_neutral(car, marker):
    with car.assert_stops():
        car.state.marker = marker
    car.assert_stays_stopped()
    car.state.marker = 0
    car.start_driving()


def test_unplugged_camera_sets_neutral(car):
    with car.assert_stops():
        car.state.unplugged = True
    assert "stale" in car.trigger("arm").message
    car.state.unplugged = False
    car.start_driving()


def test_covered_camera_sets_neutral_and_then_disarms(car):
    with car.assert_stops():
        car.state.view = COVERED
    car.assert_stays_stopped(1.1)
    car.state.view = MOVING
    car.assert_stays_stopped(0.6)


def test_noisy_still_image_sets_neutral_and_the_parked_car_can_be_armed_again(car):
    with car.assert_stops(deadline_s=0.75):
        time.sleep(0.4)  # a car that has not moved yet gets longer to start
        car.state.view, car.fault_s = STILL, time.monotonic()
    wait_until(lambda: car.diagnostics["actuator"].startswith("disarmed"), timeout_s=5)
    car.assert_stays_stopped()
    car.start_driving()


@pytest.mark.parametrize("jump_s", [3600, -3600])
def test_watchdog_works_after_a_clock_jump(car, jump_s):
    car.start_driving()
    car.state.clock_offset_ns = jump_s * 10**9
    time.sleep(0.15)
    car.assert_resumes()
    with car.assert_stops():
        car.state.clock_offset_ns, car.state.unplugged = 2 * jump_s * 10**9, True


def test_failed_i2c_write_sets_neutral(car):
    with car.assert_stops():
        car.state.failing_writes = 3
    car.assert_resumes()


def test_dead_i2c_bus_disarms_and_recovers_in_neutral(car):
    car.start_driving()
    car.state.failing_writes = 10**6
    wait_until(lambda: car.diagnostics["actuator"].startswith("disarmed: cannot write"), timeout_s=10)
    car.state.failing_writes = 0
    wait_until(lambda: car.hardware.throttle == NEUTRAL, timeout_s=5)
    car.assert_stays_stopped()


@pytest.mark.parametrize(
    ("age_s", "axes"),
    [(1, [0, 1]), (0.15, [0, 1]), (-1, [0, 1]), (0, [0, math.nan]), (0, [])],
    ids=["stale", "out of order", "from the future", "NaN", "empty"],
)
def test_invalid_command_sets_neutral(car, age_s, axes):
    """The pilot's next command, at most 50 ms later, drives again."""
    publisher = car.node.create_publisher(Joy, "drive", 1)
    car.start_driving()
    stop_count = car.state.stops

    def publish_until_stopped():
        header = create_header(time.time_ns() - round(age_s * 1e9))
        publisher.publish(Joy(header=header, axes=[float(axis) for axis in axes]))
        time.sleep(0.02)
        return car.state.stops > stop_count

    try:
        wait_until(publish_until_stopped, timeout_s=10)
    finally:
        car.node.destroy_publisher(publisher)
    car.assert_resumes()


@pytest.mark.parametrize(("rate_hz", "size"), [(200, (160, 120)), (20, (1280, 720))], ids=["200 Hz", "1280 x 720"])
def test_fast_or_large_camera_adds_no_delay(car, rate_hz, size):
    car.state.camera_hz, car.state.camera_size = rate_hz, size
    car.assert_keeps_driving(1.0)


def test_suspended_subscriber_adds_no_delay(car):
    with LoggedProcess([sys.executable, "-c", SUSPENDED_VIEWER], get_node_environment()) as viewer:
        try:
            wait_until(lambda: psutil.Process(viewer.process.pid).status() == psutil.STATUS_STOPPED, timeout_s=30)
            car.assert_keeps_driving(1.5)
        finally:
            viewer.process.kill()


def test_suspended_or_killed_recorder_does_not_stop_the_car(car):
    car.start_driving()
    car.get_process("recorder").suspend()
    try:
        car.assert_keeps_driving(0.5)
    finally:
        car.kill_process("recorder")
    car.assert_keeps_driving(0.5)
    car.respawn_processes()
    wait_until(lambda: list(car.hardware.directory.glob("tub_2/images/*")), "a second tub beside the first", 20)


@pytest.mark.parametrize("name", PROCESS_NAMES)
def test_sigkill_of_process_sets_neutral(car, name):
    with car.assert_stops():
        car.kill_process(name)
    car.assert_stays_stopped(0.1)
    car.respawn_processes()
    car.start_driving()


def test_respawned_actuator_keeps_its_limit_and_emergency_stop(car, restore_actuator):
    assert car.set_parameters("actuator", max_throttle=0.1)[0].successful
    car.trigger("emergency_stop")
    car.kill_process("actuator")
    car.respawn_processes()
    assert "latched" in car.trigger("arm").message
    car.trigger("release")
    car.start_driving()
    assert NEUTRAL < car.hardware.throttle <= 383


def test_sigint_of_actuator_sets_neutral_and_ends_the_failsafe(car):
    car.start_driving()
    actuator, failsafe = car.get_process("actuator"), car.get_process("failsafe")
    with car.assert_stops():
        actuator.send_signal(signal.SIGINT)
    failsafe.wait(5)
    assert next(process for process in car.processes if process.name == "actuator").popen.wait(5) == 0
