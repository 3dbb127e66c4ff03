"""Synthetic road images, on which a repairer or controller is checked at start-up."""

from functools import cache

import cv2
import numpy as np

from repair_racing.core.frames import HEIGHT, SHAPE, WIDTH, Frame

HORIZON_ROW = 40


@cache
def draw_sample_frames() -> tuple[Frame, ...]:
    """Return four frames that differ in the road's direction and in exposure."""
    return tuple(_draw_road(column, gain) for column, gain in ((80, 1.0), (30, 0.4), (130, 0.7), (60, 0.55)))


def _draw_road(vanishing_column: int, gain: float) -> Frame:
    frame = np.full(SHAPE, (70, 120, 60), np.uint8)
    frame[:HORIZON_ROW] = (150, 180, 220)
    vanishing_point, left, right = (vanishing_column, HORIZON_ROW), (-20, HEIGHT), (WIDTH + 20, HEIGHT)
    cv2.fillConvexPoly(frame, np.array([vanishing_point, left, right], np.int32), (90, 90, 95))
    for end, color in ((left, (235, 235, 235)), (right, (235, 235, 235)), ((WIDTH // 2, HEIGHT), (230, 200, 50))):
        cv2.line(frame, vanishing_point, end, color, 2, cv2.LINE_AA)
    return (frame * gain).astype(np.uint8)
