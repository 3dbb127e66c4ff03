"""The camera monitor with the safety filter, and no network."""

import cv2
import numpy as np
import pytest

from repair_racing.car.stall_detector import StallDetector
from repair_racing.corruptions import Weather
from repair_racing.perception import stale_view
from repair_racing.perception.camera_monitor import CameraMonitor, is_featureless
from repair_racing.sim import Simulator, expert
from repair_racing.sources import open_recording
from support.camera_streams import (
    CAMERA_FAULTS,
    MAX_STOP_FRAMES,
    ONSET,
    MonitoredCar,
    add_noise,
    create_static,
    draw_clock,
    get_throttles,
    inject_fault,
    inject_loop,
    render_moving_frames,
    replace_rows,
)


def darken(frame, mean_level):
    return cv2.convertScaleAbs(frame, alpha=mean_level / frame.mean())


def get_expert_command(simulator, observation):
    return expert(simulator.track, observation.x_m, observation.y_m, observation.heading_rad, observation.speed_mps)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("fault", CAMERA_FAULTS)
def test_fault_stops_the_car_while_it_lasts(fault):
    frames = render_moving_frames()
    throttles = get_throttles([*inject_fault(fault, frames[:120]), *frames[120:]])
    assert all(throttles[:ONSET])
    assert not any(throttles[ONSET + MAX_STOP_FRAMES - 1 : 120])
    assert throttles[-1]


@pytest.mark.parametrize("length", [2, 3, 11, 100])
@pytest.mark.parametrize("variant", ["exact", "noise", "clock"])
def test_loop_stops_the_car_while_it_lasts(length, variant, rng):
    frames = inject_loop(render_moving_frames(), length, 2 * length + 30)
    if variant != "exact":
        frames = [add_noise(f, 2, rng) if variant == "noise" else draw_clock(f, i, 114) for i, f in enumerate(frames)]
    throttles = get_throttles(frames)
    assert all(throttles[: ONSET + length])
    assert not any(throttles[ONSET + length + 10 :])


@pytest.mark.parametrize("length", [6, 24])
def test_noisy_loop_stops_a_creeping_car_in_time(length, rng):
    frames = [frame for frame in render_moving_frames(20) for _ in range(2)]
    throttles = get_throttles(add_noise(frame, 2, rng) for frame in inject_loop(frames, length, 30))
    assert all(throttles[: ONSET + length])
    assert not any(throttles[ONSET + length + MAX_STOP_FRAMES - 1 :])


def test_isolated_outliers_do_not_count_as_new_views(rng):
    frames = render_moving_frames()[: ONSET + 1]
    frozen = []
    for index in range(1, 40):
        # The block means move by 1.8 levels, which exceeds the tolerance but not its hysteresis.
        offsets = 1.8 * rng.choice([-1, 1], (16, 21)).repeat(8, 0).repeat(8, 1)[4:124, 4:164, None] * (index % 4 == 0)
        frozen.append((frames[-1] + offsets + rng.normal(0, 1, (120, 160, 3))).round().clip(0, 255).astype(np.uint8))
    assert not any(get_throttles([*frames, *frozen])[ONSET + MAX_STOP_FRAMES - 1 :])


@pytest.mark.parametrize("size", [(640, 480), (1280, 720)])
def test_downscaled_static_under_a_textured_sky_is_featureless(size, rng):
    frame = add_noise(render_moving_frames()[0], 20, rng)
    assert not is_featureless(frame)
    assert is_featureless(replace_rows(frame, 48, create_static(*size, rng)))


@pytest.mark.parametrize("severity", [2, 2.5])
def test_salt_and_pepper_is_not_static(severity):
    weather = Weather("salt_pepper", severity)
    assert not any(is_featureless(weather.apply(frame, index)) for index, frame in enumerate(render_moving_frames()))


def test_history_is_bounded_and_still_finds_loops_after_it_wraps(monkeypatch, rng):
    monkeypatch.setattr(stale_view, "VIEW_HISTORY_LENGTH", 30)
    monkeypatch.setattr(stale_view, "EXACT_HISTORY_LENGTH", 30)
    frames = render_moving_frames()
    assert all(get_throttles([*frames, *frames[:40]]))
    for loop in (frames[-25:], [add_noise(frame, 2, rng) for frame in frames[-25:]]):
        assert not any(get_throttles([*frames, *loop])[-15:])


