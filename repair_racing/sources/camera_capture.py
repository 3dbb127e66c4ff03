"""The car's camera: a Jetson's CSI port through GStreamer, or USB through V4L2."""

import logging
import re
import threading
import time
from typing import NamedTuple

import cv2

from repair_racing.core.camera_config import CameraConfig
from repair_racing.core.errors import UserError
from repair_racing.core.frames import HEIGHT, WIDTH, Frame, convert_to_frame
from repair_racing.pilots.car_profile import CarProfile

REOPEN_PERIOD_S = 0.5
V4L2_MANUAL_EXPOSURE, V4L2_AUTO_EXPOSURE = 1, 3
# nvarguscamerasrc takes presets, not temperatures: incandescent, fluorescent, daylight, cloudy and shade.
WHITE_BALANCE_MODES = {2700: 2, 4000: 3, 5500: 5, 6500: 6, 7500: 8}

log = logging.getLogger(__name__)


class CapturedFrame(NamedTuple):
    frame: Frame
    captured_ns: int  # on the clock of time.time_ns


class CameraCapture:
    """Drains the device on a thread, so that `read` gives the newest frame, and reopens it when it is lost."""

    def __init__(self, config: CameraConfig, profile: CarProfile | None = None) -> None:
        if config.is_csi and not re.search(r"GStreamer:\s+YES", cv2.getBuildInformation()):
            raise UserError(
                "this OpenCV has no GStreamer, which a CSI camera needs: set device to a USB camera's /dev/video path, "
                "or, on a Jetson, run `pip uninstall opencv-python opencv-python-headless` to use the system build"
            )
        self.config = config
        self._profile = profile or CarProfile()
        self._size = _select_capture_size(config, self._profile)
        self._startup_message = (
            f"the camera {config.device} has delivered no frame yet; if that persists, check its cable"
        )
        self.error_message = self._startup_message  # empty while frames arrive
        self._latest: CapturedFrame | None = None
        self._arrived = threading.Condition()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run_capture_loop, name="camera", daemon=True)
        self._thread.start()

    def read(self, timeout_s: float) -> CapturedFrame | None:
        """Return the newest frame that has not been read yet."""
        with self._arrived:
            self._arrived.wait_for(lambda: self._latest, timeout_s)
            captured, self._latest = self._latest, None
        return captured

    def read_or_raise(self, timeout_s: float) -> CapturedFrame:
        """As `read`, but the camera's first failure raises UserError at once."""
        with self._arrived:
            self._arrived.wait_for(
                lambda: self._latest or self.error_message not in ("", self._startup_message), timeout_s
            )
        if captured := self.read(0):
            return captured
        raise UserError(self.error_message or f"the camera {self.config.device} has stopped; check its cable")

    def close(self) -> None:
        self._closing.set()
        self._thread.join(timeout=1)  # a driver can block for much longer

    def _run_capture_loop(self) -> None:
        while not self._closing.is_set():
            capture = _open_capture(self.config, self._size)
            try:
                self._read_frames(capture)
            except (UserError, cv2.error) as error:
                if self.error_message != (error_message := " ".join(str(error).split())):
                    log.warning("%s", error_message)
                with self._arrived:
                    self.error_message = error_message
                    self._arrived.notify()
            finally:
                capture.release()
            self._closing.wait(REOPEN_PERIOD_S)

    def _read_frames(self, capture: cv2.VideoCapture) -> None:
        config = self.config
        if not capture.isOpened():
            hint = "restart nvargus-daemon" if config.is_csi else "check that you are in the group video"
            raise UserError(f"cannot open the camera {config.device}; plug it in, close its other users, or {hint}")
        if not config.is_csi:
            _configure_usb(capture, config, self._size)
        while not self._closing.is_set():
            if not capture.grab():
                raise UserError(
                    f"the camera {config.device} delivers no frames at capture_size {self._size}; check its cable"
                )
            captured_ns = time.time_ns() - (0 if config.is_csi else _get_usb_frame_age_ns(capture))
            decoded, image = capture.retrieve()
            if not decoded or image is None or not image.size:
                continue  # a torn JPEG
            rgb = cv2.cvtColor(convert_to_frame(image), cv2.COLOR_BGR2RGB)
            frame = self._profile.transform_frame(rgb, config.upside_down)
            with self._arrived:
                self._latest, self.error_message = CapturedFrame(frame, captured_ns), ""
                self._arrived.notify()


