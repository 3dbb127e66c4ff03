import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rosbags.rosbag2 import CompressionFormat, CompressionMode, StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore

from repair_racing.core.errors import UserError
from repair_racing.sources import open_recording
from repair_racing.sources.image_codec import encode_jpeg
from support.tub_factory import create_frame, get_frame_numbers

STORE = get_typestore(Stores.ROS2_JAZZY)
Image, CompressedImage = (STORE.types[f"sensor_msgs/msg/{name}"] for name in ("Image", "CompressedImage"))
HEADER = STORE.types["std_msgs/msg/Header"](STORE.types["builtin_interfaces/msg/Time"](0, 0), "camera")
CAMERA = "/camera/image_raw"


def create_message(image, encoding="rgb8"):
    return Image(HEADER, *image.shape[:2], encoding, 0, image[0].nbytes, np.frombuffer(image.tobytes(), np.uint8))


def write_bag(path, messages_by_topic, storage=StoragePlugin.MCAP, compression=None):
    """Return the storage file."""
    writer = Writer(path, version=9, storage_plugin=storage)
    if compression:
        writer.set_compression(compression, CompressionFormat.ZSTD)
    with writer:
        for topic, messages in messages_by_topic.items():
            connection = writer.add_connection(topic, messages[0].__msgtype__, typestore=STORE)
            for index, message in enumerate(messages):
                writer.write(connection, index * 10**8, STORE.serialize_cdr(message, connection.msgtype))
    return next(child for child in path.iterdir() if child.name != "metadata.yaml")


def create_noisy_messages(count):
    """Noise in the blue channel keeps compressed chunks large."""
    blue = np.random.default_rng(0).integers(256, size=(count, 120, 160), dtype=np.uint8)
    return [create_message(np.dstack([create_frame(index)[..., :2], blue[index]])) for index in range(count)]


@pytest.mark.parametrize("storage", StoragePlugin)
def test_camera_topic_is_selected_unless_another_is_given(tmp_path, storage):
    camera = [create_message(create_frame(index)[..., ::-1], "32FC1" if index == 2 else "bgr8") for index in range(4)]
    jpegs = [np.frombuffer(encode_jpeg(create_frame(10 + index)), np.uint8) for index in range(4)]
    topics = {
        "/blindness/map": [create_message(np.zeros((1, 1), np.uint8), "mono8")] * 5,
        CAMERA: camera,
        "/rear/image/compressed": [CompressedImage(HEADER, "jpeg", jpeg) for jpeg in jpegs],
    }
    bag = write_bag(tmp_path / "bag", topics, storage).parent.rename(tmp_path / "lap #1?")
    recording = open_recording(bag)
    assert get_frame_numbers(recording) == [0, 1, 3]
    assert recording.skipped == {"in encoding '32FC1'": 1}
    assert [record.time_s for record in recording.take([3])] == [0.3]
    assert get_frame_numbers(open_recording(bag, "rear/image/compressed")) == [10, 11, 12, 13]
    with pytest.raises(UserError, match=CAMERA):
        open_recording(bag, "/front")


@pytest.mark.parametrize(
    ("storage", "compression"),
    [
        (StoragePlugin.MCAP, None),
        (StoragePlugin.MCAP, CompressionMode.STORAGE),
        (StoragePlugin.MCAP, CompressionMode.FILE),
        (StoragePlugin.SQLITE3, CompressionMode.MESSAGE),
        (StoragePlugin.SQLITE3, CompressionMode.FILE),
    ],
)
def test_random_access_under_each_compression(tmp_path, storage, compression):
    write_bag(tmp_path / "bag", {CAMERA: create_noisy_messages(45)}, storage, compression)
    recording = open_recording(tmp_path / "bag")
    assert len(recording) == 45 and get_frame_numbers(recording.take([1, 20, 44])) == [1, 20, 44 % 25]


