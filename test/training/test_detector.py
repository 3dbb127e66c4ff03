"""`train detector`: its samples, losses, networks and model files, including format 1."""

import json

import numpy as np
import pytest
import torch

from repair_racing.cli.main import main
from repair_racing.corruptions import corrupt
from repair_racing.inference import Runtime
from repair_racing.perception import DetectionStage
from repair_racing.perception.detector import PLANES, SHIPPED_DETECTOR_PATH, Detector
from repair_racing.perception.reference import load_reference
from repair_racing.training.detector.config import DetectorTrainingConfig
from repair_racing.training.detector.losses import compute_distance_loss
from repair_racing.training.detector.model_file import ClassifierGraph, MapsGraph, load_detector
from repair_racing.training.detector.sample import LABELS
from repair_racing.training.detector.sample_generator import SampleGenerator, collate_samples
from repair_racing.training.detector.scene_sets import load_scene_sets
from repair_racing.training.networks.detector import LOGITS, PaperDetector
from support.camera_streams import render_moving_frames
from support.format_1_detector import create_format_1_detector


@pytest.fixture(scope="module")
def frames():
    return render_moving_frames(24, 1.7)


def train_detector(capsys, directory, *options):
    arguments = [
        "train",
        "detector",
        "--sim-frames",
        20,
        "--threads",
        1,
        "--workers",
        0,
        "--out",
        directory,
        *options,
        "--json",
    ]
    assert main(list(map(str, arguments))) == 0
    return json.loads(capsys.readouterr().out)


def test_groups_are_reproducible_and_start_with_clean_frames():
    generator = SampleGenerator(load_scene_sets(DetectorTrainingConfig(sim_frames=20))[0], 0.8, "both")
    batches = [
        collate_samples(generator.generate_group(np.random.default_rng(seed)), (6, 8)) for seed in (*range(12), 0)
    ]
    assert np.array_equal(batches[0].frames, batches[-1].frames)
    labels = np.stack([batch.labels for batch in batches])
    assert not np.nan_to_num(labels[:, :4]).any()
    assert not any(batch.planes[:4].any() for batch in batches)
    has_no_road, is_shifted = (labels[:, 4:, LABELS.index(name)] == 1 for name in ("no_road", "shifted"))
    assert 0.08 < has_no_road.mean() < 0.35
    assert (has_no_road | is_shifted).mean() > 0.9


def test_distance_loss_depends_on_offsets_within_a_group_only():
    shifted = torch.tensor([[0.0] * 4 + [1.0] * 8] * 2)
    group_offsets = torch.tensor([0.0, 50.0])[:, None, None]
    separated = 3 * shifted[..., None].expand(2, 12, 5)
    assert compute_distance_loss(separated + group_offsets, shifted) < 0.01
    assert compute_distance_loss(0 * separated + group_offsets, shifted) > 1


def test_training_learns_from_labeled_images(tmp_path, capsys, frames):
    assert main(["synthesise", "sim", "--frames", "10", "--out", str(tmp_path / "labeled")]) == 0
    capsys.readouterr()
    labeled = ("--labelled", tmp_path / "labeled", "--labelled-share", 0.8)
    metadata = train_detector(capsys, tmp_path, "--steps", 30, "--batch", 12, "--part", "verdict", *labeled)
    assert "32 labeled images" in metadata["data"]
    detector, rng = Detector(tmp_path / "detector.onnx", Runtime()), np.random.default_rng(0)
    blurred_scores = [detector(corrupt("defocus", frame, rng, 2)).score for frame in frames[:6]]
    assert max(detector(frame).score for frame in frames[:6]) < min(blurred_scores)
    assert detector.maps_path.parent == SHIPPED_DETECTOR_PATH.parent  # an untrained part is not written


def test_map_training_lowers_the_map_error_and_writes_only_the_maps(tmp_path, capsys, frames):
    train_detector(capsys, tmp_path, "--steps", 12, "--batch", 6, "--part", "maps", "--learning-rate", 0.03)
    assert [path.name for path in tmp_path.iterdir()] == ["detector_maps.onnx"]
    detector = DetectionStage(tmp_path, Runtime()).detector
    assert detector.maps_path.parent == tmp_path
    assert detector.compute_planes(frames[0])["haze"].mean() < 0.4  # 0.5 before training


def test_shipped_files_load_into_torch_exactly(frames):
    network, has_scene_outputs = load_detector(SHIPPED_DETECTOR_PATH)
    detector, image = Detector(SHIPPED_DETECTOR_PATH, Runtime()), torch.tensor(frames[3][None])
    with torch.no_grad():
        features, maps = ClassifierGraph(network).eval()(image)[2], MapsGraph(network)(image)
    assert has_scene_outputs
    assert features[0].numpy() == pytest.approx(detector(frames[3]).features, abs=1e-3)
    assert maps[0, 0].numpy() == pytest.approx(detector.compute_planes(frames[3])["haze"], abs=1e-3)


def test_paper_network_has_the_same_outputs_and_its_classifiers_read_the_maps(frames):
    network = PaperDetector().eval()
    classification, planes = network(torch.tensor(frames[0][None, :32, :48]))
    assert (classification.logits.shape, planes.shape) == ((1, len(LOGITS)), (1, len(PLANES), 32, 48))
    classification.logits[0, 0].backward()
    assert network.heads.weight.grad.flatten(1).any(1).tolist() == [True, False, False, False]


def test_format_1_file_runs_with_a_reference_and_initializes_training(tmp_path, capsys, frames):
    path = tmp_path / "old" / "detector.onnx"
    old_network = create_format_1_detector(path)
    with torch.no_grad():
        expected_outputs, expected_maps = (output[0].numpy() for output in old_network(torch.tensor(frames[0][None])))

    stage = DetectionStage(path.parent, Runtime(), reference=load_reference(frames))
    detection, _ = stage.step(frames[0])
    assert [*detection.probabilities.values(), detection.score] == pytest.approx(expected_outputs[:-1], abs=1e-4)
    assert stage.detector.compute_planes(frames[0])["haze"] == pytest.approx(expected_maps[0], abs=1e-4)
    assert detection.reference_distance < 1 < stage.step(frames[1] // 3)[0].reference_distance
    assert [stage.step(np.ascontiguousarray(frame[::-1]))[0].blind for frame in frames[:15]][-1]

    train_detector(capsys, tmp_path / "new", "--init", path, "--steps", 1, "--batch", 4, "--part", "maps")
    new_detector = Detector(tmp_path / "new" / "detector.onnx", Runtime())
    assert (new_detector.model.metadata["format_version"], new_detector.read_embedded_graph()) == ("2", None)
    network, has_scene_outputs = load_detector(path)
    with torch.no_grad():
        migrated = [graph(network).eval()(torch.tensor(frames[0][None])) for graph in (ClassifierGraph, MapsGraph)]
    assert not has_scene_outputs
    assert migrated[0][0][0].numpy() == pytest.approx(expected_outputs, abs=1e-4)
    assert migrated[1][0].numpy() == pytest.approx(expected_maps, abs=1e-4)
