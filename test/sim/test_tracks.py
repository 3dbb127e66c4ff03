import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from repair_racing.core.centerline import Centerline
from repair_racing.core.errors import UserError
from repair_racing.sim import TRACKS, Track, load_track, random_track

CIRCUIT = load_track("circuit")
SQUARE = "x_m,y_m\n0,0\n6,0\n6,6\n0,6\n"


@given(st.floats(-200, 200), st.floats(-0.3, 0.3), st.none() | st.floats(0, 70))
def test_locate_point_inverts_get_pose_for_any_hint(s_m, offset_m, hint_m):
    position = CIRCUIT.locate_point(*CIRCUIT.get_pose(s_m, offset_m)[:2], hint_m)
    assert abs(CIRCUIT.compute_progress_m(s_m, position.s_m)) < 0.04
    assert position.cte_m == pytest.approx(offset_m, abs=0.003)


@given(st.floats(0, 1), st.floats(-0.3, 0.3), st.none() | st.floats(0, 20))
def test_open_road_is_not_joined_into_a_loop(fraction, offset_m, hint_m):
    angle_rad = np.linspace(0, 1.5 * math.pi, 100)
    road = Centerline(4 * np.column_stack([np.cos(angle_rad), np.sin(angle_rad)]))
    assert not road.closed and road.length_m == pytest.approx(6 * math.pi, abs=0.01)
    s_m = fraction * road.length_m
    assert road.locate_point(*road.get_pose(s_m, offset_m)[:2], hint_m) == pytest.approx((s_m, offset_m), abs=0.02)
    assert road.compute_progress_m(0, s_m) == s_m and road.curvature.max() < 0.35


def test_open_road_extends_straight_beyond_its_ends():
    road = Centerline([(x_m, 1) for x_m in range(11)])
    assert road.get_pose(-2) == pytest.approx((-2, 1, 0)) and road.get_pose(12.5) == pytest.approx((12.5, 1, 0))
    assert road.locate_point(12, 0.8) == pytest.approx((10, 0.2))


def test_right_of_the_line_is_positive():
    assert Track([(0, 0), (6, 0), (6, 6), (0, 6)]).locate_point(3, -0.2) == pytest.approx((3, 0.2))


def test_a_crossing_keeps_the_car_on_its_current_section():
    angle = np.linspace(0, math.tau, 300, endpoint=False)
    figure_eight = Track(np.column_stack([6 * np.sin(angle), 3 * np.sin(2 * angle)]))
    half_m = figure_eight.length_m / 2
    assert figure_eight.locate_point(*figure_eight.get_pose(half_m, 0.2)[:2], half_m - 0.1) == pytest.approx(
        (half_m, 0.2), abs=0.01
    )


def test_the_default_track_is_as_demanding_as_mini_monaco(shared_data):
    monaco = load_track(shared_data / "tracks" / "mini_monaco.csv")
    assert (monaco.length_m, monaco.width_m) == pytest.approx((68.89, 1.25), abs=0.02)
    assert CIRCUIT.length_m == pytest.approx(monaco.length_m, rel=0.05)
    assert CIRCUIT.curvature.max() >= monaco.curvature.max() and CIRCUIT.curvature.min() <= monaco.curvature.min()


def test_random_tracks_have_tight_curves_in_both_directions_and_no_self_contact():
    tracks = [random_track(np.random.default_rng(seed)) for seed in range(12)]
    assert min(track.curvature.min() for track in tracks) < -1 / 0.6 < 1 / 0.6 < max(t.curvature.max() for t in tracks)
    assert {round(track.curvature.mean() * track.length_m / math.tau) for track in tracks} == {-1, 1}
    for track in tracks:
        points = track.path[::5]
        separation_m = np.abs(np.subtract.outer(*[np.arange(len(points)) * 5 * track.step_m] * 2))
        is_other_section = np.minimum(separation_m, track.length_m - separation_m) > 4
        assert np.abs(np.subtract.outer(points, points))[is_other_section].min() > 2 * track.fence_m


@pytest.mark.parametrize(
    "text",
    [
        SQUARE,
        "\ufeff" + SQUARE.replace("\n", "\r\n"),
        "0,0\n6,0\n6,0\n\n6,6\n0,6\n0,0",
        '"s","Y","X"\n0, 0, 0\n1, 0, 6\n2, 6, 6\n3, 6, 0\n,,\n',
        "# x_m, y_m, w_tr_right_m, w_tr_left_m\n0,0,1,1\n6,0,1,1\n6,6,1,1\n0,6,1,1\n",
        "My track;\n\nX (m);Y (m)\n\u22120,0;0\n6,0;0\n6;6,0\n0;6\n",
        "0\t0\n6\t0\n6\t6\n0\t6\n",
        "# the x and y of a square\n0.0e+00  0\n6 0\n6 6\n0 6\n",
        "s,x,y\n0,0,0\n#N/A,6,0\n2,6,6\n3,0,6\n",
    ],
)
def test_csv_dialects_give_the_same_track(tmp_path, text):
    (tmp_path / "t.csv").write_bytes(text.encode())
    assert load_track(tmp_path / "t.csv").points == pytest.approx(Track([(0, 0), (6, 0), (6, 6), (0, 6)]).points)


def test_a_comment_sets_the_width(tmp_path):
    (tmp_path / "t.csv").write_text("# mine, width_m=0.9, by tape\n" + SQUARE)
    assert load_track(tmp_path / "t.csv").width_m == 0.9


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "three or more"),
        (b"x_cm,y_cm\n0,0\n", "line 1.*meters"),
        (SQUARE.encode() + b"#REF!,1\n", "line 6"),
        (b"".join(b"%d,%d\n" % (x, x > 9) for x in range(20)), "whole lap"),
        pytest.param(b"0,0\n90,0\n90,90\n" * 6, "longer than 1500 m", id="long lap"),
        pytest.param(b"0,0\n" * 100_001, "100,000 lines", id="many lines"),
        (b"x,y\n0,5,1,5\n", "line 2"),
        (b"0,1,2\n", "header"),
        (SQUARE.encode() + b"nan,1\n", "line 6.*finite"),
        (SQUARE.replace("6", "600").encode(), "spans 600 m"),
        (b"# width_m=40\n" + SQUARE.encode(), "width_m=40"),
        (SQUARE.encode("utf-16"), "UTF-8"),
    ],
)
def test_invalid_file_is_refused_with_its_cause(tmp_path, content, cause):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(UserError, match=rf"t\.csv.*{cause}"):
        load_track(tmp_path / "t.csv")


def test_an_unknown_name_lists_the_tracks():
    with pytest.raises(UserError, match=", ".join(TRACKS)):
        load_track("monza")
