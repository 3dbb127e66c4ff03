"""The parameters of the car's camera. This module imports no OpenCV, so `--help` stays fast."""

import re

from pydantic import Field, model_validator

from repair_racing.core.config_base import Config
from repair_racing.core.errors import UserError


class CameraConfig(Config):
    device: str = Field(
        default="csi0", description="csi0 or csi1 on a Jetson, or a USB camera's path such as /dev/video0"
    )
    capture_size: str = Field(
        default="", description="sensor mode, such as 1280x720; empty is 1280x720 on CSI and 640x480 on USB"
    )
    capture_hz: int = Field(default=20, ge=10, le=240, description="frame rate requested from the camera")
    upside_down: bool = Field(default=False, description="rotate the image by 180 degrees")
    exposure_ms: float = Field(default=0.0, ge=0, description="fixed exposure time; 0 is automatic")
    sensor_gain: float = Field(default=4.0, ge=1, description="analog gain of a CSI camera with fixed exposure")
    white_balance_k: int = Field(default=0, ge=0, description="fixed white balance temperature; 0 is automatic")

    @model_validator(mode="after")
    def validate_camera(self) -> "CameraConfig":
        if not re.fullmatch(r"csi\d|/.+", self.device):
            raise UserError(f"unknown camera device {self.device!r}; give csi0, csi1 or a path such as /dev/video0")
        if not re.fullmatch(r"([1-9]\d*x[1-9]\d*)?", self.capture_size):
            raise UserError(f"capture_size is width x height, such as 1280x720, not {self.capture_size!r}")
        if self.exposure_ms > (period_ms := 1000 / self.capture_hz):
            raise UserError(f"exposure_ms={self.exposure_ms} exceeds the frame period of {period_ms:.1f} ms")
        return self

    @property
    def is_csi(self) -> bool:
        return self.device.startswith("csi")
