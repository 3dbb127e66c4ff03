"""Runs jobs on a Dask cluster whose workers have this package and none of the user's files."""

import sys
import threading
import warnings
from collections import deque
from collections.abc import Callable, Generator, Sequence
from itertools import islice
from typing import Any

import distributed

from repair_racing.core.errors import UserError
from repair_racing.evaluation.bundle import Bundle, UnpackedBundle, create_bundle
from repair_racing.evaluation.inputs import Inputs

CONNECT_TIMEOUT_S = 10
WORKER_TIMEOUT_S = 120  # how long a cluster may have no worker

_callable_lock = threading.Lock()


class SharedData:
    """What every job needs. It is a class, since Dask would search a tuple for futures."""

    def __init__(self, function: Callable[..., Any], bundle: Bundle) -> None:
        self.function, self.bundle = function, bundle


def run_on_cluster(
    function: Callable[..., Any], jobs: Sequence[Any], inputs: Inputs, scheduler: str, max_jobs: int
) -> Generator[Any, None, None]:
    """Yield `function(job, inputs)` for each job, in order. Dask repeats the jobs of a worker that dies."""
    try:
        client = distributed.Client(scheduler, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UserError(f"cannot connect to scheduler={scheduler!r}: {error}") from error
    with client:
        with warnings.catch_warnings():
            # A task can be recomputed, while scattered data is lost with the worker that holds it.
            warnings.filterwarnings("ignore", "Sending large graph")
            shared = client.submit(_return_argument, SharedData(function, create_bundle(inputs)), pure=False)
        futures = (client.submit(_run_job, shared, job, pure=False) for job in jobs)
        pending = deque(islice(futures, max_jobs or len(jobs)))
        while pending:
            result = _wait_for_result(client, pending.popleft(), scheduler)
            pending.extend(islice(futures, 1))
            yield result


def _wait_for_result(client: distributed.Client, future: distributed.Future, scheduler: str) -> Any:
    while True:
        try:
            return future.result(WORKER_TIMEOUT_S)
        except distributed.TimeoutError:
            if not client.nthreads():
                raise UserError(f"scheduler={scheduler!r} has no worker; start one with `dask worker`") from None
        except (distributed.KilledWorker, distributed.CancelledError) as error:
            raise UserError(f"scheduler={scheduler!r} lost a job: {' '.join(str(error).split())}") from error


def _return_argument(shared: SharedData) -> SharedData:
    return shared


def _run_job(shared: SharedData, job: Any) -> Any:
    unpacked = shared.bundle.inputs.get_cached(("bundle",), lambda: UnpackedBundle(shared.bundle))
    if not unpacked.inputs.callable_names:
        return shared.function(job, unpacked.inputs)
    with _callable_lock:  # a worker's threads would share sys.path and the state of a user's callable
        unpacked.unload_user_modules()
        sys.path.insert(0, unpacked.code_directory)
        try:
            return shared.function(job, unpacked.inputs)
        finally:
            sys.path.remove(unpacked.code_directory)
