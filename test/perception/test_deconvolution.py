import cv2
import numpy as np
import pytest
from skimage.restoration import richardson_lucy

from repair_racing.perception.deconvolution import apply_lucy_richardson, apply_variational_bayes
from repair_racing.sim import Simulator


@pytest.fixture(scope="module")
def clean():
    return Simulator(look="mountain").place(9).frame


def add_noise(frame, deviation):
    return np.clip(frame + np.random.default_rng(0).normal(0, deviation, frame.shape), 0, 255).round().astype(np.uint8)


def add_salt_and_pepper(frame):
    samples = np.random.default_rng(0).random((120, 160, 1))
    return np.where(samples < 0.07, 0, np.where(samples > 0.93, 255, frame)).astype(np.uint8)


@pytest.mark.parametrize(
    ("restore", "degrade", "gain_db"),
    [
        (apply_lucy_richardson, lambda frame: add_noise(cv2.blur(frame, (5, 5)), 1), 1.5),
        (apply_variational_bayes, lambda frame: add_noise(cv2.blur(frame, (5, 5)), 1), 3),
        (apply_variational_bayes, lambda frame: add_noise(cv2.GaussianBlur(frame, (0, 0), 1.3), 1), 2),
        (apply_variational_bayes, lambda frame: add_noise(cv2.blur(frame, (7, 1)), 1), 2),
        (apply_variational_bayes, lambda frame: add_noise(frame, 15), 2.5),
        (apply_variational_bayes, add_salt_and_pepper, 12),
    ],
)
def test_deconvolution_raises_psnr(clean, restore, degrade, gain_db):
    degraded = degrade(clean)
    assert cv2.PSNR(restore(degraded), clean) > cv2.PSNR(degraded, clean) + gain_db


def test_lucy_richardson_matches_scikit_image_away_from_the_border(clean):
    expected = 255 * richardson_lucy(clean[..., 1] / 255, np.full((5, 5), 1 / 25), 10)
    assert np.abs(apply_lucy_richardson(clean)[..., 1] - expected)[40:-40, 40:-40].max() < 0.6


def test_variational_bayes_preserves_a_sharp_frame(clean):
    assert cv2.PSNR(apply_variational_bayes(clean), clean) > 34


@pytest.mark.parametrize("restore", [apply_lucy_richardson, apply_variational_bayes])
@pytest.mark.parametrize("level", [0, 90, 255])
def test_flat_frame_is_unchanged(restore, level):
    flat = np.full((120, 160, 3), level, np.uint8)
    assert np.array_equal(restore(flat), flat)
