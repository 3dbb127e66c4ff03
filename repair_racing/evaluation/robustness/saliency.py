"""Occlusion saliency of a controller. It needs no gradient, so it works for any controller."""

from typing import cast

import cv2
import numpy as np

from repair_racing.control import Controller
from repair_racing.core.frames import HEIGHT, WIDTH, Frame, Map
from repair_racing.datasets.steering_metrics import predict_steering

CELL_PX = 10


def compute_saliency(controller: Controller, frame: Frame) -> Map:
    """For each cell of the frame, return the change in steering when that cell is blurred."""
    blurred = cv2.blur(frame, (4 * CELL_PX, 4 * CELL_PX))
    (steering,) = predict_steering(controller, [frame])
    saliency = np.zeros((HEIGHT // CELL_PX, WIDTH // CELL_PX), np.float32)
    for row, column in np.ndindex(saliency.shape):
        cell = np.s_[row * CELL_PX : (row + 1) * CELL_PX, column * CELL_PX : (column + 1) * CELL_PX]
        occluded = frame.copy()
        occluded[cell] = blurred[cell]
        saliency[row, column] = abs(predict_steering(controller, [occluded])[0] - steering)
    return saliency


def draw_saliency(controller: Controller, frame: Frame) -> Frame:
    saliency = cv2.resize(compute_saliency(controller, frame), (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC)
    levels = (255 * saliency.clip(0) / max(saliency.max(), 1e-9)).astype(np.uint8)
    heat_map = cv2.cvtColor(cv2.applyColorMap(levels, cv2.COLORMAP_INFERNO), cv2.COLOR_BGR2RGB)
    return cast(Frame, cv2.addWeighted(frame, 0.4, heat_map, 0.8, 0))
