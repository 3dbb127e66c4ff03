import json

import cv2
import numpy as np
import pytest
from scipy.linalg import sqrtm

from repair_racing.cli.main import main
from repair_racing.control import Controller
from repair_racing.core.drive_command import Command
from repair_racing.core.errors import UserError
from repair_racing.corruptions.basis_perturbations import Perturbation, find_worst_levels, list_single_perturbations
from repair_racing.datasets.sampling import read_labeled_frames
from repair_racing.datasets.steering_metrics import compute_mean_accuracy, find_best_constant, get_full_lock_deg
from repair_racing.evaluation.inputs import load_inputs
from repair_racing.evaluation.robustness.config import RobustnessConfig
from repair_racing.evaluation.robustness.embedding import embed_frames
from repair_racing.evaluation.robustness.scoring import SETS, summarize_scenarios
from repair_racing.evaluation.robustness.sensitivity_analysis import choose_levels, compute_frechet_distance
from repair_racing.evaluation.robustness.steering import predict_all_controllers
from repair_racing.inference import Runtime
from repair_racing.sim import Simulator
from repair_racing.sources import TubWriter, open_recording
from repair_racing.training.steering.levels_file import read_levels
from support.toy_models import write_brightness_controller, write_gray_tub


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_channels_move_towards_their_bounds(rng):
    frame = np.full((120, 160, 3), (200, 100, 50), np.uint8)
    assert len(list_single_perturbations()) == 75
    assert Perturbation("G", -0.5)(frame, rng)[0, 0].tolist() == [200, 50, 50]
    assert Perturbation("B", 1)(frame, rng)[0, 0].tolist() == [200, 100, 255]
    assert Perturbation("V", -1)(frame, rng).max() == 10
    assert Perturbation("S", -1)(frame, rng)[0, 0].tolist() == [200, 200, 200]
    assert Perturbation("noise", 20)(frame, rng)[..., 1].std() == pytest.approx(20, rel=0.03)


@pytest.mark.parametrize(
    ("perturbation", "paper_function"),
    [
        (Perturbation("blur", 37), lambda large: cv2.GaussianBlur(large, (37, 37), 0)),
        (
            Perturbation("distortion", 50),
            lambda large: cv2.undistort(
                large, np.array([[1e3, 0, 227.5], [0, 1e3, 170.5], [0, 0, 1]]), np.array([50.0, 50, 0, 0])
            ),
        ),
    ],
)
def test_levels_match_the_paper_at_its_image_size(perturbation, paper_function, rng):
    frame = Simulator().reset().frame
    expected = cv2.resize(paper_function(cv2.resize(frame, (455, 341))), (160, 120), interpolation=cv2.INTER_AREA)
    assert cv2.absdiff(perturbation(frame, rng), expected).mean() < 0.15 * cv2.absdiff(frame, expected).mean()


def test_search_returns_each_factors_worst_level(rng):
    frames = np.full((2, 120, 160, 3), 100, np.uint8)
    worst = find_worst_levels(lambda batch: batch.mean(), frames, rng, {"R": (-1, 0.5, 0.2), "V": (-0.2, -0.5)})
    assert worst == [("R", 0.5), ("V", -0.2)]


def test_mean_accuracy_counts_thresholds_in_degrees(tmp_path):
    assert compute_mean_accuracy(np.array([0.0, 0.1]), np.zeros(2), 90) == 75  # 9° passes three of the six
    assert find_best_constant(np.array([0.5, 0.5, -1.0]), 90) == pytest.approx((0.5, 66.67), abs=0.02)
    assert get_full_lock_deg([tmp_path]) == 90
    (tmp_path / "data.txt").touch()
    assert get_full_lock_deg([tmp_path]) == 540


def test_mce_weights_types_and_amai_weights_sets():
    baseline = np.full(len(SETS), 60.0)
    accuracy = baseline + [30 * (perturbed_set.name == "blur") for perturbed_set in SETS]
    single = summarize_scenarios(accuracy, baseline, baseline, baseline)["single"]
    assert (single["mmai"], single["amai"]) == (30, 2) and single["mce"] == pytest.approx((8 * 100 + 25) / 9)


