"""Measures missed and false stops on recordings: `python test/integration/stopping_sweep.py RECORDING...`."""

import sys
from functools import partial
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from repair_racing.core.drive_command import PERIOD_S
from repair_racing.sources import open_recording
from support import camera_streams as streams

ONSET_COUNT = 4  # per recording
CLIP_LENGTH = 80  # frames


def measure_stop_frames(frames, onset):
    """Return the number of frames from `onset` up to the stop that lasts until the end."""
    return int(np.flatnonzero(streams.get_throttles(frames))[-1]) + 2 - onset


def create_loop(length, sigma, frames):
    rng = np.random.default_rng(0)
    return [streams.add_noise(frame, sigma, rng) for frame in streams.inject_loop(frames, length, 60)]


def main(paths):
    cases = {name: (partial(streams.inject_fault, name), streams.ONSET) for name in streams.CAMERA_FAULTS}
    for length in (3, 50):
        cases |= {f"loop_{length}_noise_{s}": (partial(create_loop, length, s), streams.ONSET + length) for s in (0, 2)}
    stop_frames = {name: [] for name in cases}
    for path in paths:
        recording = open_recording(path)
        frames = [record.frame for record in recording.take(range(len(recording)))]
        print(f"{Path(path).name}: {streams.get_throttles(frames).count(0)} of {len(frames)} frames stopped")
        for start in np.linspace(0, len(frames) - CLIP_LENGTH, ONSET_COUNT + 2, dtype=int)[1:-1]:
            for name, (inject, onset) in cases.items():
                stop_frames[name].append(measure_stop_frames(inject(frames[start : start + CLIP_LENGTH]), onset))
    for name, counts in stop_frames.items():
        in_time = sum(count <= streams.MAX_STOP_FRAMES for count in counts)
        times = f"median {np.median(counts) * PERIOD_S:.2f} s, worst {max(counts) * PERIOD_S:.2f} s"
        print(f"{name}: {in_time} of {len(counts)} in time, {times}")


if __name__ == "__main__":
    main(sys.argv[1:])
