"""The choice between a tuned model and the one that it started from, on the validation frames."""

import math
from pathlib import Path

import numpy as np

from repair_racing.control import Controller
from repair_racing.core.errors import UserError
from repair_racing.perception.reference import Reference
from repair_racing.training.data.frame_sets import Clip
from repair_racing.training.fit.measurement import VENUE, MeasurementSet, corrupt_randomly


def compute_label_error(controller: Controller, clip: Clip) -> float:
    """Return the mean distance from the driver's commands, on clean and corrupted frames alike."""
    variants = (clip.frames, corrupt_randomly(clip.frames))
    commands = np.clip([[controller(frame) for frame in frames] for frames in variants], -1, 1)
    return float(np.nanmean(np.abs(commands - clip.commands)))


def compute_selection_error(
    validation_set: MeasurementSet, repairer: Path, models: Path | None, reference: Reference | None
) -> float:
    """Return one figure to select by. The venue weighs as much as all the other conditions together."""
    try:
        measurements = validation_set.measure_repaired(repairer, models, reference)
    except UserError:  # a diverged repairer fails the start-up check
        return math.inf
    deviations = {name: measurement.deviation for name, measurement in measurements.items()}
    return deviations.pop(VENUE, 0.0) + float(np.mean(list(deviations.values())))
