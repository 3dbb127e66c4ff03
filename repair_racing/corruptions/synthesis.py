"""Haze, motion and defocus at random severities, for a detector's data set."""

from typing import NamedTuple, cast

import cv2
import numpy as np
from numpy.typing import NDArray

from repair_racing.core.frames import Frame, Map
from repair_racing.corruptions import blindness
from repair_racing.corruptions.blindness import CorruptedFrame

SYNTHESIS_TYPES = ("clear", "haze", "motion", "defocus")  # DeepBlindness's four, which a data set holds in equal parts
SEVERITIES = (0.8, 2.5)
MIN_FLOW_PX = 1.0  # a smaller mean flow is mostly estimation error
FLOW_SIGMA_PX = 12.0


class SceneSample(NamedTuple):
    frame: Frame
    depth_m: Map
    flow_px: NDArray[np.float32] | None = None  # to the next frame; without it, a camera motion is synthesized


def estimate_optical_flow(frame: Frame, next_frame: Frame) -> NDArray[np.float32]:
    """Flow can be measured only where there is detail, so it is interpolated over textureless regions."""
    before, after = (cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in (frame, next_frame))
    estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    flow_px = estimator.calc(before, after, None)
    confidence = np.sqrt(cv2.cornerMinEigenVal(before, 7).clip(1e-9))[..., None]
    weighted = cv2.GaussianBlur(np.dstack([flow_px * confidence, confidence]), (0, 0), FLOW_SIGMA_PX)
    return cast(NDArray[np.float32], weighted[..., :2] / weighted[..., 2:])


def synthesize_blindness(
    corruption_type: str, scene: SceneSample, rng: np.random.Generator, scale: float = 1.0
) -> CorruptedFrame:
    """`scale` is the size of the scene relative to a Donkey track's: about 10 for a street."""
    frame, depth_m, flow_px = scene.frame, scene.depth_m / np.float32(scale), scene.flow_px
    severity = float(np.exp(rng.uniform(*np.log(SEVERITIES))))
    if corruption_type == "haze":
        return blindness.apply_haze(frame, rng, severity, depth_m)
    if corruption_type == "defocus":
        aperture_px_m = blindness.DEFOCUS_PX * blindness.FOCUS_M * severity
        return blindness.add_defocus(frame, depth_m, blindness.FOCUS_M * rng.uniform(0.7, 1.3), aperture_px_m)
    if corruption_type == "motion":
        mean_flow_px = 0.0 if flow_px is None else float(cv2.magnitude(*cv2.split(flow_px)).mean())
        if flow_px is None or mean_flow_px < MIN_FLOW_PX:
            return blindness.apply_motion(frame, rng, severity, depth_m)
        # The exposure time is set so that the mean blur length equals that of the named corruption.
        return blindness.add_motion(frame, flow_px * (severity * blindness.MOTION_PX / mean_flow_px))
    return CorruptedFrame(frame, np.zeros_like(depth_m))
