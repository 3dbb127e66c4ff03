import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from repair_racing.control import watchdog
from repair_racing.control.watchdog import Watchdog
from repair_racing.core.drive_command import STOP, Command

FORWARD = Command(0.5, 0.2)
NOW_NS = 1_700_000_000 * 10**9
MS_NS = 10**6
HOUR_NS = 3_600_000 * MS_NS


def test_result_is_stop_before_the_first_command():
    assert Watchdog().get_result(0.0) == (STOP, watchdog.NO_COMMAND)


def test_command_expires_by_the_age_of_its_frame():
    command_watchdog = Watchdog(0.2)
    assert command_watchdog.submit_command(FORWARD, NOW_NS - 150 * MS_NS, NOW_NS, 10.0) == (FORWARD, "")
    assert command_watchdog.get_result(10.04) == (FORWARD, "")
    assert command_watchdog.get_result(10.06) == (STOP, watchdog.STALE)


@pytest.mark.parametrize(
    ("command", "stamp_ns", "fault"),
    [
        (Command(math.nan, 0.2), NOW_NS, watchdog.NOT_FINITE),
        (Command(0.0, math.inf), NOW_NS, watchdog.NOT_FINITE),
        (FORWARD, NOW_NS - 300 * MS_NS, watchdog.STALE),
        (FORWARD, 0, watchdog.STALE),
        (FORWARD, NOW_NS - 60 * MS_NS, watchdog.OUT_OF_ORDER),
        (FORWARD, NOW_NS - 50 * MS_NS, watchdog.OUT_OF_ORDER),
        (FORWARD, NOW_NS + HOUR_NS, watchdog.FUTURE_STAMP),
    ],
)
def test_invalid_command_is_a_stop_until_the_next_valid_command(command, stamp_ns, fault):
    command_watchdog = Watchdog()
    command_watchdog.submit_command(FORWARD, NOW_NS - 50 * MS_NS, NOW_NS - 45 * MS_NS, 0.0)
    assert command_watchdog.submit_command(command, stamp_ns, NOW_NS, 0.05) == (STOP, fault)
    assert command_watchdog.get_result(0.06) == (STOP, fault)
    assert command_watchdog.submit_command(FORWARD, NOW_NS + 50 * MS_NS, NOW_NS + 55 * MS_NS, 0.1) == (FORWARD, "")


@pytest.mark.parametrize("jump_ns", [HOUR_NS, -HOUR_NS])
def test_clock_jump_rejects_only_one_command(jump_ns):
    command_watchdog = Watchdog()
    command_watchdog.submit_command(FORWARD, NOW_NS, NOW_NS + MS_NS, 0.0)
    assert command_watchdog.submit_command(FORWARD, NOW_NS + 50 * MS_NS, NOW_NS + jump_ns, 0.05).command == STOP
    assert command_watchdog.submit_command(
        FORWARD, NOW_NS + jump_ns + 50 * MS_NS, NOW_NS + jump_ns + 55 * MS_NS, 0.1
    ) == (FORWARD, "")
    assert command_watchdog.get_result(0.35) == (STOP, watchdog.STALE)


@given(st.floats(), st.floats())
def test_accepted_command_is_within_range(steering, throttle):
    command, _ = Watchdog().submit_command(Command(steering, throttle), NOW_NS, NOW_NS, 0.0)
    assert all(-1 <= value <= 1 for value in command)
