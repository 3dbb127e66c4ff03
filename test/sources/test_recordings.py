import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from repair_racing.core.errors import UserError
from repair_racing.sources import open_recording
from repair_racing.sources.image_codec import ENCODINGS, SampleScaler, decode_compressed, decode_raw
from support.tub_factory import create_frame, get_frame_numbers

COLOR = (200, 100, 40)
IMAGE = np.full((4, 6, 3), COLOR, np.uint8)


def create_mosaic(pattern):
    return np.tile(np.uint8([COLOR["rgb".index(letter)] for letter in pattern]).reshape(2, 2), (2, 3))


RAW_IMAGES = {
    "rgb8": IMAGE,
    "bgr8": IMAGE[..., ::-1],
    "rgba8": cv2.cvtColor(IMAGE, cv2.COLOR_RGB2RGBA),
    "bgra8": cv2.cvtColor(IMAGE, cv2.COLOR_RGB2BGRA),
    "bgr16": IMAGE[..., ::-1].astype("<u2") * 257,
    # BT.601 gives this color Y 122, U 87, V 176.
    "yuv422": np.tile(np.uint8([87, 122, 176, 122]), (4, 3)),
    "yuv422_yuy2": np.tile(np.uint8([122, 87, 122, 176]), (4, 3)),
    "nv21": np.vstack([np.full((4, 6), 122, np.uint8), np.tile(np.uint8([176, 87]), (2, 3))]),
    **{f"bayer_{pattern}8": create_mosaic(pattern) for pattern in ("rggb", "bggr", "gbrg", "grbg")},
}


@pytest.mark.parametrize("padding", [0, 5])
@pytest.mark.parametrize("encoding", RAW_IMAGES)
def test_raw_encodings_give_the_same_color(encoding, padding):
    rows = [row.tobytes() + b"\xff" * padding for row in RAW_IMAGES[encoding]]
    np.testing.assert_allclose(decode_raw(b"".join(rows), 4, 6, len(rows[0]), encoding), IMAGE, atol=2)


def test_big_endian_gray():
    assert decode_raw(b"\x80\x00", 1, 1, 2, "mono16", big_endian=True).tolist() == [[[128, 128, 128]]]


@given(st.binary(max_size=200), *[st.integers(0, 8)] * 2, st.integers(0, 24), st.sampled_from([*ENCODINGS, "32FC1"]))
def test_any_raw_message_decodes_or_raises_user_error(data, height, width, step, encoding):
    try:
        image = decode_raw(data, height, width, step, encoding)
    except UserError:
        return
    assert (image.shape, image.dtype) == ((height, width, 3), np.uint8)


def test_the_stored_order_of_a_compressed_image_is_honored():
    stored = cv2.imencode(".png", IMAGE)[1]
    assert decode_compressed(stored, "rgb8; png compressed rgb8")[0, 0].tolist() == list(COLOR)
    assert decode_compressed(stored, "rgb8; png compressed bgr8")[0, 0].tolist() == list(COLOR[::-1])


def test_images_of_any_size_and_channels_in_natural_order(tmp_path):
    cv2.imwrite(str(tmp_path / "10.PNG"), np.full((30, 50), 100, np.uint8))
    cv2.imwrite(str(tmp_path / "9.png"), cv2.cvtColor(create_frame(9, (480, 640)), cv2.COLOR_RGB2BGRA))
    (tmp_path / "._9.png").write_bytes(b"\0")
    (tmp_path / "11.jpg").write_bytes(b"\0")
    recording = open_recording(tmp_path)
    assert get_frame_numbers(recording) == [9, 10]
    assert recording.skipped == {"unreadable image": 1}
    assert [record.steering for record in open_recording(tmp_path / "9.png")] == [None]


