"""Compares steering, in -1..1, with a recording's labels: correlation, and the mean accuracy of Shen et al."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from repair_racing.control import Controller
from repair_racing.core.errors import UserError
from repair_racing.core.frames import Frame
from repair_racing.sources.recordings.image_directory import SULLYCHEN_FULL_LOCK_DEG, SULLYCHEN_LABELS

Steering = NDArray[np.float64]  # one value per frame; NaN where there is no label

THRESHOLDS_DEG = np.array([1.5, 3.0, 7.5, 15.0, 30.0, 75.0])  # steering wheel angles
# A Donkey car has no steering wheel. This scale puts the thresholds at 0.017 to 0.83, where none of them saturates.
DONKEY_FULL_LOCK_DEG = 90.0


def predict_steering(controller: Controller, frames: Sequence[Frame] | NDArray[np.uint8]) -> Steering:
    """Reset the controller, and run it on `frames` as one stream."""
    controller.reset()
    steering = np.array([controller(frame).steering for frame in frames])
    if not (is_finite := np.isfinite(steering)).all():
        label = controller.plugin.label if controller.plugin else f"controller {controller.model.path}"
        raise UserError(f"{label} returned steering={steering[~is_finite][0]}; expected a finite number")
    return steering.clip(-1, 1)


def compute_correlation(steering: Steering, labels: Steering) -> float | None:
    is_labeled = np.isfinite(labels)
    if is_labeled.sum() < 2 or not np.ptp(labels[is_labeled]) or not np.ptp(steering[is_labeled]):
        return None
    return float(np.corrcoef(steering[is_labeled], labels[is_labeled])[0, 1])


def get_full_lock_deg(recordings: Sequence[Path]) -> float:
    """Return the angle that a steering of 1 represents in these recordings."""
    has_wheel_angles = recordings and all((path / SULLYCHEN_LABELS).exists() for path in recordings)
    return SULLYCHEN_FULL_LOCK_DEG if has_wheel_angles else DONKEY_FULL_LOCK_DEG


def compute_mean_accuracy(
    steering: NDArray[np.floating] | float, labels: NDArray[np.floating], full_lock_deg: float
) -> float:
    """Return the percentage of frames within a threshold of their label, averaged over the thresholds."""
    return 100 * float((np.abs(steering - labels)[:, None] * full_lock_deg < THRESHOLDS_DEG).mean())


def find_best_constant(labels: NDArray[np.floating], full_lock_deg: float) -> tuple[float, float]:
    """Return the constant steering with the highest mean accuracy, and that accuracy."""
    candidates = np.linspace(-1, 1, 2001).round(3).tolist()
    accuracies = {steering: compute_mean_accuracy(steering, labels, full_lock_deg) for steering in candidates}
    return max(accuracies.items(), key=lambda item: (item[1], -abs(item[0])))
