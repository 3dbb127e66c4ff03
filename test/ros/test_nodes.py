"""The nodes in this process, under rclpy's own executor, as a user composes them."""

import array
import itertools
import math
import sys
import time
from importlib.machinery import ModuleSpec
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import Twist
from rcl_interfaces.msg import ParameterType
from rclpy.qos import ReliabilityPolicy
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import CompressedImage, Image, Joy
from std_msgs.msg import Float32
from std_srvs.srv import Trigger

from repair_racing.core.drive_command import Command
from repair_racing.core.errors import UserError
from repair_racing.perception import DetectionResult
from repair_racing.perception.reference import create_reference, load_reference
from repair_racing.ros.adapters.simulator_bridge import SimulatorBridge
from repair_racing.ros.adapters.velocity_output import OutputConfig, VelocityOutput
from repair_racing.ros.common import base_node, qos, respawn_state
from repair_racing.ros.common.image_messages import decode_image, encode_compressed_image, encode_image
from repair_racing.ros.common.messages import (
    create_header,
    decode_records,
    encode_command,
    encode_records,
    get_stamp_ns,
)
from repair_racing.ros.common.node_main import connect_locally
from repair_racing.ros.common.status_messages import DriveStatus
from repair_racing.ros.nodes.actuator_node import ActuatorNode
from repair_racing.ros.nodes.camera_node import CameraNode
from repair_racing.ros.nodes.controller_node import ControllerNode
from repair_racing.ros.nodes.detector_node import DetectorNode
from repair_racing.ros.nodes.repair_node import RepairNode
from repair_racing.sim import Simulator
from support import node_plugins
from support.graph_harness import Probe, wait_until

PLUGINS = "support.node_plugins"


@pytest.fixture(scope="module")
def frames():
    simulator = Simulator()
    return [simulator.place(0.4 * index, 0.2, 0.0, 1.0).frame for index in range(30)]


@pytest.fixture
def probe():
    with Probe("nodes") as probe:
        yield probe
    node_plugins.FAILING.clear()


def format_parameters(**values):
    return [argument for name, value in values.items() for argument in ("-p", f"{name}:={value}")]


def exchange(publish, responses, frame_id="front"):
    """Call `publish(header)` until a response has that stamp, since discovery takes a moment."""
    stamps_ns = set()

    def find_response():
        matches = [message for message in responses[:] if get_stamp_ns(message.header) in stamps_ns]
        if not matches:
            stamps_ns.add(stamp_ns := time.time_ns())
            publish(create_header(stamp_ns, frame_id))
            time.sleep(0.03)
        return matches

    return wait_until(find_response, "a response", 20)[-1]


def send_image(publisher, message, responses):
    def publish(header):
        message.header = header
        publisher.publish(message)

    return exchange(publish, responses)


def test_parameters_are_typed_with_ranges_and_read_from_a_file(probe, tmp_path):
    (tmp_path / "a.yaml").write_text(
        "/**: {ros__parameters: {severity: 2, port: /dev/ttyUSB0, baud_rate: 9600, source: 'topic:eye', seed: 4}}"
    )
    node = probe.add_node(CameraNode, "--params-file", str(tmp_path / "a.yaml"))
    severity, seed, source = node.describe_parameters(["severity", "seed", "source"])
    assert (severity.type, severity.dynamic_typing, severity.read_only) == (
        ParameterType.PARAMETER_DOUBLE,
        False,
        False,
    )
    assert (severity.floating_point_range[0].from_value, severity.floating_point_range[0].to_value) == (0, 3)
    assert (seed.type, seed.integer_range[0].from_value, source.read_only) == (ParameterType.PARAMETER_INTEGER, 0, True)
    assert "strength" in severity.description
    assert [node.get_parameter(name).value for name in ("severity", "seed", "port")] == [2.0, 4, 9091]

    results = probe.set_parameters("camera", severity=1, corruption="hail", seed="many", source="donkey")
    assert results[0].successful
    assert node.get_parameter("severity").type_.value == ParameterType.PARAMETER_DOUBLE
    assert "choose from none, dark" in results[1].reason
    assert "seed must be an integer, not 'many'" in results[2].reason
    assert "read-only" in results[3].reason
    assert (node.config.severity, node.config.corruption) == (1.0, "none")


