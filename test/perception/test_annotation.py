import numpy as np
import pytest

from repair_racing.perception import DetectionResult
from repair_racing.perception.annotation import draw_blindness_overlay, get_main_corruption_type


@pytest.mark.parametrize(
    ("corrupted", "fog_probability", "expected"), [(True, 0.5, "fog"), (True, 0.49, "unnamed"), (False, 0.9, "")]
)
def test_main_corruption_type_requires_open_gate_and_probable_type(corrupted, fog_probability, expected):
    assert get_main_corruption_type(DetectionResult(corrupted, {"dark": 0.3, "fog": fog_probability})) == expected


def test_overlay_tints_blind_pixels_only():
    frame = np.full((1, 3, 3), 100, np.uint8)
    clear, blind, undefined = draw_blindness_overlay(frame, np.array([[0, 1, np.nan]], np.float32))[0].tolist()
    assert clear == [100, 100, 100]
    assert blind == undefined == pytest.approx([208.5, 58, 58], abs=0.5)
