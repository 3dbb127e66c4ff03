"""Two deconvolution baselines with no training. Both reduce blur; neither corrects exposure or haze."""

from functools import cache
from itertools import product
from typing import NamedTuple, cast

import cv2
import numpy as np

from repair_racing.core.frames import HEIGHT, WIDTH, Frame

BOX_SIZE = (5, 5)
LUCY_RICHARDSON_ITERATIONS = 10

VARIATIONAL_ITERATIONS = 3
IMAGE_DOF, NOISE_DOF = 4.0, 6.0  # degrees of freedom of the two Student-t distributions
GAUSSIAN_SIGMAS_PX, BOX_SIZES_PX = (0.5, 0.8, 1.1, 1.5, 2.0, 2.8), (1, 3, 5, 7, 9)  # candidate blurs, for each axis
SMOOTHNESSES = np.geomspace(1e-4, 30, 16)  # candidate ratios of prior precision to noise precision
BAND_SIZE = 5  # frequencies pooled along each axis for the marginal likelihood


def apply_lucy_richardson(frame: Frame) -> Frame:
    """Richardson-Lucy deconvolution with the repair paper's settings: a 5 x 5 box, ten iterations, a constant start."""
    observed = frame.astype(np.float32) + 1e-3  # black would divide zero by zero
    estimate: np.ndarray = cv2.blur(observed, BOX_SIZE)  # the first iteration, from a constant image
    for _ in range(LUCY_RICHARDSON_ITERATIONS - 1):
        estimate *= cv2.blur(observed / cv2.blur(estimate, BOX_SIZE), BOX_SIZE)
    return cast(Frame, cv2.convertScaleAbs(estimate))


def apply_variational_bayes(frame: Frame) -> Frame:
    """Blind deconvolution with Student-t priors on the noise and on the image's differences, after Tzikas et al.

    The posterior is factored into the image and one hidden precision for each pixel and each difference. Two things
    differ from the paper, for speed: the blur is the axis-aligned Gaussian or box of highest marginal likelihood, not a
    sparse sum of kernels, and the image's covariance is taken as diagonal in the cosine basis.
    """
    observed = _split_channels(frame)
    median = _split_channels(cv2.medianBlur(frame, 3))
    initial_image = np.where(
        (observed == 0) | (observed == 255), median, observed
    )  # a linear filter spreads dead pixels
    spectrum, noise_variance = _apply_dct(initial_image), _estimate_noise_variance(initial_image[1])
    blur, smoothness = _select_blur_model(spectrum, noise_variance)
    roughness = _build_tables().roughness
    gain = 1 / (blur**2 + smoothness * roughness)
    spectrum *= blur * gain
    image = _apply_dct(spectrum, cv2.DCT_INVERSE)
    difference_variance = noise_variance / smoothness
    noise_weight = difference_weight = 1.0

    for _ in range(VARIATIONAL_ITERATIONS):
        # q(precisions): the expected squares are the mean's squares plus the image's posterior variance.
        covariance = noise_variance / (noise_weight * blur**2 + difference_weight * smoothness * roughness)
        residual = observed - _apply_dct(spectrum * blur, cv2.DCT_INVERSE)
        noise_precisions = _compute_precisions(
            _compute_squares(residual) + np.mean(covariance * blur**2), noise_variance, NOISE_DOF
        )
        dy, dx = np.diff(image, axis=1, append=image[:, -1:]), np.diff(image, axis=2, append=image[..., -1:])
        squared_differences = _compute_squares(dy) + _compute_squares(dx) + np.mean(covariance * roughness)
        edge_precisions = _compute_precisions(squared_differences, difference_variance, IMAGE_DOF)
        noise_weight, difference_weight = float(noise_precisions.mean()), float(edge_precisions.mean())
        # q(image): one step towards its mean, preconditioned by the largest that the precisions can be.
        divergence = np.diff(edge_precisions * dy, axis=1, prepend=np.float32(0))
        divergence += np.diff(edge_precisions * dx, axis=2, prepend=np.float32(0))
        gradient = blur * _apply_dct(noise_precisions * residual) + smoothness * _apply_dct(divergence)
        spectrum += gradient / ((1 + 1 / NOISE_DOF) * blur**2 + (1 + 1 / IMAGE_DOF) * smoothness * roughness)
        image = _apply_dct(spectrum, cv2.DCT_INVERSE)
    return cast(Frame, cv2.convertScaleAbs(cv2.merge(list(np.maximum(image, 0)))))


