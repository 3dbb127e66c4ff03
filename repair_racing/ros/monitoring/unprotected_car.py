"""The second car of `race --compare`: the same controller and weather, with no repair, slowing or safety stop."""

import math
import os
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from repair_racing.control import ControlStage
from repair_racing.core.drive_command import STOP
from repair_racing.core.errors import UserError
from repair_racing.corruptions import Weather
from repair_racing.dashboard.snapshots import CarSnapshot, FrameSnapshot, SnapshotCallback, UnprotectedSnapshot
from repair_racing.inference import Runtime
from repair_racing.perception import DetectionResult
from repair_racing.ros.monitoring.race_statistics import summarize_drive
from repair_racing.ros.nodes.controller_node import ControllerNodeConfig
from repair_racing.sim import Simulator

NO_DETECTION = DetectionResult(corrupted=False, probabilities={})
NICENESS = 10
MAX_PENDING_TASKS = 100  # further snapshots are dropped until the car catches up; its steps never are


class UnprotectedCar:
    """Runs in lockstep with a simulator of its own, so machine load never delays or drops its commands."""

    def __init__(self, node_parameters: Mapping[str, Mapping[str, Any]]) -> None:
        camera = node_parameters["camera"]
        self.frame_count = 0
        self._controller_config = ControllerNodeConfig(**node_parameters["controller"])
        self._period_s = 1 / camera["rate_hz"]
        self._simulator = Simulator(camera["track"], camera["seed"], camera["look"])
        self._observation = self._simulator.reset()
        self._image = self._observation.frame
        self._weather = Weather("none")
        self._controller_name = ""
        self._command = STOP
        self.crash_count = 0
        self._earlier_distance_m = self._squared_cte_sum = 0.0

    def drive(self, frame_count: int, parameters: Mapping[str, Any]) -> None:
        """Drive until `frame_count` frames are answered, with the live `parameters` of the first car."""
        weather = (parameters["corruption"], parameters["severity"], parameters["seed"])
        if weather != (self._weather.name, self._weather.severity, self._weather.seed):
            self._weather = Weather(*weather)
        if parameters["controller"] != self._controller_name:
            self._load_controller(parameters["controller"])
        while self.frame_count < frame_count:
            self._step()

    def get_snapshot(self) -> UnprotectedSnapshot:
        observation = self._observation
        distance_m = self._earlier_distance_m + observation.distance_m
        car = CarSnapshot(
            x_m=observation.x_m,
            y_m=observation.y_m,
            cte_m=-observation.cte_m,
            speed_mps=observation.speed_mps,
            distance_m=distance_m,
            laps=distance_m / self._simulator.track.length_m,
            crashes=self.crash_count,
            rms_cte_m=math.sqrt(self._squared_cte_sum / self.frame_count) if self.frame_count else math.nan,
        )
        return UnprotectedSnapshot(self._image, car)

    def get_result(self) -> dict[str, Any]:
        car = self.get_snapshot().car
        mean_speed_mps = car.distance_m / (self.frame_count * self._period_s) if self.frame_count else math.nan
        return {"frames": self.frame_count, **summarize_drive(car, mean_speed_mps)}

    def _load_controller(self, name: str) -> None:
        runtime = Runtime(provider="cpu")  # the first car keeps the GPU
        controller = self._controller_config.replace(controller=name).create_controller(runtime)
        self._stage = ControlStage(controller, safety_stop=False)
        self._controller_name = name

    def _step(self) -> None:
        if self._observation.crashed:
            self._earlier_distance_m += self._observation.distance_m
            self._observation = self._simulator.reset()
        else:
            self._observation = self._simulator.step(*self._command, duration_s=self._period_s)
        observation, index = self._observation, self.frame_count
        depth_m = observation.depth_m if self._weather.needs_depth(index) else None
        self._image = self._weather.apply(observation.frame, index, depth_m)
        self._command = self._stage.step(self._image, NO_DETECTION).command
        self.crash_count += observation.crashed
        self._squared_cte_sum += observation.cte_m**2
        self.frame_count += 1


class ComparisonThread:
    """Runs an `UnprotectedCar` outside the nodes' processes, at a lower priority, after each command of the first."""

    def __init__(self, node_parameters: Mapping[str, Mapping[str, Any]]) -> None:
        if (source := node_parameters["camera"]["source"]) != "sim":
            raise UserError(
                f"--compare requires --source sim, not {source!r}: "
                "only the embedded simulator can drive a second car through the same weather"
            )
        self._executor = ThreadPoolExecutor(1, "unprotected_car", os.nice, (NICENESS,))  # per thread, on Linux
        self._car = self._executor.submit(UnprotectedCar, node_parameters)
        self._pending: list[Future[Any]] = [self._car]

    def __enter__(self) -> "ComparisonThread":
        return self

    def __exit__(self, *_: object) -> None:
        self._executor.shutdown()

    def follow_frame(self, frame_count: int, parameters: Mapping[str, Any]) -> None:
        self._submit(lambda: self._car.result().drive(frame_count, parameters))

    def forward_snapshot(self, snapshot: FrameSnapshot, callback: SnapshotCallback) -> None:
        """Pass `snapshot` to `callback` with the unprotected car at the same frame."""
        if len(self._pending) < MAX_PENDING_TASKS:
            self._submit(lambda: callback(snapshot._replace(unprotected=self._car.result().get_snapshot())))

    def format_status(self) -> str:
        return f" (unprotected: {self._car.result().crash_count})" if self._car.done() else ""

    def get_result(self) -> dict[str, Any]:
        """Valid once the context has exited, which waits for the remaining steps."""
        return self._car.result().get_result()

    def _submit(self, task: Callable[[], None]) -> None:
        while self._pending and self._pending[0].done():
            self._pending.pop(0).result()  # raises the task's exception
        self._pending.append(self._executor.submit(task))