def test_benchmark_scores_a_tub(tmp_path, capsys, write_module):
    exact = write_brightness_controller(tmp_path / "exact.onnx")
    constant = f"{write_module('def steer(frame): return 0.0, 0.1')}:steer"
    options = f"--baseline {exact} --controllers {constant} --frames 2 --start 0 --jobs 1 --out {tmp_path} --json"
    assert main(["evaluate", "robustness", str(write_gray_tub(tmp_path / "tub", 4)), *options.split()]) == 0
    result = json.loads(capsys.readouterr().out)
    baseline, constant = result["controllers"]
    assert len(result["sets"]) == 1 + 75 + 6 + 35
    assert baseline["clean"]["ma"] == 100 > baseline["single"]["ma"] and baseline["unseen"]["mce"] is None
    assert constant["unseen"]["drift_ratio"] == 0 and constant["generalisation_ratio"] == pytest.approx(1)
    assert constant["clean"]["ma"] <= result["constant"]["ma"]
    assert "Saliency" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_repair_runs_before_each_controller(simulator_tub, tmp_path):
    controller = write_brightness_controller(tmp_path / "meter.onnx")
    frames = read_labeled_frames(open_recording(simulator_tub), 4, 0).frames
    config = RobustnessConfig(gate=False)
    clean, dark, repaired = (
        predict_all_controllers(load_inputs(config, simulator_tub, [controller], [repair]), images)
        for repair, images in (("none", frames), ("none", frames // 2), ("histogram_match", frames // 2))
    )
    assert np.abs(repaired - clean).mean() < 0.3 * np.abs(dark - clean).mean()


def test_sullychen_directory_is_scored_in_wheel_degrees(tmp_path):
    for index in range(3):
        cv2.imwrite(str(tmp_path / f"{index}.jpg"), np.full((256, 455, 3), 80 * index, np.uint8))
    (tmp_path / "data.txt").write_text("0.jpg -54.0\n1.jpg 2.0\n2.jpg 108.0\n")
    frames, labels = read_labeled_frames(open_recording(tmp_path), 3, 0)
    assert frames.shape == (3, 120, 160, 3)
    assert compute_mean_accuracy(0.0, labels, get_full_lock_deg([tmp_path])) == pytest.approx(100 * (1 + 5 + 0) / 18)


def test_embedding_clusters_similar_frames(rng):
    simulator = Simulator()
    frames = [simulator.place(5.0, side + rng.normal(0, 0.01)).frame for side in (-0.4, 0.4) for _ in range(8)]
    points = embed_frames(Controller("plain", None, Runtime()), frames)
    nearest = np.linalg.norm(points[:, None] - points, axis=2).argsort(1)[:, 1]
    assert (nearest >= 8).tolist() == [False] * 8 + [True] * 8


@pytest.mark.parametrize("command", [["evaluate", "robustness"], ["train", "minmax", "--sim-frames", "0", "--data"]])
def test_recording_without_varying_labels_is_rejected(command, tmp_path, capsys):
    writer, images = TubWriter(tmp_path / "straight"), tmp_path / "images"
    images.mkdir()
    for index in range(24):
        frame = np.full((120, 160, 3), index, np.uint8)
        writer.write(frame, Command(0.0, 0.2))
        cv2.imwrite(str(images / f"{index}.png"), frame)
    for directory, expected in (("straight", "constant steering"), ("images", "no steering labels")):
        assert main([*command, str(tmp_path / directory), "--out", str(tmp_path / "out")]) == 2
        assert expected in capsys.readouterr().err


def test_frechet_distance_matches_its_definition(rng):
    first, second = rng.normal(size=(200, 5)), rng.normal(1, 1, (200, 5)) @ rng.normal(size=(5, 5))
    first_covariance, second_covariance = np.cov(first.T), np.cov(second.T)
    expected = np.sum((first.mean(0) - second.mean(0)) ** 2) + np.trace(
        first_covariance + second_covariance - 2 * sqrtm(first_covariance @ second_covariance).real
    )
    assert compute_frechet_distance(first, second) == pytest.approx(expected)
    assert compute_frechet_distance(first[:3], first[:3]) == pytest.approx(0, abs=1e-6)


def test_levels_are_dense_where_accuracy_falls():
    amounts = np.linspace(0, 1, 11)
    assert choose_levels(amounts, amounts, -amounts, 4) == [0.25, 0.5, 0.75, 1]
    assert sum(level <= 0.2 for level in choose_levels(amounts, amounts, np.exp(-30 * amounts), 5)) >= 2


@pytest.mark.parametrize(
    "text", ["", "[]", '{"levels": {"fog": [1]}}', '{"levels": {"R": [2]}}', '{"levels": {"R": [NaN]}}']
)
def test_invalid_levels_file_is_rejected(text, tmp_path):
    (tmp_path / "levels.json").write_text(text)
    with pytest.raises(UserError, match=r"levels\.json"):
        read_levels(tmp_path / "levels.json")
