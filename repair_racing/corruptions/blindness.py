"""DeepBlindness's haze, defocus and motion blur, each with its ground-truth map from 0 (clear) to 1 (blind)."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple, cast

import cv2
import numpy as np
from numpy.typing import NDArray

from repair_racing.core.camera_model import PinholeCameraModel, estimate_ground_depth_m
from repair_racing.core.frames import Frame, Map

FULL_SCALE_PX = 24.0  # the disc diameter, or the length of a motion blur, at which a map is 1
NEAREST_M = 0.1  # smaller depths are clamped to this

# Severity 1, sized for a track that is meters across, not a street's hundreds.
HAZE_PER_M = 0.35
DEFOCUS_PX = 7.0  # diameter at infinity
FOCUS_M = 0.22  # just ahead of the bumper
TRAVEL_M = 0.03  # during one exposure
TURN_RAD = 0.11
MOTION_PX = 11.0  # the mean blur length from TRAVEL_M and TURN_RAD

# For images without depth: a flat floor, then a wall.
ROOM_DEPTH_M = np.minimum(estimate_ground_depth_m(), 3)


class CorruptedFrame(NamedTuple):
    frame: Frame
    amount: Map


def estimate_airlight(frame: Frame) -> int:
    """Return the mean gray of the 2% of pixels that have the brightest 15 × 15 dark channel."""
    red, green, blue = cv2.split(frame)
    dark_channel = cv2.erode(cv2.min(cv2.min(red, green), blue), np.ones((15, 15), np.uint8))
    count = max(dark_channel.size // 50, 1)
    brightest = np.argsort(dark_channel, axis=None, kind="stable")[-count:]
    return round(frame.reshape(-1, 3)[brightest].mean())


def add_haze(frame: Frame, depth_m: Map, per_m: float, light: Sequence[float] | None = None) -> CorruptedFrame:
    """Atmospheric scattering, I = J t + A (1 - t) with t = exp(-βd). The map is 1 - t.

    A is estimated from the frame, unless `light` gives its color.
    """
    airlight = cv2.repeat(np.array([[light or [estimate_airlight(frame)] * 3]], np.uint8), *frame.shape[:2])
    transmission = np.exp(np.float32(-per_m) * depth_m)
    amount = 1 - transmission
    hazy = cv2.blendLinear(frame, airlight, transmission, amount)
    return CorruptedFrame(cast(Frame, hazy), amount)


@cache
def create_disc_kernel(diameter_px: int) -> NDArray[np.float32]:
    """Return a round kernel with an antialiased edge, so that even diameters differ from odd ones."""
    offsets = np.arange(-(diameter_px // 2), diameter_px // 2 + 1)
    kernel = np.clip(diameter_px / 2 + 0.5 - np.hypot(offsets[:, None], offsets), 0, 1)
    return cast(NDArray[np.float32], (kernel / kernel.sum()).astype(np.float32))


def add_defocus(frame: Frame, depth_m: Map, focus_m: float, aperture_px_m: float) -> CorruptedFrame:
    """A thin lens: the disc's diameter is aperture × |1/focus - 1/depth|, and the map is that diameter.

    Each layer of one diameter is blurred with its own mask and composited over those behind it. Dividing by the
    accumulated alpha fills in what a nearer layer hid, as the paper's dilated layers do.
    """
    signed_px = np.float32(aperture_px_m) * (1 / np.maximum(depth_m, NEAREST_M) - np.float32(1 / focus_m))
    signed_px = np.clip(signed_px, -FULL_SCALE_PX, FULL_SCALE_PX)
    layers = np.rint(signed_px).astype(np.int8)
    rgba = cv2.cvtColor(frame, cv2.COLOR_RGB2RGBA)
    canvas = np.zeros_like(rgba)
    for layer in range(layers.min(), layers.max() + 1):  # far to near
        mask = (layers == layer).view(np.uint8)
        left, top, width, height = cv2.boundingRect(mask)
        if not width:
            continue
        kernel = create_disc_kernel(max(abs(layer), 1))
        radius = len(kernel) // 2
        box = np.s_[max(top - radius, 0) : top + height + radius, max(left - radius, 0) : left + width + radius]
        blurred = cv2.filter2D(cv2.copyTo(rgba[box], mask[box]), -1, kernel, borderType=cv2.BORDER_REPLICATE)
        canvas[box] = cv2.add(blurred, cv2.multiply(canvas[box], cv2.merge([~blurred[..., 3]] * 4), scale=1 / 255))
    defocused = cv2.divide(canvas, cv2.merge([canvas[..., 3]] * 4), scale=255)
    return CorruptedFrame(
        cast(Frame, cv2.cvtColor(defocused, cv2.COLOR_RGBA2RGB)), cast(Map, np.abs(signed_px) / FULL_SCALE_PX)
    )


@cache
def pixel_grid(height: int, width: int) -> NDArray[np.float32]:
    return np.dstack(np.meshgrid(np.arange(width), np.arange(height))).astype(np.float32)


def add_motion(frame: Frame, flow_px: NDArray[np.float32], sub_frames: int = 5) -> CorruptedFrame:
    """The mean of sub-frames interpolated along the flow (height × width × xy). The map is the flow's length."""
    (columns, rows), (flow_x, flow_y) = cv2.split(pixel_grid(*frame.shape[:2])), cv2.split(flow_px)
    rgba = cv2.cvtColor(frame, cv2.COLOR_RGB2RGBA)  # OpenCV warps four channels faster than three
    total = np.zeros(rgba.shape, np.uint16)
    for time in np.linspace(-0.5, 0.5, sub_frames).tolist():
        x, y = columns + flow_x * time, rows + flow_y * time
        total += cv2.remap(rgba, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE) if time else rgba
    blurred = cv2.cvtColor(cv2.convertScaleAbs(total, alpha=1 / sub_frames), cv2.COLOR_RGBA2RGB)
    length_px = cv2.magnitude(flow_x, flow_y)
    return CorruptedFrame(cast(Frame, blurred), cast(Map, np.minimum(length_px / FULL_SCALE_PX, 1)))


