"""The gate with a reference."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from repair_racing import Pipeline
from repair_racing.inference import Runtime
from repair_racing.perception import DetectionStage
from repair_racing.perception.reference import create_reference, load_reference
from repair_racing.perception.reference_distance import ReferenceDistance
from repair_racing.sim import Simulator
from support.camera_streams import add_noise, compress_jpeg, render_moving_frames


def render_lap(count, seed, theme=None):
    simulator, rng = Simulator(look=theme), np.random.default_rng(seed)
    positions_m = np.sort(rng.uniform(0, simulator.track.length_m, count))
    return [simulator.place(s_m, *rng.normal(0, 0.1, 2)).frame for s_m in positions_m]


@pytest.fixture(scope="module")
def home():
    return render_lap(80, 0)


@pytest.fixture(scope="module")
def live():
    return render_lap(12, 1)


@pytest.fixture(scope="module")
def stage(home):
    """The reference is compressed as a tub is, and the live frames are not."""
    return create_stage([compress_jpeg(frame, 75) for frame in home])


def create_stage(frames, **arguments):
    return DetectionStage(None, Runtime(), reference=create_reference(frames, **arguments))


def record_frames(frames, gains):
    rng = np.random.default_rng(0)
    return [compress_jpeg(add_noise(cv2.transform(frame, np.diag(np.ones(3) * gains)), 2, rng), 75) for frame in frames]


def get_flagged_fraction(stage, frames):
    flags = []
    for frame in frames:
        stage.reset()
        flags.append(stage.step(frame)[0].corrupted)
    return np.mean(flags)


def test_clean_frames_pass_with_or_without_noise_and_jpeg(stage, live):
    assert get_flagged_fraction(stage, [*live, *record_frames(live, 1.05)]) == 0


@pytest.mark.parametrize("gains", [0.3, 0.55, 1.6, (1.25, 1, 0.65), (0.5, 1.3, 0.5)])
def test_changed_light_is_beyond_a_distance_of_1(stage, live, gains):
    detections = [stage.step(frame)[0] for frame in record_frames(live, gains)]
    assert all(detection.reference_distance > 1 and detection.corrupted for detection in detections)


def test_reference_file_accepts_the_raw_frames_that_it_was_made_from(home, tmp_path):
    create_reference(home[::3]).save(tmp_path / "reference.zip")
    stage = DetectionStage(None, Runtime(), reference=load_reference("auto", tmp_path))
    assert get_flagged_fraction(stage, home[::3]) == 0


def test_dim_camera_is_normal_for_its_own_reference(home, live):
    dim_live = record_frames(live, 0.2)
    assert get_flagged_fraction(DetectionStage(None, Runtime()), dim_live) == 1
    stage = create_stage(record_frames(home[::2], 0.2))
    assert (get_flagged_fraction(stage, dim_live), get_flagged_fraction(stage, live)) == (0, 1)


def test_reference_with_several_lights_accepts_them_all(home, live):
    lights = (1, 0.35, (1.2, 0.9, 0.5))
    parts = (home[::2], home[1::4], home[3::4])
    stage = create_stage(
        [frame for part, gains in zip(parts, lights, strict=True) for frame in record_frames(part, gains)]
    )
    assert [get_flagged_fraction(stage, record_frames(live, gains)) for gains in lights] == [0, 0, 0]
    assert get_flagged_fraction(stage, record_frames(live, (0.5, 1.3, 0.5))) == 1


def test_venue_frames_are_flagged_though_close_to_the_reference(stage, home, live, tmp_path):
    gains = (0.84, 0.84, 0.9)
    assert get_flagged_fraction(stage, record_frames(live, gains)) < 0.5
    create_reference(home, venue_frames=record_frames(home[::2], gains)).save(tmp_path / "reference.zip")
    venue_stage = DetectionStage(None, Runtime(), reference=load_reference(tmp_path))
    assert get_flagged_fraction(venue_stage, record_frames(live, gains)) > 0.9
    assert get_flagged_fraction(venue_stage, live) == 0


def test_another_course_is_flagged_but_not_blind(stage):
    detections = [stage.step(frame)[0] for frame in render_lap(20, 2, "hall")]
    assert all(detection.corrupted and not detection.blind for detection in detections)


@pytest.mark.parametrize("mounted_upside_down", [False, True])
def test_only_the_orientation_of_the_reference_is_driven(home, mounted_upside_down):
    upright = render_moving_frames()[:20]
    normal, rotated = upright, [cv2.flip(frame, -1) for frame in upright]
    reference = home[::2]
    if mounted_upside_down:
        normal, rotated, reference = rotated, normal, [cv2.flip(frame, -1) for frame in reference]
    pipeline = Pipeline("none", lambda frame: (0.0, 0.5), reference=reference)
    assert all(pipeline.step(frame).throttle == 0.5 for frame in normal)
    pipeline.reset()
    assert [pipeline.step(frame).throttle for frame in rotated][-1] == 0


def test_distance_is_none_without_a_reference(live):
    assert DetectionStage(None, Runtime()).step(live[0])[0].reference_distance is None


@given(st.integers(20, 40), st.sampled_from([0, 1e-3, 1]))
def test_distance_is_finite_and_grows_even_for_degenerate_features(frame_count, deviation):
    features = np.random.default_rng(frame_count).normal(1, deviation, (frame_count, 2, 44)).astype(np.float32)
    distance = ReferenceDistance(features)
    assert 0 <= distance(features[0, 0]) < 1 < distance(features[0, 0] + 20) < distance(features[0, 0] + 40) < np.inf
