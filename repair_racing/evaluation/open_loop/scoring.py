"""Open loop: how far corruption moves a controller's steering on recorded frames, and how much repair restores."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from repair_racing.core.errors import UserError
from repair_racing.core.frames import Frame
from repair_racing.datasets.sampling import FrameSample, read_frames
from repair_racing.datasets.splits import GAP, REFERENCE_END
from repair_racing.datasets.steering_metrics import Steering, compute_correlation, predict_steering
from repair_racing.evaluation.conditions import Condition, expand_conditions, group_corruptions
from repair_racing.evaluation.inputs import Inputs, load_inputs
from repair_racing.evaluation.open_loop import image_quality
from repair_racing.evaluation.open_loop.config import SPLIT_REFERENCE, OpenLoopConfig
from repair_racing.evaluation.parallel import run_jobs
from repair_racing.evaluation.records import Row, compute_ratio, describe_run, group_rows
from repair_racing.perception.reference import CANDIDATE_COUNT, ReferenceSource, create_reference
from repair_racing.sources import Recording, open_recording

Strip = list[tuple[str, Frame]]

WORSENED_DEVIATION = 0.02  # an increase above this counts as made worse by repair

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class OpenLoopResult:
    result: Row  # as in result.json: `rows`, one per controller, repairer and condition, and `overall`
    strips: list[Strip]  # for each condition, one frame before and after each repair


def evaluate_open_loop(path: Path, config: OpenLoopConfig) -> OpenLoopResult:
    """`path` is a recording of clean frames. Its steering labels, if any, are used for the correlation only."""
    conditions = expand_conditions(config.corruptions, config.severities, config.levels)
    recording = open_recording(path)
    reference, start = _split_recording(recording, config)
    sample = read_frames(recording, config.frames, start, clip_length=config.clip_frames)
    inputs = load_inputs(config, reference, config.controllers, config.repairs, config.corruptions)
    for repair in config.repairs:  # an invalid repairer fails before any job starts
        for loaded_reference in set(inputs.references.values()):
            inputs.repair_stream(repair, loaded_reference, [])
    clean_steering = {name: predict_steering(inputs.load_controller(name), sample.frames) for name in inputs.references}
    scores = list(
        run_jobs(
            _score_condition, conditions, inputs, config, "open loop", sample=sample, clean_steering=clean_steering
        )
    )
    rows = [row for condition_rows, _ in scores for row in condition_rows]
    result = {
        "recording": str(path),
        **describe_run(config),
        "references": inputs.describe_references(),
        "start": start,
        "frames": len(sample.frames),
        "overall": _pool_corruptions(rows),
        "rows": rows,
    }
    return OpenLoopResult(result, [strip for _, strip in scores])


def _split_recording(recording: Recording, config: OpenLoopConfig) -> tuple[ReferenceSource, float]:
    """Return the reference, and the fraction of the recording at which scoring starts."""
    if config.reference != SPLIT_REFERENCE:
        return config.reference, config.start
    start = config.start or REFERENCE_END
    end = max(start - GAP, 0)
    try:
        frames = read_frames(recording, CANDIDATE_COUNT, 0, end).frames
        return create_reference(frames, f"the first {end:.0%} of {recording.path}"), start
    except UserError as error:
        log.warning("using --reference auto: %s", error)
        return "auto", config.start


def _score_condition(
    condition: Condition,
    inputs: Inputs,
    config: OpenLoopConfig,
    sample: FrameSample,
    clean_steering: dict[str, Steering],
) -> tuple[list[Row], Strip]:
    weather = condition.create_weather(config.seed)
    corrupted = [weather.apply(frame, index) for index, frame in enumerate(sample.frames)]
    middle_index = len(corrupted) // 2
    rows: list[Row] = []
    unrepaired_deviations: dict[str, float] = {}
    strip = {"none": (str(condition), corrupted[middle_index])}
    for repair in dict.fromkeys(("none", *config.repairs)):
        for reference in dict.fromkeys(inputs.references.values()):
            images, detections = inputs.repair_stream(repair, reference, corrupted)
            strip.setdefault(repair, (Path(repair).name, images[middle_index]))
            stream_metrics = {
                "flagged_share": float(np.mean([detection.corrupted for detection in detections])),
                "repaired_share": float(np.mean([detection.repaired for detection in detections])),
                **_measure_quality(sample.frames, corrupted, images),
            }
            for name in (name for name, candidate in inputs.references.items() if candidate is reference):
                steering = predict_steering(inputs.load_controller(name), images)
                deviation = float(np.abs(steering - clean_steering[name]).mean())
                rows.append(
                    {
                        "controller": name,
                        "repair": repair,
                        **vars(condition),
                        "deviation": deviation,
                        "unrepaired_deviation": unrepaired_deviations.setdefault(name, deviation),
                        "ratio": compute_ratio(deviation, unrepaired_deviations[name]),
                        "correlation": compute_correlation(steering, sample.labels),
                        **stream_metrics,
                    }
                )
    return rows, list(strip.values())


def _measure_quality(
    clean_frames: NDArray[np.uint8], corrupted_frames: Sequence[Frame], images: Sequence[Frame]
) -> Row:
    mse, ssim, artifact_energy = np.mean(
        [
            (
                image_quality.compute_mse(clean, image),
                image_quality.compute_ssim(clean, image),
                0.0 if image is corrupted else image_quality.compute_artifact_energy(clean, corrupted, image),
            )
            for clean, corrupted, image in zip(clean_frames, corrupted_frames, images, strict=True)
        ],
        axis=0,
    ).tolist()
    return {"psnr_db": image_quality.compute_psnr_db(mse), "ssim": ssim, "artefacts": artifact_energy**0.5}


def _pool_corruptions(rows: Sequence[Row]) -> list[Row]:
    pooled_rows = []
    for label, corruptions in group_corruptions(row["corruption"] for row in rows).items():
        selected = (row for row in rows if row["corruption"] in corruptions)
        for (controller, repair), group in group_rows(selected, "controller", "repair").items():
            keys = ("deviation", "unrepaired_deviation", "flagged_share", "ssim", "artefacts")
            means = dict(
                zip(keys, np.mean([[row[key] for key in keys] for row in group], axis=0).tolist(), strict=True)
            )
            changes = [row["deviation"] - row["unrepaired_deviation"] for row in group]
            pooled_rows.append(
                {
                    "controller": controller,
                    "repair": repair,
                    "corruptions": label,
                    **means,
                    "ratio": compute_ratio(means["deviation"], means["unrepaired_deviation"]),
                    "worst_change": max(changes),
                    "conditions": len(group),
                    "worsened": sum(change > WORSENED_DEVIATION for change in changes),
                }
            )
    return pooled_rows
