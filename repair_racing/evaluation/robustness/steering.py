"""The steering of several controllers on one set of frames, with optional repair."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from repair_racing.core.frames import Frame
from repair_racing.datasets.steering_metrics import predict_steering
from repair_racing.evaluation.inputs import Inputs


def predict_all_controllers(inputs: Inputs, frames: Sequence[Frame] | NDArray[np.uint8]) -> NDArray[np.float64]:
    """Return an array of controller x frame. `inputs` has one repairer, which may be `none`."""
    (repair,) = inputs.repairs
    images = {
        reference: frames if repair == "none" else inputs.repair_stream(repair, reference, frames).images
        for reference in dict.fromkeys(inputs.references.values())
    }
    return np.array(
        [
            predict_steering(inputs.load_controller(name), images[reference])
            for name, reference in inputs.references.items()
        ]
    )
