"""Interleaved timing, so that a change in the machine's load or clock affects every job alike."""

import itertools
import os
import platform
import re
import statistics
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm

TIME_SLICE_S = 0.03


class Job(NamedTuple):
    call: Callable[[Any], Any]
    inputs: Sequence[Any]


def measure_median_ms(jobs: Mapping[str, Job], rounds: int, clock: Callable[[], float]) -> dict[str, float]:
    """The jobs run in short time slices. A job whose single call exceeds a slice skips rounds in proportion."""
    inputs = {name: itertools.cycle(job.inputs) for name, job in jobs.items()}
    times_s: dict[str, list[float]] = {name: [] for name in jobs}
    for name, job in jobs.items():
        job.call(next(inputs[name]))
    for round_index in tqdm(range(rounds), desc="timing", leave=False, disable=None):
        for name, job in jobs.items():
            durations_s = times_s[name]
            if durations_s and round_index % min(1 + int(durations_s[-1] / TIME_SLICE_S), rounds // 3 + 1):
                continue
            deadline_s = clock() + TIME_SLICE_S
            for job_input in inputs[name]:
                started_s = clock()
                job.call(job_input)
                durations_s.append((now_s := clock()) - started_s)
                if now_s > deadline_s:
                    break
    return {name: 1000 * statistics.median(durations_s) for name, durations_s in times_s.items()}


def describe_machine() -> str:
    info = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    model = re.search(r"^model name\s*: (.+)", info, re.MULTILINE)
    instruction_sets = [
        name for flag, name in (("avx512f", "AVX-512"), ("avx2", "AVX2"), ("asimd", "NEON")) if flag in info
    ]
    return ", ".join([model[1] if model else platform.machine(), *instruction_sets[:1], f"{os.cpu_count()} cores"])
