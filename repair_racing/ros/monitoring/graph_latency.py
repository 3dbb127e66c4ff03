"""Measures the latency, rate, CPU and memory of the graph that `race` starts."""

import time
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

import psutil

from repair_racing.core.errors import UserError
from repair_racing.ros.bringup.graph_config import resolve_graph_config
from repair_racing.ros.bringup.node_table import RACE_NODES
from repair_racing.ros.monitoring.race import Race, start_race

SETTLE_S = 0.5


def measure_graph_latency(
    rate_hz: float = 20.0, seconds: float = 10.0, composed: bool = False, parameters: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Race in the embedded simulator, repairing every frame. `parameters` are further node parameters.

    CPU and memory are those of the nodes, including the simulator in the camera node. `memory_mb` counts a shared
    page once (PSS), and `resident_mb` in every process.
    """
    # give_up_s=0, because a real car's pilot may make no progress in the simulator.
    overrides = {"gate": False, "rate_hz": float(rate_hz), "composed": composed, "give_up_s": 0.0, **(parameters or {})}
    started_s = time.monotonic()
    with start_race(resolve_graph_config(RACE_NODES, overrides)) as race:
        nodes = [psutil.Process(process.popen.pid) for process in race.processes]
        _spin_until(race, SETTLE_S)
        start_s, start_cpu_s = time.monotonic(), _get_cpu_time_s(nodes)
        _spin_until(race, SETTLE_S + seconds)
        cpu_fraction = (_get_cpu_time_s(nodes) - start_cpu_s) / (time.monotonic() - start_s)
        memory = [node.memory_full_info() for node in nodes]
    result = race.statistics.get_result()
    if result["answered"] is None or not result["seconds"]:
        raise UserError(f"cannot time the graph: it answered {result['frames']} frames in seconds={seconds:g}")
    return {
        "rate_hz": round((result["frames"] - 1) / result["seconds"], 1),
        "latency_ms": result["latency_ms"],
        "dropped": round(1 - result["answered"], 4),
        "first_command_s": round(race.statistics.first_command_s - started_s, 2),
        "cpu_share": round(cpu_fraction, 3),
        "memory_mb": round(sum(usage.pss for usage in memory) / 1e6),
        "resident_mb": round(sum(usage.rss for usage in memory) / 1e6),
    }


def _spin_until(race: Race, duration_s: float) -> None:
    deque(race.spin(duration_s), maxlen=0)
    if any(process.has_finished() for process in race.processes):
        raise UserError(f"cannot time the graph: {race.end_reason}")


def _get_cpu_time_s(processes: Sequence[psutil.Process]) -> float:
    return float(sum(sum(process.cpu_times()[:2]) for process in processes))
