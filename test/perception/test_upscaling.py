import cv2
import numpy as np
import pytest
from skimage import data

from repair_racing.core.frames import convert_to_frame
from repair_racing.perception.upscaling import restore_resolution
from support.camera_streams import add_noise


@pytest.fixture(scope="module")
def clean():
    return cv2.resize(data.astronaut(), (640, 480), interpolation=cv2.INTER_AREA)


def measure_gain_db(clean, corrupted):
    """Return the PSNR of a perfect repair at full size, relative to plain upscaling."""
    repaired = convert_to_frame(clean)
    result = restore_resolution(corrupted, convert_to_frame(corrupted), repaired)
    return cv2.PSNR(result, clean) - cv2.PSNR(cv2.resize(repaired, (640, 480)), clean)


def test_detail_of_a_dark_or_foggy_image_is_restored(clean):
    assert measure_gain_db(clean, clean // 4) > 8
    assert measure_gain_db(clean, clean // 3 + 140) > 8


def test_noise_is_not_restored(clean):
    assert measure_gain_db(clean, add_noise(clean, 25, np.random.default_rng(0))) > -1


@pytest.mark.parametrize(
    "shape", [(120, 160, 3), (60, 80, 3), (100, 333, 3), (224, 224), (224, 224, 1), (121, 161, 4), (1, 1, 3)]
)
def test_result_has_the_original_shape_and_inputs_are_unchanged(shape):
    original = np.full(shape, 40, np.uint8)
    frame = convert_to_frame(original)
    repaired = frame + 60
    result = restore_resolution(original, frame, repaired)
    assert (result.shape, result.dtype) == (shape, np.uint8)
    assert (np.atleast_3d(result)[..., :3] == 100).all()
    assert (original == 40).all() and (repaired == 100).all()
