import cv2
import numpy as np
import pytest

from repair_racing.core.errors import UserError
from repair_racing.inference import Runtime
from repair_racing.perception import DetectionResult, RepairStage
from repair_racing.perception.reference import create_reference
from support.camera_streams import render_moving_frames
from support.toy_models import write_gain_repairer

CLEAR, FLAGGED = DetectionResult(False, {}), DetectionResult(True, {})


def create_stage(name, reference=None):
    return RepairStage(name, None, Runtime(), reference=reference)


@pytest.mark.parametrize("gain", [0.0, 1 / 255, 255.0])
def test_wrongly_scaled_model_is_rejected(gain, tmp_path):
    with pytest.raises(UserError, match=r"repair '.*gain\.onnx' returned a (flat|saturated) image"):
        create_stage(write_gain_repairer(tmp_path / "gain.onnx", gain))


@pytest.mark.parametrize(
    ("repairer", "message"),
    [
        (lambda frame: render_moving_frames()[0], "the same image for different frames"),
        (lambda frame: np.full_like(frame, (200, 30, 90)), "a flat image"),
        (lambda frame: 255 * (frame > 100).astype(np.uint8), "a saturated image"),
        (lambda frame: np.random.default_rng(0).integers(256, size=frame.shape, dtype=np.uint8), "noise"),
    ],
)
def test_broken_repairer_is_rejected_at_start_up_and_reported_later(repairer, message):
    with pytest.raises(UserError, match=message):
        create_stage(repairer)
    functions = [lambda frame: frame]
    stage = create_stage(lambda frame: functions[-1](frame))
    functions.append(repairer)
    for frame in render_moving_frames()[:40:4]:
        image, detection = stage.step(frame, FLAGGED)
    assert message in detection.repair_error
    assert image is frame and not detection.repaired


def test_very_dark_and_frozen_frames_are_not_repair_errors():
    stage, frame = create_stage(lambda frame: frame), render_moving_frames()[0]
    assert all(stage.step(image, FLAGGED)[1].repaired for image in [frame // 40] * 5)


def test_classical_method_may_amplify_noise():
    noisy = np.random.default_rng(0).integers(100, 140, (120, 160, 3), np.uint8)
    stage = create_stage("histogram_match", create_reference(render_moving_frames()))
    assert stage.step(noisy, FLAGGED)[1].repaired


def test_clahe_raises_contrast():
    faded = render_moving_frames()[0] // 4 + 100
    assert create_stage("clahe").step(faded, FLAGGED)[0].std() > 1.5 * faded.std()


def test_histogram_match_inverts_a_tone_curve_and_restarts_after_a_clean_frame():
    frames = render_moving_frames()
    stage = create_stage("histogram_match", create_reference(frames))
    for transform in (lambda frame: cv2.multiply(frame, (0.5, 0.3, 0.2, 0)), lambda frame: frame // 2 + 120):
        for frame in frames[::26]:
            repaired, _ = stage.step(transform(frame), FLAGGED)
        assert cv2.absdiff(repaired, frame).mean() < 0.1 * cv2.absdiff(transform(frame), frame).mean()
        assert stage.step(frame, CLEAR)[0] is frame


def test_histogram_match_requires_a_reference():
    with pytest.raises(UserError, match="repair='histogram_match' requires a reference"):
        create_stage("histogram_match")
