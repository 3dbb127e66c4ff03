"""The settings of a Donkey car's myconfig.py that change what its camera delivers and how fast its pilot drives."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import cv2
import numpy as np

from repair_racing.core.errors import UserError
from repair_racing.core.frames import Frame
from repair_racing.pilots.myconfig import read_myconfig
from repair_racing.pilots.preprocessing import read_number

# donkeycar 4.3.6 and later request IMAGE_W x IMAGE_H, for which Argus selects the IMX219's cropped 720p mode.
CROPPED_SENSOR_SIZE = (1280, 720)
FULL_SENSOR_SIZE = (1640, 1232)
USB_SIZE = (640, 480)
# nvvidconv's flip-method as (vertical, horizontal). The odd values transpose the image.
FLIP_METHODS = {0: (False, False), 2: (True, True), 4: (False, True), 6: (True, False)}
CAMERA_TYPES = ("PICAM", "CSIC", "WEBCAM", "CVCAM", "V4L", "IMAGE_LIST", "MOCK")
# Features that override the pilot's throttle, with the value that disables each.
THROTTLE_OVERRIDES = {"STOP_SIGN_DETECTOR": False, "AI_LAUNCH_DURATION": 0}
USE_DONKEY_PART = "use RepairPart in donkeycar's own loop (docs/donkeycar.md)"


@dataclass(frozen=True)
class CarProfile:
    """The defaults are those of donkeycar's template."""

    vertical_flip: bool = False
    horizontal_flip: bool = False
    bgr: bool = False
    grayscale: bool = False
    csi_size: tuple[int, int] = CROPPED_SENSOR_SIZE
    usb_size: tuple[int, int] = USB_SIZE
    throttle_multiplier: float = 1.0

    def transform_frame(self, frame: Frame, upside_down: bool = False) -> Frame:
        """Return an RGB camera frame as donkeycar would record it.

        `upside_down` describes the same mounting as the profile's flips, so it applies only where there are none.
        """
        flips = self.vertical_flip, self.horizontal_flip
        vertical, horizontal = flips if any(flips) else (upside_down, upside_down)
        if vertical or horizontal:
            frame = cv2.flip(frame, -1 if vertical and horizontal else int(horizontal))
        if self.grayscale:
            frame = cv2.cvtColor(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
        return cast(Frame, cv2.cvtColor(frame, cv2.COLOR_RGB2BGR) if self.bgr else np.ascontiguousarray(frame))


def load_car_profile(myconfig: str | Path | None) -> CarProfile:
    """Raise `UserError` for a setting that changes the image or the speed and cannot be reproduced."""
    if not myconfig:
        return CarProfile()
    config = read_myconfig(myconfig)
    try:
        return _build_profile(config)
    except UserError as error:
        raise UserError(f"{myconfig}: {error}") from None


def _build_profile(config: Mapping[str, Any]) -> CarProfile:
    camera_type = config.get("CAMERA_TYPE")
    if camera_type is not None and camera_type not in CAMERA_TYPES:
        raise UserError(f"the image of CAMERA_TYPE = {camera_type!r} cannot be reproduced; {USE_DONKEY_PART}")
    for name, disabled in THROTTLE_OVERRIDES.items():
        if config.get(name):
            raise UserError(
                f"{name} = {config[name]!r} changes the throttle and is not supported; "
                f"set it to {disabled}, or {USE_DONKEY_PART}"
            )
    multiplier = config.get("AI_THROTTLE_MULT", 1.0)
    if not isinstance(multiplier, int | float) or not 0 <= multiplier <= 10:
        raise UserError(f"AI_THROTTLE_MULT must be a number from 0 to 10, not {multiplier!r}")
    width, height = (int(read_number(config, name)) for name in ("IMAGE_W", "IMAGE_H"))
    return CarProfile(
        *_read_flips(config, camera_type),
        bgr=(camera_type == "CVCAM") != bool(config.get("BGR2RGB")),
        grayscale=config.get("IMAGE_DEPTH") == 1,
        csi_size=_select_csi_size(config, width, height),
        usb_size=USB_SIZE if 3 * width == 4 * height else (width, height),  # the aspect ratio decides the crop
        throttle_multiplier=float(multiplier),
    )


def _read_flips(config: Mapping[str, Any], camera_type: str | None) -> tuple[bool, bool]:
    """donkeycar applies each flip setting to one camera type. Without CAMERA_TYPE, the setting implies the type."""
    method = config.get("CSIC_CAM_GSTREAMER_FLIP_PARM", 0) if camera_type in ("CSIC", None) else 0
    if not isinstance(method, int) or method not in FLIP_METHODS:
        raise UserError(
            f"CSIC_CAM_GSTREAMER_FLIP_PARM = {method!r} is not supported, only 0, 2, 4 and 6; {USE_DONKEY_PART}"
        )
    if not method and camera_type in ("PICAM", None):
        return bool(config.get("CAMERA_VFLIP")), bool(config.get("CAMERA_HFLIP"))
    return FLIP_METHODS[method]


def _select_csi_size(config: Mapping[str, Any], width: int, height: int) -> tuple[int, int]:
    """Waveshare's fork and donkeycar 4.2 and older, whose config.py has no pin names, capture the full sensor."""
    names = set(config)
    has_pin_names = bool(names & {"PWM_STEERING_THROTTLE", "PWM_STEERING_PIN"})
    if not has_pin_names and ("PCA9685_I2C_ADDR1" in names or {"CAR_PATH", "STEERING_CHANNEL"} <= names):
        return FULL_SENSOR_SIZE
    fits_cropped_mode = width <= CROPPED_SENSOR_SIZE[0] and height <= CROPPED_SENSOR_SIZE[1]
    return CROPPED_SENSOR_SIZE if fits_cropped_mode else (width, height)
