"""The fields of the status topics."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class DriveStatus:
    """Published on `drive/status`."""

    steering: float  # left is positive, as on every topic
    throttle: float
    stop_reason: str  # why the controller commands a stop, or empty


@dataclass(frozen=True)
class CameraStatus:
    """Published on `camera/status` when a frame's command arrives."""

    latency_ms: float  # from the camera's stamp to the command's arrival
    frames: int  # published since the first command
    corruption: str


@dataclass(frozen=True)
class CarStatus:
    """Also published on `camera/status`. Without a simulator it has these defaults."""

    fault: str = ""  # why the watchdog rejected the command
    cte_m: float = math.nan  # left is positive
    speed_mps: float = math.nan
    distance_m: float = math.nan
    laps: float = math.nan
    crashes: int = 0
    stuck: bool = False


@dataclass(frozen=True)
class ActuatorStatus:
    """Published on `actuator/status` when it changes."""

    mode: str
    engaged: bool  # whether the controller's commands reach the motor
    throttle_limit: float  # the controller's throttle that becomes `max_throttle` after scaling
