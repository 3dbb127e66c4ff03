"""An ONNX controller as a frozen torch module, so that gradients propagate through it."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn
from torch.nn import functional

from repair_racing.control import Controller
from repair_racing.core.errors import UserError
from repair_racing.core.frames import SHAPE
from repair_racing.inference import Runtime


def _apply_conv(x: Tensor, weight: Tensor, bias: Tensor | None = None, **attributes: Any) -> Tensor:
    top, left, bottom, right = attributes.get("pads", (0, 0, 0, 0))
    if (top, left) != (bottom, right):
        x, top, left = functional.pad(x, (left, right, top, bottom)), 0, 0
    return functional.conv2d(
        x,
        weight,
        bias,
        attributes.get("strides", 1),
        (top, left),
        attributes.get("dilations", 1),
        attributes.get("group", 1),
    )


def _apply_max_pool(x: Tensor, **attributes: Any) -> Tensor:
    top, left, bottom, right = attributes.get("pads", (0, 0, 0, 0))
    padded = functional.pad(x, (left, right, top, bottom), value=-math.inf)
    return functional.max_pool2d(padded, attributes["kernel_shape"], attributes.get("strides", 1))


def _apply_gemm(x: Tensor, weight: Tensor, bias: Tensor | None = None, **attributes: Any) -> Tensor:
    return functional.linear(x, weight if attributes.get("transB") else weight.T, bias)


def _apply_reshape(x: Tensor, shape: Tensor, **_: Any) -> Tensor:
    return x.reshape([x.shape[axis] if size == 0 else size for axis, size in enumerate(shape.tolist())])


def _apply_slice(x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor, steps: Tensor | None = None) -> Tensor:
    slices = [slice(None)] * x.ndim
    for index, axis in enumerate(axes.tolist()):
        slices[axis] = slice(int(starts[index]), int(ends[index]), 1 if steps is None else int(steps[index]))
    return x[tuple(slices)]


def _apply_resize(
    x: Tensor, _roi: None, scales: Tensor | None, sizes: Tensor | None = None, **attributes: Any
) -> Tensor:
    size_arguments = {"size": sizes.tolist()[2:]} if sizes is not None else {"scale_factor": scales.tolist()[2:]}  # type: ignore[union-attr]
    mode = {b"nearest": "nearest-exact", b"linear": "bilinear", b"cubic": "bicubic"}[attributes.get("mode", b"nearest")]
    resized: Tensor = functional.interpolate(x, mode=mode, **size_arguments)
    return resized


OPERATORS: dict[str, Callable[..., Tensor]] = {
    "Add": torch.add,
    "AveragePool": lambda x, **attributes: functional.avg_pool2d(
        x, attributes["kernel_shape"], attributes["strides"], attributes.get("pads", [0])[:2]
    ),
    "BatchNormalization": lambda x, w, b, mean, var, **attributes: functional.batch_norm(
        x, mean, var, w, b, eps=attributes["epsilon"]
    ),
    "Cast": lambda x, to, **_: x.float() if to == onnx.TensorProto.FLOAT else x.long(),
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "Conv": _apply_conv,
    "Div": torch.div,
    "Elu": lambda x, alpha=1.0: functional.elu(x, alpha),
    "Flatten": lambda x, axis=1: x.reshape(math.prod(x.shape[:axis]), -1),
    "Gather": lambda x, indexes, axis=0: x.index_select(axis, indexes),
    "Gemm": _apply_gemm,
    "Identity": lambda x: x,
    "InstanceNormalization": lambda x, w, b, epsilon=1e-5: functional.instance_norm(x, weight=w, bias=b, eps=epsilon),
    "MatMul": torch.matmul,
    "MaxPool": _apply_max_pool,
    "Mul": torch.mul,
    "Relu": torch.relu,
    "Reshape": _apply_reshape,
    "Resize": _apply_resize,
    "Sigmoid": torch.sigmoid,
    "Slice": _apply_slice,
    "Softmax": lambda x, axis=-1: x.softmax(axis),
    "Sub": torch.sub,
    "Tanh": torch.tanh,
    "Transpose": lambda x, perm: x.permute(perm),
    "Unsqueeze": lambda x, axes: x.unsqueeze(int(axes)),
}


class OnnxController(nn.Module):
    """Any `--controller`, for batches. It returns the output `soft`, a categorical pilot's mean, if there is one."""

    def __init__(self, name: str | Path, models: Path | None = None) -> None:
        super().__init__()
        controller = Controller(name, models, Runtime(provider="cpu"))
        model = onnx.load_from_string(controller.graph).graph
        outputs = [port.name for port in model.output]
        self.output = "soft" if "soft" in outputs else outputs[0]
        constants = {tensor.name: tensor for tensor in model.initializer}
        self.nodes: list[tuple[Callable[..., Tensor], list[str], dict[str, Any], str]] = []
        required_names = {self.output}
        for node in reversed(model.node):
            if required_names.isdisjoint(node.output):
                continue
            required_names.update(node.input)
            attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
            if node.op_type == "Constant":
                constants[node.output[0]] = attributes["value"]
            elif node.op_type in OPERATORS:
                self.nodes.insert(0, (OPERATORS[node.op_type], list(node.input), attributes, node.output[0]))
            else:
                raise UserError(
                    f"controller {name} uses {node.op_type}, which is not differentiable here; give another"
                )
        self.names = list(constants)
        for index, tensor in enumerate(constants.values()):
            self.register_buffer(f"constant{index}", torch.tensor(numpy_helper.to_array(tensor)))
        self._verify_output(name, controller)

    @torch.no_grad()
    def _verify_output(self, name: str | Path, controller: Controller) -> None:
        """OPERATORS ignores rare attributes, such as Gemm's `alpha` and Conv's `auto_pad`."""
        image = np.random.default_rng(0).integers(256, size=(1, *SHAPE), dtype=np.uint8)
        (expected,) = controller.model.session.run([self.output], {"image": image})
        try:
            actual = self(torch.tensor(image).float()).numpy()
        except (RuntimeError, TypeError, KeyError) as error:
            raise UserError(f"controller {name} does not run in torch ({error}); give another") from error
        if actual.shape != expected.shape or not np.allclose(actual, expected, 1e-2, 1e-2):
            raise UserError(f"controller {name} gives {actual} in torch and {expected} in ONNX Runtime; give another")

    def forward(self, image: Tensor) -> Tensor:
        return self.forward_with_features(image)[0]

    def forward_with_features(self, image: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Return the command and the last three feature maps."""
        values: dict[str, Any] = {"": None, "image": image, **dict(zip(self.names, self.buffers(), strict=True))}
        for operator, inputs, attributes, output in self.nodes:
            values[output] = operator(*(values[name] for name in inputs), **attributes)
        maps = [values[name] for operator, *_, name in self.nodes if operator is torch.relu and values[name].ndim == 4]
        return values[self.output], maps[-3:]
