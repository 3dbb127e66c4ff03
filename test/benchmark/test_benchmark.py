"""The measurements and the report of `bench`. No test asserts a speed."""

import json
import os
import time
from unittest import mock

import numpy as np
import pytest

from repair_racing.benchmark import suite
from repair_racing.benchmark.baseline_pilot import build_linear_pilot, create_pilot_job
from repair_racing.benchmark.report import format_benchmark
from repair_racing.benchmark.timing import Job, measure_median_ms
from repair_racing.cli.main import main
from repair_racing.ros.monitoring.graph_latency import measure_graph_latency
from repair_racing.ros.monitoring.repair_latency import measure_repair_latency
from support.graph_harness import ENVIRONMENT


def test_jobs_interleave_and_an_outlier_does_not_move_the_median():
    now_s, order = [0.0], []

    def simulate_work(cost_s):
        now_s[0] += cost_s
        order.append(cost_s)

    jobs = {"quick": Job(simulate_work, [0.001] * 20 + [0.02]), "slow": Job(simulate_work, [0.2])}
    assert measure_median_ms(jobs, 12, lambda: now_s[0]) == pytest.approx({"quick": 1, "slow": 200})
    assert 0.001 in order[order.index(0.2, 2) :]
    assert 3 <= order.count(0.2) < 12


def test_baseline_is_the_architecture_of_a_real_pilot(shared_data):
    from ai_edge_litert.interpreter import Interpreter

    def list_kernel_shapes(content):
        shapes = [tensor["shape"].tolist() for tensor in Interpreter(model_content=content).get_tensor_details()]
        return sorted(shape for shape in shapes if len(shape) > 1 and shape[0] > 1)

    assert list_kernel_shapes(build_linear_pilot()) == list_kernel_shapes(
        (shared_data / "pilots" / "car_carpet_linear.tflite").read_bytes()
    )


def test_baseline_steers():
    job = create_pilot_job([np.full((120, 160, 3), gray, np.uint8) for gray in (0, 200)])
    dark, bright = (np.ravel(job.call(image)) for image in job.inputs)
    assert dark.shape == (2,) and np.isfinite(dark).all() and (dark != bright).all()


@mock.patch.dict(os.environ)  # joining a graph sets the DDS variables of this process
def test_bench_reports_every_row(tmp_path, monkeypatch, capsys):
    for name, value in {**ENVIRONMENT, "XDG_CACHE_HOME": str(tmp_path)}.items():
        monkeypatch.setenv(name, value)
    assert main(["bench", "--json", "--seconds", "1", "--only", "providers", "models"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert {suite.PILOT, suite.RESNET, suite.CLEAN, suite.REPAIRING, "cyclegan.onnx"} <= result["ms"].keys()
    assert result["providers"]["detector.onnx"]["ms"]["cpu"] > 0

    started_s = time.monotonic()
    run = measure_graph_latency(seconds=1, composed=True)
    assert 0 < run["first_command_s"] < time.monotonic() - started_s
    assert 0 < run["memory_mb"] <= run["resident_mb"]
    images = [np.full((480, 640, 3), 100, np.uint8)]
    result["repair_graph"] = measure_repair_latency(images, 20, 1, {})
    assert result["repair_graph"]["rate_hz"] > 0 and result["repair_graph"]["latency_ms"]["p50"] > 0
    text = format_benchmark(result | {"graph": {"composed": run | {"highest_rate_hz": None}}})
    assert f"{run['latency_ms']['p50'] / result['ms'][suite.PILOT]:.1f}× the pilot" in text
    assert "faster than the paper's ResNet" in text


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--only", "gpu"], "providers"),
        (["--seconds", "nan"], "seconds=nan"),
        (["--repair", "x"], "none"),
    ],
)
def test_invalid_option_is_one_line(options, cause, capsys):
    assert main(["bench", *options]) == 2
    assert cause in capsys.readouterr().err
