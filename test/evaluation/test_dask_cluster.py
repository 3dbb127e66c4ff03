"""A real scheduler and worker processes on loopback. The workers start in an empty directory, and every path that
the client gives is relative, so they can read none of the client's files."""

import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import distributed
import pytest

from repair_racing.core.errors import UserError
from repair_racing.evaluation import bundle, dask_cluster
from repair_racing.evaluation.closed_loop.config import ClosedLoopConfig
from repair_racing.evaluation.closed_loop.sweep import evaluate_closed_loop
from repair_racing.evaluation.open_loop.config import OpenLoopConfig
from repair_racing.evaluation.open_loop.scoring import evaluate_open_loop
from support.toy_models import write_brightness_controller, write_gain_repairer


@pytest.fixture(scope="module")
def cluster_options(tmp_path_factory):
    with distributed.LocalCluster(
        n_workers=0, host="127.0.0.1", processes=False, protocol="tcp", dashboard_address=None
    ) as cluster:
        address = cluster.scheduler_address
        command = [sys.executable, "-m", "distributed.cli.dask_worker", address, "--host", "127.0.0.1"]
        command += ["--nthreads", "1", "--no-nanny", "--no-dashboard"]
        workers = [
            subprocess.Popen(command, cwd=tmp_path_factory.mktemp("worker"), stderr=subprocess.DEVNULL)
            for _ in range(2)
        ]
        try:
            cluster.wait_for_workers(2, timeout=60)
            yield {"backend": "dask", "scheduler": address}
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


def test_closed_loop_equals_a_local_run(cluster_options, simulator_tub, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("models").mkdir()
    write_brightness_controller("models/plain.onnx")
    Path("track.csv").write_text("x,y\n0,0\n8,0\n8,8\n0,8\n")
    options = {
        "models": "models",
        "repairs": (write_gain_repairer("gain.onnx", 1.2), "histogram_match"),
        "reference": str(shutil.copytree(simulator_tub, "reference")),
        **{"tracks": ("track.csv",), "corruptions": ("fog",), "severities": (1.0,), "seeds": (0,), "seconds": 0.5},
    }
    remote_runs, local_runs = (
        [{**run, "pipeline_ms": None} for run in evaluate_closed_loop(config).result["runs"]]
        for config in (
            ClosedLoopConfig(**options, **cluster_options, out="remote"),
            ClosedLoopConfig(**options, jobs=1),
        )
    )
    assert remote_runs == local_runs and local_runs[-1]["repaired_share"] == 1


def test_workers_run_the_current_version_of_a_users_modules(cluster_options, simulator_tub, write_module):
    dependency = write_module("DIVISOR = 2")
    module = write_module(f"import {dependency}\ndef dim(frame, rng, severity): return frame // {dependency}.DIVISOR")
    options = {"repairs": ("none",), "corruptions": (f"{module}:dim",), "severities": (1.0, 2.0), "frames": 3}
    config = OpenLoopConfig(**options, **cluster_options)
    local_rows = evaluate_open_loop(simulator_tub, OpenLoopConfig(**options, jobs=1)).result["rows"]
    assert evaluate_open_loop(simulator_tub, config).result["rows"] == local_rows and local_rows[-1]["deviation"] > 0
    Path(f"{dependency}.py").write_text("DIVISOR = 1")
    assert [row["deviation"] for row in evaluate_open_loop(simulator_tub, config).result["rows"]] == [0, 0, 0]


def test_worker_with_another_package_version_is_rejected(cluster_options, simulator_tub, monkeypatch):
    monkeypatch.setattr(bundle, "hash_package", lambda: "another")
    with pytest.raises(UserError, match="another version of repair_racing"):
        evaluate_open_loop(simulator_tub, OpenLoopConfig(corruptions=("none",), frames=1, **cluster_options))


def test_unreachable_scheduler_is_named(simulator_tub, monkeypatch):
    monkeypatch.setattr(dask_cluster, "CONNECT_TIMEOUT_S", 0.1)
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed_port.getsockname()[1]}"
        with pytest.raises(UserError, match=f"cannot connect to scheduler='{address}'"):
            evaluate_open_loop(simulator_tub, OpenLoopConfig(backend="dask", scheduler=address, frames=1))


def test_job_of_a_killed_worker_is_repeated(cluster_options, simulator_tub, tmp_path, write_module):
    """This test is last, since it leaves the cluster with one worker."""
    marker = tmp_path / "killed"
    module = write_module(
        f"""
        import os, pathlib
        def dim(frame, rng, severity):
            if severity == 2 and os.getpid() != {os.getpid()} and not os.path.exists({str(marker)!r}):
                pathlib.Path({str(marker)!r}).touch()
                os.kill(os.getpid(), 9)
            return frame // int(1 + severity)
        """
    )
    options = {"repairs": ("none",), "corruptions": (f"{module}:dim",), "severities": (1.0, 2.0, 3.0), "frames": 3}
    remote, local = (
        evaluate_open_loop(simulator_tub, OpenLoopConfig(**options, **execution)).result
        for execution in (cluster_options, {"jobs": 1})
    )
    assert marker.exists() and remote["rows"] == local["rows"]