def _compute_precisions(squares: np.ndarray, variance: float, dof: float) -> np.ndarray:
    """Return the means of the Gamma posteriors that make a Student-t of a Gaussian, relative to 1 / variance."""
    return (dof + 1) / (dof + squares / variance)


def _compute_squares(planes: np.ndarray) -> np.ndarray:
    """Return the mean square over channels, which share their precisions: an edge affects all three."""
    return np.einsum("chw,chw->hw", planes, planes) / 3


def _split_channels(image: np.ndarray) -> np.ndarray:
    return np.array(cv2.split(image), np.float32)


def _apply_dct(planes: np.ndarray, flags: int = 0) -> np.ndarray:
    """Transform to the cosine basis, which diagonalizes symmetric filters under reflecting borders."""
    return np.array([cv2.dct(plane, flags=flags) for plane in planes])


def _pool_bands(spectrum: np.ndarray) -> np.ndarray:
    """Average each band, and drop the lowest, which holds the mean and does not depend on blur."""
    return cv2.resize(spectrum, (WIDTH // BAND_SIZE, HEIGHT // BAND_SIZE), interpolation=cv2.INTER_AREA).ravel()[1:]


class _Tables(NamedTuple):
    roughness: np.ndarray  # the squared response of the two difference filters
    blurs: np.ndarray  # each candidate's response
    whiteners: np.ndarray  # for each blur and smoothness, 1 over the power expected in each band at unit noise
    log_determinants: np.ndarray


@cache
def _build_tables() -> _Tables:
    row_frequencies, column_frequencies = (np.pi * np.arange(size) / size for size in (HEIGHT, WIDTH))
    roughness = (4 - 2 * np.cos(row_frequencies)[:, None] - 2 * np.cos(column_frequencies)).astype(np.float32)
    taps = np.arange(-12, 13)
    kernels = [cv2.getGaussianKernel(len(taps), blur_px).ravel() for blur_px in GAUSSIAN_SIGMAS_PX]
    kernels += [(np.abs(taps) < size / 2) / size for size in BOX_SIZES_PX]
    responses = (
        [np.cos(np.outer(angles, taps)) @ kernel for kernel in kernels]
        for angles in (row_frequencies, column_frequencies)
    )
    blurs = np.array([np.outer(*pair) for pair in product(*responses)], np.float32)
    signals = [_pool_bands(blur**2 / np.maximum(roughness, 1e-4)) for blur in blurs]
    powers = np.array([1 + signal / smoothness for signal, smoothness in product(signals, SMOOTHNESSES)], np.float32)
    return _Tables(roughness, blurs, 1 / powers, np.log(powers).mean(axis=1))


def _estimate_noise_variance(plane: np.ndarray) -> float:
    """Use the median response to a checkerboard filter, which is robust to edges, plus the quantization noise."""
    second_difference = np.array([1, -2, 1]) / np.sqrt(6)
    response = cv2.sepFilter2D(plane, -1, second_difference, second_difference)
    return float(np.median(np.abs(response[::2, ::2])) / 0.6745) ** 2 + 1 / 12


def _select_blur_model(spectrum: np.ndarray, noise_variance: float) -> tuple[np.ndarray, float]:
    """Return the blur's frequency response and the smoothness, with the image integrated out as a Gaussian."""
    tables = _build_tables()
    power = _pool_bands(_compute_squares(spectrum))
    data_terms = np.einsum("mb,b->m", tables.whiteners, power) / (len(power) * noise_variance)
    blur_index, smoothness_index = divmod(int((data_terms + tables.log_determinants).argmin()), len(SMOOTHNESSES))
    return tables.blurs[blur_index], float(SMOOTHNESSES[smoothness_index])
