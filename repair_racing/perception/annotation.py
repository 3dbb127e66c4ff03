"""How a detection is presented, on topics, in tubs, in reports and on the live page."""

from typing import cast

import cv2
import numpy as np

from repair_racing.core.frames import Frame, Map
from repair_racing.perception.detection_result import DetectionResult

UNNAMED_TYPE = "unnamed"
MIN_TYPE_PROBABILITY = 0.5
OVERLAY_COLOR = (255, 40, 40)
OVERLAY_OPACITY = 0.7  # at a blindness of 1


def get_main_corruption_type(detection: DetectionResult) -> str:
    """Return the most probable type, `unnamed` if none reaches `MIN_TYPE_PROBABILITY`, or "" for a clean frame."""
    if not detection.corrupted:
        return ""
    corruption_type, probability = max(detection.probabilities.items(), key=lambda item: item[1])
    return corruption_type if probability >= MIN_TYPE_PROBABILITY else UNNAMED_TYPE


def draw_blindness_overlay(frame: Frame, blindness_map: Map) -> Frame:
    """Tint `frame` red in proportion to `blindness_map`, which has its height and width. NaN counts as blind."""
    opacity = OVERLAY_OPACITY * np.nan_to_num(blindness_map, nan=1.0).astype(np.float32)
    return cast(Frame, cv2.blendLinear(frame, np.full_like(frame, OVERLAY_COLOR), 1 - opacity, opacity))
