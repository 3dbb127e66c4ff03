"""The shipped detector, its gate and the stops that follow, through `Pipeline`."""

from itertools import pairwise

import cv2
import numpy as np
import onnx
import pytest

from repair_racing import Pipeline
from repair_racing.core.errors import UserError
from repair_racing.core.frames import SHAPE
from repair_racing.corruptions import CYCLE, PAPER_CORRUPTIONS, corrupt
from repair_racing.corruptions.domain_randomization import compress_jpeg
from repair_racing.corruptions.glitches import GLITCHES
from repair_racing.corruptions.no_road import NO_ROAD_FAULTS
from repair_racing.inference import Runtime
from repair_racing.perception import DetectionStage, GateConfig
from repair_racing.perception.detector import DetectorOutput
from repair_racing.sim import THEMES, Simulator
from repair_racing.sources import open_recording
from support.camera_streams import add_noise, render_moving_frames

RNG = np.random.default_rng(0)
ROWS, COLUMNS = np.indices(SHAPE[:2])
VIGNETTE = np.exp(-((ROWS - 50) ** 2 + (COLUMNS - 90) ** 2) / 6000)[..., None]


def expose_sensor(light, noise):
    return np.clip(light + RNG.normal(0, noise, SHAPE), 0, 255).astype(np.uint8)


BLIND_FRAMES = {
    "black": lambda: expose_sensor(0, 0),
    "white": lambda: expose_sensor(255, 0),
    "green": lambda: expose_sensor(np.array([30, 160, 60]), 2),
    "cap": lambda: compress_jpeg(expose_sensor(9, 5), 75),
    "finger": lambda: expose_sensor(VIGNETTE * (170, 35, 25), 3),
    "leak": lambda: compress_jpeg(expose_sensor(VIGNETTE * 30, 2), 75),
    "denoised cap": lambda: compress_jpeg(
        expose_sensor(20 + cv2.GaussianBlur(RNG.normal(0, 55, SHAPE), (0, 0), 2), 0), 75
    ),
    "banded cap": lambda: expose_sensor(16 + RNG.normal(0, 5, (SHAPE[0], 1, 1)), 3),
    "fisheye glare": lambda: compress_jpeg(
        expose_sensor(250 * (np.hypot(ROWS / 60 - 1, COLUMNS / 80 - 1) < 1.1)[..., None], 2), 75
    ),
    "static": lambda: RNG.integers(256, size=SHAPE, dtype=np.uint8),
}


@pytest.fixture(scope="module")
def observations():
    simulator = Simulator()
    return [simulator.place(s_m) for s_m in np.linspace(0, simulator.track.length_m, 20, endpoint=False)]


@pytest.fixture(autouse=True)
def reset_rng():
    RNG.bit_generator.state = np.random.default_rng(0).bit_generator.state


@pytest.fixture
def stage():
    return DetectionStage(None, Runtime())


def test_gate_opens_at_once_and_closes_after_three_clean_frames(stage, observations):
    frames = [observation.frame for observation in observations[:8]]
    frames[1], frames[3] = corrupt("rain", frames[1], RNG), corrupt("rain", frames[3], RNG)
    assert [stage.step(frame)[0].corrupted for frame in frames] == [False] + [True] * 5 + [False] * 2


@pytest.mark.parametrize(
    ("close_after", "expected"), [(3, [0, 1, 1, 1, 1, 1, 1, 1, 0]), (1, [0, 1, 0, 0, 0, 0, 0, 0, 0])]
)
def test_score_just_under_the_threshold_holds_the_gate_but_does_not_open_it(stage, observations, close_after, expected):
    stage.config = GateConfig(threshold=0.8, close_after=close_after)
    scores = iter([0.7, 0.9, 0.7, 0.7, 0.7, 0.7, 0.1, 0.1, 0.1])
    stage.detector = lambda frame: DetectorOutput({"covered": 0.0}, next(scores), 0.0, -20.0, None)
    assert [stage.step(observation.frame)[0].corrupted for observation in observations[:9]] == expected


def test_threshold_can_change_at_run_time(stage, observations):
    stage.config = GateConfig(threshold=1e-12)
    assert stage.step(observations[0].frame)[0].corrupted


def test_clean_frames_are_neither_flagged_nor_slowed(stage, observations):
    for observation in observations:
        detection, maps = stage.step(observation.frame)
        assert (detection.corrupted, detection.blindness) == (False, 0)
        assert maps.compute_fused_map().mean() < 0.05


@pytest.mark.parametrize("name", [*CYCLE, "overexposed", "noise"])
def test_each_type_is_flagged_and_classified_with_low_blindness(stage, observations, name):
    detections = [
        stage.step(corrupt(name, observation.frame, RNG, 1, observation.depth_m))[0] for observation in observations
    ]
    predicted = [max(detection.probabilities, key=detection.probabilities.get) for detection in detections]
    assert all(detection.corrupted and not detection.blind for detection in detections)
    assert predicted.count("noise" if name == "salt_pepper" else name) >= 18
    assert name not in CYCLE or np.mean([detection.blindness for detection in detections]) < 0.25


@pytest.mark.parametrize("glitch", GLITCHES)
def test_untyped_glitches_mostly_open_the_gate(stage, observations, glitch):
    rng = np.random.default_rng(1)
    assert (
        sum(stage.step(glitch(observation.frame, rng))[0].score > stage.threshold for observation in observations) >= 14
    )


@pytest.mark.parametrize("theme", THEMES)
def test_every_theme_is_clean(stage, theme):
    simulator = Simulator(look=theme)
    assert not any(stage.step(simulator.place(s_m).frame)[0].corrupted for s_m in range(0, 40, 2))


