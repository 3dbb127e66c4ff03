"""Runs an evaluation's jobs in parallel: on this machine with joblib, or on a Dask cluster."""

import signal
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from functools import partial
from typing import Any, TypeVar

import cv2
import joblib
from tqdm import tqdm

from repair_racing.evaluation.config import ParallelConfig
from repair_racing.evaluation.inputs import Inputs

Job = TypeVar("Job")
Result = TypeVar("Result")


def run_jobs(
    function: Callable[..., Result],
    jobs: Sequence[Job],
    inputs: Inputs,
    config: ParallelConfig,
    label: str,
    **shared_arguments: Any,
) -> Iterator[Result]:
    """Yield `function(job, inputs, config, **shared_arguments)` for each job, in order."""
    if not jobs:
        return
    function = partial(function, config=config, **shared_arguments)
    if config.scheduler:
        from repair_racing.evaluation.dask_cluster import run_on_cluster

        results = run_on_cluster(function, jobs, inputs, config.scheduler, config.jobs)
    else:
        results = _run_locally(function, jobs, inputs, config)
    with closing(results):
        yield from tqdm(results, label, len(jobs), leave=False, delay=1, mininterval=1)


def _run_locally(
    function: Callable[..., Result], jobs: Sequence[Job], inputs: Inputs, config: ParallelConfig
) -> Generator[Result, None, None]:
    job_count = min(config.jobs or joblib.cpu_count(), len(jobs))
    # Threads would share the state of a user's callable.
    if job_count == 1 or (inputs.callable_names and config.backend == "threading"):
        yield from (function(job, inputs) for job in jobs)
        return
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", ".* tasks", module="joblib")  # about the jobs that an error cancels
        parallel = stack.enter_context(joblib.Parallel(job_count, config.backend, return_as="generator"))
        # The workers inherit the signal mask, so Ctrl-C interrupts only this process, which then ends them.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            calls = (joblib.delayed(_run_single_threaded)(function, job, inputs) for job in jobs)
            results = stack.enter_context(closing(parallel(calls)))
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        yield from results


def _run_single_threaded(function: Callable[..., Result], *arguments: Any) -> Result:
    cv2.setNumThreads(1)  # the jobs occupy every core, and joblib does not limit OpenCV's thread pool
    return function(*arguments)
