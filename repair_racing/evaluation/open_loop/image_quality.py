"""The similarity of a repaired frame to the clean one, and the high-frequency artifacts that repair added."""

import math

import cv2
import numpy as np
from skimage.metrics import structural_similarity

from repair_racing.core.frames import Frame


def compute_mse(clean: Frame, image: Frame) -> float:
    return float(cv2.norm(clean, image, cv2.NORM_L2SQR)) / clean.size


def compute_psnr_db(mse: float) -> float | None:
    """Return None for equal frames, whose PSNR is infinite."""
    return 10 * math.log10(255**2 / mse) if mse else None


def compute_ssim(clean: Frame, image: Frame) -> float:
    """Compare the luma, in 7 × 7 windows."""
    lumas = [cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY).astype(np.float32) for frame in (clean, image)]
    return float(structural_similarity(*lumas, data_range=255))


def compute_artifact_energy(clean: Frame, corrupted: Frame, repaired: Frame) -> float:
    """Return the local high-frequency energy of `repaired` above that of both other frames, in gray levels squared.

    Detail that repair restores does not count, and neither does noise that it fails to remove.
    """
    input_energy = np.maximum(_compute_high_frequency_energy(clean), _compute_high_frequency_energy(corrupted))
    return float(np.maximum(_compute_high_frequency_energy(repaired) - input_energy, 0).mean())


def _compute_high_frequency_energy(frame: Frame) -> np.ndarray:
    pixels = frame.astype(np.float32)
    return cv2.blur(np.square(pixels - cv2.GaussianBlur(pixels, (0, 0), 1.0)), (5, 5))
