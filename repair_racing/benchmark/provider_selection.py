"""Selects the fastest provider and precision for a model, among those that reproduce the CPU's fp32 outputs."""

import json
import logging
import shutil
import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any

import numpy as np

from repair_racing.benchmark.timing import Job, measure_median_ms
from repair_racing.core.file_io import write_atomically
from repair_racing.core.frames import Frame
from repair_racing.inference.provider_cache import (
    TUNINGS,
    Tuning,
    get_engine_directory,
    get_quantized_path,
    load_tuning,
    save_tuning,
)
from repair_racing.inference.runtime import PROVIDERS, Runtime, list_installed_providers

MAX_LEVELS = 3  # of difference in any pixel of a repaired frame
MAX_DIFFERENCE = 0.01  # in a command or a probability
MIN_SPEEDUP = 1.05  # for which the CPU in fp32 is replaced

ModelFactory = Callable[[Runtime], Callable[[Frame], Any]]

log = logging.getLogger(__name__)


def select_provider(
    name: str,
    graph: bytes,
    frames: Sequence[Frame],
    real_frames: bool,
    rounds: int,
    create_model: ModelFactory | None = None,
) -> dict[str, Any]:
    """Rebuild the engines, time each provider, and save the fastest as the meaning of `auto` for this model.

    `create_model` builds the callable of a model that has further inputs, such as the reference.
    """
    jobs, rejections, coverage = {}, {}, {}
    for label, tuning in TUNINGS.items():
        if tuning.provider not in list_installed_providers():
            continue
        if tuning.precision != "fp32" and not real_frames:
            rejections[label] = "needs --frames from your own car, to be checked against fp32"
            continue
        if tuning == load_tuning(graph) != Tuning():
            save_tuning(graph, Tuning())  # an interruption must not leave a choice whose files are gone
        shutil.rmtree(get_engine_directory(graph, tuning), ignore_errors=True)  # it may be another TensorRT's
        try:
            if tuning.precision == "int8":
                _quantize(graph, frames[::2])
            runtime = Runtime(tuning=tuning)
            job = Job(create_model(runtime) if create_model else _create_callable(graph, runtime), frames)
            outputs = np.stack([job.call(frame) for frame in frames])
            coverage[label] = measure_coverage(graph, tuning, frames[0])
        except Exception as error:  # ONNX Runtime's errors share no narrower base class
            if label == "cpu":
                raise
            rejections[label] = " ".join(str(error).split())
            continue
        if label == "cpu":
            expected = outputs
        difference = np.abs(outputs.astype(np.float32) - expected).max()
        if label == "cpu" or difference <= (MAX_LEVELS if outputs.dtype == np.uint8 else MAX_DIFFERENCE):
            jobs[label] = job
        else:
            rejections[label] = f"its outputs differ from the CPU's by up to {difference:.3g}"
    times_ms = measure_median_ms(jobs, rounds, time.perf_counter)
    fastest = min(times_ms, key=lambda label: times_ms[label] * (1 if label == "cpu" else MIN_SPEEDUP))
    if list_installed_providers() != ["cpu"] or fastest != "cpu" or load_tuning(graph) != Tuning():
        save_tuning(graph, TUNINGS[fastest])
        log.info("%s will run on %s", name, fastest)
    return {"ms": times_ms, "refused": rejections, "coverage": coverage, "default": fastest}


def measure_coverage(graph: bytes, tuning: Tuning, frame: Frame) -> dict[str, Any]:
    """Return the fraction of kernel time that the provider runs itself, and the operators that it leaves to others."""
    with TemporaryDirectory() as directory:
        session = Runtime(tuning=tuning, profile_prefix=f"{directory}/profile").create_session(graph)
        session.run(None, {"image": frame[None]})
        events = json.loads(Path(session.end_profiling()).read_bytes())
    kernels = [event for event in events if event["name"].endswith("_kernel_time")]
    kernels = [event for event in kernels if not event["args"]["op_name"].startswith("Memcpy")]
    fallbacks = [event for event in kernels if event["args"]["provider"] != PROVIDERS[tuning.provider]]
    fallback_us, total_us = (sum(max(event["dur"], 1) for event in part) for part in (fallbacks, kernels))
    operators = Counter(event["args"]["op_name"] for event in fallbacks)
    return {"fraction": 1 - fallback_us / total_us, "fallback_operators": dict(operators)}


def _create_callable(graph: bytes, runtime: Runtime) -> Callable[[Frame], Any]:
    session = runtime.create_session(graph)
    return lambda frame: np.concatenate([output.ravel() for output in session.run(None, {"image": frame[None]})])


def _quantize(graph: bytes, calibration_frames: Sequence[Frame]) -> None:
    import onnx
    from onnxruntime import quantization

    inputs = ({"image": frame[None]} for frame in calibration_frames)
    reader = SimpleNamespace(get_next=lambda: next(inputs, None))
    with write_atomically(get_quantized_path(graph)) as temporary_path:
        logging.disable(logging.WARNING)  # it advises on preprocessing for every model
        try:
            options = {"op_types_to_quantize": ["Conv"], "per_channel": True, "reduce_range": True}
            activations = quantization.QuantType.QUInt8
            quantization.quantize_static(
                onnx.load_from_string(graph), temporary_path, reader, activation_type=activations, **options
            )
        finally:
            logging.disable(logging.NOTSET)
