import json
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

from repair_racing import Pipeline
from repair_racing.cli.main import main
from repair_racing.control import Controller
from repair_racing.core.drive_command import Command
from repair_racing.inference import Runtime
from repair_racing.inference.model import SHIPPED_MODELS_DIRECTORY
from repair_racing.perception.reference import create_reference, load_reference
from repair_racing.sim import Simulator
from repair_racing.sources import TubWriter, open_recording
from repair_racing.training.fit import repairer
from repair_racing.training.fit.output_directory import WORK, lock_output_directory

PILOT = Path(__file__).parents[2] / "pilots" / "files" / "linear.tflite"
UNTRAINED_FILES = {"plain.onnx", "reference.zip", "report.json", "report.html"}
PURPLE = np.array([[0.2, 0.5, 0.3], [0.3, 0.1, 0.1], [0.2, 0.3, 0.6]])  # a camera that no shipped model was trained on


def record_tub(directory, transform):
    sim, writer = Simulator(), TubWriter(directory)
    for index, offset_m in enumerate(np.random.default_rng(0).uniform(-0.2, 0.2, 60)):
        writer.write(transform(sim.place(index / 3, offset_m, 0, 1).frame), Command(-3 * offset_m, 0.6))
    return directory


@pytest.fixture(scope="module")
def tub(tmp_path_factory):
    return record_tub(tmp_path_factory.mktemp("fit") / "mes données", lambda frame: cv2.transform(frame, PURPLE))


def run_fit(capsys, tub, out, *options, steps=2):
    arguments = ["fit", tub, "--out", out, "--steps", steps, "--minutes", 600, "--threads", 1, "--json", *options]
    status = main(list(map(str, arguments)))
    output = capsys.readouterr()
    return json.loads(output.out) if status == 0 else (status, output.err)


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def get_outcomes(report):
    return {row["model"]: row["outcome"] for row in report["models"]}


def test_zero_minutes_writes_pilot_reference_and_report_without_torch(tmp_path):
    tub, simulator = tmp_path / "<b>tub", Simulator()
    writer, observation = TubWriter(tub), simulator.reset()
    pilot = Controller("plain", None, Runtime())
    for _ in range(160):
        writer.write(observation.frame, command := pilot(observation.frame))
        simulator.step(*command)
        observation = simulator.step(*command)
    out = tmp_path / "out"
    script = "import sys; from repair_racing.cli.main import main; sys.exit(main() or 'torch' in sys.modules)"
    options = ["fit", tub, "--pilot", SHIPPED_MODELS_DIRECTORY / "plain.onnx", "--out", out, "--minutes", "0", "--json"]
    report = json.loads(
        subprocess.run([sys.executable, "-c", script, *options], stdout=subprocess.PIPE, check=True).stdout
    )
    assert {path.name for path in out.iterdir()} == UNTRAINED_FILES
    assert report["conclusion"] == "helps" and f"models:={out}" in report["next_step"]
    assert report["conditions"]["dark"]["after"] < 0.5 * report["conditions"]["dark"]["unrepaired"]
    page = (out / "report.html").read_text()
    assert report["reason"] in page and "image/jpeg" in page and "image/svg" in page and "<b>" not in page
    assert Pipeline(models=out).step(observation.frame).reference_distance is not None


