"""Each method runs for a few steps through the real command, and must reduce its error."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

torch = pytest.importorskip("torch")

from repair_racing import Pipeline  # noqa: E402
from repair_racing.cli.main import main  # noqa: E402
from repair_racing.corruptions import corrupt  # noqa: E402
from repair_racing.inference import Runtime  # noqa: E402
from repair_racing.perception.generator import Generator  # noqa: E402
from repair_racing.sim import Simulator  # noqa: E402
from repair_racing.training import trainer  # noqa: E402
from repair_racing.training.data import pairs  # noqa: E402
from repair_racing.training.data.simulator_dataset import load_simulator_frames  # noqa: E402

STRICT_A = ("--configuration", "A", "--family", "0", "--vary", "0")
FORMAT_1_GENERATOR = Path(__file__).parents[1] / "data" / "format_1_generator.onnx"  # as 6c2b705 exported it
FRAME = Simulator().reset().frame
DARK_FRAME = corrupt("dark", FRAME, np.random.default_rng(0))


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def train(cache, tmp_path, capsys):
    def run_training(method, *options, status=0):
        common = ["--sim-frames", 400, "--sim-look", "park", "--cache", cache, "--out", tmp_path, "--json"]
        assert main(["train", method, *map(str, [*common, *options])]) == status
        output = capsys.readouterr()
        return output.err if status else json.loads(output.out)

    return run_training


def compute_error(frame):
    return np.abs(frame - FRAME.astype(float)).mean()


@pytest.mark.parametrize(("method", "options"), [("plain", ()), ("generalised", STRICT_A)])
def test_controller_beats_constant_steering(train, cache, tmp_path, method, options):
    result = train(method, "--steps", 80, "--batch", 16, *options)
    constant_error = np.abs(load_simulator_frames(400, "park", cache)[1][:, 0]).mean()
    assert float(result["held_back_steering_error"]) < 0.7 * constant_error
    assert np.isfinite(Pipeline(controller=method, models=tmp_path).step(FRAME).steering)


@pytest.mark.parametrize("method", ["supervised", "pix2pix", "cyclegan", "vae"])
def test_repairer_brightens_a_dark_frame(train, tmp_path, monkeypatch, method):
    monkeypatch.setitem(pairs.CONFIGURATIONS, "A", {"dark": 1.0})  # a few steps cannot learn more than one type
    options = ("--steps", 12, "--batch", 2, "--learning-rate", 1e-3 if method == "vae" else 2e-2)
    assert train(method, *options, "--reference-share", 0, *STRICT_A)["corruptions"] == "dark"
    repaired = Generator(tmp_path / f"{method}.onnx", Runtime())(DARK_FRAME)
    assert compute_error(repaired) < 0.9 * compute_error(DARK_FRAME)


def test_unpaired_training_has_no_paired_loss(train, monkeypatch):
    names, step_optimizer = set(), trainer.Trainer.step_optimizer

    def record_terms(self, optimizer, terms):
        names.update(terms)
        step_optimizer(self, optimizer, terms)

    monkeypatch.setattr(trainer.Trainer, "step_optimizer", record_terms)
    train("cyclegan", "--no-paired", "--steps", 2, "--batch", 2)
    assert names == {"adversarial", "cycle", "identity", "discriminators"}


def test_paper_preset_trains_the_published_generator(train, tmp_path):
    result = train("pix2pix", "--preset", "paper", "--steps", 1, "--batch", 1)
    assert "--controller-weight 100.0" in result["command"] and "--init" not in result["command"]
    assert (tmp_path / "pix2pix.onnx").stat().st_size == pytest.approx(4 * 11.38e6, rel=0.01)


def test_interrupted_run_resumes_to_the_same_weights_with_any_worker_count(train, tmp_path, monkeypatch):
    options = ("--steps", 6, "--batch", 2, "--controller-weight", 0)
    train("supervised", "--name", "uninterrupted", "--workers", 0, *options)
    step_optimizer, steps = trainer.Trainer.step_optimizer, []

    def interrupt_fourth_step(self, *arguments):
        steps.append(self.step)
        if len(steps) == 4:
            raise KeyboardInterrupt
        step_optimizer(self, *arguments)

    monkeypatch.setattr(trainer, "CHECKPOINT_PERIOD_S", 0)
    monkeypatch.setattr(trainer.Trainer, "step_optimizer", interrupt_fourth_step)
    train("supervised", *options, "--workers", 1, status=130)
    assert "other options" in train("supervised", *options, "--seed", 1, status=2)
    train("supervised", *options, "--workers", 2)
    assert steps == [0, 1, 2, 3, 3, 4, 5]
    expected, resumed = (
        Generator(tmp_path / f"{name}.onnx", Runtime())(DARK_FRAME) for name in ("uninterrupted", "supervised")
    )
    assert np.abs(expected - resumed.astype(int)).max() <= 1 and not np.array_equal(expected, DARK_FRAME)
    assert "pass --overwrite" in train("supervised", *options, status=2)


def test_format_1_generator_runs_and_initializes_training(train, tmp_path):
    before = Generator(FORMAT_1_GENERATOR, Runtime())
    assert not before.takes_reference and compute_error(before(DARK_FRAME)) < 0.3 * compute_error(DARK_FRAME)
    train("supervised", "--init", FORMAT_1_GENERATOR, "--steps", 1, "--batch", 1, "--learning-rate", 1e-9)
    after = Generator(tmp_path / "supervised.onnx", Runtime())
    assert after.takes_reference and np.abs(after(DARK_FRAME) - before(DARK_FRAME).astype(int)).mean() < 2

    nodes = onnx.load(tmp_path / "supervised.onnx").graph.node
    boundary_nodes = [node for node in nodes if "image" in node.input or "repaired" in node.output]
    assert [node.op_type for node in boundary_nodes] == ["Cast", "Cast"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--steps", 0), "steps=0"),
        (("--configuration", "C"), "configuration"),
        (("--init", "plain"), "holds another network"),
        (("--init", "missing"), "init='missing'"),
        (("--controllers", "nobody"), "unknown controller"),
        (("--sim-frames", 0), "nothing to learn from"),
        (("--device", "abacus"), "no device"),
    ],
)
def test_invalid_option_is_a_one_line_error(train, options, message):
    error = train("pix2pix", *options, status=2)
    assert message in error and error.count("\n") == 1
