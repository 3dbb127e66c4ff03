"""Between torch and the model files: verified export, and loading a file's weights back."""

import copy
import io
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
import torch
from google.protobuf.message import DecodeError
from numpy.typing import NDArray
from onnx import numpy_helper
from torch import Tensor, nn

from repair_racing.core.errors import UserError
from repair_racing.core.file_io import write_atomically
from repair_racing.core.frames import SHAPE
from repair_racing.core.model_format import BASE_FORMAT_VERSION, IR_VERSION, OPSET
from repair_racing.inference import Model, Runtime
from repair_racing.inference.model import FORMAT_VERSION, Role
from repair_racing.perception.generator import STREAM_OUTPUT
from repair_racing.training.networks.reference_generator import Context, ReferenceGenerator

OUTPUTS = {"repairer": ("repaired",), "controller": ("command",)}


class _CastBoundary(nn.Module):
    """Casts the image first, and a repaired frame last: TensorRT takes uint8 only at the boundary of a graph."""

    def __init__(self, network: nn.Module, returns_frame: bool) -> None:
        super().__init__()
        self.network, self.returns_frame = copy.deepcopy(network).cpu(), returns_frame
        self.eval()

    def forward(self, image: Tensor, *context: Tensor) -> tuple[Tensor, ...]:
        outputs = (self.network.forward_stream if context else self.network)(image.float(), *context)  # type: ignore[operator]
        first, *others = outputs if isinstance(outputs, tuple) else (outputs,)
        return ((first + 0.5).clamp(0, 255).to(torch.uint8) if self.returns_frame else first, *others)


def _create_default_inputs(network: nn.Module) -> dict[str, Tensor]:
    return Context.create_empty(1)._asdict() if isinstance(network, ReferenceGenerator) else {}


def convert_to_onnx(network: nn.Module, output_names: Sequence[str]) -> onnx.ModelProto:
    """Weights keep their torch names, so that `load_weights` can read them. ONNX Runtime folds them on loading.

    A generator's context becomes overridable initializers, so that `image` is the only required input.
    """
    buffer, defaults = io.BytesIO(), _create_default_inputs(network)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the tracing exporter is deprecated, but its successor starts at opset 18
        torch.onnx.export(
            _CastBoundary(network, tuple(output_names) == OUTPUTS["repairer"]),
            (torch.zeros((1, *SHAPE), dtype=torch.uint8), *defaults.values()),
            buffer,  # type: ignore[arg-type]
            input_names=["image", *defaults],
            output_names=[*output_names, STREAM_OUTPUT] if defaults else list(output_names),
            opset_version=OPSET,
            do_constant_folding=False,
            dynamo=False,
        )
    model = onnx.load_from_string(buffer.getvalue())
    model.ir_version = IR_VERSION
    for tensor in model.graph.initializer:
        tensor.name = tensor.name.removeprefix("network.")
    for node in model.graph.node:
        for names in (node.input, node.output):
            names[:] = [name.removeprefix("network.") for name in names]
    model.graph.initializer.extend(numpy_helper.from_array(value.numpy(), name) for name, value in defaults.items())
    return model


def export_network(
    network: nn.Module,
    path: Path,
    role: Role,
    frames: NDArray[np.uint8],
    metadata: Mapping[str, str],
    outputs: Sequence[str] | None = None,
) -> Path:
    """Write `network` to `path`, unless ONNX Runtime and torch disagree on `frames`."""
    model, defaults = convert_to_onnx(network, outputs or OUTPUTS[role]), _create_default_inputs(network)
    version = FORMAT_VERSION if defaults or role not in OUTPUTS else BASE_FORMAT_VERSION
    onnx.helper.set_model_props(model, {"role": role, "format_version": str(version), **metadata})
    onnx.checker.check_model(model)
    torch_model = _CastBoundary(network, role == "repairer")
    with write_atomically(path) as temporary_path, torch.no_grad():
        onnx.save(model, temporary_path)
        session = Model(temporary_path, role, Runtime(provider="cpu")).session
        for frame in frames:
            expected_outputs = torch_model(torch.tensor(frame[None]), *defaults.values())
            for actual, expected in zip(session.run(None, {"image": frame[None]}), expected_outputs, strict=True):
                tolerance = 1 if actual.dtype == np.uint8 else 1e-2 if defaults else 1e-3
                np.testing.assert_allclose(actual.astype(float), expected.numpy(), 1e-3, tolerance, equal_nan=False)
    return path


def read_weights(source: Path | bytes) -> dict[str, Tensor]:
    """Return the weights of a file that `export_network` wrote, by their torch names."""
    try:
        graph = onnx.load_from_string(source.read_bytes() if isinstance(source, Path) else source).graph
    except DecodeError as error:
        name = source if isinstance(source, Path) else "the embedded graph"
        raise UserError(f"{name} is not a valid ONNX model; start from a file that `train` wrote") from error
    weights = {tensor.name: torch.tensor(numpy_helper.to_array(tensor)) for tensor in graph.initializer}
    for node in graph.node:  # the exporter stores equal weights once
        if node.op_type == "Identity" and node.input[0] in weights:
            weights[node.output[0]] = weights[node.input[0]]
    return weights


def load_weights(network: nn.Module, path: Path) -> None:
    weights = read_weights(path)
    if isinstance(network, ReferenceGenerator):
        weights = network.migrate_weights(weights)
    shapes = {name: weight.shape for name, weight in weights.items()}
    if any(shapes.get(name) != parameter.shape for name, parameter in network.named_parameters()):
        raise UserError(f"{path} holds another network than {type(network).__name__}; start from a matching file")
    network.load_state_dict(weights, strict=False)
