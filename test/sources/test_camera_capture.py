import time
from contextlib import closing

import cv2
import numpy as np
import pytest

from repair_racing.core.camera_config import CameraConfig
from repair_racing.core.errors import UserError
from repair_racing.pilots.car_profile import load_car_profile
from repair_racing.sources.camera_capture import CameraCapture
from support.fake_hardware import Capture, wait_for

USB = "/dev/video0"


@pytest.fixture
def open_camera(hardware, monkeypatch):
    """Opens a camera that sees red above blue."""
    frames = np.zeros((2, 120, 160, 3), np.uint8)
    frames[:, :60, :, 0] = frames[:, 60:, :, 2] = 200
    np.save(hardware.directory / "frames.npy", frames)
    hardware.patch_camera(monkeypatch.setattr)
    hardware.state.camera_hz = 100

    def open_camera(myconfig="", **values):
        (hardware.directory / "myconfig.py").write_text(myconfig)
        return closing(CameraCapture(CameraConfig(**values), load_car_profile(hardware.directory)))

    monkeypatch.setattr(cv2, "getBuildInformation", lambda: "    GStreamer:                   YES (1.20.3)")
    return open_camera


@pytest.mark.parametrize(("upside_down", "top"), [(False, 0), (True, 2)])
def test_frames_are_rgb_at_the_models_size(open_camera, hardware, upside_down, top):
    hardware.state.camera_size = (640, 480)
    with open_camera(device=USB, upside_down=upside_down) as camera:
        frame = camera.read(5).frame
    assert frame.shape == (120, 160, 3)
    assert frame[20, 80].argmax() == top


@pytest.mark.parametrize("upside_down", [False, True])
def test_myconfig_flip_applies_once(open_camera, upside_down):
    with open_camera('CAMERA_TYPE = "CSIC"\nCSIC_CAM_GSTREAMER_FLIP_PARM = 2', upside_down=upside_down) as camera:
        assert camera.read(5).frame[20, 80].argmax() == 2


@pytest.mark.parametrize(
    ("myconfig", "capture_size", "expected"),
    [
        ("", "", "width=1280,height=720"),
        ("PCA9685_I2C_ADDR1 = 0x60", "", "width=1640,height=1232"),
        ("PCA9685_I2C_ADDR1 = 0x60", "1920x1080", "width=1920,height=1080"),
    ],
)
def test_csi_sensor_mode_is_donkeycars_unless_given(open_camera, hardware, myconfig, capture_size, expected):
    with open_camera(myconfig, capture_size=capture_size) as camera:
        camera.read(5)
    assert expected in hardware.capture.arguments[0]


def test_a_slow_reader_gets_the_newest_frame(open_camera, hardware):
    with open_camera(device=USB) as camera:
        camera.read(5)
        count = hardware.capture.count
        wait_for(lambda: hardware.capture.count > count + 3)
        hardware.state.marker = 255
        count = hardware.capture.count
        wait_for(lambda: hardware.capture.count > count + 1)
        assert camera.read(5).frame[0, 0, 0] == 255


def test_a_usb_frame_carries_the_drivers_stamp(open_camera, monkeypatch):
    monkeypatch.setattr(Capture, "get", lambda self, control: 1000 * (time.monotonic() - 5))
    with open_camera(device=USB) as camera:
        captured = camera.read(5)
    assert 4.99 < (time.time_ns() - captured.captured_ns) / 1e9 < 7


def test_an_unplugged_camera_is_named_and_reopened(open_camera, hardware):
    with open_camera(device=USB) as camera:
        assert camera.read(5)
        hardware.state.unplugged = True
        assert USB in wait_for(lambda: camera.error_message)
        camera.read(0)
        assert camera.read(0.05) is None
        hardware.state.unplugged = False
        assert camera.read(5)
        assert camera.error_message == ""


def test_usb_locks_are_in_v4l2s_units(open_camera, hardware):
    with open_camera(device=USB, exposure_ms=8.0, white_balance_k=4500) as camera:
        camera.read(5)
    expected = {cv2.CAP_PROP_AUTO_EXPOSURE: 1, cv2.CAP_PROP_EXPOSURE: 80, cv2.CAP_PROP_AUTO_WB: 0}
    assert (expected | {cv2.CAP_PROP_WB_TEMPERATURE: 4500}).items() <= hardware.capture.controls.items()


def test_csi_locks_go_into_a_pipeline_that_drops_old_frames(open_camera, hardware):
    with open_camera(device="csi1", exposure_ms=8.0, white_balance_k=5200) as camera:
        assert camera.read(5)
    pipeline, backend = hardware.capture.arguments
    assert backend == cv2.CAP_GSTREAMER
    for part in ("sensor-id=1", 'exposuretimerange="8000000 8000000"', "wbmode=5", "drop=true max-buffers=1"):
        assert part in pipeline


def test_an_opencv_without_gstreamer_is_named(monkeypatch):
    monkeypatch.setattr(cv2, "getBuildInformation", lambda: "    GStreamer:                   NO")
    with pytest.raises(UserError, match=r"no GStreamer.*pip uninstall opencv-python"):
        CameraCapture(CameraConfig())