@pytest.mark.parametrize("pattern", ["rggb", "bggr", "gbrg", "grbg"])
def test_compressed_bayer_mosaic_is_decoded_in_color(pattern):
    stored = cv2.imencode(".png", create_mosaic(pattern))[1]
    np.testing.assert_allclose(decode_compressed(stored, f"bayer_{pattern}8; png compressed "), IMAGE, atol=1)


@pytest.mark.parametrize("bit_depth", [10, 12, 14, 16])
def test_scaler_keeps_a_dark_frame_dark_after_a_bright_one(bit_depth):
    scaler = SampleScaler()
    samples = [np.array([level << (bit_depth - 8)], "<u2") for level in (240, 2)]
    assert [decode_raw(sample, 1, 1, 2, "mono16", scaler=scaler)[0, 0, 0] for sample in samples] == pytest.approx(
        [240, 2], abs=1
    )


def test_bit_depth_of_image_files_is_estimated_across_the_recording(tmp_path, caplog):
    for index, level in enumerate((10, 200)):
        cv2.imwrite(str(tmp_path / f"{index}.png"), np.full((12, 16), level << 4, np.uint16))
    assert [record.frame.mean() for record in open_recording(tmp_path)] == pytest.approx([10, 200], abs=1)
    assert caplog.text.count("bit depth of") == caplog.text.count("bit depth of 12") == 1


@pytest.mark.parametrize(
    "output_params", [[], ["-vf", "setpts='(N+5*floor(N/50))/16/TB'", "-fps_mode", "vfr"]], ids=["constant", "variable"]
)
def test_random_access_to_video_equals_sequential_reading(tmp_path, output_params):
    path = tmp_path / "lap.mp4"
    writer = pytest.importorskip("imageio_ffmpeg").write_frames(str(path), (32, 32), output_params=output_params)
    writer.send(None)
    for index in range(520):
        writer.send(np.full((32, 32, 3), 7 * index % 250, np.uint8))
    writer.close()
    recording = open_recording(path)
    records = list(recording)
    assert len(records) == 520
    for record in recording.take([160, 161, 333, 519]):
        expected = records[record.position]
        assert record.time_s == expected.time_s and np.array_equal(record.frame, expected.frame)


@pytest.mark.parametrize(("name", "codec"), [("löp 1.mp4", "mp4v"), ("lap.avi", "MJPG")])
def test_video_frames_and_times(tmp_path, name, codec):
    writer = cv2.VideoWriter(str(tmp_path / name), cv2.VideoWriter.fourcc(*codec), 10, (320, 240))
    for number in range(8):
        writer.write(create_frame(3 * number, (240, 320))[..., ::-1].copy())
    writer.release()
    recording = open_recording(tmp_path / name)
    assert len(recording) == 8
    np.testing.assert_allclose(get_frame_numbers(recording), range(0, 24, 3), atol=1)
    assert [record.time_s for record in recording.take([2, 7])] == pytest.approx([0.2, 0.7])


def test_video_is_read_past_damaged_packets(tmp_path):
    path, rng = tmp_path / "a.mp4", np.random.default_rng(0)
    writer = pytest.importorskip("imageio_ffmpeg").write_frames(str(path), (160, 128), output_params=["-g", "10"])
    writer.send(None)
    for _ in range(90):
        writer.send(rng.integers(100, 130, (128, 160, 3), np.uint8))
    writer.close()
    content = bytearray(path.read_bytes())
    content[len(content) // 3 : len(content) * 2 // 5] = bytes(len(content) * 2 // 5 - len(content) // 3)
    path.write_bytes(content)
    recording = open_recording(path)
    assert len(recording) == 90 and 70 < len(list(recording)) < 90


@pytest.mark.parametrize("name", ["a.mp4", "a.db3", "a.mcap", "a.jpg", "a.txt"])
def test_file_with_wrong_content_is_refused(tmp_path, name):
    (tmp_path / name).write_bytes(b"something else" * 20)
    with pytest.raises(UserError, match=name):
        open_recording(tmp_path / name)
