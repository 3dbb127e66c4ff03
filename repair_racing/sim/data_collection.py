"""Labels frames with the expert's commands while steering perturbations move the car off the centerline."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from repair_racing.core.centerline import Centerline
from repair_racing.core.drive_command import PERIOD_S, Command, clamp_unit
from repair_racing.core.errors import UserError
from repair_racing.core.frames import Frame
from repair_racing.sim.expert_policy import expert
from repair_racing.sim.simulator import MAX_STEP_S, Observation, Simulator
from repair_racing.sim.vehicle_model import MAX_STEER_RAD, WHEELBASE_M, advance_speed_mps
from repair_racing.sources.donkey.client import Telemetry
from repair_racing.sources.donkey.remote_simulator import RemoteSimulator

TURNING_RADIUS_M = WHEELBASE_M / math.tan(MAX_STEER_RAD)
REACTION_TIME_S = 0.15
PERTURBATION_INTERVAL_FRAMES = (20, 50)
MAX_PERTURBATION_FRAMES = 30
MIN_START_CTE_M, MAX_START_FRAMES = 0.1, 100  # to reach the centerline from a spawn beside it
STALL_FRAME_COUNT = 30
STALL_SPEED_MPS = 0.05
SPEED_DEADBAND_MPS = 0.1  # covers the latency of a remote simulator
PROPORTIONAL_GAIN, INTEGRAL_GAIN = 1.2, 1.5  # throttle per m/s, and per meter
MAX_THROTTLE_CORRECTION = 0.6  # holds the speed on a grade of 19%


class Sample(NamedTuple):
    frame: Frame
    label: Command  # the expert's command for this frame
    applied: Command  # the command that the car received
    cte_m: float
    speed_mps: float


class SteeringPerturbation(NamedTuple):
    delay_frames: float
    steering: float  # added to the steering that follows the curve
    max_cte_m: float  # it ends when the predicted peak error exceeds this


class SpeedController:
    """A PI controller that holds the speed which the expert's throttle gives on flat ground, where it adds nothing."""

    def __init__(self) -> None:
        self._target_speed_mps = self._integral = self._throttle = 0.0

    def correct_throttle(self, throttle: float, speed_mps: float, elapsed_s: float) -> float:
        self._target_speed_mps = advance_speed_mps(self._target_speed_mps, self._throttle, 0.0, elapsed_s)
        self._throttle = throttle
        error_mps = self._target_speed_mps - speed_mps
        error_mps -= _clamp_magnitude(error_mps, SPEED_DEADBAND_MPS)
        integral = self._integral + INTEGRAL_GAIN * error_mps * elapsed_s
        self._integral = _clamp_magnitude(integral, MAX_THROTTLE_CORRECTION)
        return throttle + _clamp_magnitude(PROPORTIONAL_GAIN * error_mps + self._integral, MAX_THROTTLE_CORRECTION)


class Collector:
    """An endless iterator of samples. Each perturbation ends in time to peak within `stray_m` of the centerline."""

    def __init__(self, simulator: Simulator | RemoteSimulator, stray_m: float, seed: int) -> None:
        self._simulator, self._stray_m = simulator, stray_m
        self._rng = np.random.default_rng(seed)
        self.crash_count = 0

    def __iter__(self) -> Iterator[Sample]:
        while True:
            yield from self._run_episode()
            self.crash_count += 1

    def _run_episode(self) -> Iterator[Sample]:
        """Drive until the car stalls or leaves the road. A collision alone continues: Unity puts a cone on the road."""
        simulator, speed_controller = self._simulator, SpeedController()
        observation = previous = simulator.reset()
        s_m, stalled_frame_count, has_moved = None, 0, False
        perturbation, frame_count = self._sample_perturbation(), 0
        start_frames_left = MAX_START_FRAMES
        while stalled_frame_count < STALL_FRAME_COUNT:
            if isinstance(observation, Telemetry) and observation.off_road:
                return
            track = simulator.wait_for_track() if isinstance(simulator, RemoteSimulator) else simulator.track
            x_m, y_m, speed_mps = observation.x_m, observation.y_m, observation.speed_mps
            s_m = track.locate_point(x_m, y_m, s_m).s_m
            if isinstance(observation, Telemetry) and not track.closed and _has_respawned(previous, observation):
                speed_controller = SpeedController()
            steering, throttle = expert(track, x_m, y_m, observation.heading_rad, speed_mps, s_m)
            throttle = speed_controller.correct_throttle(throttle, speed_mps, _get_elapsed_s(previous, observation))
            applied = label = Command(steering, throttle)
            is_near_line = abs(observation.cte_m) <= max(self._stray_m / 2, MIN_START_CTE_M)
            start_frames_left = 0 if is_near_line else max(start_frames_left - 1, 0)
            frame_count += not start_frames_left
            if frame_count > perturbation.delay_frames:
                has_expired = frame_count > perturbation.delay_frames + MAX_PERTURBATION_FRAMES
                if has_expired or abs(_predict_peak_cte_m(track, s_m, observation)) > perturbation.max_cte_m:
                    perturbation, frame_count = self._sample_perturbation(), 0
                else:
                    curvature = track.curvature[int(s_m / track.step_m) - 1]
                    curve_steering = -math.atan(WHEELBASE_M * curvature) / MAX_STEER_RAD
                    applied = Command(clamp_unit(curve_steering + perturbation.steering), throttle)
            if not (start_frames_left or (stalled_frame_count and has_moved)) and speed_mps > -STALL_SPEED_MPS:
                yield Sample(observation.frame, label, applied, observation.cte_m, speed_mps)
            previous, observation = observation, simulator.step(*applied)
            stalled_frame_count = stalled_frame_count + 1 if observation.speed_mps < STALL_SPEED_MPS else 0
            has_moved |= not stalled_frame_count
        if not has_moved:
            raise UserError("the car does not move from its spawn; clear the track, then collect again")

    def _sample_perturbation(self) -> SteeringPerturbation:
        delay_frames = int(self._rng.integers(*PERTURBATION_INTERVAL_FRAMES)) if self._stray_m else math.inf
        steering = float(self._rng.uniform(0.2, 0.8) * self._rng.choice([-1, 1]))
        return SteeringPerturbation(delay_frames, steering, self._stray_m * self._rng.uniform(0.5, 1))


def _clamp_magnitude(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)


def _has_respawned(previous: Observation | Telemetry, current: Observation | Telemetry) -> bool:
    return math.dist((previous.x_m, previous.y_m), (current.x_m, current.y_m)) > 1.0


def _get_elapsed_s(previous: Observation | Telemetry, current: Observation | Telemetry) -> float:
    if isinstance(previous, Telemetry) and isinstance(current, Telemetry) and current.time_s > previous.time_s:
        return min(current.time_s - previous.time_s, MAX_STEP_S)
    return PERIOD_S


def _predict_peak_cte_m(track: Centerline, s_m: float, observation: Observation | Telemetry) -> float:
    """Return the cross-track error that the car would reach if the expert took over now."""
    heading_error_rad = math.remainder(track.get_pose(s_m)[2] - observation.heading_rad, math.tau)
    turning_m = math.copysign(TURNING_RADIUS_M * (1 - math.cos(heading_error_rad)), heading_error_rad)
    return observation.cte_m + REACTION_TIME_S * observation.speed_mps * math.sin(heading_error_rad) + turning_m
