"""TensorFlow Lite pilots with 32-bit or 16-bit float weights."""

from typing import Any

import numpy as np
import tflite

from repair_racing.pilots.network import (
    Layer,
    Network,
    UnsupportedPilotError,
    Weights,
    convert_activation,
    get_image_shape,
)

FLOATS = {tflite.TensorType.FLOAT32: "<f4", tflite.TensorType.FLOAT16: "<f2"}
FUSED = {number: name.lower() for name, number in vars(tflite.ActivationFunctionType).items() if name.isupper()}
ACTIVATIONS = {"RELU": "relu", "TANH": "tanh", "LOGISTIC": "sigmoid", "SOFTMAX": "softmax"}
OPTIONS = {
    "CONV_2D": tflite.Conv2DOptions,
    "MAX_POOL_2D": tflite.Pool2DOptions,
    "FULLY_CONNECTED": tflite.FullyConnectedOptions,
    "MUL": tflite.MulOptions,
    "ADD": tflite.AddOptions,
}


def read_tflite(content: bytes) -> Network:
    return _Reader(content).read_network()


class _Reader:
    def __init__(self, content: bytes) -> None:
        self.model = tflite.Model.GetRootAs(content)
        self.graph = self.model.Subgraphs(0)
        operators = map(self.graph.Operators, range(self.graph.OperatorsLength()))
        self.producers = {operator.Outputs(0): operator for operator in operators}

    def read_network(self) -> Network:
        inputs = map(self.graph.Tensors, self.graph.InputsAsNumpy())
        outputs = self._get_outputs()
        shape = get_image_shape({port.Name().decode(): port.ShapeAsNumpy().tolist() for port in inputs}, len(outputs))
        return Network(shape, [self._build_chain(outputs[name]) for name in sorted(outputs)])

    def _get_outputs(self) -> dict[bytes, int]:
        """Return the output tensors by name. Their order is arbitrary, but steering always sorts first."""
        if self.model.SignatureDefsLength():
            signature = self.model.SignatureDefs(0)
            ports = map(signature.Outputs, range(signature.OutputsLength()))
            return {port.Name().replace(b"steering", b"angle"): port.TensorIndex() for port in ports}
        return {self.graph.Tensors(tensor).Name(): tensor for tensor in self.graph.OutputsAsNumpy().tolist()}

    def _build_chain(self, tensor: int) -> list[Layer]:
        if tensor not in self.producers:
            return []
        operator = self.producers[tensor]
        return self._build_chain(operator.Inputs(0)) + self._convert_operator(str(tensor), operator)

    def _convert_operator(self, name: str, operator: Any) -> list[Layer]:
        operator_name = tflite.opcode2name(self.model.OperatorCodes(operator.OpcodeIndex()).BuiltinCode())
        if operator_name in ACTIVATIONS:
            return convert_activation(name, ACTIVATIONS[operator_name])
        if operator_name == "RESHAPE" and self.graph.Tensors(operator.Outputs(0)).ShapeLength() == 2:
            return [Layer(name, "flatten")]
        if operator_name not in OPTIONS:
            raise UnsupportedPilotError(
                "is quantized to integers" if "QUANTIZE" in operator_name else f"has a {operator_name} layer"
            )
        options = OPTIONS[operator_name]()
        options.Init(operator.BuiltinOptions().Bytes, operator.BuiltinOptions().Pos)
        constants: list[Any] = [self._read_constant(tensor) for tensor in operator.InputsAsNumpy()[1:] if tensor >= 0]
        constants += [None, None]
        weights, bias = constants[:2]
        if operator_name == "FULLY_CONNECTED":
            layer = Layer(name, "dense", weights, bias)
        elif operator_name in ("MUL", "ADD"):
            layer = Layer(name, "scale" if operator_name == "MUL" else "shift", weights.ravel())
        else:
            strides, padded = (options.StrideH(), options.StrideW()), options.Padding() == tflite.Padding.SAME
            if operator_name == "MAX_POOL_2D":
                window = options.FilterHeight(), options.FilterWidth()
                layer = Layer(name, "pool", window=window, strides=strides, padded=padded)
            elif max(options.DilationHFactor(), options.DilationWFactor()) > 1:
                raise UnsupportedPilotError("has a dilated layer")
            else:
                layer = Layer(name, "conv", weights.transpose(0, 3, 1, 2), bias, strides=strides, padded=padded)
        return [layer, *convert_activation(name, FUSED[options.FusedActivationFunction()].replace("none", "linear"))]

    def _read_constant(self, index: int) -> Weights:
        if index in self.producers:
            operator = self.producers[index]
            if self.model.OperatorCodes(operator.OpcodeIndex()).BuiltinCode() != tflite.BuiltinOperator.DEQUANTIZE:
                raise UnsupportedPilotError("joins two branches")
            index = operator.Inputs(0)
        tensor = self.graph.Tensors(index)
        if tensor.Type() not in FLOATS:
            raise UnsupportedPilotError("is quantized to integers")
        values = self.model.Buffers(tensor.Buffer()).DataAsNumpy().view(FLOATS[tensor.Type()])
        return np.asarray(values, np.float32).reshape([tensor.Shape(axis) for axis in range(tensor.ShapeLength())])
