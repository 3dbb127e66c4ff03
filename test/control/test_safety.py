"""The rules of the safety filter, on synthetic detection results."""

import math
from dataclasses import replace

import pytest

from repair_racing.control import ControlStage, SafetyConfig, SafetyFilter
from repair_racing.core.drive_command import STOP, Command
from repair_racing.core.errors import UserError
from repair_racing.perception import DetectionResult

FORWARD = Command(0.25, 0.5)
CLEAR = DetectionResult(False, {})
BLIND = DetectionResult(True, {}, blindness=1, blind=True)
DEGRADED = DetectionResult(True, {}, blindness=0.6)


def filter_commands(detections, command=FORWARD, safety=None):
    safety = safety or SafetyFilter()
    return [safety.step(command, detection) for detection in detections]


def get_driving_flags(detections, safety=None):
    return [result.command.throttle != 0 for result in filter_commands(detections, safety=safety)]


def create_stale_run(count, duplicate=True):
    """A new view, followed by `count - 1` stale frames."""
    return [replace(CLEAR, stale_count=index, duplicate=duplicate and index > 0) for index in range(count)]


def test_commands_are_clamped():
    assert filter_commands([CLEAR], Command(-3, 7))[0][:2] == (Command(-1, 1), "")


@pytest.mark.parametrize("command", [Command(math.nan, 0.5), Command(0, math.inf)])
def test_non_finite_command_is_a_stop(command):
    assert filter_commands([CLEAR], command)[0][:2] == (STOP, "the controller's output is not finite")


def test_throttle_falls_with_blindness_but_not_to_zero():
    throttles = [
        filter_commands([replace(DEGRADED, blindness=blindness)] * 9)[-1].command.throttle
        for blindness in (0.15, 0.4, 0.8)
    ]
    assert FORWARD.throttle == throttles[0] > throttles[1] > throttles[2] > 0


def test_slowing_applies_after_max_throttle():
    safety = SafetyFilter()
    safety.max_throttle = 0.25
    results = filter_commands([CLEAR] + [DEGRADED] * 30, Command(0, 0.55), safety)
    assert results[0].command.throttle == 0.25
    assert results[-1].command.throttle == pytest.approx(0.25 * (1 - 0.5 * 0.65))


def test_clean_frame_restores_full_throttle_immediately():
    assert filter_commands([DEGRADED] * 9 + [CLEAR])[-1].command == FORWARD


def test_three_blind_frames_stop_the_car_and_six_usable_frames_restart_it():
    assert get_driving_flags([CLEAR] + [BLIND] * 4 + [CLEAR] * 6) == [True] * 3 + [False] * 7 + [True]
    assert filter_commands([BLIND])[0][:2] == (STOP, "the camera is blind")


def test_blind_frame_never_reaches_the_controller():
    received = []
    stage = ControlStage(lambda image: received.append(image) or FORWARD)
    assert [stage.step(*step).command for step in (("road", CLEAR), ("generated", BLIND))] == [FORWARD, FORWARD]
    assert received == ["road"]


def test_isolated_usable_frames_neither_prevent_nor_end_a_stop():
    assert not any(get_driving_flags([CLEAR] + [BLIND, CLEAR] * 30)[10:])


def test_short_runs_of_duplicates_do_not_stop_the_car():
    assert all(get_driving_flags(create_stale_run(7) * 10))


@pytest.mark.parametrize(("duplicate", "driving_count"), [(True, 7), (False, 10)])
def test_stale_view_stops_a_moving_car_until_a_new_view(duplicate, driving_count):
    results = filter_commands([CLEAR] * 5 + create_stale_run(1000, duplicate) + [CLEAR])
    expected = [FORWARD] * (5 + driving_count) + [STOP] * (1000 - driving_count) + [FORWARD]
    assert [result.command for result in results] == expected
    assert results[20].stop_reason == "the camera is frozen"


def test_single_new_view_gives_a_frozen_car_no_start_attempts():
    assert sum(get_driving_flags([CLEAR] * 5 + create_stale_run(20) + create_stale_run(500))[25:]) == 7


@pytest.mark.parametrize(("duplicate", "attempt_frames"), [(True, 7), (False, 50)])
def test_parked_car_gets_three_start_attempts(duplicate, attempt_frames):
    expected = ([True] * attempt_frames + [False] * 100) * 3 + [False] * 500
    assert get_driving_flags(create_stale_run(len(expected), duplicate)) == expected


def test_creeping_car_gets_one_long_attempt():
    flags = get_driving_flags(create_stale_run(3, False) * 5 + create_stale_run(500, False))
    assert flags == [True] * (15 + 50) + [False] * 450


def test_duplicates_stop_a_creeping_car_without_delay():
    detections = create_stale_run(3, False) * 5 + create_stale_run(5, False) + create_stale_run(100)[5:]
    assert get_driving_flags(detections) == [True] * (20 + 6) + [False] * 89


def test_disarmed_car_keeps_its_throttle_and_is_monitored_once_armed():
    safety, stale_run = SafetyFilter(), create_stale_run(400, False)
    safety.engaged = False
    assert all(get_driving_flags([CLEAR] * 5 + stale_run[:300], safety))
    safety.engaged = True
    assert get_driving_flags(stale_run[300:], safety) == [True] * 49 + [False] * 51


def test_stale_frames_without_throttle_do_not_count():
    expected, safety = [STOP] * 50 + [FORWARD] * 5, SafetyFilter()
    assert [safety.step(*step).command for step in zip(expected, create_stale_run(55), strict=True)] == expected


def test_new_view_is_detected_when_its_first_frame_was_dropped():
    assert get_driving_flags([CLEAR] * 5 + create_stale_run(20) + create_stale_run(2)[1:])[-2:] == [False, True]


def test_disabled_filter_ignores_the_camera_but_not_a_failed_repairer():
    detections = [CLEAR] * 5 + [BLIND] * 9 + [DEGRADED] * 9 + create_stale_run(20) + [replace(CLEAR, repair_error="x")]
    results = filter_commands(detections, safety=SafetyFilter(enabled=False))
    assert [result.command for result in results] == [FORWARD] * 43 + [STOP]


@pytest.mark.parametrize(
    ("name", "value"), [("slow_from", 1), ("slowest", 0), ("blind_frames", 0), ("frozen_frames", 1)]
)
def test_invalid_config_is_rejected_by_name(name, value):
    with pytest.raises(UserError, match=f"{name}={value}"):
        SafetyConfig(**{name: value})
