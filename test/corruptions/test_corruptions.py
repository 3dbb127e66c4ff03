import importlib
from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from repair_racing.core.errors import UserError
from repair_racing.core.frames import SHAPE
from repair_racing.corruptions import CORRUPTIONS, CYCLE, Weather, blindness, corrupt
from repair_racing.sim import Simulator, compute_flow_px


@pytest.fixture(scope="module")
def observation():
    return Simulator().place(3.0)


def create_rng(seed=0):
    return np.random.default_rng(seed)


def create_gray_frame(level):
    return np.full(SHAPE, level, np.uint8)


@pytest.mark.parametrize("name", CORRUPTIONS)
@pytest.mark.parametrize("severity", [0.01, 1, 3])
def test_corruption_is_seeded_and_does_not_modify_its_input(observation, name, severity):
    frame = observation.frame.copy()
    frame.flags.writeable = False
    first, second = (corrupt(name, frame, create_rng(), severity, observation.depth_m) for _ in range(2))
    assert (first.shape, first.dtype) == (SHAPE, np.uint8)
    assert np.array_equal(first, second)
    assert corrupt(name, frame, create_rng(), 0) is frame


@pytest.mark.parametrize("name", [name for name in CORRUPTIONS if name != "covered"])
def test_difference_grows_with_severity(observation, name):
    damage = [
        cv2.absdiff(corrupt(name, observation.frame, create_rng(), severity), observation.frame).mean()
        for severity in (0.5, 1, 3)
    ]
    assert 0 < damage[0] < damage[1] < damage[2]


@pytest.mark.parametrize(
    ("name", "before", "after"), [("dark", 203, 50), ("snow", 41, 102), ("snow", 139, 255), ("snow", 140, 140)]
)
def test_lightness_follows_the_recipes(name, before, after):
    assert np.array_equal(corrupt(name, create_gray_frame(before), create_rng()), create_gray_frame(after))


def test_salt_and_pepper_changes_14_percent_but_not_the_last_row_and_column():
    changed = corrupt("salt_pepper", create_gray_frame(99), create_rng())[..., 0] != 99
    assert changed.mean() == pytest.approx(0.139, abs=0.005)
    assert not changed[-1].any()
    assert not changed[:, -1].any()


def test_rain_dims_to_70_percent_between_its_streaks():
    rainy = corrupt("rain", create_gray_frame(101), create_rng())
    assert np.median(rainy) == 70
    assert 90 < rainy.max() <= 140


def test_fog_equals_blending_the_discs_one_by_one(observation):
    expected = observation.frame.astype(np.float32)
    for row, column in create_rng().integers((94, 134), size=(50, 2)).tolist():
        overlay = cv2.circle(expected.copy(), (column + 13, row + 13), 13, (255, 255, 255), -1)
        expected = cv2.addWeighted(overlay, 0.04, expected, 0.96, 0)
    assert np.abs(corrupt("fog", observation.frame, create_rng()) - cv2.blur(expected, (2, 2))).max() < 1.5


def test_haze_is_atmospheric_scattering_towards_the_airlight():
    frame = create_gray_frame(40)
    frame[:30] = 200
    hazy, amount = blindness.add_haze(frame, np.full(SHAPE[:2], 2, np.float32), np.log(2) / 2)
    assert np.allclose(amount, 0.5)
    assert (hazy[0, 0, 0], hazy[-1, 0, 0]) == (200, 120)


def test_a_blurred_background_does_not_bleed_over_a_sharp_object():
    frame, depth_m = create_rng().integers(256, size=SHAPE, dtype=np.uint8), np.full(SHAPE[:2], 1e3, np.float32)
    depth_m[40:80, 50:110] = 0.5
    defocused, amount = blindness.add_defocus(frame, depth_m, 0.5, 4)
    assert np.array_equal(defocused[40:80, 50:110], frame[40:80, 50:110])
    assert defocused[:30].std() < frame.std() / 5
    assert (amount[60, 80], amount[0, 0]) == pytest.approx((0, 8 / blindness.FULL_SCALE_PX), abs=1e-3)


def test_defocus_leaves_no_seams_between_layers(observation):
    assert np.abs(corrupt("defocus", create_gray_frame(150), create_rng(), 3, observation.depth_m) - 150.0).max() <= 4


def test_motion_is_the_mean_of_five_sub_frames():
    frame = create_gray_frame(0)
    frame[:, 80] = 250
    blurred, amount = blindness.add_motion(frame, np.tile(np.float32([8, 0]), (*SHAPE[:2], 1)))
    assert blurred[60, 75:86, 0].tolist() == [0, 50, 0, 50, 0, 50, 0, 50, 0, 50, 0]
    assert np.allclose(amount, 8 / blindness.FULL_SCALE_PX)