@pytest.mark.parametrize("storage", StoragePlugin)
@pytest.mark.parametrize(
    "edit", [lambda text: text.replace("storage_identifier: ", 'storage_identifier: "" #'), lambda text: "{", None]
)
def test_bag_opens_with_invalid_or_missing_metadata(tmp_path, storage, edit):
    write_bag(tmp_path / "bag", {CAMERA: create_noisy_messages(3)}, storage)
    metadata = tmp_path / "bag" / "metadata.yaml"
    if edit:
        metadata.write_text(edit(metadata.read_text()))
    else:
        metadata.unlink()
    assert get_frame_numbers(open_recording(tmp_path / "bag")) == [0, 1, 2]


def test_split_bag_skips_an_unreadable_file(tmp_path, caplog):
    path = write_bag(tmp_path / "bag", {CAMERA: create_noisy_messages(2)})
    for name, content in (("second.mcap", path.read_bytes()), ("third.mcap", b""), ("copy.mcap", path.read_bytes())):
        path.with_name(name).write_bytes(content)
    listing = f"rosbag2_bagfile_information:\n  relative_file_paths: [{path.name}, bag/second.mcap, third.mcap]"
    path.with_name("metadata.yaml").write_text(listing)
    recording = open_recording(path.parent)
    assert get_frame_numbers(recording) == [0, 1, 0, 1]
    assert recording.skipped == {"unreadable bag file": 1} and "third.mcap" in caplog.text


@pytest.mark.parametrize(
    ("storage", "compression"),
    [(StoragePlugin.MCAP, None), (StoragePlugin.MCAP, CompressionMode.STORAGE), (StoragePlugin.SQLITE3, None)],
)
@pytest.mark.parametrize("fraction", [0.25, 0.8])
def test_truncated_file_yields_the_frames_before_the_cut(tmp_path, caplog, storage, compression, fraction):
    path = write_bag(tmp_path / "bag", {CAMERA: create_noisy_messages(50)}, storage, compression)
    path.write_bytes(content := path.read_bytes()[: int(path.stat().st_size * fraction)])
    numbers = get_frame_numbers(open_recording(path))
    assert numbers == [index % 25 for index in range(len(numbers))]
    assert 50 * fraction - 4 <= len(numbers) <= 50 * fraction + 1
    assert "truncated" in caplog.text and path.read_bytes() == content


def test_bayer_jpeg_is_in_color(tmp_path):
    mosaic = np.tile(np.uint8([[200, 100], [100, 40]]), (60, 80))
    jpeg = cv2.imencode(".jpg", mosaic)[1].ravel()
    write_bag(tmp_path / "bag", {CAMERA: [CompressedImage(HEADER, "bayer_rggb8; jpeg compressed ", jpeg)]})
    [record] = open_recording(tmp_path / "bag")
    assert record.frame.mean(axis=(0, 1)) == pytest.approx([200, 100, 40], abs=3)


@pytest.mark.parametrize("bit_depth", [10, 12, 16])
def test_bit_depth_is_estimated_across_the_bag(tmp_path, bit_depth):
    images = [np.full((12, 16), level << (bit_depth - 8), "<u2") for level in (2, 200, 100)]
    write_bag(tmp_path / "bag", {CAMERA: [create_message(image, "mono16") for image in images]})
    assert [record.frame.mean() for record in open_recording(tmp_path / "bag")] == pytest.approx([2, 200, 100], abs=1)


@pytest.fixture(scope="module", params=StoragePlugin)
def storage_file(request, tmp_path_factory):
    messages = [create_message(create_frame(index, (4, 4))) for index in range(5)]
    path = write_bag(tmp_path_factory.mktemp("fuzz") / "bag", {CAMERA: messages}, request.param)
    return path, path.read_bytes()


@given(st.floats(0, 1), st.binary(max_size=9), st.booleans())
def test_any_damage_gives_frames_or_a_user_error(storage_file, fraction, replacement, truncate):
    path, content = storage_file
    start = int(fraction * len(content))
    path.write_bytes(content[:start] + replacement + (b"" if truncate else content[start + len(replacement) :]))
    try:
        assert all(record.frame.shape == (120, 160, 3) for record in open_recording(path))
    except UserError as error:
        assert "\n" not in str(error)
