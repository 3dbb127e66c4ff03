import math
from collections import deque

import cv2
import numpy as np
import pytest

from repair_racing.core import camera_model
from repair_racing.core.drive_command import PERIOD_S, STOP
from repair_racing.sim import THEMES, TRACKS, Simulator, Theme, Track, compute_flow_px, expert, load_track, random_look
from repair_racing.sim.vehicle_model import Controls, VehicleState, advance_vehicle


@pytest.fixture(scope="module")
def simulator():
    return Simulator()


def simulate_motion(state, steering, throttle, brake, seconds):
    for _ in range(round(seconds / PERIOD_S)):
        state = advance_vehicle(state, Controls(steering, throttle, brake), PERIOD_S)
    return state


def check_expert(track, delay):
    state, pending_commands, s_m, errors, progress_m = (
        VehicleState(*track.get_pose(0), 0),
        deque([STOP] * delay),
        0,
        [],
        [],
    )
    for _ in range(1200):
        pending_commands.append(expert(track, *state))
        state = advance_vehicle(state, Controls(*pending_commands.popleft(), 0), PERIOD_S)
        before_m, (s_m, cte_m) = s_m, track.locate_point(state.x_m, state.y_m)
        errors.append(cte_m)
        progress_m.append(track.compute_progress_m(before_m, s_m))
    assert np.sqrt(np.mean(np.square(errors))) < 0.05 and np.abs(errors).max() < 0.12
    assert sum(progress_m[:600]) > 33 and sum(progress_m) > track.length_m


@pytest.mark.parametrize("delay", [0, 2])
@pytest.mark.parametrize("name", TRACKS)
def test_the_expert_tracks_centerline_with_up_to_100_ms_delay(name, delay):
    check_expert(load_track(name), delay)


def test_the_expert_tracks_centerline_on_mini_monaco(shared_data):
    check_expert(load_track(shared_data / "tracks" / "mini_monaco.csv"), 2)


def test_throttle_is_torque_and_only_the_brake_stops_the_car_quickly():
    cruising = simulate_motion(VehicleState(0, 0, 0, 0), 0, 0.1, 0, 30)._replace(x_m=0)
    assert cruising.speed_mps == pytest.approx(1.3, abs=0.05)
    assert simulate_motion(cruising, 0, 0, 0, 10).x_m > 4
    braked = simulate_motion(cruising, 0, 0, 1, 1)
    assert braked.speed_mps == 0 and braked.x_m < 0.3


def test_full_right_lock_circles_clockwise_at_unitys_radius():
    ys = [simulate_motion(VehicleState(0, 0, 0, 1), 1, 0.077, 0, seconds / 10).y_m for seconds in range(1, 45)]
    assert max(ys) < 0.01 and -min(ys) / 2 == pytest.approx(0.70, abs=0.01)


def test_a_seed_repeats_its_frames_and_another_does_not(simulator):
    def render_frames(instance):
        return np.array([instance.reset().frame, *(instance.step(0.1, 0.3).frame for _ in range(3))])

    first = render_frames(simulator)
    assert first.shape == (4, 120, 160, 3) and first.dtype == np.uint8
    assert np.array_equal(first, render_frames(simulator)) and np.array_equal(first, render_frames(Simulator()))
    assert not np.array_equal(first, render_frames(Simulator(seed=1)))


def test_frames_of_stationary_car_differ_only_by_noise(simulator):
    first, second = simulator.reset(), simulator.step(0, 0)
    assert 1 < np.std(first.frame.astype(int) - second.frame) < 3
    assert (second.speed_mps, second.distance_m, second.cte_m) == pytest.approx((0, 0, 0))


def test_a_crashed_car_stays_until_reset(simulator):
    simulator.place(1, 0.4, -0.8, 1.5)
    observations = [simulator.step(0, 0.2) for _ in range(10)]
    assert not observations[0].crashed and observations[-2].crashed and observations[-1].cte_m > 0.65
    assert (observations[-1].x_m, observations[-1].speed_mps) == (observations[-2].x_m, 0)
    assert not simulator.reset().crashed


def test_distance_continues_across_start_and_decreases_in_reverse(simulator):
    simulator.place(-0.2, speed_mps=1)
    assert [simulator.step(0, 0.077) for _ in range(10)][-1].distance_m == pytest.approx(0.5, abs=0.02)
    simulator.place(0.2, speed_mps=-1)
    assert [simulator.step(0, -0.077) for _ in range(10)][-1].distance_m == pytest.approx(-0.5, abs=0.02)


