import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from repair_racing.corruptions.camera_pipeline import STAGES, CameraPipeline, record_frame, sample_stages
from repair_racing.sim import Simulator

FRAME = Simulator().reset().frame


def create_pipeline(name, seed, static=False):
    return CameraPipeline([STAGES[name][0]], np.random.default_rng(seed), static)


@pytest.mark.parametrize("name", STAGES)
def test_stage_usually_changes_the_frame(name):
    errors = [np.abs(create_pipeline(name, seed)(FRAME) - FRAME.astype(int)).mean() for seed in range(12)]
    assert np.median(errors) > 1


@settings(max_examples=60, deadline=None)
@given(st.integers(0, 2**32))
def test_pipeline_is_seeded_and_does_not_modify_its_input(seed):
    frame, rngs = FRAME.copy(), [np.random.default_rng(seed) for _ in range(2)]
    first, second = (CameraPipeline([*sample_stages(rng), record_frame], rng)(frame) for rng in rngs)
    assert first.shape == frame.shape and first.dtype == np.uint8
    assert np.array_equal(first, second) and np.array_equal(frame, FRAME)


@pytest.mark.parametrize(
    ("name", "static", "expected_equal"),
    [("exposure", False, True), ("shadows", True, True), ("shadows", False, False), ("noise", True, False)],
)
def test_parameters_are_constant_and_patterns_vary_over_a_stream(name, static, expected_equal):
    pipeline = create_pipeline(name, 0, static)
    assert np.array_equal(pipeline(FRAME), pipeline(FRAME)) == expected_equal
