import shutil
import subprocess
import sys

import cv2
import numpy as np
import pytest

from repair_racing import Pipeline
from repair_racing.core.errors import UserError
from repair_racing.corruptions import PAPER_CORRUPTIONS, corrupt
from repair_racing.inference.model import SHIPPED_MODELS_DIRECTORY
from repair_racing.sim import Simulator
from support.camera_streams import MAX_STOP_FRAMES, ONSET, inject_fault, inject_loop, render_moving_frames
from support.toy_models import write_gain_repairer


@pytest.fixture(scope="module")
def frames():
    simulator = Simulator(seed=3)
    return [simulator.place(s_m).frame for s_m in range(0, 60, 10)]


def compute_error(image, clean):
    return cv2.absdiff(image, clean).mean()


def test_clean_frames_pass_through_unrepaired(frames):
    pipeline = Pipeline()
    for frame in frames:
        step = pipeline.step(frame)
        assert not step.corrupted and not step.repaired
        assert np.array_equal(step.image, frame)
        assert step.throttle > 0


@pytest.mark.parametrize("repair", ["cyclegan", "pix2pix", "ensemble"])
def test_repair_brings_the_papers_corruptions_closer_to_clean(frames, repair):
    pipeline, rng = Pipeline(repair), np.random.default_rng(0)
    for name in PAPER_CORRUPTIONS:
        pipeline.reset()
        corrupted = [corrupt(name, frame, rng) for frame in frames]
        steps = [pipeline.step(frame) for frame in corrupted]
        assert all(step.corrupted for step in steps), name
        assert sum(map(compute_error, (step.image for step in steps), frames)) < sum(
            map(compute_error, corrupted, frames)
        ), name


def test_output_of_a_third_party_repairer_is_unchanged(frames, tmp_path):
    blurred = corrupt("defocus", frames[0] // 2, np.random.default_rng(0))
    step = Pipeline(write_gain_repairer(tmp_path / "double.onnx", 2.0)).step(blurred)
    assert np.array_equal(step.image, cv2.add(blurred, blurred))


def test_no_repair_still_detects(frames):
    dark = corrupt("dark", frames[0], np.random.default_rng(0))
    step = Pipeline("none").step(dark)
    assert step.corrupted and step.probabilities["dark"] > 0.5
    assert np.array_equal(step.image, dark)
    assert step.blindness_map.shape == (120, 160) and step.blindness_map.dtype == np.float32


@pytest.mark.parametrize("repair", ["cyclegan", "lucy_richardson", "variational_bayes"])
def test_without_the_gate_every_frame_is_repaired(frames, repair):
    step = Pipeline(repair, gate=False).step(frames[0])
    assert step.repaired and not step.corrupted
    assert not np.array_equal(step.image, frames[0])


def test_reset_clears_the_stream_state(frames):
    pipeline = Pipeline()
    first = pipeline.step(frames[0])
    pipeline.step(corrupt("dark", frames[1], np.random.default_rng(0)))
    pipeline.reset()
    repeated = pipeline.step(frames[0])
    assert (repeated.corrupted, repeated.steering, repeated.throttle) == (False, first.steering, first.throttle)


def test_reference_gives_a_distance_and_survives_reset():
    moving_frames = render_moving_frames()
    assert Pipeline().step(moving_frames[0]).reference_distance is None
    pipeline = Pipeline(reference=moving_frames[::2])
    pipeline.reset()
    assert (
        pipeline.step(moving_frames[41]).reference_distance
        < 1
        < pipeline.step(moving_frames[42] // 3).reference_distance
    )


@pytest.mark.parametrize("safety_stop", [True, False])
def test_camera_faults_stop_the_car_unless_the_safety_stop_is_off(safety_stop):
    pipeline, clip = Pipeline(safety_stop=safety_stop), render_moving_frames()[:40]
    for stream in (inject_loop(clip, 3, 27), inject_fault("frozen_noise_3", clip), inject_fault("tape", clip)):
        pipeline.reset()
        stopped = [pipeline.step(frame).stop_reason != "" for frame in stream]
        assert not any(stopped[:ONSET])
        assert set(stopped[ONSET + MAX_STOP_FRAMES - 1 :]) == {safety_stop}


def test_other_sizes_gray_and_alpha_are_accepted(frames):
    pipeline, frame = Pipeline(), frames[1]
    expected = pipeline.step(frame).steering
    large = cv2.resize(frame, (640, 480), interpolation=cv2.INTER_NEAREST)
    for image in (large, cv2.cvtColor(frame, cv2.COLOR_RGB2RGBA), np.asfortranarray(frame)):
        assert pipeline.step(image).steering == expected
    assert pipeline.step(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)).image.shape == (120, 160, 3)


@pytest.mark.parametrize(
    "invalid",
    [
        None,
        [[1]],
        np.zeros((120, 160, 3)),
        *(np.zeros(s, np.uint8) for s in [(0, 0, 3), (9,), (9, 9, 2), (1, 9, 9, 3)]),
    ],
)
def test_invalid_frame_is_rejected(invalid):
    with pytest.raises((TypeError, ValueError), match="a frame is"):
        Pipeline().step(invalid)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"repair": "gan"}, "choose from cyclegan, pix2pix, none"),
        ({"controller": "fast"}, "choose from plain, robust"),
        ({"repair": "gone.onnx"}, "gone.onnx does not exist"),
        ({"repair": "plain"}, "plain.onnx is a controller, not a repairer"),
        ({"controller": SHIPPED_MODELS_DIRECTORY / "detector.onnx"}, "detector.onnx is a detector, not a controller"),
        ({"models": "nowhere"}, "no .onnx file in nowhere"),
    ],
)
def test_invalid_model_is_rejected_by_name(options, message):
    with pytest.raises(UserError, match=message):
        Pipeline(**options)


def test_truncated_model_in_the_models_directory_is_rejected(tmp_path):
    (tmp_path / "cyclegan.onnx").write_bytes((SHIPPED_MODELS_DIRECTORY / "cyclegan.onnx").read_bytes()[:5000])
    with pytest.raises(UserError, match=r"cyclegan\.onnx is not a valid ONNX model"):
        Pipeline(models=tmp_path)


def test_models_directory_overrides_shipped_files_individually(tmp_path, frames):
    shutil.copy(SHIPPED_MODELS_DIRECTORY / "robust.onnx", tmp_path / "plain.onnx")
    steering = Pipeline(models=tmp_path).step(frames[2]).steering
    assert steering == Pipeline(controller="robust").step(frames[2]).steering
    assert steering != Pipeline().step(frames[2]).steering


def test_pipeline_imports_neither_torch_nor_ros():
    script = "import sys, repair_racing as r; r.Pipeline(); assert not {'torch', 'rclpy', 'onnx'} & {*sys.modules}"
    subprocess.run([sys.executable, "-c", script], check=True)
