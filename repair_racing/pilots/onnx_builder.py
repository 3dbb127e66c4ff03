"""Writing a pilot as ONNX. Few and plain operators are used, since training runs the same graph in torch."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from repair_racing.core.frames import HEIGHT, SHAPE, WIDTH
from repair_racing.core.model_format import IR_VERSION, OPSET
from repair_racing.pilots.network import Layer, Network, UnsupportedPilotError
from repair_racing.pilots.preprocessing import Preprocessing


class Value(NamedTuple):
    name: str
    shape: tuple[int, ...]  # without the batch: channels, height, width; or features


def build_controller(
    network: Network, preprocessing: Preprocessing, throttle_range: float
) -> tuple[onnx.ModelProto, str]:
    """Return the model and the type of the pilot."""
    graph = _Graph()
    image = graph.add_preprocessing(preprocessing, network.pixel_scale)
    heads = [graph.add_layers(image, layers) for layers in network.heads]
    sizes = [head.shape for head in heads]
    is_binned = [layers[-1].layer_type == "softmax" for layers in network.heads]
    if sizes in ([(1,), (1,)], [(2,)]):
        pilot_type, outputs = "linear", {"command": [head.name for head in heads]}
    elif len(heads) == 2 and is_binned[0] and (is_binned[1] or sizes[1] == (1,)):
        steering = graph.decode_bins(heads[0].name, np.linspace(-1, 1, sizes[0][0]))
        throttle = heads[1].name, heads[1].name  # linear in Donkey 2
        if is_binned[1]:
            throttle = graph.decode_bins(heads[1].name, np.linspace(0, throttle_range, sizes[1][0], endpoint=False))
        pilot_type, outputs = "categorical", {"command": [steering[0], throttle[0]], "soft": [steering[1], throttle[1]]}
    elif sizes == [(1,)]:
        raise UnsupportedPilotError("is of type inferred, which gives no throttle")
    else:
        raise UnsupportedPilotError(f"has outputs of sizes {sizes}, not a steering and a throttle")
    graph.nodes += [helper.make_node("Concat", parts, [name], axis=1) for name, parts in outputs.items()]
    onnx_graph = helper.make_graph(
        graph.nodes,
        f"donkey_{pilot_type}",
        [helper.make_tensor_value_info("image", TensorProto.UINT8, [1, *SHAPE])],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 2]) for name in outputs],
        graph.constants,
    )
    return helper.make_model(
        onnx_graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION
    ), pilot_type


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self._built: dict[tuple[str, str], Value] = {}

    def add_node(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Inputs are the names of earlier values, or arrays."""
        output = f"{operator.lower()}_{len(self.nodes)}"
        names = [value if isinstance(value, str) else self._add_constant(np.asarray(value)) for value in inputs]
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def decode_bins(self, probabilities: str, values: Any) -> tuple[str, str]:
        """Return the value of the most probable bin, and the expected value."""
        most_probable = self.add_node("Gather", values, self.add_node("ArgMax", probabilities, axis=1))
        return most_probable, self.add_node("Gemm", probabilities, values[None], np.zeros(1), transB=1)

    def add_preprocessing(self, preprocessing: Preprocessing, pixel_scale: float) -> Value:
        # TensorRT accepts uint8 only as the input of a Cast.
        name = self.add_node("Transpose", self.add_node("Cast", "image", to=TensorProto.FLOAT), perm=[0, 3, 1, 2])
        if preprocessing.size != (HEIGHT, WIDTH):
            name = self.add_node("Resize", name, "", "", [1, 3, *preprocessing.size], mode="linear")
        if len(preprocessing.rows) != preprocessing.size[0]:
            name = self.add_node("Gather", name, preprocessing.rows, axis=2)
        if not np.array_equal(preprocessing.color_matrix, np.eye(3)):
            name = self.add_node("Conv", name, preprocessing.color_matrix[:, :, None, None], kernel_shape=[1, 1])
        scale = pixel_scale if preprocessing.mask.min() == 1 else preprocessing.mask * pixel_scale
        return Value(self.add_node("Mul", name, scale), (len(preprocessing.color_matrix), *preprocessing.mask.shape))

    def add_layers(self, value: Value, layers: Sequence[Layer]) -> Value:
        for layer in layers:
            key = layer.name, layer.layer_type
            if key not in self._built:
                self._built[key] = self._add_layer(value, layer)
            value = self._built[key]
        return value

    def _add_layer(self, value: Value, layer: Layer) -> Value:
        name, shape = value
        match layer.layer_type:
            case "conv" | "pool":
                return self._add_window_operator(value, layer)
            case "crop":
                top, bottom, left, right = layer.window
                rows, columns = range(top, shape[1] - bottom), range(left, shape[2] - right)
                name = self.add_node("Gather", self.add_node("Gather", name, rows, axis=2), columns, axis=3)
                return Value(name, (shape[0], len(rows), len(columns)))
            case "flatten":
                return self._add_flatten(value)
            case "dense":
                name, shape = self._add_flatten(value)
                if layer.weights.shape[1:] != shape:
                    raise ValueError(f"layer {layer.name} does not fit the one before it")
                return Value(
                    self.add_node("Gemm", name, layer.weights, _get_bias(layer), transB=1), layer.weights.shape[:1]
                )
            case "scale" | "shift":
                by_channel = layer.weights.reshape(-1, *[1] * (len(shape) - 1))
                return Value(self.add_node("Mul" if layer.layer_type == "scale" else "Add", name, by_channel), shape)
            case "softmax":
                return Value(self.add_node("Softmax", name, axis=1), shape)
        return Value(self.add_node(layer.layer_type.title(), name), shape)

    def _add_flatten(self, value: Value) -> Value:
        """In TensorFlow's order: height, width, channel."""
        if len(value.shape) == 1:
            return value
        name = self.add_node("Flatten", self.add_node("Transpose", value.name, perm=[0, 2, 3, 1]))
        return Value(name, (int(np.prod(value.shape)),))

    def _add_window_operator(self, value: Value, layer: Layer) -> Value:
        window = layer.weights.shape[2:] if layer.layer_type == "conv" else layer.window
        sizes, padding = [], []
        for size, extent, stride in zip(value.shape[1:], window, layer.strides, strict=True):
            sizes.append(-(-size // stride) if layer.padded else (size - extent) // stride + 1)
            padding.append(max((sizes[-1] - 1) * stride + extent - size, 0))
        pads = [total // 2 for total in padding] + [total - total // 2 for total in padding]
        attributes = {"kernel_shape": list(window), "strides": list(layer.strides), "pads": pads}
        if layer.layer_type == "pool":
            return Value(self.add_node("MaxPool", value.name, **attributes), (value.shape[0], *sizes))
        if layer.weights.shape[1] != value.shape[0]:
            raise UnsupportedPilotError(f"has a grouped convolution ({layer.name})")
        return Value(
            self.add_node("Conv", value.name, layer.weights, _get_bias(layer), **attributes),
            (len(layer.weights), *sizes),
        )

    def _add_constant(self, values: Any) -> str:
        if not np.isfinite(values).all():
            raise UnsupportedPilotError("has weights that are not finite, as a diverged training leaves")
        name = f"constant_{len(self.constants)}"
        typed = values.astype(np.float32 if values.dtype.kind == "f" else np.int64)
        self.constants.append(numpy_helper.from_array(typed, name))
        return name


def _get_bias(layer: Layer) -> Any:
    return np.zeros(len(layer.weights)) if layer.bias is None else layer.bias
