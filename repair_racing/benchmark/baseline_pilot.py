"""The baseline: Donkey's linear pilot, alone, on one LiteRT thread."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from repair_racing.benchmark.timing import Job
from repair_racing.core.errors import UserError
from repair_racing.core.frames import SHAPE, Frame

CONVOLUTIONS = ((24, 5, 2), (32, 5, 2), (64, 5, 2), (64, 3, 1), (64, 3, 1))  # filters, size, stride
DENSE = (100, 50)


def create_pilot_job(frames: Sequence[Frame], path: Path | None = None) -> Job:
    """Its inputs are converted to floats outside the timed call, whereas this package's models include that step."""
    content = path.read_bytes() if path else build_linear_pilot()
    try:
        interpreter = Interpreter(model_content=content, num_threads=1)
        interpreter.allocate_tensors()
        (image,) = interpreter.get_input_details()
        _, height, width, depth = image["shape"].tolist()
    except (ValueError, RuntimeError) as error:
        raise UserError(f"{path} is not a .tflite pilot that takes one image; give one, or omit --pilot") from error
    outputs = [output["index"] for output in interpreter.get_output_details()]

    def predict(pixels: Any) -> list[Any]:
        interpreter.set_tensor(image["index"], pixels)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in outputs]

    images = [cv2.resize(frame, (width, height))[None, ..., :depth] / 255 for frame in frames[:8]]
    return Job(predict, [scaled.astype(image["dtype"]) for scaled in images])


def build_linear_pilot() -> bytes:
    """Build the architecture as Donkey exports it, with random weights, which take the same time."""
    network, relu = _FlatbufferModel(), schema.ActivationFunctionType.RELU
    shape = [1, *SHAPE]
    image = last = network.add_tensor(shape)
    for filters, size, stride in CONVOLUTIONS:
        inputs = [last, network.add_weights([filters, size, size, shape[3]]), network.add_weights([filters])]
        shape = [1, (shape[1] - size) // stride + 1, (shape[2] - size) // stride + 1, filters]
        options = {"padding": schema.Padding.VALID, "strideW": stride, "strideH": stride}
        last = network.add_operator("CONV_2D", "Conv2DOptions", inputs, shape, fusedActivationFunction=relu, **options)
    width = math.prod(shape)
    last = network.add_operator(
        "RESHAPE", "ReshapeOptions", [last, network.add_constant(np.array([1, width], np.int32))], [1, width]
    )

    def add_dense(units: int, **options: int) -> int:
        inputs = [last, network.add_weights([units, width]), network.add_weights([units])]
        return network.add_operator("FULLY_CONNECTED", "FullyConnectedOptions", inputs, [1, units], **options)

    for units in DENSE:
        last, width = add_dense(units, fusedActivationFunction=relu), units
    return network.serialize([image], [add_dense(1), add_dense(1)])


def _create_table(name: str, **values: Any) -> Any:
    table = getattr(schema, f"{name}T")()
    vars(table).update(values)
    return table


class _FlatbufferModel:
    def __init__(self) -> None:
        self._rng = np.random.default_rng(0)
        self._graph = _create_table("SubGraph", tensors=[], operators=[])
        self._model = _create_table(
            "Model", version=3, subgraphs=[self._graph], buffers=[_create_table("Buffer")], operatorCodes=[]
        )

    def add_tensor(self, shape: Sequence[int], dtype: str = "float32", buffer: int = 0) -> int:
        code = getattr(schema.TensorType, dtype.upper())
        self._graph.tensors.append(_create_table("Tensor", shape=shape, type=code, buffer=buffer))
        return len(self._graph.tensors) - 1

    def add_constant(self, values: Any) -> int:
        self._model.buffers.append(_create_table("Buffer", data=values.reshape(-1).view(np.uint8)))
        return self.add_tensor(values.shape, values.dtype.name, len(self._model.buffers) - 1)

    def add_weights(self, shape: Sequence[int]) -> int:
        return self.add_constant(self._rng.normal(0, math.prod(shape[1:]) ** -0.5, shape).astype(np.float32))

    def add_operator(self, name: str, options: str, inputs: list[int], shape: Sequence[int], **values: int) -> int:
        code, output = getattr(schema.BuiltinOperator, name), self.add_tensor(shape)
        codes = self._model.operatorCodes
        operator = _create_table("Operator", opcodeIndex=len(codes), inputs=inputs, outputs=[output])
        operator.builtinOptionsType = getattr(schema.BuiltinOptions, options)
        operator.builtinOptions = _create_table(options, **values)
        codes.append(_create_table("OperatorCode", builtinCode=code, deprecatedBuiltinCode=code))
        self._graph.operators.append(operator)
        return output

    def serialize(self, inputs: list[int], outputs: list[int]) -> bytes:
        self._graph.inputs, self._graph.outputs = inputs, outputs
        builder = flatbuffers.Builder()
        builder.Finish(self._model.Pack(builder), b"TFL3")
        return bytes(builder.Output())
