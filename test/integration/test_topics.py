"""One running graph, observed by external subscribers and parameter clients."""

import json
import math
import signal

import numpy as np
import pytest
import yaml
from diagnostic_msgs.msg import DiagnosticArray
from nav_msgs.msg import Odometry
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import CameraInfo, CompressedImage, Image, Joy
from std_msgs.msg import Float32
from visualization_msgs.msg import Marker

from repair_racing.perception import DetectionResult
from repair_racing.ros.common.environment import CONFIG_DIRECTORY
from repair_racing.ros.common.image_messages import decode_frame
from repair_racing.ros.common.messages import decode_records, get_stamp_ns
from support.graph_harness import Probe, Race, wait_until

NAMESPACE = "watched"
IMAGE_TOPICS = ["camera/image_raw", "blindness/map", "blindness/overlay", "repair/image"]
RVIZ_QOS = QoSProfile(depth=5)


@pytest.fixture(scope="module")
def race():
    with Race("--namespace", NAMESPACE, "--composed") as race:
        yield race.wait_until_driving()
        race.process.send_signal(signal.SIGINT)
        assert race.get_result()["frames"] > 0


@pytest.fixture
def probe(race):
    with Probe(NAMESPACE) as probe:
        yield probe


def wait_for_same_stamp(*message_lists):
    """Return the newest messages of one stamp, one from each list."""

    def find_match():
        tables = [{get_stamp_ns(message.header): message for message in messages[:]} for messages in message_lists]
        common_stamps = set.intersection(*map(set, tables))
        return common_stamps and [table[max(common_stamps)] for table in tables]

    return wait_until(find_match, "messages of one frame")


def test_every_public_topic_reaches_a_reliable_subscriber(probe):
    message_types = {
        **dict.fromkeys([*IMAGE_TOPICS, "blindness/map/haze", "blindness/map/motion", "blindness/map/defocus"], Image),
        **dict.fromkeys([f"{topic}/compressed" for topic in IMAGE_TOPICS], CompressedImage),
        **dict.fromkeys(["blindness/probability/haze", "blindness/probability/dark", "latency_ms", "cte_m"], Float32),
        **dict.fromkeys(["blindness/types", "/diagnostics"], DiagnosticArray),
        "camera/camera_info": CameraInfo,
        "drive": Joy,
    }
    received = {topic: probe.subscribe(message_type, topic, RVIZ_QOS) for topic, message_type in message_types.items()}
    for topic, messages in received.items():
        wait_until(messages.__len__, topic)
        if message_types[topic] is Image:
            channels, encoding = (1, "mono8") if "map" in topic else (3, "rgb8")
            image = messages[0]
            assert (image.encoding, image.step, len(image.data)) == (encoding, 160 * channels, 19200 * channels)
    raw, compressed = wait_for_same_stamp(received["camera/image_raw"], received["camera/image_raw/compressed"])
    assert np.abs(decode_frame(raw).astype(int) - decode_frame(compressed)).mean() < 8
    assert received["camera/camera_info"][0].k[0] == 60

    def find_reports():
        statuses = {message.status[0].name: message.status[0] for message in received["/diagnostics"][:]}
        return (
            all(f"/{NAMESPACE}/{name}" in statuses for name in ("camera", "detector", "repair", "controller"))
            and statuses
        )

    controller = {pair.key: pair.value for pair in wait_until(find_reports)[f"/{NAMESPACE}/controller"].values}
    assert controller["provider"] == "CPUExecutionProvider"
    assert {"rate_hz", "latency_ms"} <= controller.keys()


def test_topics_of_the_viewer_layouts_arrive_with_their_qos(probe):
    message_types = {"Image": Image, "Marker": Marker, "Odometry": Odometry}
    layout = yaml.safe_load((CONFIG_DIRECTORY / "race.rviz").read_text())["Visualization Manager"]
    for display in filter(lambda display: "Topic" in display, layout["Displays"]):
        topic = display["Topic"]
        profile = QoSProfile(
            depth=topic["Depth"],
            reliability=ReliabilityPolicy[topic["Reliability Policy"].upper().replace(" ", "_")],
            durability=DurabilityPolicy[topic["Durability Policy"].upper().replace(" ", "_")],
        )
        probe.subscribe(message_types[display["Class"].partition("/")[2]], topic["Value"], profile)
    plugins = json.loads((CONFIG_DIRECTORY / "race.perspective").read_text())["groups"]["pluginmanager"]["groups"]
    for plugin in plugins.values():
        keys = {key: yaml.safe_load(value["repr"]) for key, value in plugin["groups"]["plugin"]["keys"].items()}
        assert keys.get("topic", "/repair/image")[1:] in probe.messages
        for field in keys.get("topics", []):
            probe.subscribe(Float32, field[1:].removesuffix("/data"))
    for topic, messages in probe.messages.items():
        wait_until(messages.__len__, topic)

    (track,), trail, car = probe.messages["track"], probe.messages["trail"][-1], probe.messages["odom"][-1]
    assert {track.header.frame_id, trail.header.frame_id, car.header.frame_id} == {
        layout["Global Options"]["Fixed Frame"]
    }
    assert len(trail.colors) == len(trail.points) > 0
    position = car.pose.pose.position
    assert min(math.hypot(point.x - position.x, point.y - position.y) for point in track.points) < 0.8


def test_live_parameters_change_the_corruption_and_the_repair(probe):
    message_lists = [probe.subscribe(Image, "camera/image_raw"), probe.subscribe(Image, "repair/image")]
    message_lists.append(probe.subscribe(DiagnosticArray, "repair/status"))

    def wait_for_frame(condition):
        def find_match():
            raw, repaired, record = wait_for_same_stamp(*message_lists)
            match = decode_frame(raw), decode_frame(repaired), decode_records(record, DetectionResult)[0]
            return condition(*match) and match

        return wait_until(find_match)

    clean, forwarded, _ = wait_for_frame(lambda raw, repaired, detection: not detection.corrupted)
    assert np.array_equal(clean, forwarded)

    assert all(result.successful for result in probe.set_parameters("camera", corruption="dark", severity=1, seed=3))
    dark, repaired, detection = wait_for_frame(
        lambda raw, repaired, detection: detection.repaired and raw.mean() < 0.7 * clean.mean()
    )
    assert detection.corrupted
    assert repaired.mean() > dark.mean()

    assert probe.set_parameters("repair", repair="none")[0].successful
    dark, forwarded, _ = wait_for_frame(lambda raw, repaired, detection: detection.corrupted and not detection.repaired)
    assert np.array_equal(dark, forwarded)

    assert probe.set_parameters("detector", close_after=1)[0].successful
    assert probe.set_parameters("controller", slow_from=0.3)[0].successful
    assert probe.set_parameters("camera", corruption="none")[0].successful
    assert probe.set_parameters("repair", repair="cyclegan")[0].successful
    wait_for_frame(lambda raw, repaired, detection: not detection.corrupted)
