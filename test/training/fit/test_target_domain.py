import cv2
import numpy as np
import pytest

from repair_racing.control import Controller
from repair_racing.core.errors import UserError
from repair_racing.inference import Runtime
from repair_racing.training.data.frame_sets import Clip, FrameSet
from repair_racing.training.fit.motion import estimate_steering
from repair_racing.training.fit.target_domain import TargetDomain
from support import toy_models

LAG = 3


def generate_drive(seed, speed_px, count=260):
    """A camera that pans over a wall, turning right LAG frames after the steering does."""
    rng = np.random.default_rng(seed)
    wall = cv2.resize(rng.integers(30, 220, (15, 500, 3), np.uint8), (4000, 120), interpolation=cv2.INTER_CUBIC)
    steering = rng.uniform(-1, 1, count // 10).repeat(10)
    lefts = (2000 + speed_px * np.roll(steering, LAG).cumsum()).astype(int)
    commands = np.stack([steering, np.full(count, 0.5)], 1).astype(np.float32)
    return Clip("drive", np.stack([wall[:, left : left + 160] for left in lefts]), commands)


@pytest.fixture(scope="module")
def source_clip():
    return generate_drive(0, 8)


@pytest.fixture
def pilot(tmp_path):
    return Controller(toy_models.write_brightness_controller(tmp_path / "pilot.onnx"), None, Runtime())


def test_steering_is_read_from_motion_at_another_speed(source_clip):
    target_clip = generate_drive(1, 4)
    _, estimated = estimate_steering(source_clip.frames, source_clip.commands[:, 0], [target_clip.frames])
    assert np.abs(estimated - target_clip.commands[:, 0]).mean() < 0.15


@pytest.mark.parametrize("order", [np.random.default_rng(0).permutation(260), np.zeros(260, int), np.arange(50)])
def test_unordered_stationary_or_short_clips_show_no_steering(source_clip, order):
    assert estimate_steering(source_clip.frames, source_clip.commands[:, 0], [source_clip.frames[order]]) is None


def test_target_labels_are_used_in_the_report_only(source_clip, pilot):
    clip = generate_drive(1, 4)
    true, false = (
        TargetDomain([Clip("venue", clip.frames, sign * clip.commands)], FrameSet([source_clip]), pilot, True)
        for sign in (1, -1)
    )
    (true_sample, true_labels, _), (false_sample, false_labels, _) = (
        domain.sample_part(lambda clip: clip, 20) for domain in (true, false)
    )
    np.testing.assert_array_equal(true_labels, -false_labels)
    np.testing.assert_array_equal(true.frames.clips[0].commands, false.frames.clips[0].commands)
    np.testing.assert_array_equal(true_sample.commands, false_sample.commands)


def test_color_transform_undoes_a_change_of_light(source_clip, pilot):
    dim = Clip("dim", (source_clip.frames[:40] * [0.6, 0.4, 0.3]).astype(np.uint8), source_clip.commands[:40])
    target_domain = TargetDomain([dim], FrameSet([source_clip[:40]]), pilot, False)
    assert cv2.absdiff(target_domain.convert_to_source(dim.frames[0]), source_clip.frames[0]).mean() < 4
    assert cv2.absdiff(target_domain.convert_to_target(source_clip.frames[0]), dim.frames[0]).mean() < 4


def test_featureless_target_domain_is_rejected(source_clip, pilot):
    black_clip = Clip("black", np.zeros_like(source_clip.frames[:30]), source_clip.commands[:30])
    with pytest.raises(UserError, match="featureless"):
        TargetDomain([black_clip], FrameSet([source_clip]), pilot, True)