@pytest.mark.parametrize("command", [(math.nan, 0.1), (0, math.inf)])
def test_non_finite_command_is_refused(simulator, command):
    with pytest.raises(ValueError, match="finite"):
        simulator.step(*command)


def test_commands_are_clamped_as_in_unity(simulator):
    simulator.place(1, speed_mps=1)
    clamped = simulator.step(1.5, -2)
    simulator.place(1, speed_mps=1)
    expected = simulator.step(1, -1)
    assert (clamped.heading_rad, clamped.speed_mps) == (expected.heading_rad, expected.speed_mps)


@pytest.mark.parametrize("offset_m", [-0.2, 0, 0.2])
def test_the_centerline_is_drawn_where_the_camera_geometry_puts_it(simulator, offset_m):
    row = simulator.place(1, offset_m).frame[90].astype(int)
    yellow = np.flatnonzero(row[:, 0] - row[:, 2] > 100)
    assert yellow.mean() == pytest.approx(79.5 - 60 * offset_m / camera_model.estimate_ground_depth_m()[90, 80], abs=1)


def test_depth_has_the_floor_the_barrier_and_the_sky():
    simulator = Simulator(look=Theme(trees=0, buildings=0))
    ahead, facing_barrier = simulator.place(1), simulator.place(1, heading_rad=math.pi / 2)
    assert ahead.depth_m[100] == pytest.approx(camera_model.estimate_ground_depth_m()[100])
    assert (ahead.depth_m[:30] > 0.99 * camera_model.FAR_M).all()
    assert camera_model.estimate_ground_depth_m()[45, 0] < 0.5 * camera_model.FAR_M
    assert facing_barrier.depth_m[59:61, 80].mean() == pytest.approx((0.75 - 0.069) / math.cos(math.radians(15)), 0.02)
    assert facing_barrier.frame[50:58].mean() < 70


def test_flow_warps_next_frame_onto_previous(simulator):
    before, after = simulator.place(10, speed_mps=1.5), simulator.step(0.8, 0.1)
    source = compute_flow_px(before, after) + np.indices((120, 160), np.float32)[::-1].transpose(1, 2, 0)
    warped = cv2.remap(after.frame, source, None, cv2.INTER_LINEAR)
    inside = np.s_[10:90, 30:130]
    assert (
        cv2.absdiff(warped, before.frame)[inside].mean() < 0.4 * cv2.absdiff(after.frame, before.frame)[inside].mean()
    )


@pytest.mark.parametrize("look", [*THEMES, *range(10)])
def test_every_theme_is_well_exposed_and_shows_lateral_offset(look):
    simulator = Simulator("oval", look=look if look in THEMES else random_look(np.random.default_rng(look)))
    left, right = (simulator.place(1, offset_m).frame for offset_m in (-0.4, 0.4))
    assert 45 < left.mean() < 210
    assert (cv2.absdiff(left, right)[50:].max(axis=2) > 30).mean() > 0.03


@pytest.mark.parametrize(
    "points", [[(0, 0), (2, 0), (4, 0)], [(0, 0), (5, 5), (5, 0), (0, 5)], [(0, 0), (1.3, 0), (0, 1)]]
)
def test_degenerate_tracks_render_from_any_pose(points):
    simulator = Simulator(Track(points), look="carpet")
    for offset_m in (0, 0.75, 500):
        observation = simulator.place(1, offset_m, 1)
        assert observation.frame.std() > 3 and np.isfinite(observation.depth_m).all()


def test_frame_without_panels_has_ground_depth():
    observation = Simulator("oval", look=Theme(trees=0, buildings=0)).place(1, 5, -math.pi / 2)
    assert observation.depth_m == pytest.approx(camera_model.estimate_ground_depth_m()) and observation.frame.std() > 3


def test_depth_is_independent_of_when_it_is_requested(simulator):
    deferred = simulator.place(9)
    simulator.place(20)
    assert np.array_equal(deferred.depth_m, simulator.place(9).depth_m)


def test_simulators_that_share_a_world_move_independently():
    first, second = Simulator("oval"), Simulator("oval")
    expected = second.reset().frame
    first.place(5).frame[:] = 0
    second.reset().frame[:] = 0
    assert np.array_equal(second.reset().frame, expected) and first.s_m == pytest.approx(5)


def test_throttle_of_012_stalls_on_a_grade_of_4_percent():
    x_m = np.arange(0, 10, 0.25)
    for grade, expected_sign in ((0.035, 1), (0.04, -1)):
        simulator = Simulator(Track(np.column_stack([x_m, 0 * x_m]), heights_m=grade * x_m))
        simulator.place(5)
        assert np.sign([simulator.step(0, 0.12) for _ in range(5)][-1].speed_mps) == expected_sign
