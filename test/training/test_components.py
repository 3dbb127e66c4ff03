"""The data, the optimizer and the networks, without a training run."""

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

torch = pytest.importorskip("torch")

from repair_racing.core.errors import UserError  # noqa: E402
from repair_racing.inference import Model, Runtime  # noqa: E402
from repair_racing.inference.model import SHIPPED_MODELS_DIRECTORY  # noqa: E402
from repair_racing.sim import Simulator  # noqa: E402
from repair_racing.training.config import PairConfig  # noqa: E402
from repair_racing.training.data.frame_sets import Clip, FrameSet, allocate_frames  # noqa: E402
from repair_racing.training.data.pairs import PairSampler  # noqa: E402
from repair_racing.training.muon import Muon  # noqa: E402
from repair_racing.training.networks.reference_generator import ReferenceGenerator  # noqa: E402
from repair_racing.training.onnx_torch import OnnxController  # noqa: E402

FRAME = Simulator().place(10, 0.2).frame
PLAIN = SHIPPED_MODELS_DIRECTORY / "plain.onnx"


def test_differentiable_controller_matches_its_file():
    image = torch.tensor(FRAME[None]).float().requires_grad_()
    command = OnnxController("plain")(image)[0]
    command[0].backward()
    np.testing.assert_allclose(command.detach(), Model(PLAIN, "controller", Runtime())(FRAME), atol=1e-4)
    assert image.grad.abs().sum() > 0


def test_controller_with_an_unsupported_attribute_is_rejected(tmp_path):
    model = onnx.load(PLAIN)
    gemm = [node for node in model.graph.node if node.op_type == "Gemm"][-1]
    next(attribute for attribute in gemm.attribute if attribute.name == "alpha").f = 30.0
    onnx.save(model, tmp_path / "scaled.onnx")
    with pytest.raises(UserError, match="in ONNX Runtime"):
        OnnxController(tmp_path / "scaled.onnx")


def test_split_leaves_a_gap_and_mirroring_negates_steering():
    frames = np.zeros((200, 120, 160, 3), np.uint8)
    frames[:, :, 0] = 255
    clip = Clip("clip", frames, np.stack([np.arange(1, 201), np.ones(200)], 1).astype(np.float32))
    training, validation = clip.split()
    assert training.commands[-1, 0] + 1 < validation.commands[0, 0]
    images, commands = FrameSet([training]).sample(np.random.default_rng(0), 20)
    assert np.array_equal(images[:, 0, -1, 0] == 255, commands[:, 0] < 0) and 0 < (commands[:, 0] < 0).sum() < 20


@given(st.lists(st.integers(1, 5000), min_size=1, max_size=10), st.integers(200, 20_000))
def test_frame_allocation_fills_the_limit_and_shortens_only_the_longest(lengths, limit):
    counts = allocate_frames(lengths, limit)
    assert sum(counts) == min(limit, sum(lengths))
    assert all(
        count == length or max(counts) - 1 <= count < length for count, length in zip(counts, lengths, strict=True)
    )


def test_stream_comes_from_one_simulated_world():
    scenes = np.arange(90) // 30
    frames = np.broadcast_to((scenes * 50 + 50).astype(np.uint8)[:, None, None, None], (90, 120, 160, 3))
    frame_set = FrameSet([Clip("simulator", frames, np.zeros((90, 2), np.float32), scenes)[10:]])
    sampler = PairSampler(frame_set, PairConfig(vary=0, family=0))
    levels = [sampler.sample_stream(np.random.default_rng(seed)).clean.unique().tolist() for seed in range(12)]
    assert sorted(set(map(tuple, levels))) == [(50,), (100,), (150,)]


@pytest.mark.parametrize("shape", [(4, 6), (6, 4), (4, 2, 3, 3)])
def test_muon_update_is_nearly_orthogonal(shape):
    weight = torch.zeros(shape, requires_grad=True)
    weight.grad = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    Muon([weight], 1.0).step()
    update = weight.detach().flatten(1)
    singular_values = torch.linalg.svdvals(update) / (0.2 * max(update.shape) ** 0.5)
    assert singular_values.min() > 0.6 and singular_values.max() < 1.25 and (weight * weight.grad).sum() < 0


def test_generator_starts_as_the_identity_and_computes_the_same_in_both_modes():
    generator, image = ReferenceGenerator(), torch.tensor(FRAME[None]).float()
    torch.testing.assert_close(generator(image), image, atol=1e-2, rtol=0)
    for parameter in generator.parameters():
        parameter.data += 0.02 * torch.randn_like(parameter)
    torch.testing.assert_close(generator.train()(image), generator.eval()(image), atol=0.05, rtol=0)
