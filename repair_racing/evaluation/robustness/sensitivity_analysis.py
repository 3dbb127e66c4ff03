"""Sensitivity analysis: accuracy against Fréchet distance for each factor, and levels chosen from that curve."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from repair_racing.corruptions.basis_perturbations import LEVELS, Perturbation
from repair_racing.datasets.sampling import FrameSample
from repair_racing.datasets.steering_metrics import compute_mean_accuracy, find_best_constant
from repair_racing.evaluation.inputs import Inputs
from repair_racing.evaluation.records import Row
from repair_racing.evaluation.robustness.config import SensitivityConfig
from repair_racing.evaluation.robustness.steering import predict_all_controllers

FloatArray = NDArray[np.float64]

# One curve per factor and direction, from 0 to the paper's highest level.
CURVES = [
    (factor, end)
    for factor, amounts in LEVELS.items()
    for end in (min(amounts), max(amounts))
    if abs(end) == max(amounts)
]


def compute_frechet_distance(first: FloatArray, second: FloatArray) -> float:
    """Return the distance between the Gaussians fitted to two sets of rows."""
    first_covariance, second_covariance = (np.atleast_2d(np.cov(rows, rowvar=False)) for rows in (first, second))
    values, vectors = np.linalg.eigh(first_covariance)
    root = vectors * np.sqrt(values.clip(0))  # keeps the product symmetric, which is stable for singular covariances
    cross_trace = np.sqrt(np.linalg.eigvalsh(root.T @ second_covariance @ root).clip(0)).sum()
    mean_distance = np.square(first.mean(0) - second.mean(0)).sum()
    return max(0.0, float(mean_distance + np.trace(first_covariance + second_covariance) - 2 * cross_trace))


def choose_levels(amounts: FloatArray, distances: FloatArray, accuracies: FloatArray, count: int) -> list[float]:
    """Return `count` amounts at equal arc lengths along the curve, with both axes scaled to 0..1."""
    steps = [np.diff(values) / (np.ptp(values) or 1) for values in (distances, accuracies)]
    arc_lengths = np.concatenate([[0], np.cumsum(np.hypot(*steps) + 1e-9)])
    levels = np.interp(np.linspace(0, arc_lengths[-1], count + 1)[1:], arc_lengths, amounts)
    return [float(f"{level:.3g}") for level in levels]


def evaluate_sensitivity(
    sample: FrameSample,
    full_lock_deg: float,
    inputs: Inputs,
    extract_features: Callable[[NDArray[np.uint8]], FloatArray],
    config: SensitivityConfig,
) -> Row:
    """Return `curves`, the chosen `levels`, and as `floor` the distance between two halves of the clean frames."""

    def measure_accuracy(frames: NDArray[np.uint8]) -> float:
        return compute_mean_accuracy(predict_all_controllers(inputs, frames)[0], sample.labels, full_lock_deg)

    clean_accuracy, clean_features = measure_accuracy(sample.frames), extract_features(sample.frames)
    curves: list[Row] = []
    levels: dict[str, list[float]] = {factor: [] for factor in LEVELS}
    for factor, end in tqdm(CURVES, "sensitivity", leave=False, delay=1):
        # Accuracy falls fastest at small amounts, above all under distortion, so the samples are denser there.
        amounts = end * np.linspace(0, 1, config.points + 1) ** (3 if factor == "distortion" else 1.5)
        points = [(0.0, clean_accuracy)]
        for amount in amounts[1:].tolist():
            rng = np.random.default_rng(config.seed)
            perturbed = np.stack([Perturbation(factor, amount)(frame, rng) for frame in sample.frames])
            distance = compute_frechet_distance(clean_features, extract_features(perturbed))
            points.append((distance, measure_accuracy(perturbed)))
        distances, accuracies = np.array(points).T
        curve_levels = choose_levels(amounts, distances, accuracies, config.levels)
        levels[factor] += curve_levels
        curves.append(
            {
                "factor": factor,
                "direction": "" if min(LEVELS[factor]) > 0 else "darker" if end < 0 else "lighter",
                "amounts": amounts.tolist(),
                "distances": distances.tolist(),
                "ma": accuracies.tolist(),
                "sensitivity": float(np.polyfit(distances, accuracies, 1)[0]) if distances.any() else None,
                "levels": curve_levels,
            }
        )
    return {
        "references": inputs.describe_references(),
        "frames": len(sample.frames),
        "feature_count": clean_features.shape[1],
        "constant_ma": find_best_constant(sample.labels, full_lock_deg)[1],
        "floor": compute_frechet_distance(clean_features[::2], clean_features[1::2]),
        "levels": levels,
        "curves": curves,
    }
