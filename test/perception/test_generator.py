"""The shipped generators on streams of simulator frames."""

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest

from repair_racing.corruptions import corrupt
from repair_racing.inference import Runtime, find_model
from repair_racing.perception.generator import MAX_HISTORY, ChangeDetector, Generator
from repair_racing.perception.reference import create_reference
from support.camera_streams import render_moving_frames


@pytest.fixture(scope="module")
def frames():
    """A dim, warm venue."""
    return (np.stack(render_moving_frames(100)) * [0.8, 0.65, 0.45]).astype(np.uint8)


def create_generator(reference_frames=None, name="cyclegan"):
    reference = None if reference_frames is None else create_reference(reference_frames, "test")
    return Generator(find_model(name), Runtime(provider="cpu"), reference)


def scale_channels(frames, gains):
    return (frames * np.array(gains)).clip(0, 255).astype(np.uint8)


def compute_error(actual, expected):
    return np.abs(np.asarray(actual, float) - expected).mean()


@pytest.mark.parametrize("name", ["cyclegan", "pix2pix"])
def test_reference_restores_the_colors_of_its_venue(frames, name):
    clean = frames[60:80]
    corrupted = scale_channels(clean, (0.4, 0.5, 0.7))
    with_reference, without_reference = (
        compute_error(list(map(create_generator(reference, name), corrupted)), clean)
        for reference in (frames[:60], None)
    )
    assert with_reference < 0.25 * compute_error(corrupted, clean) and with_reference < 0.6 * without_reference


def test_noise_is_removed_without_a_change_of_color_when_there_is_no_reference(frames):
    clean, rng = frames[60:70], np.random.default_rng(0)
    corrupted = [corrupt("noise", frame, rng) for frame in clean]
    repaired = np.stack(list(map(create_generator(), corrupted)))
    assert compute_error(repaired, clean) < 0.5 * compute_error(corrupted, clean)
    np.testing.assert_allclose(repaired.mean((0, 1, 2)), clean.mean((0, 1, 2)), atol=6)


def test_defocus_is_reduced(frames):
    clean = frames[60:70]
    corrupted = np.stack([cv2.GaussianBlur(frame, (0, 0), 2) for frame in clean])
    repaired = np.stack(list(map(create_generator(frames[:60]), corrupted)))
    errors = [
        np.diff(images[:, :, ::4] - clean[:, :, ::4].astype(float), axis=2).std() for images in (repaired, corrupted)
    ]
    assert errors[0] < 0.95 * errors[1]


@pytest.mark.parametrize("interruption", ["change", "observe", "reset"])
def test_history_is_dropped_at_once(frames, interruption):
    generator, first_frame = create_generator(frames[:60]), scale_channels(frames[70], 0.3)
    expected = generator(first_frame)
    generator.reset()
    for frame in scale_channels(frames[60:70], 1.5 if interruption == "change" else 0.32):
        generator(frame)
    if interruption == "observe":
        generator.observe(frames[70])
    elif interruption == "reset":
        generator.reset()
    assert compute_error(generator(first_frame), expected) < 0.01


def test_history_grows_on_a_steady_stream_and_follows_a_fade(frames):
    detector = ChangeDetector()
    assert [detector.count_history(frame) for frame in frames] == [min(index, MAX_HISTORY) for index in range(100)]
    counts = [detector.count_history(scale_channels(frames[-1], 0.95**index)) for index in range(30)]
    assert 0 < min(counts) < 10


@pytest.mark.parametrize("level", [0, 255])
def test_constant_frame_does_not_poison_the_stream(frames, level):
    generator = create_generator(frames[:60])
    generator(np.full_like(frames[0], level))
    assert compute_error(generator(frames[70]), frames[70]) < 8


@pytest.mark.parametrize("name", ["cyclegan", "pix2pix"])
def test_file_runs_on_the_image_alone_and_casts_at_its_boundary(frames, name):
    session = onnxruntime.InferenceSession(find_model(name))
    assert [port.name for port in session.get_inputs()] == ["image"]
    assert np.array_equal(session.run(None, {"image": frames[:1]})[0][0], create_generator(name=name)(frames[0]))
    nodes = onnx.load(find_model(name)).graph.node
    assert [node.op_type for node in nodes if "image" in node.input or "repaired" in node.output] == ["Cast", "Cast"]
