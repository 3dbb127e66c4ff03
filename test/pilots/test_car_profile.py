import numpy as np
import pytest

from repair_racing.core.errors import UserError
from repair_racing.pilots.car_profile import load_car_profile

FRAME = np.random.default_rng(0).integers(0, 256, (120, 160, 3), np.uint8)


def load_profile(directory, **values):
    (directory / "myconfig.py").write_text("".join(f"{key} = {value!r}\n" for key, value in values.items()))
    return load_car_profile(directory / "myconfig.py")


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({}, FRAME),
        ({"CAMERA_TYPE": "CSIC", "CSIC_CAM_GSTREAMER_FLIP_PARM": 2}, FRAME[::-1, ::-1]),
        ({"CAMERA_TYPE": "CSIC", "CSIC_CAM_GSTREAMER_FLIP_PARM": 4}, FRAME[:, ::-1]),
        ({"CSIC_CAM_GSTREAMER_FLIP_PARM": 6}, FRAME[::-1]),
        ({"CAMERA_TYPE": "CSIC", "CAMERA_VFLIP": True}, FRAME),
        ({"CAMERA_TYPE": "PICAM", "CAMERA_VFLIP": True, "CSIC_CAM_GSTREAMER_FLIP_PARM": 1}, FRAME[::-1]),
        ({"CAMERA_HFLIP": True}, FRAME[:, ::-1]),
        ({"CAMERA_TYPE": "CVCAM"}, FRAME[..., ::-1]),
        ({"CAMERA_TYPE": "CVCAM", "BGR2RGB": True}, FRAME),
        ({"CAMERA_TYPE": "WEBCAM", "BGR2RGB": True}, FRAME[..., ::-1]),
        ({"IMAGE_DEPTH": 1}, np.repeat(FRAME @ [[0.299], [0.587], [0.114]], 3, axis=2)),
    ],
)
def test_frames_match_donkeycars(tmp_path, values, expected):
    np.testing.assert_allclose(load_profile(tmp_path, **values).transform_frame(FRAME), expected, atol=0.6)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"CAR_PATH": "", "STEERING_CHANNEL": 1}, (1640, 1232)),
        ({"CAR_PATH": "", "STEERING_CHANNEL": 1, "PWM_STEERING_THROTTLE": {}}, (1280, 720)),
        ({"STEERING_CHANNEL": 1}, (1280, 720)),
    ],
)
def test_sensor_mode_follows_the_donkeycar_generation(tmp_path, values, expected):
    assert load_profile(tmp_path, **values).csi_size == expected


def test_throttle_multiplier_is_read(tmp_path):
    assert load_profile(tmp_path, AI_THROTTLE_MULT=0.5, AI_LAUNCH_DURATION=0.0).throttle_multiplier == 0.5
    assert load_car_profile("").throttle_multiplier == 1


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("CSIC_CAM_GSTREAMER_FLIP_PARM", 1),
        ("CAMERA_TYPE", "OAKD"),
        ("STOP_SIGN_DETECTOR", True),
        ("AI_LAUNCH_DURATION", 2.0),
        ("AI_THROTTLE_MULT", "0.5"),
    ],
)
def test_unsupported_setting_is_rejected_by_name_and_value(tmp_path, name, value):
    with pytest.raises(UserError, match=f"myconfig.py.*{name}.*{value}"):
        load_profile(tmp_path, **{name: value})