def _select_capture_size(config: CameraConfig, profile: CarProfile) -> tuple[int, int]:
    if not config.capture_size:
        return profile.csi_size if config.is_csi else profile.usb_size
    width, height = config.capture_size.split("x")
    return int(width), int(height)


def _open_capture(config: CameraConfig, size: tuple[int, int]) -> cv2.VideoCapture:
    if config.is_csi:
        return cv2.VideoCapture(_build_csi_pipeline(config, size), cv2.CAP_GSTREAMER)
    return cv2.VideoCapture(config.device, cv2.CAP_V4L2)


def _build_csi_pipeline(config: CameraConfig, size: tuple[int, int]) -> str:
    """nvvidconv scales to twice the models' size; `convert_to_frame` then averages, which does not alias."""
    source = f"nvarguscamerasrc sensor-id={config.device[-1]}"
    if config.exposure_ms:
        exposure_ns, gain = round(config.exposure_ms * 1e6), config.sensor_gain
        source += f' exposuretimerange="{exposure_ns} {exposure_ns}" gainrange="{gain:g} {gain:g}"'
        source += ' ispdigitalgainrange="1 1"'
    if config.white_balance_k:
        nearest_k = min(WHITE_BALANCE_MODES, key=lambda kelvin: abs(kelvin - config.white_balance_k))
        source += f" wbmode={WHITE_BALANCE_MODES[nearest_k]}"
    width, height = size
    return " ! ".join(
        [
            source,
            f"video/x-raw(memory:NVMM),width={width},height={height},framerate={config.capture_hz}/1",
            "nvvidconv",
            f"video/x-raw,width={2 * WIDTH},height={2 * HEIGHT},format=BGRx",
            "videoconvert",
            "video/x-raw,format=BGR",
            "appsink drop=true max-buffers=1 sync=false",
        ]
    )


def _configure_usb(capture: cv2.VideoCapture, config: CameraConfig, size: tuple[int, int]) -> None:
    # The driver selects the nearest supported mode. USB 2 cannot carry large uncompressed frames at speed.
    capture.set(cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*"MJPG"))
    capture.set(cv2.CAP_PROP_FRAME_WIDTH, size[0])
    capture.set(cv2.CAP_PROP_FRAME_HEIGHT, size[1])
    capture.set(cv2.CAP_PROP_FPS, config.capture_hz)
    capture.set(cv2.CAP_PROP_BUFFERSIZE, 2)
    # A camera retains its last manual controls, so the automatic modes are set too.
    capture.set(cv2.CAP_PROP_AUTO_EXPOSURE, V4L2_MANUAL_EXPOSURE if config.exposure_ms else V4L2_AUTO_EXPOSURE)
    capture.set(cv2.CAP_PROP_AUTO_WB, int(not config.white_balance_k))
    manual_controls = {
        "exposure_ms": (cv2.CAP_PROP_EXPOSURE, config.exposure_ms * 10),  # V4L2 counts in 0.1 ms
        "white_balance_k": (cv2.CAP_PROP_WB_TEMPERATURE, config.white_balance_k),
    }
    for name, (control, value) in manual_controls.items():
        if value and not capture.set(control, value):
            raise UserError(f"the camera {config.device} rejects {name}={getattr(config, name)}; try another, or 0")


def _get_usb_frame_age_ns(capture: cv2.VideoCapture) -> int:
    """V4L2 stamps a buffer on the monotonic clock. A driver that gives no stamp reports 0."""
    stamp_ns = round(capture.get(cv2.CAP_PROP_POS_MSEC) * 1e6)
    return max(time.monotonic_ns() - stamp_ns, 0) if stamp_ns > 0 else 0