@given(st.floats(-0.01, 0.01), st.floats(0, 0.003))
def test_synthetic_flow_agrees_with_the_simulators_exact_flow(observation, turn_rad, travel_m):
    heading_rad = observation.heading_rad - turn_rad
    ahead_m = observation.renderer.camera.ahead_m
    moved = (travel_m + ahead_m) * np.exp(1j * observation.heading_rad) - ahead_m * np.exp(1j * heading_rad)
    after = replace(
        observation, x_m=observation.x_m + moved.real, y_m=observation.y_m + moved.imag, heading_rad=heading_rad
    )
    assert (
        np.abs(
            blindness.compute_ego_flow(observation.depth_m, travel_m, turn_rad) - compute_flow_px(observation, after)
        ).max()
        < 0.1
    )


def test_cycle_starts_clean_and_shows_all_eight_within_a_minute(observation):
    weather = Weather("cycle")
    names = [weather.get_name_at(index) for index in range(1200)]
    segments = [name for name, before in zip(names, [None, *names], strict=False) if name != before]
    assert segments[:16] == [name for corruption in CYCLE for name in ("none", corruption)]
    assert weather.apply(observation.frame, 0) is observation.frame


def test_weather_depends_on_seed_and_index_only(observation):
    first, repeated, next_index, other_seed = (
        Weather("rain", seed=seed).apply(observation.frame, index) for seed, index in ((1, 5), (1, 5), (1, 6), (2, 5))
    )
    assert np.array_equal(first, repeated)
    assert not np.array_equal(repeated, next_index)
    assert not np.array_equal(repeated, other_seed)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("sleet",), "choose from none, dark"),
        (("no_such_module:flicker",), "cannot load 'no_such_module:flicker'"),
        (("fog", 4), "0 to 3"),
        (("fog", float("nan")), "0 to 3"),
        (("fog", 1, -1), "seed"),
    ],
)
def test_invalid_weather_is_refused(arguments, message):
    with pytest.raises(UserError, match=message):
        Weather(*arguments)


PLUGINS = """
import numpy as np

def flicker(frame, rng, severity):
    frame //= 2
    return frame + np.uint8(rng.integers(50) * severity)

class Delay:
    previous = None

    def __call__(self, frame, rng, severity):
        output, self.previous = frame if self.previous is None else self.previous, frame
        return output

    def reset(self):
        self.previous = None
"""


@pytest.fixture
def plugin_module(tmp_path, monkeypatch):
    (tmp_path / "user_corruptions.py").write_text(PLUGINS)
    monkeypatch.syspath_prepend(tmp_path)
    return importlib.import_module("user_corruptions")


def test_callable_by_name_or_object_gets_seeded_rng_and_severity(plugin_module):
    frame = create_gray_frame(100)
    expected = create_gray_frame(50 + 2 * np.random.default_rng([3, 7]).integers(50))
    for corruption in ("user_corruptions:flicker", plugin_module.flicker):
        assert np.array_equal(Weather(corruption, 2, 3).apply(frame, 7), expected)
        assert np.array_equal(corrupt(corruption, frame, np.random.default_rng([3, 7]), 2), expected)
        assert Weather(corruption).get_name_at(0).endswith("flicker")
    assert (frame == 100).all()


def test_each_weather_keeps_its_own_plugin_state_until_reset(plugin_module):
    weather, other = Weather("user_corruptions:Delay"), Weather("user_corruptions:Delay")
    assert [weather.apply(create_gray_frame(level), level).max() for level in (1, 2, 3)] == [1, 1, 2]
    weather.reset()
    assert [instance.apply(create_gray_frame(9), 0).max() for instance in (weather, other)] == [9, 9]


def test_callable_receives_depth_if_it_names_the_parameter(observation):
    weather = Weather(lambda frame, rng, severity, depth_m: frame * (depth_m < 1)[..., None])
    assert weather.needs_depth(0)
    visible = weather.apply(create_gray_frame(1), 0, observation.depth_m)[..., 0]
    assert np.array_equal(visible, observation.depth_m < 1)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda frame, rng, severity: 1 / 0, "raised ZeroDivisionError"),
        (lambda frame, rng, severity: frame / 2, "returned a float64 array"),
        (lambda frame, rng, severity: None, "returned None"),
    ],
)
def test_failing_callable_raises_user_error(function, message):
    with pytest.raises(UserError, match=f"corruption '<lambda>' {message}"):
        Weather(function).apply(create_gray_frame(0), 0)
