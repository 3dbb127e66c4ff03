"""One closed-loop run: a pipeline drives a simulator under one corruption."""

import time
from collections import deque
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from repair_racing.core.drive_command import STOP, Command
from repair_racing.evaluation.closed_loop.config import SIMULATOR_REFERENCE, ClosedLoopConfig
from repair_racing.evaluation.conditions import Condition
from repair_racing.evaluation.inputs import Inputs, raise_callable_error
from repair_racing.perception.reference import MAX_FRAMES, Reference, create_reference
from repair_racing.pipeline import Pipeline
from repair_racing.sim import Simulator
from repair_racing.sources.donkey.client import DonkeyClient
from repair_racing.sources.donkey.remote_simulator import RemoteSimulator

SAMPLE_FRAME_INDEX = 20  # the frame for the report: early, so that every method is at nearly the same position
TRACE_DTYPE = np.dtype(
    [(name, "f8") for name in ("x_m", "y_m", "cte_m", "speed_mps", "distance_m", "pipeline_ms")]
    + [(name, "?") for name in ("repaired", "stopped", "crashed")]
)


class EpisodeSpec(NamedTuple):
    controller: str
    repair: str
    condition: Condition
    track: str
    seed: int


@dataclass(frozen=True)
class EpisodeResult:
    trace: NDArray[Any]  # one TRACE_DTYPE row per step, up to the crash if there is one
    frames: NDArray[np.uint8]  # one corrupted frame, and the controller's input for it
    centerline: NDArray[np.float64]  # count x 2, in meters
    width_m: float

    def compute_metrics(self, step_count: int) -> dict[str, float | None]:
        """After a crash, the car counts as stationary at the road's edge until `step_count`.

        Steps under a safety stop have no error, since a car that is parked on the centerline would score 0.
        """
        trace = self.trace
        errors = np.append(trace["cte_m"][~trace["stopped"]], np.full(step_count - len(trace), self.width_m / 2))
        return {
            "rms_cte_m": float(np.sqrt(np.mean(errors**2))) if len(errors) else None,
            "scored_steps": len(errors),
            "crashes": int(trace["crashed"][-1]),
            "distance_m": float(trace["distance_m"][-1]),
            "mean_speed_mps": float(trace["speed_mps"].sum() / step_count),
            "repaired_share": float(trace["repaired"].mean()),
            "stopped_share": float(trace["stopped"].mean()),
            "pipeline_ms": float(np.median(trace["pipeline_ms"])),
        }


def run_episode(spec: EpisodeSpec, inputs: Inputs, config: ClosedLoopConfig) -> EpisodeResult:
    pipeline = get_pipeline(spec, inputs, config)
    if config.source == "donkey":
        with DonkeyClient(config.host, config.port, config.scene, config.max_cte_m) as client:
            client.request_depth(
                any(map(spec.condition.create_weather(spec.seed).needs_depth, range(config.step_count)))
            )
            remote = RemoteSimulator(client)
            trace, frames = _drive(remote, pipeline, spec, config)
            centerline = np.empty((0, 2)) if remote.track is None else remote.track.points
            return EpisodeResult(trace, frames, centerline, config.road_width_m)
    simulator = get_simulator(spec, inputs, config)
    return EpisodeResult(*_drive(simulator, pipeline, spec, config), simulator.track.points, simulator.track.width_m)


def get_simulator(spec: EpisodeSpec, inputs: Inputs, config: ClosedLoopConfig) -> Simulator:
    return inputs.get_cached(
        ("simulator", spec.track, spec.seed), lambda: Simulator(inputs.resolve_name(spec.track), spec.seed, config.look)
    )


def get_pipeline(spec: EpisodeSpec, inputs: Inputs, config: ClosedLoopConfig) -> Pipeline:
    scene = (spec.track, spec.seed) if config.reference == SIMULATOR_REFERENCE else ()

    def create_pipeline() -> Pipeline:
        reference = inputs.references[spec.controller]
        if scene:
            simulator = get_simulator(spec, inputs, config)
            reference = inputs.get_cached(("reference", *scene), lambda: _render_reference(simulator))
        repair, controller = inputs.resolve_name(spec.repair), inputs.resolve_name(spec.controller)
        return Pipeline(
            repair, controller, inputs.models, config.gate, reference=reference, safety_stop=config.safety_stop
        )

    return inputs.get_cached(("pipeline", spec.controller, spec.repair, *scene), create_pipeline)


def _render_reference(simulator: Simulator) -> Reference:
    """Render one clean lap, with the lateral and heading errors of ordinary driving."""
    simulator.reset()
    rng = np.random.default_rng(0)
    positions_m = np.linspace(0, simulator.track.length_m, MAX_FRAMES, endpoint=False).tolist()
    frames = [simulator.place(s_m, rng.normal(0, 0.1), rng.normal(0, 0.1)).frame for s_m in positions_m]
    return create_reference(frames, "the embedded simulator")


def _drive(
    simulator: Simulator | RemoteSimulator, pipeline: Pipeline, spec: EpisodeSpec, config: ClosedLoopConfig
) -> tuple[NDArray[Any], NDArray[np.uint8]]:
    weather = spec.condition.create_weather(spec.seed)
    delayed_commands = deque([STOP] * config.delay)
    trace = []
    pipeline.reset()
    observation = simulator.reset()
    for index in range(config.step_count):
        depth_m = observation.depth_m if weather.needs_depth(index) else None
        corrupted = weather.apply(observation.frame, index, depth_m)
        started_s = time.thread_time()
        step = pipeline.step(corrupted)
        pipeline_ms = 1000 * (time.thread_time() - started_s)
        raise_callable_error(step.error, spec.controller, spec.repair)
        if index <= SAMPLE_FRAME_INDEX:
            frames = np.stack([corrupted, step.image])
        delayed_commands.append(Command(step.steering, step.throttle))
        observation = simulator.step(*delayed_commands.popleft())
        state = (observation.x_m, observation.y_m, observation.cte_m, observation.speed_mps, observation.distance_m)
        trace.append((*state, pipeline_ms, step.repaired, bool(step.stop_reason), observation.crashed))
        if observation.crashed:
            break
    return np.array(trace, TRACE_DTYPE), frames
