"""`synthesise` and the detector's modes of `evaluate`, through the command line."""

import json

import cv2
import numpy as np
import pytest

from repair_racing.cli.main import main
from repair_racing.core.drive_command import Command
from repair_racing.corruptions.synthesis import SYNTHESIS_TYPES, estimate_optical_flow
from repair_racing.datasets.labeled_images import split_labeled_images
from repair_racing.datasets.scenes import read_depth_m
from repair_racing.evaluation.detection import stopping
from repair_racing.evaluation.detection.cuhk import binarize_map, fuse_tiled_maps, score_mask
from repair_racing.evaluation.detection.scoring import compute_calibration_error
from repair_racing.inference import Runtime
from repair_racing.perception.detector import Detector, find_detector
from repair_racing.sim import Simulator
from repair_racing.sources import TubWriter


def run_command(capsys, *arguments):
    assert main([*map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def get_error(capsys, *arguments):
    assert main(list(map(str, arguments))) == 2
    return capsys.readouterr().err


@pytest.fixture(scope="module")
def frame():
    return Simulator().place(3.0).frame


@pytest.fixture(scope="module")
def synthesized(tmp_path_factory):
    out = tmp_path_factory.mktemp("synthesis")
    assert main(["synthesise", "sim", "--frames", "10", "--out", str(out)]) == 0
    return out


@pytest.fixture
def street(tmp_path, frame):
    """An image of another size, with a sparse depth map in KITTI's form: 10 m on the left and 20 m on the right."""
    for name in ("images", "depth"):
        (tmp_path / name).mkdir()
    cv2.imwrite(str(tmp_path / "images" / "a.jpg"), cv2.resize(frame, (320, 200)))
    depth = np.zeros((200, 320), np.uint16)
    depth[::7, 2:160:5], depth[::7, 162::5] = 2560, 5120
    cv2.imwrite(str(tmp_path / "depth" / "a.png"), depth)
    return tmp_path


def test_synthesized_directory_splits_by_time(synthesized):
    training, test = split_labeled_images(synthesized, None)
    assert len(training) == 32
    assert {labeled.image_path.stem for labeled in test} == {
        f"{name}_{index:06}" for name in SYNTHESIS_TYPES for index in (8, 9)
    }
    assert all(labeled.read()[1].any() == (labeled.corruption_type != "clear") for labeled in test)


def test_sparse_depth_is_filled_and_sets_the_haze(street, capsys):
    depth_m = read_depth_m(street / "depth" / "a.png", 256)
    assert (set(depth_m[:, :75].flat), set(depth_m[:, 85:].flat)) == ({10}, {20})
    run_command(
        capsys, "synthesise", street / "images", "--depth", street / "depth", "--scale", 20, "--out", street / "out"
    )
    transmission = 1 - cv2.imread(str(street / "out" / "gt" / "haze_000000.png"), cv2.IMREAD_GRAYSCALE) / 255
    assert transmission[60, 150] == pytest.approx(transmission[60, 10] ** 2, abs=0.01)


@pytest.mark.parametrize("content", [None, b"", b"text", cv2.imencode(".png", np.ones((4, 4), np.uint8))[1].tobytes()])
def test_invalid_depth_map_is_rejected(street, capsys, content):
    path = street / "depth" / "a.png"
    path.unlink() if content is None else path.write_bytes(content)
    message = get_error(capsys, "synthesise", street / "images", "--depth", path.parent, "--out", street / "out")
    assert "depth map" in message


def test_synthesise_rejects_a_nonempty_output_directory(street, capsys):
    assert "not empty" in get_error(capsys, "synthesise", street / "images", "--out", street / "images")


def test_output_directory_inside_the_source_is_rejected(street, capsys):
    for command in (["synthesise"], ["evaluate", "detection"]):
        assert "inside" in get_error(capsys, *command, street / "images", "--out", street / "images" / "new")


def test_depth_is_matched_across_subdirectories_and_images_without_it_are_skipped(street, capsys):
    data = street / "drive" / "data"
    data.parent.mkdir()
    (street / "images").rename(data)
    (data / "0.jpg").write_bytes((data / "a.jpg").read_bytes())
    result = run_command(capsys, "synthesise", data.parent, "--depth", street / "depth", "--out", street / "out")
    assert result["pictures"]["haze"] == len(list((street / "depth").iterdir()))


def test_optical_flow_finds_a_shift(frame):
    assert np.median(estimate_optical_flow(frame, np.roll(frame, 3, 1)), (0, 1)) == pytest.approx((3, 0), abs=0.3)


def test_the_cuhk_metrics_on_a_worked_example():
    predicted = binarize_map(np.float32([[0.1, 0.5, 0.6, 1.1, 1.1]]))
    scores = score_mask(predicted, np.array([[False, True, True, True, True]]))
    assert scores == pytest.approx({"accuracy": 4 / 5, "miou": (3 / 4 + 1 / 2) / 2, "f_measure": 6 / 7})


def test_tiles_of_a_large_photo_are_reassembled_at_their_offsets(frame):
    photo = np.tile(frame, (3, 3, 1))
    photo[:, 240:] = cv2.GaussianBlur(photo, (0, 0), 5)[:, 240:]
    fused = fuse_tiled_maps(Detector(find_detector(None), Runtime()), photo, 2.5, (48, 36))
    assert fused.shape == (36, 48)
    assert fused[:, 36:].mean() > 0.3 > 0.1 > fused[:, :12].mean()


def test_calibration_error_is_the_gap_between_confidence_and_frequency():
    assert compute_calibration_error(np.full(4, 0.75), np.array([1.0, 1, 1, 0])) == 0
    assert compute_calibration_error(np.array([0.95, 0.95, 0.05, 0.05]), np.array([1.0, 0, 0, 0])) == pytest.approx(
        0.25
    )


def test_a_test_list_may_hold_paths_a_bom_and_crlf(synthesized, tmp_path, capsys):
    names = tmp_path / "test.txt"
    names.write_bytes("\ufeff/x/image/motion_000001.jpg&/x/gt/motion_000001.png\r\ndefocus_000002\r\n".encode())
    result = run_command(capsys, "evaluate", "cuhk", synthesized, "--test-list", names, "--out", tmp_path)
    assert result["pictures"] == {"motion": 1, "defocus": 1}
    assert "gt/NAME.png" in get_error(capsys, "evaluate", "cuhk", tmp_path)


def test_shipped_detector_maps_classifies_and_flags_blindness(tmp_path, capsys):
    result = run_command(capsys, "evaluate", "detection", "--frames", 40, "--corruptions", "paper", "--out", tmp_path)
    assert result["synthesis"]["sim"]["mae"] < 0.05
    assert result["synthesis"]["sim"]["type_accuracy"] > 0.97
    clean, *corrupted = result["gate"]
    assert clean["flagged"] < 0.03
    assert min(row["flagged"] for row in corrupted) >= 0.95
    assert clean["laplacian"] <= 0.1 and corrupted[0]["laplacian"] > 0.9  # the baseline detects darkness


def test_split_reference_reveals_dim_light_as_a_camera_records_it(tmp_path, capsys):
    simulator, writer = Simulator(), TubWriter(tmp_path / "tub")
    for s_m in np.linspace(0, 2 * simulator.track.length_m, 90):
        writer.write(simulator.place(s_m).frame, Command(0, 0))
    options = ("--reference", "split", "--corruptions", "dark", "--severities", 0.5, "--recorded", "--frames", 12)
    clean, dimmed = run_command(capsys, "evaluate", "detection", tmp_path / "tub", *options, "--out", tmp_path)["gate"]
    assert (clean["flagged"], dimmed["flagged"]) == (0, 1)
    assert "requires recordings" in get_error(capsys, "evaluate", "detection", *options, "--out", tmp_path)


def test_car_stops_within_one_second_of_each_fault_and_resumes(tmp_path, capsys, monkeypatch):
    for name, frame_count in (("RUN_UP_FRAMES", 20), ("FAULT_FRAMES", 24)):
        monkeypatch.setattr(stopping, name, frame_count)
    result = run_command(capsys, "evaluate", "stopping", "--repair", "none", "--trials", 1, "--out", tmp_path)
    assert list(result["failures"]) == list(stopping.FAULTS)
    for name, row in result["failures"].items():
        assert row["mean_speed_mps"] > 0.3
        assert row["worst_stop_s"] <= 1, name
        assert (row["crashes"], row["resumed"]) == (0, 1), name