@cache
def get_unit_flows() -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Return the flow for a meter forward at depth 1, and for a radian to the right at any depth."""
    camera = PinholeCameraModel()
    forward, right, _ = camera.compute_rays()
    zeros = np.zeros_like(forward)

    def project_velocity(*velocity: NDArray[np.float32]) -> NDArray[np.float32]:
        moved = np.dstack(velocity) @ np.linalg.inv(camera.compute_pixel_to_ray()).T
        return cast(
            NDArray[np.float32], (moved[..., :2] - pixel_grid(*zeros.shape) * moved[..., 2:]).astype(np.float32)
        )

    return project_velocity(zeros - 1, zeros, zeros), project_velocity(right, -forward, zeros)


def compute_ego_flow(depth_m: Map, travel_m: float, turn_rad: float) -> NDArray[np.float32]:
    """Return the optical flow of a static scene, in pixels, while the camera moves forward and turns right."""
    per_m, per_rad = get_unit_flows()
    relative_travel = np.float32(travel_m) / np.maximum(depth_m, NEAREST_M)
    return cast(
        NDArray[np.float32], per_m * cv2.merge([relative_travel, relative_travel]) + per_rad * np.float32(turn_rad)
    )


def apply_haze(frame: Frame, rng: np.random.Generator, severity: float, depth_m: Map) -> CorruptedFrame:
    return add_haze(frame, depth_m, HAZE_PER_M * severity)


def apply_defocus(frame: Frame, rng: np.random.Generator, severity: float, depth_m: Map) -> CorruptedFrame:
    return add_defocus(frame, depth_m, FOCUS_M, DEFOCUS_PX * FOCUS_M * severity)


def apply_motion(frame: Frame, rng: np.random.Generator, severity: float, depth_m: Map) -> CorruptedFrame:
    """The car moves forward and turns to one side while the shutter is open."""
    turn_rad = TURN_RAD * rng.uniform(0.85, 1.15) * rng.choice((-1, 1))
    return add_motion(frame, compute_ego_flow(depth_m, TRAVEL_M * severity, turn_rad * severity))
