import json
from typing import get_args

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from repair_racing.cli.main import main
from repair_racing.control import Controller
from repair_racing.core.drive_command import Command
from repair_racing.corruptions.basis_perturbations import LEVELS, list_single_perturbations
from repair_racing.inference import Runtime
from repair_racing.sources import TubWriter
from repair_racing.training.data.frame_sets import Clip, FrameSet, load_frames
from repair_racing.training.export import export_network
from repair_racing.training.steering import loop, losses, plain
from repair_racing.training.steering.augmentations import AUGMENTATIONS
from repair_racing.training.steering.backbones import BACKBONES, Spectrum, add_frequency_branch, create_resnet_features
from repair_racing.training.steering.config import ROBUST_CONFIGS, AugmentationName, BackboneName, PlainConfig
from repair_racing.training.steering.imitation import load_labeled_frames
from repair_racing.training.steering.levels_file import read_levels
from repair_racing.training.steering.loop import RobustTrainer, sample_batch
from repair_racing.training.steering.losses import THROTTLE_WEIGHT, compute_imitation_loss
from repair_racing.training.steering.validation import Validator
from repair_racing.training.trainer import Trainer
from support.toy_models import write_brightness_controller, write_gray_tub

BLACK = np.zeros((1, 120, 160, 3), np.uint8)


def draw_road(steering):
    frame = np.full((120, 160, 3), 60, np.uint8)
    left = round(60 * (steering + 1))
    frame[:, left : left + 40] = 220
    return frame


@pytest.fixture(scope="module")
def tub(tmp_path_factory):
    directory = tmp_path_factory.mktemp("robust") / "tub"
    writer = TubWriter(directory)
    for steering in np.random.default_rng(0).uniform(-0.8, 0.8, 80).tolist():
        writer.write(draw_road(steering), Command(steering, 0.5))
    return directory


@pytest.fixture
def batch():
    torch.manual_seed(0)
    return torch.randint(256, (4, 120, 160, 3), dtype=torch.uint8), torch.rand(4, 2)


