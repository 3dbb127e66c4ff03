"""Checks that a repairer's output is an image of its input's scene."""

import cv2
import numpy as np

from repair_racing.core.frames import Frame

GRID_SIZE = (20, 15)  # pixels sampled from each image, as width and height
MIN_DEVIATION = 0.6  # levels; an image that was scaled to 0..1 has at most 0.5
MIN_CONTRAST_RATIO = 0.05  # output deviation / input deviation
MAX_SATURATED_FRACTION = 0.9
MAX_NEIGHBOR_DIFFERENCE = 50.0  # levels; 85 for uniform noise, under 30 for a camera image
MIN_INPUT_CHANGE = 2.0  # levels; the output must change if the input changes by this much
MAX_CONSTANT_OUTPUTS = 2  # consecutive inputs that may change without a change of the output


class RepairValidator:
    """Each test compares the output with the input, so a repairer that leaves a bad frame unchanged passes."""

    def __init__(self) -> None:
        self._last_input = self._last_output = np.zeros((*GRID_SIZE[::-1], 3), np.uint8)
        self._constant_count = 0

    def find_defect(self, frame: Frame, repaired: Frame) -> str:
        """Return a description of `repaired` if it is invalid, and an empty string otherwise."""
        source, output = _sample_pixels(frame), _sample_pixels(repaired)
        if output.tobytes() != self._last_output.tobytes():
            self._last_input, self._last_output, self._constant_count = source, output, 0
        elif cv2.norm(source, self._last_input, cv2.NORM_L1) > MIN_INPUT_CHANGE * source.size:
            self._constant_count += 1

        source_deviation, deviation = _get_deviation(source), _get_deviation(output)
        if deviation < max(min(MIN_DEVIATION, 0.75 * source_deviation), MIN_CONTRAST_RATIO * source_deviation):
            return f"a flat image, with levels from {output.min()} to {output.max()}; expected a scene scaled to 0..255"
        if _get_saturated_fraction(output) > MAX_SATURATED_FRACTION > 2 * _get_saturated_fraction(source):
            return "a saturated image; expected a scene scaled to 0..255"
        if _get_neighbor_difference(repaired) > MAX_NEIGHBOR_DIFFERENCE > 2 * _get_neighbor_difference(frame):
            return "noise; expected a scene scaled to 0..255"
        return "the same image for different frames" if self._constant_count > MAX_CONSTANT_OUTPUTS else ""


def _sample_pixels(frame: Frame) -> np.ndarray:
    return cv2.resize(frame, GRID_SIZE, interpolation=cv2.INTER_NEAREST)


def _get_deviation(pixels: np.ndarray) -> float:
    return float(max(cv2.meanStdDev(pixels)[1].flat))


def _get_saturated_fraction(pixels: np.ndarray) -> float:
    values = pixels.tobytes()
    return (values.count(0) + values.count(255)) / len(values)


def _get_neighbor_difference(frame: Frame) -> float:
    upper_rows, lower_rows = frame[4::16], frame[5::16]
    return cv2.norm(upper_rows, lower_rows, cv2.NORM_L1) / upper_rows.size
