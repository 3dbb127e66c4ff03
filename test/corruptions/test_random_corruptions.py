import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from repair_racing.core.camera_model import estimate_ground_depth_m
from repair_racing.corruptions.random_corruptions import RANDOM_CORRUPTIONS, jitter_color
from repair_racing.sim import Simulator

FRAME = Simulator().reset().frame


@given(st.integers(0, 2**32), st.sampled_from(list(RANDOM_CORRUPTIONS)))
def test_corruption_is_seeded_visible_and_does_not_modify_its_input(seed, name):
    frame = FRAME.copy()
    first, second = (
        RANDOM_CORRUPTIONS[name][0](frame, np.random.default_rng(seed), estimate_ground_depth_m()) for _ in range(2)
    )
    assert first.shape == frame.shape and first.dtype == np.uint8
    assert np.array_equal(first, second) and not np.array_equal(first, frame)
    assert np.array_equal(frame, FRAME)


@given(st.integers(0, 2**32))
def test_color_jitter_keeps_the_mean_level(seed):
    assert 0.7 < jitter_color(FRAME, np.random.default_rng(seed)).mean() / FRAME.mean() < 1.35