def test_reference_option_replaces_or_removes_the_sampled_reference(tub, tmp_path, capsys):
    frames = [record.frame // 2 for record in open_recording(tub)]
    create_reference(frames, "evening").save(tmp_path / "evening.zip")
    out, options = tmp_path / "out", ("--pilot", PILOT, "--minutes", 0, "--overwrite", "--reference")
    assert "evening" in run_fit(capsys, tub, out, *options, tmp_path / "evening.zip")["reference"]
    assert load_reference(out).frames.mean() == pytest.approx(np.mean(frames), rel=0.05)
    assert run_fit(capsys, tub, out, *options, "none")["reference"] is None
    assert {path.name for path in out.iterdir()} == UNTRAINED_FILES - {"reference.zip"}


def test_an_interrupted_fit_resumes_and_its_directory_drives_with_the_owners_pilot(tub, tmp_path, capsys, monkeypatch):
    out, before = tmp_path / "my car", read_files(tub)

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(repairer, "fit_repairer", interrupt)
        assert run_fit(capsys, tub, out, "--pilot", PILOT)[0] == 130
    assert [path.name for path in out.iterdir()] == [WORK]
    (out / WORK / "models" / "checkpoints").mkdir()
    (out / WORK / "models" / "checkpoints" / "other").touch()
    assert "unfinished fit of other inputs" in run_fit(capsys, tub, out, "--pilot", PILOT, "--seed", 1)[1]

    report = run_fit(capsys, tub, out, "--pilot", PILOT)
    assert {path.name for path in out.iterdir()} == {*UNTRAINED_FILES, "cyclegan.onnx"}
    assert json.loads((out / "report.json").read_text()) == report
    assert {"clean", "dark", "snow", "defocus"} <= set(report["conditions"])
    step = Pipeline(models=out).step(next(iter(open_recording(tub))).frame)
    assert step.steering == pytest.approx(np.clip(Controller(PILOT, None, Runtime())(step.image).steering, -1, 1))
    assert read_files(tub) == before


def test_a_model_that_training_degraded_is_not_written(tub, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("repair_racing.training.trainer.Trainer.step_optimizer", zero_weights)
    report = run_fit(capsys, tub, tmp_path, "--pilot", SHIPPED_MODELS_DIRECTORY / "plain.onnx", steps=1)
    assert get_outcomes(report)["cyclegan"].startswith("left as it was")
    assert (tmp_path / "cyclegan.onnx").read_bytes() == (SHIPPED_MODELS_DIRECTORY / "cyclegan.onnx").read_bytes()


def zero_weights(trainer, optimizer, terms):
    for weight in optimizer.param_groups[0]["params"]:
        weight.data.zero_()


def test_without_a_pilot_a_controller_learns_the_tubs_commands(tub, tmp_path, capsys):
    (tmp_path / "notes.txt").write_text("mine")
    assert get_outcomes(run_fit(capsys, tub, tmp_path, "--overwrite", steps=6))["robust"] == "fitted"
    assert (tmp_path / "plain.onnx").read_bytes() == (tmp_path / "robust.onnx").read_bytes()
    frame = next(iter(open_recording(tub))).frame
    fitted, shipped = (Controller("robust", models, Runtime())(frame).throttle for models in (tmp_path, None))
    assert abs(fitted - 0.6) < abs(shipped - 0.6)
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_a_controller_that_does_not_follow_the_driver_is_not_offered_for_driving(tub, tmp_path, capsys):
    writer = TubWriter(tmp_path / "contrary")
    for item in open_recording(tub):
        writer.write(item.frame, Command(-item.steering / 10, 0.6))
    report = run_fit(capsys, tmp_path / "contrary", tmp_path / "out")
    assert report["driver_correlation"] < 0.3 and not (tmp_path / "out" / "plain.onnx").exists()
    assert report["conclusion"] == "does_not_help" and "Do not drive" in report["next_step"]


def test_target_domain_is_mapped_towards_the_source_domain(tub, tmp_path, capsys):
    target_tub = record_tub(tmp_path / "venue", lambda frame: cv2.transform(frame, PURPLE * [[0.5], [1.3], [0.5]]))
    options = "--pilot", SHIPPED_MODELS_DIRECTORY / "plain.onnx", "--venue", target_tub
    report = run_fit(capsys, tub, tmp_path / "out", *options, steps=16)
    assert not report["venue_follows_motion"]  # its frames are not a continuous drive
    assert report["conditions"]["venue"]["flagged_after"] == 1
    source, target = (list(open_recording(path))[-1].frame for path in (tub, target_tub))
    repaired = Pipeline(models=tmp_path / "out").step(target).image
    assert cv2.absdiff(repaired, source).mean() < 0.7 * cv2.absdiff(target, source).mean()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--minutes", "nan"], "minutes=nan"),
        (["--pilot", "absent.h5"], "does not exist"),
        (["--pilot", SHIPPED_MODELS_DIRECTORY / "detector.onnx"], "not a controller"),
        (["--pilot", PILOT, "--repair", "none"], "no repairer named 'none'"),
        (["--pilot", PILOT, "--venue", "absent"], "does not exist"),
        (["--pilot", PILOT, "--reference", "absent"], "reference absent does not exist"),
        (["--myconfig", "myconfig.py"], "give it with"),
    ],
)
def test_invalid_option_is_named_and_leaves_nothing_behind(tub, tmp_path, capsys, options, cause):
    status, message = run_fit(capsys, tub, tmp_path / "out", *options)
    assert status == 2
    assert cause in message
    assert not (tmp_path / "out").exists()


def test_a_directory_that_is_in_use_is_refused(tub, tmp_path, capsys):
    assert "inside the recording" in run_fit(capsys, tub, tub / "models")[1]
    assert "given twice" in run_fit(capsys, tub.parent, tmp_path, "--venue", tub)[1]
    with lock_output_directory(tmp_path, {}, overwrite=False):
        assert "another fit is writing" in run_fit(capsys, tub, tmp_path, "--pilot", PILOT)[1]
    shutil.copy(SHIPPED_MODELS_DIRECTORY / "plain.onnx", tmp_path)
    assert "add --overwrite" in run_fit(capsys, tub, tmp_path, "--pilot", PILOT)[1]


def test_overwriting_drops_the_earlier_fits_other_models(tmp_path):
    (tmp_path / "own.onnx").write_bytes(b"")
    for names in (["plain", "robust"], ["plain"]):
        with lock_output_directory(tmp_path, {}, overwrite=True) as directory:
            directory.publish({f"{name}.onnx": b"" for name in names}, {"models": [{"model": name} for name in names]})
    assert {path.stem for path in tmp_path.glob("*.onnx")} == {"own", "plain"}
