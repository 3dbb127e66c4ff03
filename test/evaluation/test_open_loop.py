import json

import cv2
import numpy as np
import pytest

from repair_racing.cli.main import main
from repair_racing.evaluation import imagenet_c
from repair_racing.evaluation.conditions import CLEAN, Condition, expand_conditions
from repair_racing.evaluation.open_loop.config import OpenLoopConfig
from repair_racing.evaluation.open_loop.image_quality import compute_artifact_energy
from repair_racing.evaluation.open_loop.scoring import evaluate_open_loop
from repair_racing.sim import Simulator
from support.toy_models import write_brightness_controller, write_gain_repairer, write_gray_tub


@pytest.fixture(scope="module")
def frame():
    return Simulator().reset().frame


def test_inverse_gain_removes_the_deviation(simulator_tub, tmp_path, capsys, write_module):
    module = write_module("def halve(frame, rng, severity): return frame // 2")
    controller = write_brightness_controller(tmp_path / "pilot.onnx")
    repair = write_gain_repairer(tmp_path / "gain.onnx", 2.0)
    options = f"--controllers {controller} --repairs {repair} --corruptions {module}:halve --no-gate --jobs 1 --json"
    assert main(["evaluate", "open-loop", str(simulator_tub), *options.split(), "--frames", "8", "--out", "."]) == 0
    result = json.loads(capsys.readouterr().out)
    clean, overexposed, dark, repaired = result["rows"]
    assert clean["deviation"] == 0 and clean["psnr_db"] is None
    assert dark["deviation"] > 0.3 and dark["psnr_db"] < 15
    assert repaired["ratio"] < 0.02 and repaired["ssim"] > 0.99
    assert overexposed["deviation"] > 0.3  # without the gate, clean frames are amplified too
    assert [row["worsened"] for row in result["overall"]] == [0, 0]
    assert "data:image/jpeg" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_default_reference_comes_from_frames_that_are_not_scored(simulator_tub):
    options = {"controllers": ("plain", "robust"), "repairs": ("clahe", "histogram_match"), "corruptions": ("dark",)}
    result = evaluate_open_loop(simulator_tub, OpenLoopConfig(**options, jobs=1)).result
    assert result["start"] == 0.5 and result["frames"] == 30
    assert result["references"]["plain"].startswith("29 frames from the first 48%")
    overall = {(row["controller"], row["repair"]): row for row in result["overall"]}
    assert len(overall) == 6 and overall["plain", "histogram_match"]["ratio"] < 0.5


def test_recording_too_short_for_a_reference_is_scored_whole(tmp_path, caplog):
    controller = write_brightness_controller(tmp_path / "pilot.onnx")
    config = OpenLoopConfig(controllers=(controller,), repairs=("none",), corruptions=("none",), jobs=1)
    result = evaluate_open_loop(write_gray_tub(tmp_path / "tub", 8), config).result
    assert (result["frames"], result["references"]) == (8, {controller: None}) and "too few" in caplog.text
    assert result["rows"][0]["correlation"] == pytest.approx(1)


def test_stateful_callables_are_reset_between_conditions(simulator_tub, write_module):
    module = write_module(
        """
        class Ramp:
            index = 0
            def __call__(self, frame):
                self.index += 1
                return self.index / 100, 0.1
            def reset(self):
                self.index = 0
        class Brighten(Ramp):
            def __call__(self, frame):
                self.index += 1
                return frame // 2 + 10 * (self.index % 9)
        ramp, brighten = Ramp(), Brighten()
        def first(frame, rng, severity): return frame
        second = first
        """
    )
    config = OpenLoopConfig(
        controllers=(f"{module}:ramp", "plain"),
        repairs=(f"{module}:brighten",),
        corruptions=(f"{module}:first", f"{module}:second"),
        **{"gate": False, "reference": "none", "frames": 5, "jobs": 2, "backend": "threading"},
    )
    rows = evaluate_open_loop(simulator_tub, config).result["rows"]
    assert {row["deviation"] for row in rows if row["controller"] != "plain"} == {0}
    (deviation,) = {row["deviation"] for row in rows if row["controller"] == "plain" and row["repair"] != "none"}
    assert deviation > 0


@pytest.mark.parametrize("command", ["open-loop", "robustness", "sensitivity", "closed-loop --reference"])
def test_report_is_never_written_into_a_recording(command, tmp_path, capsys):
    tub = write_gray_tub(tmp_path / "tub", 4)
    paths = set(tub.rglob("*"))
    assert main(["evaluate", *command.split(), str(tub), "--out", str(tub)]) == 2
    assert set(tub.rglob("*")) == paths and "inside the recording" in capsys.readouterr().err


def test_artifact_energy_counts_only_what_repair_added(frame):
    blurred = cv2.GaussianBlur(frame, (0, 0), 2)
    checkerboard = (np.indices(frame.shape[:2]).sum(0) % 2 * 12).astype(np.uint8)
    patterned = cv2.add(frame, cv2.merge([checkerboard] * 3))
    assert compute_artifact_energy(frame, blurred, frame) == 0
    assert compute_artifact_energy(frame, patterned, patterned) == 0
    assert compute_artifact_energy(frame, blurred, patterned) ** 0.5 == pytest.approx(6, abs=0.6)


def test_groups_expand_without_duplicates_after_the_clean_condition():
    conditions = expand_conditions(["dark", "paper", "imagenet_fog", "none"], [2, 0, 1], [4])
    assert conditions[:3] == [CLEAN, Condition("dark", 1), Condition("dark", 2)]
    assert len(conditions) == 12 and conditions[-1] == Condition("imagenet_fog", 4)


# glass_blur is excluded, since it takes 5 s to compile.
@pytest.mark.parametrize("name", [name for name in imagenet_c.NAMES if "glass" not in name])
def test_imagenet_corruption_changes_the_frame_deterministically(name, frame):
    first, second = (Condition(name, 3).create_weather(1).apply(frame, 7) for _ in range(2))
    assert first.shape == frame.shape and first.dtype == np.uint8
    assert np.array_equal(first, second) and not np.array_equal(first, frame)
