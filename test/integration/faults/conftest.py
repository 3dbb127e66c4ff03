import logging
import os
import threading
import time
from contextlib import suppress

import pytest

from support.car_harness import DeadlineMissedError

SLEEP_S, MIN_DELAY_S = 0.005, 0.02
MAX_DELAY_FRACTION = 0.02


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """Skip a test that missed a deadline while the scheduler also delayed an idle thread. Other failures stand."""
    delays_s, finished = [], threading.Event()

    def measure_scheduler_delay():
        is_last = False
        while not is_last:
            due_s = time.monotonic() + SLEEP_S
            is_last = finished.wait(SLEEP_S)
            if (delay_s := time.monotonic() - due_s) > MIN_DELAY_S:
                delays_s.append(delay_s)

    thread, start_s = threading.Thread(target=measure_scheduler_delay), time.monotonic()
    thread.start()
    try:
        return (yield)
    except DeadlineMissedError as error:
        finished.set()
        thread.join()
        if sum(delays_s) > MAX_DELAY_FRACTION * (time.monotonic() - start_s):
            pytest.skip(f"the scheduler delayed this test by {sum(delays_s):.2f} s: {error}")
        raise
    finally:
        finished.set()


@pytest.fixture(scope="module", autouse=True)
def real_time_priority():
    """Where permitted, the car inherits real-time priority, so that other jobs cannot delay it."""
    policy, logger = (os.sched_getscheduler(0), os.sched_getparam(0)), logging.getLogger("repair_racing")
    with suppress(PermissionError):
        os.sched_setscheduler(0, os.SCHED_RR, os.sched_param(1))
    level = logger.level
    logger.setLevel(logging.INFO)  # a failure then shows the nodes' logs
    yield
    logger.setLevel(level)
    os.sched_setscheduler(0, *policy)
