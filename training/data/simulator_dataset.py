"""Labeled frames from many random tracks and themes of the embedded simulator."""

import hashlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from repair_racing import sim
from repair_racing.core.file_io import write_atomically
from repair_racing.core.frames import SHAPE

FRAMES_PER_WORLD = 80
NAMED_THEME_PROBABILITY = 0.2
SPEED_MPS = 1.3
RECORD = np.dtype([("frame", np.uint8, SHAPE), ("command", np.float32, 2)])


def load_simulator_frames(count: int, theme: str, cache: Path) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
    """Return frames and the expert's commands, memory-mapped from `cache`. A smaller `count` gives a prefix."""
    probe = np.empty(2, RECORD)  # names the file, so that a changed simulator gets a new one
    _render_world(probe, theme, 0)
    path = cache / f"simulator-{hashlib.sha256(theme.encode() + probe.tobytes()).hexdigest()[:12]}.npy"
    if not path.exists() or len(np.load(path, mmap_mode="r")) < count:
        with write_atomically(path) as temporary_path:
            records = np.lib.format.open_memmap(temporary_path, "w+", RECORD, (count,))
            for start in tqdm(range(0, count, FRAMES_PER_WORLD), "building worlds", leave=False, mininterval=2):
                _render_world(records[start : start + FRAMES_PER_WORLD], theme, start // FRAMES_PER_WORLD)
    records = np.load(path, mmap_mode="r")[:count]
    return np.asarray(records["frame"]), np.array(records["command"])


def _render_world(records: NDArray[np.void], theme: str, world: int) -> None:
    """Fill `records` from random poses in one world: most are near the centerline, and the others need a recovery."""
    rng = np.random.default_rng([7, world])
    if theme == "random" and rng.random() < NAMED_THEME_PROBABILITY:
        theme = str(rng.choice(list(sim.THEMES)))
    track = sim.random_track(rng)
    simulator = sim.Simulator(track, world, sim.random_look(rng) if theme == "random" else theme)
    for record in records:
        s_m = max(
            rng.uniform(0, track.length_m, rng.integers(1, 3)),  # bends need more examples than straights
            key=lambda s_m: abs(sim.expert(track, *track.get_pose(s_m), SPEED_MPS, s_m).steering),
        )
        deviation_scale = 1.0 if rng.random() < 0.45 else 0.35
        offset_m = float(np.clip(rng.normal(0, 0.2 * deviation_scale), -0.45, 0.45)) * track.width_m
        observation = simulator.place(s_m, offset_m, rng.normal(0, 0.3 * deviation_scale), SPEED_MPS)
        record["frame"] = observation.frame
        record["command"] = sim.expert(track, observation.x_m, observation.y_m, observation.heading_rad, SPEED_MPS, s_m)
