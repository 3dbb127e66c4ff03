"""The thresholds and the distance that a detector takes from a reference."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from repair_racing.corruptions.domain_randomization import jitter_exposure, jitter_recording
from repair_racing.perception.detector import Detector
from repair_racing.perception.reference import Reference
from repair_racing.perception.reference_distance import ReferenceDistance, compute_features

ORIENTATION_FRAME_COUNT = 20
NOISE_PROBABILITY = 0.75
SCORE_ODDS_FACTOR = 20.0  # by which a frame's odds of corruption must exceed those of nearly all reference frames
NO_ROAD_THRESHOLD = -1.5  # a logit; 99% of the frames of each training recording are under -4
NO_ROAD_MARGIN = 1.0  # logits, above the reference's own


class GateCalibration(NamedTuple):
    score_threshold: float
    no_road_threshold: float = NO_ROAD_THRESHOLD
    is_upside_down: bool = False  # whether that is the camera's normal mounting
    distance: ReferenceDistance | None = None


def calibrate_gate(detector: Detector, reference: Reference | None) -> GateCalibration:
    """Whatever the detector reports on the reference is normal for this camera."""
    if reference is None:
        return GateCalibration(detector.threshold)
    is_upside_down = _is_upside_down(detector, reference.frames)
    frames, venue_frames = (
        np.ascontiguousarray(array[:, ::-1, ::-1]) if is_upside_down else array
        for array in (reference.frames, reference.venue_frames)
    )
    # A tub is compressed and the live camera is not, so noise and JPEG must be part of the reference's spread.
    rng = np.random.default_rng(0)
    pairs = [(frame, jitter_recording(jitter_exposure(frame, rng), rng, NOISE_PROBABILITY)) for frame in frames]
    variants = [frame for pair in pairs for frame in pair]
    outputs = [detector(frame) for frame in variants]
    features = [compute_features(frame, output.features) for frame, output in zip(variants, outputs, strict=True)]
    target_features = [compute_features(frame, detector(frame).features) for frame in venue_frames]

    top_score = max(float(np.percentile([output.score for output in outputs], 99)), detector.threshold)
    top_no_road_logit = float(np.percentile([output.no_road_logit for output in outputs], 90))
    return GateCalibration(
        SCORE_ODDS_FACTOR * top_score / (SCORE_ODDS_FACTOR * top_score + 1 - top_score)
        if top_score < 0.999
        else np.inf,
        max(top_no_road_logit + NO_ROAD_MARGIN, NO_ROAD_THRESHOLD),
        is_upside_down,
        ReferenceDistance(
            np.reshape(features, (len(frames), 2, -1)), np.stack(target_features) if target_features else None
        ),
    )


def _is_upside_down(detector: Detector, frames: NDArray[np.uint8]) -> bool:
    sample = frames[:: max(len(frames) // ORIENTATION_FRAME_COUNT, 1)]
    logit, rotated_logit = (
        np.median([detector(frame).no_road_logit for frame in array])
        for array in (sample, np.ascontiguousarray(sample[:, ::-1, ::-1]))
    )
    return bool(logit > 0 > rotated_logit)
