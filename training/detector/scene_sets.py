"""The detector's clean scenes, grouped by venue: one recording, or one world of the simulator."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np
from joblib import Parallel, delayed
from numpy.typing import NDArray

from repair_racing.core.errors import UserError
from repair_racing.core.frames import HEIGHT, WIDTH
from repair_racing.corruptions.domain_randomization import sample_depth_map
from repair_racing.corruptions.synthesis import SceneSample, estimate_optical_flow
from repair_racing.datasets.scenes import generate_simulated_scenes
from repair_racing.training.data.frame_sets import read_clips
from repair_racing.training.detector.config import DetectorTrainingConfig

SCENES_PER_WORLD = 10
SCENES_PER_JOB = 30 * SCENES_PER_WORLD
FIRST_TRAINING_SEED = 2**40  # apart from the worlds that `evaluate detection` and `synthesise` draw
VALIDATION_WORLD_FRACTION = 0.08
FRAMES_PER_FLOW = 10


class SceneGroup(NamedTuple):
    """Flow has half the frame's resolution. A recording has no depth, and its flows belong to no particular frame."""

    frames: NDArray[np.uint8]
    flows_px: NDArray[np.float16]
    depths_m: NDArray[np.float16] | None = None

    def get_scene(self, index: int, rng: np.random.Generator) -> SceneSample:
        if self.depths_m is None:
            depth_m, flow_px = sample_depth_map(rng), self.flows_px[rng.integers(len(self.flows_px))]
        else:
            depth_m, flow_px = self.depths_m[index].astype(np.float32), self.flows_px[index]
        return SceneSample(
            self.frames[index], depth_m, np.asarray(cv2.resize(flow_px.astype(np.float32), (WIDTH, HEIGHT)))
        )


class SceneSet(NamedTuple):
    groups: list[SceneGroup]
    probabilities: NDArray[np.float64]
    description: str

    def sample_group(self, rng: np.random.Generator) -> SceneGroup:
        return self.groups[rng.choice(len(self.groups), p=self.probabilities)]

    def count_frames(self) -> int:
        return sum(len(scene_group.frames) for scene_group in self.groups)


def load_scene_sets(config: DetectorTrainingConfig, worker_count: int = 0) -> tuple[SceneSet, SceneSet]:
    """Return the training set and the validation set: the end of each recording, and other worlds."""
    if not config.data and not config.sim_frames:
        raise UserError("no training data: data is empty and sim_frames=0; give --data, or --sim-frames above 0")
    splits = [read_clips([path], limit=config.max_frames // len(config.data))[0].split() for path in config.data]
    jobs = (
        delayed(_generate_worlds)(
            min(SCENES_PER_JOB, config.sim_frames - start), FIRST_TRAINING_SEED + start, config.sim_look
        )
        for start in range(0, config.sim_frames, SCENES_PER_JOB)
    )
    worlds = [world for result in Parallel(max(worker_count, 1))(jobs) for world in result]
    validation_count = max(1, round(VALIDATION_WORLD_FRACTION * len(worlds)))
    scene_sets = []
    for part, part_worlds in enumerate((worlds[validation_count:], worlds[:validation_count])):
        clips = [split[part] for split in splits]
        weights = np.sqrt([len(clip) for clip in clips])  # a long recording must not outweigh a short one
        sim_fraction = (config.sim_share if clips else 1.0) if worlds else 0.0
        probabilities = [
            *(1 - sim_fraction) * weights / weights.sum(),
            *(sim_fraction / len(part_worlds) for _ in part_worlds),
        ]
        names = [f"{clip.name} ({len(clip)} frames)" for clip in clips]
        names += [f"embedded simulator ({len(part_worlds)} worlds)"] if worlds else []
        groups = [*(_create_recorded_group(clip.frames) for clip in clips), *part_worlds]
        scene_sets.append(SceneSet(groups, np.array(probabilities), ", ".join(names)))
    return scene_sets[0], scene_sets[1]


def _generate_worlds(count: int, seed: int, theme_name: str) -> list[SceneGroup]:
    scenes = list(generate_simulated_scenes(count, seed, theme_name, SCENES_PER_WORLD))
    worlds = []
    for start in range(0, count, SCENES_PER_WORLD):
        frames, depths_m, flows_px = zip(*scenes[start : start + SCENES_PER_WORLD], strict=True)
        worlds.append(SceneGroup(np.stack(frames), _compact_flows(flows_px), np.array(depths_m, np.float16)))
    return worlds


def _create_recorded_group(frames: NDArray[np.uint8]) -> SceneGroup:
    pairs = list(pairwise(frames))[::FRAMES_PER_FLOW]
    return SceneGroup(frames, _compact_flows([estimate_optical_flow(*pair) for pair in pairs]))


def _compact_flows(flows_px: Sequence[NDArray[np.float32]]) -> NDArray[np.float16]:
    size = (WIDTH // 2, HEIGHT // 2)
    return np.array([cv2.resize(flow_px, size, interpolation=cv2.INTER_AREA) for flow_px in flows_px], np.float16)
