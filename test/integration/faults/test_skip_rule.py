"""The rule of conftest.py that turns a failure into a skip."""

import runpy
import time
from pathlib import Path

import pytest

from support.car_harness import DeadlineMissedError


@pytest.mark.parametrize(
    ("error", "max_delay_fraction", "expected"),
    [
        (DeadlineMissedError(), -1, pytest.skip.Exception),
        (DeadlineMissedError(), 1e9, DeadlineMissedError),
        (AssertionError(), -1, AssertionError),
    ],
    ids=["deadline on a busy machine", "deadline on an idle machine", "other failure on a busy machine"],
)
def test_only_a_missed_deadline_on_a_busy_machine_is_skipped(error, max_delay_fraction, expected):
    hook = runpy.run_path(str(Path(__file__).with_name("conftest.py")))["pytest_runtest_call"]
    hook.__globals__.update(MAX_DELAY_FRACTION=max_delay_fraction)
    wrapper = hook()
    next(wrapper)
    time.sleep(0.001)
    with pytest.raises((AssertionError, pytest.skip.Exception)) as raised:
        wrapper.throw(error)
    assert raised.type is expected
