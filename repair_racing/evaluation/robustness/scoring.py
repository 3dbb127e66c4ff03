"""The steering paper's benchmark: mean accuracy on clean, single, combined and unseen perturbations."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from repair_racing.core.frames import Frame
from repair_racing.corruptions.basis_perturbations import (
    COMBINED,
    Perturbation,
    apply_perturbation,
    list_single_perturbations,
)
from repair_racing.datasets.sampling import FrameSample
from repair_racing.datasets.steering_metrics import THRESHOLDS_DEG, compute_mean_accuracy, find_best_constant
from repair_racing.evaluation import imagenet_c
from repair_racing.evaluation.inputs import Inputs, load_inputs
from repair_racing.evaluation.parallel import run_jobs
from repair_racing.evaluation.records import Row, compute_ratio, describe_run
from repair_racing.evaluation.robustness.config import RobustnessConfig
from repair_racing.evaluation.robustness.steering import predict_all_controllers

SCENARIOS = ("clean", "single", "combined", "unseen")
SETS_PER_JOB = 5


class PerturbedSet(NamedTuple):
    scenario: str
    name: str
    level: float = 0
    chain: Sequence[Perturbation] = ()

    def apply(self, frame: Frame, rng: np.random.Generator) -> Frame:
        if self.scenario == "unseen":
            return imagenet_c.apply_corruption(self.name, frame, rng, int(self.level))
        return apply_perturbation(frame, self.chain, rng)


SETS = (
    PerturbedSet("clean", "clean"),
    *(PerturbedSet("single", *perturbation, [perturbation]) for perturbation in list_single_perturbations()),
    *(PerturbedSet("combined", f"combined {index + 1}", chain=chain) for index, chain in enumerate(COMBINED)),
    *(PerturbedSet("unseen", name, level) for name in imagenet_c.STEERING_PAPER for level in imagenet_c.LEVELS),
)


def evaluate_robustness(sample: FrameSample, full_lock_deg: float, config: RobustnessConfig) -> Row:
    """Return result.json: `controllers`, with the baseline first, and `sets`. All controllers get the same frames."""
    imagenet_c.check_installed()
    names = list(dict.fromkeys((config.baseline, *config.controllers)))
    inputs = load_inputs(config, config.reference, names, [config.repair])
    predict_all_controllers(inputs, sample.frames[:1])  # an invalid repairer fails before any job starts
    jobs = [range(first, min(first + SETS_PER_JOB, len(SETS))) for first in range(0, len(SETS), SETS_PER_JOB)]
    # Indexed by set, controller and frame.
    steering = np.concatenate(list(run_jobs(_predict_sets, jobs, inputs, config, "robustness", frames=sample.frames)))
    accuracy = np.apply_along_axis(compute_mean_accuracy, 2, steering, sample.labels, full_lock_deg)
    drift = np.abs(steering - steering[0]).mean(axis=2)
    constant_steering, constant_accuracy = find_best_constant(sample.labels, full_lock_deg)
    metadata_list = [inputs.load_controller(name).metadata for name in names]
    return {
        **describe_run(config),
        "references": inputs.describe_references(),
        "frames": len(sample.frames),
        "full_lock_deg": full_lock_deg,
        "thresholds": (THRESHOLDS_DEG / full_lock_deg).tolist(),
        "constant": {"steering": constant_steering, "ma": constant_accuracy},
        "controllers": [
            {
                "controller": name,
                "training_run": metadata.get("run"),
                "training_s": float(metadata["training_cpu_s"]) if "training_cpu_s" in metadata else None,
                **summarize_scenarios(accuracy[:, index], accuracy[:, 0], drift[:, index], drift[:, 0]),
            }
            for index, (name, metadata) in enumerate(zip(names, metadata_list, strict=True))
        ],
        "sets": [
            {
                "scenario": perturbed_set.scenario,
                "kind": perturbed_set.name,
                "level": perturbed_set.level,
                "ma": dict(zip(names, accuracy[index].tolist(), strict=True)),
                "drift": dict(zip(names, drift[index].tolist(), strict=True)),
            }
            for index, perturbed_set in enumerate(SETS)
        ],
    }


def summarize_scenarios(
    accuracy: NDArray[np.float64],
    baseline_accuracy: NDArray[np.float64],
    drift: NDArray[np.float64],
    baseline_drift: NDArray[np.float64],
) -> Row:
    """Each array holds one value per element of `SETS`."""
    scenarios = np.array([perturbed_set.scenario for perturbed_set in SETS])
    names = np.array([perturbed_set.name for perturbed_set in SETS])
    summary: Row = {}
    for scenario in SCENARIOS:
        mask = scenarios == scenario
        errors, baseline_errors = (
            np.array([100 - values[names == name].mean() for name in np.unique(names[mask])])
            for values in (accuracy, baseline_accuracy)
        )
        summary[scenario] = {
            "ma": float(accuracy[mask].mean()),
            "amai": float((accuracy - baseline_accuracy)[mask].mean()),
            "mmai": float((accuracy - baseline_accuracy)[mask].max()),
            "mce": float(100 * (errors / baseline_errors).mean()) if baseline_errors.all() else None,
            "drift": float(drift[mask].mean()),
            "drift_ratio": compute_ratio(float(drift[mask].mean()), float(baseline_drift[mask].mean())),
        }
    return {
        **summary,
        "overall_ma": float(np.mean([summary[scenario]["ma"] for scenario in SCENARIOS])),
        "decoupling_ratio": compute_ratio(summary["combined"]["ma"], summary["single"]["ma"]),
        "generalisation_ratio": compute_ratio(summary["unseen"]["ma"], summary["single"]["ma"]),
    }


def _predict_sets(
    set_indices: range, inputs: Inputs, config: RobustnessConfig, frames: NDArray[np.uint8]
) -> NDArray[np.float64]:
    steering = []
    for index in set_indices:
        rng = np.random.default_rng(config.seed)
        steering.append(predict_all_controllers(inputs, [SETS[index].apply(frame, rng) for frame in frames]))
    return np.array(steering)
