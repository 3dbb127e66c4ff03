"""Groups of training samples. The frames of a group share one venue and one random domain."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from repair_racing.corruptions.blindness import ROOM_DEPTH_M
from repair_racing.corruptions.domain_randomization import (
    MIN_TOP_LIGHTNESS,
    RandomDomain,
    jitter_exposure,
    jitter_recording,
    measure_top_lightness,
)
from repair_racing.corruptions.no_road import NO_ROAD_FAULTS
from repair_racing.corruptions.synthesis import SceneSample
from repair_racing.perception.camera_monitor import is_featureless
from repair_racing.training.detector.labeled_corruptions import (
    LABELED_CORRUPTIONS,
    MAPPED_CORRUPTIONS,
    LabeledCorruption,
    cover_lens,
)
from repair_racing.training.detector.sample import IGNORED, LABELS, DetectorSample
from repair_racing.training.detector.scene_sets import SceneSet

GROUP_SIZE = 12
NO_ROAD_PROBABILITY = 0.2  # of each frame after the clean ones
NO_ROAD_WEIGHTS = {"upside_down": 0.36, "sideways": 0.17, "wrong_stride": 0.17, "above_horizon": 0.16, "ceiling": 0.14}
CORRUPTION_COUNT_PROBABILITIES = (0.8, 0.16, 0.04)  # of one, two and three corruptions in a frame


class Batch(NamedTuple):
    frames: NDArray[np.uint8]
    labels: NDArray[np.float32]  # count x LABELS
    planes: NDArray[np.float32]  # count x PLANES x map size; empty unless maps are trained


def count_clean_frames(group_size: int) -> int:
    """A group starts with this many clean frames, which act as its reference."""
    return math.ceil(group_size / 3)


def collate_samples(samples: Sequence[DetectorSample], map_size: tuple[int, int] | None) -> Batch:
    return Batch(
        np.stack([sample.frame for sample in samples]),
        np.array([list(sample.labels.values()) for sample in samples], np.float32),
        np.array([sample.build_planes(map_size) if map_size else () for sample in samples], np.float32),
    )


class SampleGenerator:
    """`variety` is the probability of a random domain. With `part="maps"`, most samples have a type with a map."""

    def __init__(self, scenes: SceneSet, variety: float, part: str) -> None:
        self._scenes, self._variety, self._part = scenes, variety, part
        mapped_factor = 12 if part == "maps" else 1
        weights = np.array(
            [
                weight * (mapped_factor if add in MAPPED_CORRUPTIONS else 1)
                for add, weight in LABELED_CORRUPTIONS.items()
            ]
        )
        self._probabilities = weights / weights.sum()

    def generate_group(self, rng: np.random.Generator, size: int = GROUP_SIZE) -> list[DetectorSample]:
        scene_group = self._scenes.sample_group(rng)
        indices = np.resize(rng.permutation(len(scene_group.frames)), size).tolist()
        domain = None
        if rng.random() < self._variety:
            domain = RandomDomain(
                scene_group.frames[indices[-1]], list(self._scenes.sample_group(rng).frames[::5]), rng
            )
        clean_count = 1 if self._part == "maps" else count_clean_frames(size)
        samples: list[DetectorSample] = []
        for index in indices:
            is_clean = len(samples) < clean_count
            has_no_road = not is_clean and self._part != "maps" and rng.random() < NO_ROAD_PROBABILITY
            # Some frames without a road are corrupted too, or any corruption would be evidence of a road.
            corruptions = [] if is_clean or (has_no_road and rng.random() < 0.75) else self._choose_corruptions(rng)
            needs_geometry = not MAPPED_CORRUPTIONS.isdisjoint(corruptions)
            scene = (
                scene_group.get_scene(index, rng)
                if needs_geometry
                else SceneSample(scene_group.frames[index], ROOM_DEPTH_M)
            )
            sample = DetectorSample(domain.apply(scene) if domain else scene, rng, with_maps=self._part != "verdict")
            sample.frame = jitter_exposure(sample.frame, rng)
            if measure_top_lightness(sample.frame) < MIN_TOP_LIGHTNESS - 10:
                sample.ignore_labels("corrupted", "dark")
            if has_no_road:
                _remove_road(sample, corruptions)
            else:
                _apply_corruptions(sample, corruptions)
            sample.frame = jitter_recording(sample.frame, rng)  # for every class alike, so that it is no cue
            samples.append(sample)
        return samples

    def _choose_corruptions(self, rng: np.random.Generator) -> list[LabeledCorruption]:
        count = 1 if self._part == "maps" else 1 + rng.choice(3, p=CORRUPTION_COUNT_PROBABILITIES)
        indices = rng.choice(len(LABELED_CORRUPTIONS), count, replace=False, p=self._probabilities).tolist()
        corruptions = [add for index, add in enumerate(LABELED_CORRUPTIONS) if index in indices]
        return [cover_lens] if cover_lens in corruptions else corruptions


def _apply_corruptions(sample: DetectorSample, corruptions: Sequence[LabeledCorruption]) -> None:
    for add_corruption in corruptions:
        add_corruption(sample)
    if corruptions and not sample.labels["covered"] and is_featureless(sample.frame):
        sample.labels |= dict.fromkeys(("covered", "blindness", "no_road"), IGNORED)


def _remove_road(sample: DetectorSample, corruptions: Sequence[LabeledCorruption]) -> None:
    name = str(sample.rng.choice(list(NO_ROAD_WEIGHTS), p=list(NO_ROAD_WEIGHTS.values())))
    sample.frame = NO_ROAD_FAULTS[name](sample.frame, sample.rng)
    _apply_corruptions(sample, corruptions)
    is_recognizable = sample.labels["no_road"] == 0 and sample.labels["blindness"] < 0.25
    sample.labels = dict.fromkeys(LABELS, IGNORED) | {"no_road": 1.0 if is_recognizable else IGNORED}
    sample.clear_maps()