def test_two_types_are_mostly_detected_together(stage, observations):
    frames = [corrupt("defocus", corrupt("haze", observation.frame, RNG), RNG) for observation in observations]
    outputs = [stage.step(frame)[0].probabilities for frame in frames]
    assert sum(min(output["haze"], output["defocus"]) > 0.5 for output in outputs) >= 12


def test_map_locates_an_occlusion_after_the_buffer_is_reused(stage, observations):
    frame = observations[4].frame.copy()
    frame[:, :70] = 15
    _, maps = stage.step(frame)
    frame[:] = observations[4].frame
    fused = maps.compute_fused_map()
    assert (fused.shape, fused.dtype) == (SHAPE[:2], np.float32)
    assert fused[:, :60].mean() > 0.7 > 0.15 > fused[:, 80:].mean()


@pytest.mark.parametrize("name", ["haze", "defocus", "occlusion"])
def test_blindness_rises_with_severity(stage, observations, name):
    blindness = [
        np.mean(
            [stage.step(corrupt(name, observation.frame, RNG, severity))[0].blindness for observation in observations]
        )
        for severity in (1, 2, 3)
    ]
    assert blindness[0] < blindness[1] < blindness[2]
    assert blindness[2] > 0.3 or name != "occlusion"


@pytest.mark.parametrize("name", BLIND_FRAMES)
def test_blind_camera_stops_the_car_even_when_every_frame_is_repaired(observations, name):
    pipeline = Pipeline(gate=False)
    frames = [observation.frame for observation in observations]
    steps = [pipeline.step(frame) for frame in (*frames[:4], *(BLIND_FRAMES[name]() for _ in range(12)), *frames[:6])]
    assert [step.throttle > 0 for step in steps] == [True] * 6 + [False] * 15 + [True]
    assert steps[6].stop_reason == "the camera is blind"
    assert steps[6].blindness_map.min() > 0.5


@pytest.mark.parametrize("name", NO_ROAD_FAULTS)
def test_camera_without_a_road_is_blind_within_a_second_and_recovers(stage, name):
    frames = render_moving_frames()
    faulty = [NO_ROAD_FAULTS[name](frame, np.random.default_rng(3)) for frame in frames[5:22]]
    blind = [stage.step(frame)[0].blind for frame in (*frames[:5], *faulty, *frames[22:28])]
    assert (any(blind[:5]), blind[21], blind[-1]) == (False, True, False)


def test_brief_view_without_a_road_is_not_blind(stage):
    frames = [
        frame[::-1].copy() if index % 12 < 4 else frame for index, frame in enumerate(render_moving_frames()[:36])
    ]
    assert not any(stage.step(frame)[0].blind for frame in frames)


@pytest.mark.parametrize(
    "degrade",
    [
        lambda frame: cv2.convertScaleAbs(frame, alpha=3 / frame.mean()),
        lambda frame: add_noise(frame // 4, 8, RNG),
        lambda frame: cv2.convertScaleAbs(frame * (1 + 0.3 * np.sin(ROWS / 3 + RNG.uniform(0, 6)))[..., None]),
    ],
    ids=["mean_level_3", "noise_at_a_quarter_of_the_light", "led_banding"],
)
def test_poor_but_usable_light_is_not_blind(stage, degrade):
    assert not any(stage.step(degrade(frame))[0].blind for frame in render_moving_frames()[:30])


def test_heavy_noise_on_a_dim_scene_of_low_contrast_is_not_a_covered_lens(stage):
    frames = [
        add_noise(cv2.convertScaleAbs(frame, alpha=0.09, beta=50), 8, RNG) for frame in render_moving_frames()[:20]
    ]
    assert sum(stage.detector(frame).probabilities["covered"] >= 0.5 for frame in frames) > 2
    assert not any(stage.step(frame)[0].blind for frame in frames)


def test_dimmed_bright_venue_is_dark_without_a_reference(stage, observations):
    for observation in observations[:5]:
        bright = cv2.convertScaleAbs(observation.frame, alpha=1.5)
        stage.reset()
        detection, _ = stage.step(corrupt("dark", bright, RNG))
        assert detection.corrupted and detection.probabilities["dark"] > 0.5


def test_strip_of_sky_over_a_cover_is_blind(stage, observations):
    for observation in observations:
        assert stage.step(compress_jpeg(np.where(ROWS[..., None] < 28, observation.frame, expose_sensor(10, 3)), 75))[
            0
        ].blind


def test_dim_real_venue_is_not_stopped_by_the_paper_corruptions(stage, shared_tub):
    recording = open_recording(shared_tub("car_carpet_dim"))
    frames = [record.frame for record in recording.take(range(0, len(recording), 75))]
    detections = [stage.step(corrupt(name, frame, RNG))[0] for name in ("none", *PAPER_CORRUPTIONS) for frame in frames]
    assert not any(first.blind and second.blind for first, second in pairwise(detections))


def test_other_sizes_and_codecs_are_clean(observations):
    pipeline = Pipeline(repair="none")
    for observation in observations[:6]:
        assert not pipeline.step(compress_jpeg(cv2.resize(observation.frame, (320, 240)), 80)).corrupted


def test_model_without_detector_metadata_is_rejected(tmp_path):
    model = onnx.load(DetectionStage(None, Runtime()).detector.model.path)
    del model.metadata_props[:]
    onnx.save(model, tmp_path / "detector.onnx")
    with pytest.raises(UserError, match="is not a detector"):
        DetectionStage(tmp_path, Runtime())
