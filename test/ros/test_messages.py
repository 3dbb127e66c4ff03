import math
from types import SimpleNamespace

import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticArray, KeyValue
from hypothesis import given
from hypothesis import strategies as st
from rclpy.serialization import deserialize_message, serialize_message
from scipy.spatial.transform import Rotation
from sensor_msgs.msg import Joy

from repair_racing.core.camera_model import PinholeCameraModel
from repair_racing.core.drive_command import STOP, Command
from repair_racing.core.errors import UserError
from repair_racing.perception import DetectionResult
from repair_racing.ros.adapters.progress_tracker import ProgressTracker
from repair_racing.ros.adapters.simulator_visualization import create_track_marker, create_transforms
from repair_racing.ros.common.image_messages import decode_image, encode_image
from repair_racing.ros.common.messages import (
    create_header,
    decode_command,
    decode_records,
    encode_command,
    encode_records,
    get_stamp_ns,
)
from repair_racing.ros.common.stamp_synchronizer import StampSynchronizer
from repair_racing.ros.common.status_messages import DriveStatus


def test_right_steering_is_negative_on_a_topic():
    message = encode_command(Command(0.5, 0.25), create_header(1_700_000_000_123_456_789))
    assert list(message.axes) == [-0.5, 0.25]
    assert decode_command(message) == (0.5, 0.25)
    assert get_stamp_ns(message.header) == 1_700_000_000_123_456_789
    assert decode_command(encode_command(STOP, create_header(0))) == STOP
    assert math.isnan(decode_command(Joy(axes=[0.5])).throttle)


@given(st.booleans(), st.floats(allow_nan=False), st.integers(0, 10**6), st.none() | st.floats(0, 9))
def test_records_survive_serialization(flag, number, count, distance):
    detection = DetectionResult(flag, {"haze": number, "dark": 0.0}, repeats=count, reference_distance=distance)
    records = DriveStatus(number, 0.1, "blind"), detection
    message = deserialize_message(
        serialize_message(encode_records(create_header(5), "drive", *records)), DiagnosticArray
    )
    assert decode_records(message, DriveStatus, DetectionResult) == records


def test_unknown_text_key_is_ignored_and_a_missing_key_is_an_error():
    detection = DetectionResult(True, {"haze": 0.5})
    message = encode_records(create_header(5), "blindness", detection)
    message.status[0].values.append(KeyValue(key="note", value="from another publisher"))
    assert decode_records(message, DetectionResult) == (detection,)
    with pytest.raises(UserError, match="corrupted"):
        decode_records(DiagnosticArray(), DetectionResult)


@pytest.mark.parametrize(
    ("requested", "expected"), [("bgr8", "bgr8"), ("rgba8", "rgba8"), ("bgra8", "bgra8"), ("yuyv", "rgb8")]
)
def test_image_round_trips_in_the_requested_encoding_if_it_is_supported(requested, expected):
    image = np.random.default_rng(0).integers(0, 256, (6, 10, 3), np.uint8)[:, ::2]
    message = encode_image(image, create_header(0), requested)
    assert message.encoding == expected
    assert np.array_equal(decode_image(message), image)


def list_matched_stamps(arrivals):
    matches = []
    synchronizer = StampSynchronizer(2, lambda *messages: matches.append({get_stamp_ns(m.header) for m in messages}))
    for index, stamp_ns in arrivals:
        synchronizer.inputs[index](SimpleNamespace(header=create_header(stamp_ns)))
    return matches


def test_match_drops_older_frames_and_survives_a_clock_that_is_set_back():
    arrivals = [(0, 11), (0, 12), (1, 12), (1, 11), (0, 13), (1, 13), (1, 2), (0, 2)]
    assert list_matched_stamps(arrivals) == [{12}, {13}, {2}]


@given(st.lists(st.tuples(st.integers(0, 1), st.integers(0, 9))))
def test_only_equal_stamps_match_and_the_newest_frame_always_does(arrivals):
    matches = list_matched_stamps([*arrivals, (1, 99), (0, 99)])
    assert matches[-1] == {99}
    assert all(len(stamps) == 1 for stamps in matches)


def test_camera_transform_agrees_with_the_camera_model():
    body, optical = create_transforms(SimpleNamespace(x_m=1, y_m=2, heading_rad=math.pi / 2), create_header(0).stamp)

    def get_rotation(transform):
        quaternion = transform.transform.rotation
        return Rotation.from_quat([quaternion.x, quaternion.y, quaternion.z, quaternion.w])

    assert get_rotation(body).apply([1, 0, 0]) == pytest.approx([0, 1, 0])
    forward, right, up = PinholeCameraModel().compute_pixel_to_ray() @ [79.5 + 30, 59.5 + 15, 1]
    assert get_rotation(optical).apply(np.array([30, 15, 60]) / 60) == pytest.approx([forward, -right, up])


@pytest.mark.parametrize(("closed", "point_count"), [(True, 4), (False, 3)])
def test_track_marker_joins_the_ends_of_a_closed_track_only(closed, point_count):
    centerline = SimpleNamespace(points=np.array([[0.0, 0.0], [1.0, 0.0], [1.0, 1.0]]), closed=closed)
    assert len(create_track_marker(centerline).points) == point_count


def test_distance_accumulates_over_crashes_and_a_parked_car_is_not_stuck():
    tracker = ProgressTracker(timeout_s=5)
    for now_s, (distance_m, crashed) in enumerate([(0, False), (1, False), (1.5, True), (0, False), (1, False)]):
        tracker.update(SimpleNamespace(distance_m=distance_m, crashed=crashed), 0.1, now_s)
    assert (tracker.distance_m, tracker.crash_count) == (2.5, 1)
    for now_s, throttle, stuck in [(60, 0.0, False), (64, 0.1, False), (66, 0.1, True)]:
        tracker.update(SimpleNamespace(distance_m=1, crashed=False), throttle, now_s)
        assert tracker.stuck == stuck
