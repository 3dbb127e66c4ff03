"""The detector on single frames: DeepBlindness's metrics on our synthesis, and the gate beside a classical one."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from repair_racing.core.errors import UserError
from repair_racing.core.frames import Frame
from repair_racing.corruptions.domain_randomization import TUB_JPEG_QUALITY, compress_jpeg
from repair_racing.corruptions.gaussian_noise import add_gaussian_noise, sample_noise
from repair_racing.corruptions.synthesis import SYNTHESIS_TYPES, SceneSample, synthesize_blindness
from repair_racing.datasets.scenes import SIMULATOR, generate_simulated_scenes, read_recorded_scenes
from repair_racing.datasets.splits import GAP, REFERENCE_END
from repair_racing.evaluation.conditions import CLEAN, Condition, expand_conditions
from repair_racing.evaluation.detection.config import SPLIT_REFERENCE, DetectionConfig
from repair_racing.evaluation.records import describe_run
from repair_racing.inference import Runtime
from repair_racing.perception import DetectionStage
from repair_racing.perception.detector import MAPPED_TYPES, Detector
from repair_racing.perception.reference import Reference, load_reference, sample_recordings
from repair_racing.reporting.html_report import shorten_names
from repair_racing.sources import open_recording

Floats = NDArray[np.float64]
BASELINE_TAIL = 0.005  # of clean frames beyond each of its four thresholds: at most 2% false alarms
RECORDED_NOISE_SIGMA = 2.0


def compute_calibration_error(probabilities: Floats, labels: Floats) -> float:
    """Return the expected calibration error over ten equal bins."""
    bins = np.minimum(probabilities * 10, 9).astype(int).ravel()
    return float(np.abs(np.bincount(bins, (probabilities - labels).ravel())).sum() / bins.size)


def compute_paper_metrics(detector: Detector, scenes: Sequence[SceneSample], seed: int) -> dict[str, float]:
    """As in the paper, clear means all three types under 0.5, and the predicted type selects the scored map."""
    scores: list[list[float]] = []
    probabilities, labels = [], []
    for index, scene in enumerate(scenes):
        rng = np.random.default_rng([seed, index])
        for expected in SYNTHESIS_TYPES:
            frame, amount = synthesize_blindness(expected, scene, rng)
            by_type = detector(frame).probabilities
            predicted = max(MAPPED_TYPES, key=by_type.__getitem__)
            predicted = predicted if by_type[predicted] >= 0.5 else "clear"
            error = amount if predicted == "clear" else np.abs(detector.compute_planes(frame)[predicted] - amount)
            scores.append([float(error.mean()), float(np.square(error).mean()), predicted == expected])
            probabilities.append([by_type[name] for name in MAPPED_TYPES])
            labels.append([name == expected for name in MAPPED_TYPES])
    metrics = dict(zip(("mae", "mse", "type_accuracy"), np.mean(scores, 0).tolist(), strict=True))
    type_errors = np.reshape(scores, (len(scenes), len(SYNTHESIS_TYPES), -1))[..., 0].mean(0).tolist()
    metrics |= {f"mae_{name}": error for name, error in zip(SYNTHESIS_TYPES, type_errors, strict=True)}
    return metrics | {"calibration_error": compute_calibration_error(np.array(probabilities), np.array(labels, float))}


def compute_baseline_features(frame: Frame) -> tuple[float, float]:
    """Return the variance of the Laplacian and the mean brightness."""
    gray = cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)
    return cv2.meanStdDev(cv2.Laplacian(gray, cv2.CV_16S))[1].item() ** 2, cv2.mean(gray)[0]


def compute_baseline_rate(features: Floats, clean_features: Floats) -> float:
    """Return the fraction of frames with a feature outside the range of `clean_features`."""
    low, high = np.quantile(clean_features, [BASELINE_TAIL, 1 - BASELINE_TAIL], axis=0)
    return float(((features < low) | (features > high)).any(1).mean())


def _classify_scenes(
    stage: DetectionStage, scenes: Sequence[SceneSample], condition: Condition, config: DetectionConfig
) -> Floats:
    """Return one row per frame: whether it alone opens the gate, whether it is blind, and the baseline's features."""
    rows, rng = [], np.random.default_rng(config.seed)
    for index, scene in enumerate(scenes):
        frame = condition.create_weather(config.seed + index).apply(scene.frame, index, scene.depth_m)
        if config.recorded and condition != CLEAN:
            noisy = add_gaussian_noise(frame, sample_noise(frame.shape, rng), RECORDED_NOISE_SIGMA)
            frame = compress_jpeg(noisy, TUB_JPEG_QUALITY)
        stage.reset()
        detection, _ = stage.step(frame)
        rows.append((detection.corrupted, detection.blind, *compute_baseline_features(frame)))
    return np.array(rows, float)


def _load_source(source: str, config: DetectionConfig) -> tuple[list[SceneSample], Reference | None]:
    start = config.start
    if config.reference != SPLIT_REFERENCE:
        reference = load_reference(config.reference, config.models)
    elif source == SIMULATOR:
        raise UserError(f"reference={SPLIT_REFERENCE!r} requires recordings: {SIMULATOR} has many unrelated worlds")
    else:
        start = start or REFERENCE_END
        reference = sample_recordings([open_recording(source)], end_fraction=max(start - GAP, 0))
    if source == SIMULATOR:
        return list(generate_simulated_scenes(config.frames, config.seed)), reference
    scenes = list(read_recorded_scenes(source, config.frames, start))
    if not scenes:
        raise UserError(f"no readable frame in {source} after start={start}; lower --start")
    return scenes, reference


def evaluate_detection(sources: Sequence[str], config: DetectionConfig) -> dict[str, Any]:
    """The baseline is scored with thresholds from all sources' clean frames, and with those from each source's own."""
    all_conditions = expand_conditions(config.corruptions, config.severities, config.levels)
    synthesis, tables_by_source = {}, {}
    for source, name in shorten_names(sources).items():
        scenes, reference = _load_source(source, config)
        stage = DetectionStage(config.models, Runtime(), reference=reference)
        synthesis[name] = {"frames": len(scenes), **compute_paper_metrics(stage.detector, scenes, config.seed)}
        tables_by_source[name] = [
            _classify_scenes(stage, scenes, condition, config) for condition in tqdm(all_conditions, name, leave=False)
        ]
    all_clean_features = np.vstack([tables[0][:, 2:] for tables in tables_by_source.values()])
    gate = [
        {
            "source": name,
            "condition": str(condition),
            "flagged": float(table[:, 0].mean()),
            "blind": float(table[:, 1].mean()),
            "laplacian": compute_baseline_rate(table[:, 2:], all_clean_features),
            "laplacian_own_venue": compute_baseline_rate(table[:, 2:], tables[0][:, 2:]),
        }
        for name, tables in tables_by_source.items()
        for condition, table in zip(all_conditions, tables, strict=True)
    ]
    return {**describe_run(config), "synthesis": synthesis, "gate": gate}
