"""The pipeline and its models, timed side by side with Donkey's linear pilot and the paper's generator."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import cv2

from repair_racing.benchmark.provider_selection import select_provider
from repair_racing.benchmark.timing import Job, measure_median_ms
from repair_racing.control import Controller
from repair_racing.core.errors import UserError
from repair_racing.core.frames import Frame
from repair_racing.corruptions import PAPER_CORRUPTIONS, Weather
from repair_racing.inference import Runtime
from repair_racing.inference.model import list_model_names, read_onnx
from repair_racing.perception.detector import find_detector
from repair_racing.perception.generator import Generator
from repair_racing.perception.reference import Reference
from repair_racing.perception.repair_stage import load_repairer
from repair_racing.pipeline import Pipeline
from repair_racing.sim import Simulator
from repair_racing.sources import open_recording

FRAME_COUNT = 80
MIN_FRAME_COUNT = 20
PILOT, RESNET = "Donkey's linear pilot, LiteRT", "The paper's ResNet generator"
CLEAN, REPAIRING, DETECTION = "Pipeline.step, clean", "Pipeline.step, repairing", "DetectionStage.step"
REPAIR_AND_CONTROL = "Repair and control"
CPU = Runtime(provider="cpu")


@dataclass(frozen=True)
class Benchmark:
    repair: str
    controller: str
    models: str
    reference: Reference | None
    clean: list[Frame]
    rounds: int

    @cached_property
    def corrupted(self) -> list[Frame]:
        """A run of consecutive frames for each of the repair paper's corruptions."""
        weathers = [Weather(name) for name in PAPER_CORRUPTIONS]
        count = len(self.clean)
        return [weathers[index * len(weathers) // count].apply(frame, index) for index, frame in enumerate(self.clean)]

    @cached_property
    def generators(self) -> dict[str, Generator]:
        """The selected repairer if it is a model, and every repairer that has a name."""
        names = dict.fromkeys([self.repair, *list_model_names("repairer", self.models)])
        repairers = [load_repairer(name, self.models, CPU, self.reference) for name in names]
        return {repairer.model.path.name: repairer for repairer in repairers if isinstance(repairer, Generator)}

    @cached_property
    def controllers(self) -> dict[str, Controller]:
        names = dict.fromkeys([self.controller, *list_model_names("controller", self.models)])
        controllers = [Controller(name, self.models, CPU) for name in names]
        return {controller.model.path.name: controller for controller in controllers if not controller.plugin}

    def select_providers(self, real_frames: bool) -> dict[str, Any]:
        select = partial(
            select_provider, frames=self.clean + self.corrupted, real_frames=real_frames, rounds=self.rounds // 5 + 1
        )
        results = {"detector.onnx": select("detector.onnx", read_onnx(find_detector(self.models)))}
        for name, generator in self.generators.items():
            create_generator = partial(Generator, generator.model.path, reference=self.reference)
            results[name] = select(name, read_onnx(generator.model.path), create_model=create_generator)
        return results | {name: select(name, controller.graph) for name, controller in self.controllers.items()}

    def measure_models(self, pilot: Path | None, resnet: bytes | None) -> dict[str, float]:
        """Return median CPU milliseconds on one thread. A baseline that is not installed is omitted."""
        cv2.setNumThreads(1)
        create_pipeline = partial(
            Pipeline, self.repair, self.controller, self.models, provider="cpu", reference=self.reference
        )
        gated, ungated = create_pipeline(), create_pipeline(gate=False)
        repairer, controller = ungated.perception.repair_stage.repairer, ungated.control_stage.controller
        jobs = {}
        if pilot or find_spec("ai_edge_litert"):
            from repair_racing.benchmark.baseline_pilot import create_pilot_job

            jobs[PILOT] = create_pilot_job(self.clean, pilot)
        jobs[CLEAN] = Job(gated.step, self.clean)
        jobs[DETECTION] = Job(create_pipeline().perception.detection_stage.step, self.clean)
        if repairer:
            jobs[REPAIRING] = Job(ungated.step, self.corrupted)
            jobs[REPAIR_AND_CONTROL] = Job(lambda frame: controller(repairer(frame)), self.corrupted)
        models: dict[str, Callable[[Frame], Any]] = {**self.generators, **self.controllers}
        jobs |= {name: Job(model, self.corrupted) for name, model in models.items()}
        if resnet:
            session = CPU.create_session(resnet)
            jobs[RESNET] = Job(lambda frame: session.run(None, {"image": frame[None]}), self.corrupted)
        return measure_median_ms(jobs, self.rounds, time.process_time)


def sample_frames(recording: Path | None) -> list[Frame]:
    """Return frames spread over a recording, or else over a lap of the embedded simulator."""
    if recording is None:
        simulator = Simulator()
        return [simulator.place(simulator.track.length_m * index / FRAME_COUNT).frame for index in range(FRAME_COUNT)]
    records = open_recording(recording)
    indices = sorted({len(records) * index // FRAME_COUNT for index in range(FRAME_COUNT)})
    frames = [record.frame for record in records.take(indices)]
    if len(frames) < MIN_FRAME_COUNT:
        raise UserError(f"--frames {recording} has only {len(frames)} usable frames; give {MIN_FRAME_COUNT} or more")
    return frames
