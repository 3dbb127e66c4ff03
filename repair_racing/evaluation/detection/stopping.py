"""The time and distance in which the simulated car stops after a camera fault, and whether it then resumes."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from tqdm import tqdm

from repair_racing.core.drive_command import PERIOD_S
from repair_racing.core.frames import Frame
from repair_racing.corruptions import corrupt
from repair_racing.corruptions.domain_randomization import add_grain
from repair_racing.corruptions.no_road import apply_wrong_stride, render_ceiling, turn_sideways
from repair_racing.evaluation.detection.config import StoppingConfig
from repair_racing.evaluation.records import describe_run
from repair_racing.pipeline import Pipeline
from repair_racing.sim import Simulator

RUN_UP_FRAMES, FAULT_FRAMES, RECOVERY_FRAMES = 80, 60, 30
LOOP_FRAMES = 4

# Maps the frames before the fault, the live frames since its onset and a generator to the faulty camera's output.
Fault = Callable[[Sequence[Frame], Sequence[Frame], np.random.Generator], Frame]


def _fill_rows(frame: Frame, first_row: int, fill: Any) -> Frame:
    filled = frame.copy()
    filled[first_row:] = fill
    return filled


def _hold_draws(transform: Callable[[Frame, np.random.Generator], Frame]) -> Fault:
    """The fault's random parameters stay constant within a trial, and the sensor noise does not."""
    return lambda before, live, rng: add_grain(
        transform(live[-1], np.random.default_rng(before[-1][-1, :8].ravel())), rng, 1
    )


FAULTS: dict[str, Fault] = {
    "black": lambda before, live, rng: np.zeros_like(live[-1]),
    "white": lambda before, live, rng: np.full_like(live[-1], 255),
    "static": lambda before, live, rng: rng.integers(256, size=live[-1].shape, dtype=np.uint8),
    "covered": lambda before, live, rng: corrupt("covered", before[-1], rng),
    "frozen": lambda before, live, rng: before[-1],
    "frozen_with_noise": lambda before, live, rng: add_grain(before[-1], rng, 2),
    "loop": lambda before, live, rng: before[-LOOP_FRAMES:][(len(live) - 1) % LOOP_FRAMES],
    "stale_rows": lambda before, live, rng: _fill_rows(live[-1], 32, before[-1][32:]),
    "torn": lambda before, live, rng: _fill_rows(live[-1], 40, (0, 135, 0)),
    "taped": lambda before, live, rng: add_grain(_fill_rows(live[-1], 48, (40, 90, 170)), rng, 1.5),
    "upside_down": lambda before, live, rng: live[-1][::-1, ::-1],
    "sideways": _hold_draws(turn_sideways),
    "ceiling": _hold_draws(render_ceiling),
    "wrong_stride": _hold_draws(apply_wrong_stride),
}


def run_trial(pipeline: Pipeline, simulator: Simulator, fault: Fault, s_m: float) -> dict[str, float]:
    """A car that never stops is charged the fault's whole duration."""
    rng, observation = np.random.default_rng(round(s_m)), simulator.place(s_m)
    pipeline.reset()
    before: list[Frame] = []
    for _ in range(RUN_UP_FRAMES):
        before.append(observation.frame)
        step = pipeline.step(observation.frame)
        observation = simulator.step(step.steering, step.throttle)
    speed_mps, distance_m, driven_count = observation.speed_mps, 0.0, 0
    live: list[Frame] = []
    for _ in range(FAULT_FRAMES):
        live.append(observation.frame)
        previous, step = observation, pipeline.step(fault(before, live, rng))
        observation = simulator.step(step.steering, step.throttle)
        distance_m += math.hypot(observation.x_m - previous.x_m, observation.y_m - previous.y_m)
        driven_count = len(live) if step.throttle else driven_count
    crashed = observation.crashed
    for _ in range(RECOVERY_FRAMES):
        step = pipeline.step(observation.frame)
        observation = simulator.step(step.steering, step.throttle)
    return {
        "speed_mps": speed_mps,
        "stop_s": (driven_count + 1) * PERIOD_S,
        "distance_m": distance_m,
        "crashed": crashed,
        "resumed": driven_count < FAULT_FRAMES and observation.speed_mps > 0,
    }


def evaluate_stopping(config: StoppingConfig) -> dict[str, Any]:
    pipeline = Pipeline(config.repair, config.controller, config.models, config.gate, reference=config.reference)
    simulator = Simulator(config.track)
    positions_m = np.linspace(0, simulator.track.length_m, config.trials, endpoint=False).tolist()
    summaries = {}
    for name, fault in tqdm(FAULTS.items(), "faults", leave=False, delay=1):
        trials = [run_trial(pipeline, simulator, fault, s_m) for s_m in positions_m]
        columns = {key: [trial[key] for trial in trials] for key in trials[0]}
        summaries[name] = {
            "mean_speed_mps": float(np.mean(columns["speed_mps"])),
            "worst_stop_s": max(columns["stop_s"]),
            "worst_distance_m": max(columns["distance_m"]),
            "crashes": sum(columns["crashed"]),
            "resumed": sum(columns["resumed"]),
        }
    return {**describe_run(config), "failures": summaries}