def test_invalid_start_up_parameter_is_named(probe):
    with pytest.raises(UserError, match=r"max_throttle=2\.0 is invalid"):
        probe.add_node(ActuatorNode, *format_parameters(max_throttle=2))


def test_qos_override_applies_to_its_topic_only(probe):
    override = format_parameters(**{"qos_overrides./nodes/camera/image_raw.subscription.reliability": "reliable"})
    node = probe.add_node(RepairNode, *override, *format_parameters(repair="none"))
    reliabilities = {item.topic_name: item.qos_profile.reliability for item in node.subscriptions}
    assert reliabilities["/nodes/camera/image_raw"] == ReliabilityPolicy.RELIABLE
    assert reliabilities["/nodes/blindness/types"] == qos.RECENT.reliability == ReliabilityPolicy.BEST_EFFORT


def test_repair_keeps_the_size_encoding_and_header_of_a_remapped_camera(probe, frames, tmp_path):
    create_reference(frames).save(tmp_path / "reference.zip")
    frame = load_reference(tmp_path / "reference.zip").frames[3].clip(2, 253)
    arguments = ["-r", "camera/image_raw:=/front/image_raw", *format_parameters(reference=tmp_path / "reference.zip")]
    probe.add_node(DetectorNode, *arguments)
    probe.add_node(RepairNode, *arguments, *format_parameters(repair=f"{PLUGINS}:brighten"))
    publisher, outputs = (
        probe.node.create_publisher(Image, "/front/image_raw", 1),
        probe.subscribe(Image, "repair/image"),
    )
    distances = probe.subscribe(Float32, "blindness/reference_distance")
    # Twice the models' size, with a checkerboard that downscaling removes.
    image = cv2.resize(frame, (320, 240), interpolation=cv2.INTER_NEAREST)
    checkerboard = np.indices((240, 320)).sum(axis=0)[..., None] % 2 * 2 - 1
    image = (image + 2 * checkerboard).astype(np.uint8)

    clean = encode_image(image, create_header(0), "bgr8")
    output = send_image(publisher, clean, outputs)
    assert (output.encoding, output.header.frame_id, output.data) == ("bgr8", "front", clean.data)
    assert wait_until(lambda: distances)[-1].data < 1

    output = send_image(publisher, encode_image(image // 4, create_header(0), "bgr8"), outputs)
    repaired = decode_image(output).astype(float)
    assert (output.encoding, output.header.frame_id, repaired.shape) == ("bgr8", "front", image.shape)
    assert np.abs(repaired - node_plugins.brighten(image // 4)).mean() < 2
    assert (repaired * checkerboard).mean() > 0.1  # the detail that the corruption left
    wait_until(lambda: distances[-1].data > 1, timeout_s=5)


def test_composed_nodes_follow_a_compressed_topic_and_stop_for_a_failing_callable(probe, frames):
    remapping = ["-r", "camera/image_raw:=eye/compressed", "-r", "repair/image:=repaired"]
    parameters = format_parameters(repair=f"{PLUGINS}:brighten", gate="false", controller=f"{PLUGINS}:drive_fast")
    nodes = [
        node_type(context=probe.context, namespace="nodes", cli_args=["--ros-args", *remapping, *parameters])
        for node_type in (DetectorNode, RepairNode, ControllerNode)
    ]
    connect_locally(nodes)
    assert [item.topic_name for item in nodes[2].subscriptions] == ["/nodes/actuator/status"]
    for node in nodes:
        probe.executor.add_node(node)
    publisher = probe.node.create_publisher(CompressedImage, "eye/compressed", 1)
    statuses, moving_frames = probe.subscribe(DiagnosticArray, "drive/status"), itertools.cycle(frames)

    def request_status():
        message = exchange(
            lambda header: publisher.publish(encode_compressed_image(next(moving_frames), header)), statuses
        )
        return decode_records(message, DriveStatus)[0]

    status = request_status()
    assert (status.steering, status.throttle > 0, status.stop_reason) == (-0.5, True, "")
    for name in ("brighten", "drive_fast"):
        node_plugins.FAILING.add(name)
        status = request_status()
        assert status.throttle == 0
        assert f"{name}' raised RuntimeError: injected failure" in status.stop_reason
        node_plugins.FAILING.clear()
    assert "cannot load" in probe.set_parameters("controller", controller=f"{PLUGINS}:absent")[0].reason
    assert probe.set_parameters("controller", controller=f"{PLUGINS}:steer_left")[0].successful
    assert request_status().steering == 0.25


def test_early_repair_is_used_only_if_the_gate_stays_open(probe, frames):
    node = RepairNode(context=probe.context, cli_args=["--ros-args", *format_parameters(repair=f"{PLUGINS}:brighten")])
    images, callbacks = [], {item.topic_name: item.callback for item in node.subscriptions}
    next(item for item in node.lazy_publishers if item.publisher.topic == "repair/image").local_subscribers = [
        images.append
    ]
    for index, (corrupted, is_early) in enumerate([(True, False), (True, True), (False, True), (False, False)]):
        header, node.step_ms = create_header(10**9 * (index + 1)), 0.0
        callbacks["/camera/image_raw"](encode_image(frames[index], header))
        assert (node.step_ms > 0) == is_early
        callbacks["/blindness/types"](encode_records(header, "blindness", DetectionResult(corrupted, {})))
        expected = node_plugins.brighten(frames[index]) if corrupted else frames[index]
        assert np.array_equal(decode_image(images[index]), expected)
    node.destroy_node()


def test_respawn_of_a_simulated_car_clears_the_detectors_history(probe, frames):
    detector, camera = (
        DetectorNode(context=probe.context),
        CameraNode(context=probe.context, cli_args=["--ros-args", *format_parameters(source="topic:eye")]),
    )
    client = SimpleNamespace(reset=lambda: None)
    bridge = SimulatorBridge(camera, client, camera.config)
    connect_locally([camera, detector])
    duplicates = []
    for crashed in (False, True, False):
        bridge.update_telemetry(SimpleNamespace(x_m=0.0, y_m=0.0, distance_m=0.0, crashed=crashed))
        duplicates.append(detector.stage.step(frames[0])[0].duplicate)
    assert duplicates == [False, True, False]
    camera.destroy_node()
    detector.destroy_node()


def test_lan_forbids_importing_code_through_a_live_parameter(probe):
    probe.add_node(RepairNode, *format_parameters(repair="none", lan="true"))
    assert "start-up only" in probe.set_parameters("repair", repair=f"{PLUGINS}:brighten")[0].reason


def test_topic_source_keeps_the_header_applies_myconfig_and_drops_malformed_images(probe, frames, tmp_path):
    (tmp_path / "myconfig.py").write_text('CAMERA_TYPE = "CSIC"\nCSIC_CAM_GSTREAMER_FLIP_PARM = 6\n')
    node = probe.add_node(CameraNode, *format_parameters(source="/usb/image_raw", myconfig=tmp_path / "myconfig.py"))
    publisher, outputs = (
        probe.node.create_publisher(Image, "/usb/image_raw", 1),
        probe.subscribe(Image, "camera/image_raw"),
    )
    padded = encode_image(np.pad(frames[0], ((0, 0), (0, 8), (0, 0))), create_header(0), "bgr8")
    padded.width = 160
    output = send_image(publisher, padded, outputs)
    assert output.header.frame_id == "front"
    assert np.array_equal(decode_image(output), frames[0][::-1])

    truncated = encode_image(frames[0], create_header(1))
    truncated.data = array.array("B", bytes(100))
    wait_until(lambda: publisher.publish(truncated) or "100 bytes" in node.get_diagnostics().summary, timeout_s=10)
    large = encode_image(cv2.resize(frames[1], (320, 240), interpolation=cv2.INTER_NEAREST), create_header(0))
    assert np.array_equal(decode_image(send_image(publisher, large, outputs)), frames[1][::-1])
    assert 1 not in [get_stamp_ns(message.header) for message in outputs]


class DetectionPublisher:
    """Publishes what the detector and repair nodes would."""

    def __init__(self, probe, frame):
        self._frame = frame
        self._images = probe.node.create_publisher(Image, "repair/image", 1)
        self._statuses = probe.node.create_publisher(DiagnosticArray, "blindness/types", 1)

    def publish(self, blindness=0.0, stamp_ns=None):
        header = create_header(stamp_ns or time.time_ns())
        self._images.publish(encode_image(self._frame, header))
        self._statuses.publish(encode_records(header, "blindness", DetectionResult(blindness > 0, {}, 1.0, blindness)))
        time.sleep(0.02)


def test_latency_uses_simulated_time(probe, frames):
    probe.add_node(ControllerNode, *format_parameters(use_sim_time="true"))
    source, clock = DetectionPublisher(probe, frames[0]), probe.node.create_publisher(Clock, "/clock", 1)
    latencies = probe.subscribe(Float32, "latency_ms")

    def has_simulated_latency():
        clock.publish(Clock(clock=create_header(1_000_030_000_000).stamp))
        source.publish(stamp_ns=1_000_000_000_000)
        return latencies and latencies[-1].data == 30

    wait_until(has_simulated_latency, timeout_s=20)


def request_arming(probe):
    return probe.call_service(Trigger, "arm", Trigger.Request())


@pytest.mark.parametrize(("multiplier", "live_limit"), [(1.0, 0.1), (0.4, 0.2)])
def test_slowing_applies_after_max_throttle(probe, frames, hardware, monkeypatch, multiplier, live_limit):
    for name, value in hardware.get_environment().items():
        monkeypatch.setenv(name, value)
    myconfig = hardware.directory / "myconfig.py"
    myconfig.write_text(f"AI_THROTTLE_MULT = {multiplier}\n")
    probe.add_node(ControllerNode, *format_parameters(controller=f"{PLUGINS}:drive_fast"))
    probe.add_node(ActuatorNode, *format_parameters(i2c_bus=1, myconfig=myconfig))
    source = DetectionPublisher(probe, frames[0])

    def wait_for_throttle(throttle, blindness):
        def has_pulse():
            source.publish(blindness)
            if hardware.throttle == 370:
                request_arming(probe)
            return hardware.throttle == round(370 + 130 * throttle)

        wait_until(has_pulse, f"a throttle of {throttle}", 20)

    speed_factor = 1 - (0.8 - 0.2) / (1 - 0.2) * (1 - 0.35)
    wait_for_throttle(min(0.55 * multiplier, 0.25), blindness=0.0)
    wait_for_throttle(min(0.55 * multiplier, 0.25) * speed_factor, blindness=0.8)
    probe.set_parameters("actuator", max_throttle=live_limit)
    wait_for_throttle(live_limit * speed_factor, blindness=0.8)


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ({}, "trained in the simulator"),
        ({"allow_simulator_controller": "true"}, "armed, pilot"),
        ({"allow_simulator_controller": "true", "gamepad": "true"}, "no gamepad is connected"),
    ],
)
def test_arming_rules_hold_without_a_launcher(probe, frames, parameters, expected):
    probe.add_node(ControllerNode, *format_parameters(controller="plain"))
    probe.add_node(ActuatorNode, *format_parameters(output="twist", max_age_s=2, **parameters))
    source = DetectionPublisher(probe, frames[0])
    wait_until(lambda: source.publish() or expected in request_arming(probe).message, expected, 20)
    assert request_arming(probe).success == (expected == "armed, pilot")


def test_twist_output_follows_a_third_party_controller_and_disarms_when_stuck(probe, frames):
    probe.add_node(ActuatorNode, *format_parameters(output="twist", max_age_s=2, stuck_s=0.3))
    drive, twists = probe.node.create_publisher(Joy, "drive", 1), probe.subscribe(Twist, "cmd_vel")
    images = probe.node.create_publisher(Image, "blindness/image", 1)

    def publish_command():
        drive.publish(Joy(header=create_header(time.time_ns()), axes=[0.5, 0.2]))

    wait_until(lambda: publish_command() or (request_arming(probe).success and twists and twists[-1].linear.x))
    twist = next(message for message in reversed(twists) if message.linear.x)
    assert (twist.linear.x, twist.angular.z) == pytest.approx((0.8, 0.8 * math.tan(0.175) / 0.2))

    def is_stopped():
        publish_command()
        images.publish(encode_image(frames[0], create_header(time.time_ns())))
        return twists[-1] == Twist()

    wait_until(is_stopped, timeout_s=10)
    assert "stuck" in probe.call_service(Trigger, "disarm", Trigger.Request()).message


def test_actuator_without_a_board_starts_and_cannot_be_armed(probe, hardware):
    probe.add_node(ActuatorNode, *format_parameters(i2c_bus=3, max_age_s=2))
    drive = probe.node.create_publisher(Joy, "drive", 1)

    def get_rejection():
        drive.publish(encode_command(Command(0.0, 0.2), create_header(time.time_ns())))
        return request_arming(probe).message

    wait_until(lambda: "/dev/i2c-3" in get_rejection(), timeout_s=20)


def test_clean_exit_discards_the_respawn_state(probe):
    options = {"context": probe.context, "cli_args": ["--ros-args", *format_parameters(output="twist")]}
    crashed = ActuatorNode(**options)
    crashed.state_machine.latch_emergency_stop("a test")
    crashed.update_output()
    try:
        raise RuntimeError("a crash")
    except RuntimeError:
        crashed.destroy_node()
    for expected in ("emergency stop: a test", "disarmed: not armed yet"):
        node = ActuatorNode(**options)
        assert str(node.state_machine) == expected
        node.destroy_node()


def test_raised_limit_is_not_restored_after_a_power_cut(probe, monkeypatch, tmp_path):
    monkeypatch.setenv("REPAIR_RACING_STATE_DIRECTORY", str(tmp_path))
    options = {"context": probe.context, "cli_args": ["--ros-args", *format_parameters(output="twist")]}
    crashed = ActuatorNode(**options)
    crashed.update_config(crashed.config.replace(max_throttle=0.9))
    try:
        raise RuntimeError("a power cut")
    except RuntimeError:
        crashed.destroy_node()
    (tmp_path / "boot_id").write_text("another boot")
    for boot_id_path, expected in ((tmp_path / "boot_id", 0.25), (respawn_state.BOOT_ID_PATH, 0.9)):
        monkeypatch.setattr(respawn_state, "BOOT_ID_PATH", boot_id_path)
        node = ActuatorNode(**options)
        assert node.state_machine.limits.max_throttle == expected
        node.destroy_node()


def test_ackermann_output_steers_right_with_a_negative_angle_and_ends_with_a_stop(monkeypatch):
    """ackermann_msgs has no wheel, so a stand-in has the fields of its message."""
    message_type = lambda: SimpleNamespace(header=None, drive=SimpleNamespace())  # noqa: E731
    monkeypatch.setitem(sys.modules, "ackermann_msgs", None)
    with pytest.raises(UserError, match=r"apt install ros-.*-ackermann-msgs"):
        OutputConfig(output="ackermann")
    monkeypatch.setitem(sys.modules, "ackermann_msgs", SimpleNamespace(__spec__=ModuleSpec("ackermann_msgs", None)))
    monkeypatch.setitem(sys.modules, "ackermann_msgs.msg", SimpleNamespace(AckermannDriveStamped=message_type))
    messages = []
    node = SimpleNamespace(
        create_publisher=lambda *_: SimpleNamespace(publish=messages.append),
        get_time_ns=time.time_ns,
        context=SimpleNamespace(ok=lambda: True),
    )
    output = VelocityOutput(node, OutputConfig(output="ackermann", full_lock_rad=0.4, full_speed_mps=2.0))
    output.apply(Command(0.5, 0.25), 0.0)
    output.close()
    assert [(message.drive.steering_angle, message.drive.speed) for message in messages] == [(-0.2, 0.5), (0.0, 0.0)]


def test_time_spent_loading_models_is_not_reported_as_missing_input(probe, monkeypatch):
    node = probe.add_node(DetectorNode)
    probe.executor.remove_node(node)
    warnings, now_s = [], time.monotonic() + 60
    monkeypatch.setattr(node, "get_logger", lambda: SimpleNamespace(warning=warnings.append))
    monkeypatch.setattr(node, "_first_report_s", math.inf)
    for elapsed_s, expected_count in ((0, 0), (4, 0), (6, 1)):
        monkeypatch.setattr(base_node, "time", SimpleNamespace(monotonic=lambda time_s=now_s + elapsed_s: time_s))
        node._publish_diagnostics()
        assert len(warnings) == expected_count
