"""`repair-racing bench`: the fastest provider for each model, and what the pipeline and the graph cost here."""

import itertools
import logging
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field

from repair_racing.cli.options import CommandOutput
from repair_racing.core.config_base import Config, UserPath
from repair_racing.core.errors import UserError

if TYPE_CHECKING:
    from repair_racing.benchmark.suite import Benchmark

CAMERA_SIZE, CAMERA_HZ = (640, 480), 60
LAYOUTS = {"separate processes": False, "composed:=true": True}
CSI_HZ = 120  # a CSI camera's fastest, where the search for the highest rate starts
FASTER_HZ, SLOWER_HZ = (160, 200, 240, 300), (90, 60, 30)

log = logging.getLogger(__name__)


class BenchConfig(Config):
    only: tuple[Literal["providers", "models", "graph"], ...] = Field(
        default=("providers", "models", "graph"),
        min_length=1,
        description="parts to run; providers builds the engines and saves the fastest default",
    )
    repair: str = Field(default="cyclegan", description="the repairer: a name or an .onnx file")
    controller: str = Field(default="plain", description="the controller: a name, an .onnx file or a Donkey pilot")
    models: str = Field(default="", description="directory written by `fit` or `train`")
    reference: str = Field(
        default="auto", description="auto, none, a recording or a reference file; auto falls back on the timed frames"
    )
    frames: UserPath | None = Field(
        default=None, description="a recording from your car to run on; without one, fp16 and int8 are never chosen"
    )
    pilot: UserPath | None = Field(
        default=None, description="a .tflite pilot as the baseline, in place of the linear architecture"
    )
    seconds: float = Field(
        default=15.0, ge=1, le=3600, description="length of each graph's run at 20 Hz; the other timings scale with it"
    )


def run(config: BenchConfig) -> CommandOutput:
    from repair_racing.benchmark.report import format_benchmark
    from repair_racing.benchmark.suite import Benchmark, sample_frames
    from repair_racing.benchmark.timing import describe_machine
    from repair_racing.perception.reference import create_reference, load_reference

    result: dict[str, Any] = {"machine": describe_machine(), "not_measured": []}

    def is_installed(module: str, measurement: str, extra: str) -> bool:
        if not find_spec(module):
            result["not_measured"].append(f"{measurement}, for lack of {module} (the extra `{extra}` has it)")
        return bool(find_spec(module))

    frames = sample_frames(config.frames)
    reference = load_reference(config.reference, config.models, config.controller)
    if reference is None and config.reference == "auto":
        with suppress(UserError):  # frames that cannot form a reference can still be timed
            reference = create_reference(frames, "the timed frames")
    result["reference"] = reference.describe() if reference else None
    bench = Benchmark(config.repair, config.controller, config.models, reference, frames, round(2 * config.seconds))
    if "providers" in config.only:
        result["providers"] = bench.select_providers(real_frames=config.frames is not None)
    if "models" in config.only:
        log.info("timing the models side by side")
        is_installed("ai_edge_litert", "Donkey's pilot", "bench")
        resnet = _export_resnet() if is_installed("torch", "the ResNet", "train") else None
        result["ms"] = bench.measure_models(config.pilot, resnet)
    if (
        "graph" in config.only
        and is_installed("rclpy", "the graph", "ros")
        and is_installed("psutil", "the graph", "bench")
    ):
        result |= _measure_graphs(bench, config.seconds)
    return CommandOutput(result, format_benchmark(result))


def _export_resnet() -> bytes:
    """Untrained weights take the same time."""
    from repair_racing.training.export import convert_to_onnx
    from repair_racing.training.networks.generators import ResnetGenerator

    return bytes(convert_to_onnx(ResnetGenerator(), ["repaired"]).SerializeToString())


def _measure_graphs(bench: "Benchmark", seconds: float) -> dict[str, Any]:
    import cv2

    from repair_racing.ros.monitoring.repair_latency import measure_repair_latency

    with TemporaryDirectory() as directory:
        parameters = {"repair": bench.repair, "models": bench.models, "reference": "none"}
        if bench.reference:
            parameters["reference"] = str(Path(directory, "reference.zip"))
            bench.reference.save(parameters["reference"])
        layouts = {
            name: _measure_race(name, seconds, parameters | {"controller": bench.controller}) for name in LAYOUTS
        }
        log.info("timing repair.launch.py")
        images = [cv2.resize(frame, CAMERA_SIZE) for frame in bench.corrupted]
        return {"graph": layouts, "repair_graph": measure_repair_latency(images, CAMERA_HZ, seconds, parameters)}


def _measure_race(layout: str, seconds: float, parameters: dict[str, str]) -> dict[str, Any]:
    from repair_racing.ros.monitoring.graph_latency import measure_graph_latency

    log.info("timing the graph: %s", layout)

    def sustains_rate(rate_hz: int) -> bool:
        run = measure_graph_latency(rate_hz, seconds / 3, LAYOUTS[layout], parameters)
        log.info("at %d Hz: %.0f commands a second, %.1f%% dropped", rate_hz, run["rate_hz"], 100 * run["dropped"])
        return bool(run["dropped"] < 0.01 and run["rate_hz"] > 0.98 * rate_hz)

    result = measure_graph_latency(20, seconds, LAYOUTS[layout], parameters)
    if sustains_rate(CSI_HZ):
        return result | {"highest_rate_hz": max([CSI_HZ, *itertools.takewhile(sustains_rate, FASTER_HZ)])}
    return result | {"highest_rate_hz": next(filter(sustains_rate, SLOWER_HZ), None)}
