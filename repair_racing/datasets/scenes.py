"""Clean scenes on which blindness is synthesized, each with its depth and optical flow."""

import logging
from collections.abc import Iterator
from itertools import chain, cycle, pairwise
from pathlib import Path
from typing import cast

import cv2
import numpy as np

from repair_racing.core.errors import UserError
from repair_racing.core.frames import HEIGHT, WIDTH, Map
from repair_racing.corruptions.blindness import ROOM_DEPTH_M
from repair_racing.corruptions.synthesis import SceneSample, estimate_optical_flow
from repair_racing.sim import THEMES, Simulator, compute_flow_px, expert, random_look, random_track
from repair_racing.sources import open_recording
from repair_racing.sources.recordings.recording import read_bytes

SIMULATOR = "sim"
MAX_FLOW_INTERVAL_S = 0.25  # between the two frames from which flow is estimated

log = logging.getLogger(__name__)


def generate_simulated_scenes(
    count: int, seed: int, theme_name: str = "random", scenes_per_world: int = 40
) -> Iterator[SceneSample]:
    """Yield scenes with exact depth and flow, on random tracks. With "random", every third world has a named theme."""
    rng, named_themes = np.random.default_rng([seed, 4]), cycle(THEMES)
    for index in range(count):
        world_index, scene_index = divmod(index, scenes_per_world)
        if not scene_index:
            theme = random_look(rng) if world_index % 3 else next(named_themes)
            arguments = random_track(rng), int(rng.integers(2**31))
            simulator = Simulator(*arguments, theme if theme_name == "random" else theme_name)
        track = simulator.track
        offset_m = rng.uniform(-0.3, 0.3) * track.width_m
        observation = simulator.place(
            rng.uniform(0, track.length_m), offset_m, rng.normal(0, 0.25), rng.uniform(0.8, 2)
        )
        command = expert(track, observation.x_m, observation.y_m, observation.heading_rad, observation.speed_mps)
        yield SceneSample(
            observation.frame, observation.depth_m, compute_flow_px(observation, simulator.step(*command))
        )


def find_depth_file(directory: Path, image_name: str) -> Path | None:
    """Return the depth map of `image_name`, in the same subdirectory as the image or in none."""
    stems = (image_name, Path(image_name).name)
    paths = ((directory / stem).with_suffix(suffix) for stem in stems for suffix in (".png", ".npy"))
    return next((path for path in paths if path.is_file()), None)


def read_depth_m(path: Path, units_per_m: float) -> Map:
    """Holes, such as a lidar leaves, are filled with the nearest valid depth."""
    content = read_bytes(path)
    try:
        if path.suffix == ".npy":
            depth, units_per_m = np.load(path, mmap_mode="r").squeeze(), 1
        else:
            depth = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
    except (ValueError, EOFError, cv2.error):
        depth = None
    if depth is None or depth.ndim != 2 or depth.dtype == np.uint8 or depth.dtype.kind not in "uif":
        raise UserError(f"{path} is not a depth map; give a one-channel 16-bit PNG, or a 2-D .npy array in meters")
    is_valid = np.isfinite(depth) & (depth > 0)
    if not is_valid.any():
        raise UserError(f"the depth map {path} has no value above 0; replace it, or remove its image")
    _, nearest = cv2.distanceTransformWithLabels(
        (~is_valid).view(np.uint8), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
    )
    filled = (depth[is_valid] / units_per_m).astype(np.float32)[nearest - 1]
    return cast(Map, cv2.resize(filled, (WIDTH, HEIGHT), interpolation=cv2.INTER_NEAREST))


def read_recorded_scenes(
    source: str, count: int, start: float = 0.0, depth_directory: Path | None = None, units_per_m: float = 1.0
) -> Iterator[SceneSample]:
    """Yield evenly spaced frames after the fraction `start`, each with the optical flow to its successor."""
    recording = open_recording(source)
    last = len(recording) - 1
    positions = set(np.linspace(start * last, last, min(count, last + 1)).round().astype(int).tolist())
    records = recording.take(positions | {min(position + 1, last) for position in positions})
    missing_depth_count = 0
    for record, successor in pairwise(chain(records, [None])):
        if record is None or record.position not in positions:
            continue
        depth_path = find_depth_file(depth_directory, record.name) if depth_directory else None
        if depth_directory and not depth_path:  # KITTI has none at the ends of a drive
            missing_depth_count += 1
            continue
        flow_px = None
        is_adjacent = successor is not None and successor.position == record.position + 1
        if successor and is_adjacent and 0 <= successor.time_s - record.time_s < MAX_FLOW_INTERVAL_S:
            flow_px = estimate_optical_flow(record.frame, successor.frame)
        yield SceneSample(record.frame, read_depth_m(depth_path, units_per_m) if depth_path else ROOM_DEPTH_M, flow_px)
    if missing_depth_count == len(positions):
        raise UserError(f"depth={depth_directory} has no depth map for any image; name each as its image, .png or .npy")
    if missing_depth_count:
        log.warning("skipped %d images that have no depth map in %s", missing_depth_count, depth_directory)