@pytest.mark.parametrize(
    "transform",
    [
        pytest.param(lambda frame, index, rng: darken(frame, 3), id="mean_level_3"),
        pytest.param(lambda frame, index, rng: add_noise(frame // 4, 8, rng), id="noise_at_quarter_light"),
        pytest.param(
            lambda frame, index, rng: (frame * (0.8 + 0.2 * np.sin(np.arange(120) / 5 + index))[:, None, None]).astype(
                np.uint8
            ),
            id="led_banding",
        ),
    ],
)
def test_degraded_moving_car_keeps_driving_and_is_not_stalled(transform, rng):
    frames = [transform(frame, index, rng) for index, frame in enumerate(render_moving_frames())]
    assert all(get_throttles(frames))
    stall_detector = StallDetector()
    assert max(stall_detector.step(frame, index / 20) for index, frame in enumerate(frames)) < 1


def test_slow_car_and_repeated_frames_keep_driving():
    assert all(get_throttles(render_moving_frames(100, step_m=0.004)))
    assert all(get_throttles(frame for frame in render_moving_frames() for _ in range(3)))


def test_second_lap_is_not_a_loop_and_a_freeze_in_it_is_recoverable():
    simulator, car = Simulator(), MonitoredCar()
    # Two passes over the same 6 m, as in consecutive laps, whose poses converge.
    for offset_m in (0.0, 0.1):
        observation = simulator.place(0, offset_m)
        for _ in range(130):
            command = car.step(observation.frame, get_expert_command(simulator, observation))
            assert command.throttle
            observation = simulator.step(*command)
    frozen = observation.frame
    for _ in range(40):
        command = car.step(frozen, get_expert_command(simulator, observation))
        observation = simulator.step(*command)
    assert observation.speed_mps == 0
    for _ in range(30):
        observation = simulator.step(*car.step(observation.frame, get_expert_command(simulator, observation)))
    assert observation.speed_mps > 0.3


def test_car_at_rest_on_a_view_of_its_last_lap_can_start(rng):
    frames = render_moving_frames()
    throttles = get_throttles([*frames, *(add_noise(frame, 1, rng) for frame in [*frames[20:40], *[frames[40]] * 20])])
    assert not throttles[len(frames) + 15] and throttles[-1]


def test_parked_car_with_sensor_noise_has_time_to_start(rng):
    frames = render_moving_frames()
    assert all(get_throttles(add_noise(frame, 2, rng) for frame in [frames[0]] * 40 + list(frames[:20])))


def test_car_that_is_armed_under_flickering_light_has_time_to_start(rng):
    frame, car = render_moving_frames()[0], MonitoredCar()
    bands = [
        (frame * (0.8 + 0.2 * np.sin(np.arange(120) / 5 + 2 * i))[:, None, None]).astype(np.uint8) for i in range(3)
    ]
    for index in range(80):
        car.safety.engaged = index >= 40
        assert car.step(add_noise(bands[index % 3], 2, rng)).throttle


def test_stalled_car_is_timed_through_noise_and_exposure_changes(rng):
    frame, stall_detector = render_moving_frames()[0], StallDetector()
    for second in range(5):
        noisy = add_noise(cv2.convertScaleAbs(frame, alpha=rng.uniform(0.85, 1)), 8, rng)
        assert stall_detector.step(noisy, second) == second
    stall_detector.reset()
    assert stall_detector.step(frame, 9) == 0


@pytest.mark.parametrize("color", [(0, 0, 0), (255, 255, 255), (128, 128, 128), (150, 100, 80)])
def test_flat_lower_half_is_featureless(color, rng):
    frame = render_moving_frames()[0]
    assert not is_featureless(frame)
    assert is_featureless(add_noise(replace_rows(frame, 56, color), 1.5, rng))


def test_real_car_that_halts_on_a_dim_carpet_keeps_its_throttle(shared_tub):
    recording = open_recording(shared_tub("car_carpet_dim"))
    for indices in (range(1180, 1260), range(1880, 1960)):
        frames, stall_detector = [record.frame for record in recording.take(indices)], StallDetector()
        assert all(get_throttles(frames))
        assert max(stall_detector.step(frame, index / 20) for index, frame in enumerate(frames)) < 3


@pytest.mark.parametrize("moving", [True, False])
def test_saturated_road_is_judged_by_its_unclipped_blocks(moving):
    rng, monitor = np.random.default_rng(0), CameraMonitor()
    frame = rng.integers(0, 256, (15, 20, 3), np.uint8).repeat(8, 0).repeat(8, 1)
    frame[56:, 24:] = 255
    for _ in range(12):
        if moving:
            frame[56:, :16] = rng.integers(0, 200)
        status = monitor.step((frame + rng.normal(0, 1, frame.shape)).clip(0, 255).astype(np.uint8))
    assert status.stale_count == (0 if moving else 11)