@pytest.mark.parametrize(
    "method",
    [
        "minmax --rounds 2 --no-frequency",
        "advbn",
        "maxup --worst-of 2",
        "augmix",
        "robust --consistency-weight 0.5 --denoise-weight 0.1 --batch 12 --snapshots 1",
    ],
)
def test_each_method_learns_to_steer(method, tub, tmp_path, capsys):
    options = f"--data {tub} --sim-frames 0 --steps 60 --batch 6 --validation-frames 2 --threads 1 --out {tmp_path}"
    name, *method_options = method.split()
    assert main(["train", name, *options.split(), *method_options, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["command"].startswith(f"repair-racing train {name} ")
    controller = Controller(name, tmp_path, Runtime())
    assert controller(draw_road(-0.6)).steering < -0.3 and controller(draw_road(0.6)).steering > 0.3
    assert (tmp_path / f"{name}-1.onnx").exists() == ("--snapshots" in method_options)


@pytest.mark.parametrize("throttles", [(np.nan, np.nan), (np.nan, 0.1)])
def test_unlabeled_throttle_does_not_diverge(throttles, tmp_path):
    config = ROBUST_CONFIGS["robust"](batch=16, consistency_weight=0.1, out=tmp_path)
    robust = RobustTrainer(Trainer(config), config)
    output_layer = robust.network.head[-1]
    output_layer.bias.data[1] = 5
    clips = [Clip("road", draw_road(0)[None], np.array([[0, throttle]], np.float32)) for throttle in throttles]
    batch = sample_batch(FrameSet(clips), config, list_single_perturbations(), np.random.default_rng(0))
    sum(robust.compute_perturbed_terms(batch).values()).backward()
    if np.isnan(throttles).all():
        assert not output_layer.weight.grad[1].any()
    else:  # every frame contributes the loss's full slope
        assert output_layer.bias.grad[1] > 0.75 * THROTTLE_WEIGHT / 2


def test_spectrum_equals_the_centered_fft():
    pixels = torch.rand(2, 3, 9, 12)
    expected = torch.fft.fftshift(torch.fft.fft2(pixels), dim=(2, 3))
    expected /= expected.abs().mean((2, 3), keepdim=True)
    torch.testing.assert_close(
        Spectrum(9, 12)(pixels), torch.cat([expected.real, expected.imag], 1), rtol=0.01, atol=1e-4
    )


@pytest.mark.parametrize("name", ["normalised", "nvidia", "comma"])
def test_frequency_branch_exports_and_is_finite_on_black(name, tmp_path):
    network = BACKBONES[name]()
    add_frequency_branch(network)
    path = export_network(network, tmp_path / "model.onnx", "controller", BLACK, {})
    assert np.isfinite(Controller(path, None, Runtime())(BLACK[0])).all()


@pytest.mark.parametrize(("name", "parameter_count"), [("resnet18", 11_176_512), ("resnet152", 58_143_808)])
def test_resnets_have_their_published_size(name, parameter_count):
    with torch.device("meta"):
        assert sum(weight.numel() for weight in BACKBONES[name]().features.parameters()) == parameter_count


def test_normalized_backbone_ignores_gain_and_color_cast(batch):
    frames, prepare = batch[0] // 2 * 2, BACKBONES["normalised"]().prepare
    tinted = frames // 2 + torch.tensor([0, 40, 90], dtype=torch.uint8)
    expected = torch.nn.functional.instance_norm(BACKBONES["small"]().prepare(frames))
    torch.testing.assert_close(prepare(tinted), expected, rtol=0.02, atol=0.01)


@pytest.mark.parametrize("name", [name for name in AUGMENTATIONS if name != "clean"])
def test_augmentation_does_not_modify_its_input(name):
    rng, frame = np.random.default_rng(0), draw_road(0.2)
    augmented = np.array([AUGMENTATIONS[name](frame, rng, list_single_perturbations()) for _ in range(12)])
    assert augmented.dtype == np.uint8 and augmented.shape[1:] == frame.shape and (augmented != frame).mean() > 0.1
    assert np.array_equal(frame, draw_road(0.2))


def test_maxup_keeps_the_hardest_copy(batch):
    frames, commands = batch
    network = BACKBONES["nvidia"]()
    candidates = torch.stack([frames, frames // 4, 255 - frames])
    hardest = losses.select_hardest(network, candidates, commands)
    errors = torch.stack([(network(images) - commands).square().sum(1) for images in (hardest, *candidates)])
    torch.testing.assert_close(errors[0], errors.amax(0))


def test_advbn_raises_the_loss_and_freezes_the_early_layers(batch):
    network = BACKBONES["nvidia"]()
    terms = losses.compute_advbn_terms(network, *batch, compute_imitation_loss)
    sum(terms.values()).backward()
    assert terms["adversarial"] > terms["imitation"]
    assert network.features[0][0].weight.grad is None and network.features[-1][0].weight.grad.any()


def test_second_stage_restores_the_best_weights(tub, tmp_path):
    config = ROBUST_CONFIGS["minmax"](data=(tub,), sim_frames=0, validation_frames=1, out=tmp_path)
    trainer, network = Trainer(config), BACKBONES["small"]()
    validator = Validator(trainer, config, network, load_frames(config)[0], LEVELS)
    bias = network.head[-1].bias.data
    initial_bias = bias.clone()
    assert not validator.restore_if_worse()
    bias += 5
    assert validator.restore_if_worse() and torch.equal(bias, initial_bias)


def test_sensitivity_names_its_features_and_writes_readable_levels(tmp_path, capsys):
    weights = tmp_path / "tiny.safetensors"
    save_file(create_resnet_features([1], bottleneck=False).state_dict(), weights)
    controller, tub = write_brightness_controller(tmp_path / "meter.onnx"), write_gray_tub(tmp_path / "tub", 4)
    options = f"{tub} --controller {controller} --features {weights} --frames 4 --points 2 --json --out {tmp_path}"
    assert main(["evaluate", "sensitivity", *options.split()]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["distance"] == "FD-tiny.safetensors-stage1"
    darker = next(curve for curve in result["curves"] if (curve["factor"], curve["direction"]) == ("V", "darker"))
    assert darker["distances"] == sorted(darker["distances"]) and darker["sensitivity"] < 0
    levels = read_levels(tmp_path / "result.json")
    assert all(len(levels[factor]) == len(amounts) for factor, amounts in LEVELS.items())


def test_option_choices_match_the_tables():
    assert set(get_args(AugmentationName)) == set(AUGMENTATIONS) and set(get_args(BackboneName)) == set(BACKBONES)


def test_controller_learns_the_tubs_throttle_unless_the_simulators_is_chosen(tub, tmp_path):
    options = {"data": (tub,), "sim_frames": 40, "sim_look": "park", "cache": tmp_path, "out": tmp_path, "threads": 1}
    recorded, simulated = load_labeled_frames(PlainConfig(**options, throttle="sim"))[0].clips
    assert np.isnan(recorded.commands[:, 1]).all() and simulated.commands[:, 1].max() < 0.3
    controller = Controller(plain.train(PlainConfig(**options, steps=40, batch=8)), None, Runtime())
    assert [controller(frame).throttle for frame in (draw_road(0), simulated.frames[0])] == pytest.approx(
        [0.5, 0.5], abs=0.1
    )


def test_weights_do_not_depend_on_the_worker_count(tub, tmp_path):
    options = {"data": (tub,), "sim_frames": 0, "steps": 6, "batch": 2, "validation_frames": 1, "threads": 1}
    outputs = []
    for workers in (0, 1):
        config = ROBUST_CONFIGS["minmax"](**options, rounds=2, clean_share=0.3, frequency=False, workers=workers)
        outputs.append(
            Controller(loop.train(config.replace(out=tmp_path / str(workers))), None, Runtime())(draw_road(0.3))
        )
    assert outputs[0] == outputs[1]
