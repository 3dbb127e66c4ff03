"""The graphs given to GPU providers, against the rules in docs/operators.md of onnx-tensorrt 10.3 (JetPack 6)."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import TensorProto, helper, parser

from repair_racing.inference.gpu_graph import move_casts_to_boundary
from repair_racing.inference.model import SHIPPED_MODELS_DIRECTORY
from repair_racing.pilots import convert_pilot
from repair_racing.sim import Simulator

PILOTS = Path(__file__).parents[1] / "pilots" / "files"
FLOAT_OPERATORS = {
    *("AveragePool", "Clip", "Conv", "ConvTranspose", "Exp", "Floor", "Gemm", "GlobalAveragePool", "GlobalMaxPool"),
    *("HardSigmoid", "HardSwish", "LeakyRelu", "Log", "MatMul", "MaxPool", "PRelu", "Pow", "Reciprocal", "ReduceMean"),
    *("BatchNormalization", "InstanceNormalization"),
    *("Relu", "Resize", "Round", "Sigmoid", "Softmax", "Softplus", "Sqrt", "Tanh"),
}
OPERATORS = FLOAT_OPERATORS | {
    *("Abs", "Add", "ArgMax", "Cast", "Concat", "Constant", "DepthToSpace", "Div", "Expand", "Flatten", "Gather"),
    *("ConstantOfShape", "CumSum", "Einsum", "Equal", "GatherElements", "ScatterElements", "Sign", "Sum", "Tile"),
    *("Greater", "Identity", "Less", "Max", "Min", "Mul", "Neg", "Pad", "ReduceMax", "ReduceMin", "ReduceSum"),
    *("Reshape", "Shape", "Slice", "SpaceToDepth", "Split", "Squeeze", "Sub", "Transpose", "Unsqueeze", "Where"),
}
ATTRIBUTE_VALUES = {
    ("Resize", "mode"): [b"nearest", b"linear"],
    ("Resize", "coordinate_transformation_mode"): [
        b"half_pixel",
        b"pytorch_half_pixel",
        b"asymmetric",
        b"align_corners",
    ],
    ("AveragePool", "dilations"): [[1, 1]],
    ("MaxPool", "dilations"): [[1, 1]],
}
INNER_UINT8 = """<ir_version: 8, opset_import: ["" : 17]> toy (uint8[1,120,160,3] image) => (uint8[1,120,160,3] out)
<float gain = {0.7}> {
    planes = Transpose<perm = [0, 3, 1, 2]>(image)
    pixels = Cast<to = 1>(planes)
    scaled = Mul(pixels, gain)
    bytes = Cast<to = 2>(scaled)
    out = Transpose<perm = [0, 2, 3, 1]>(bytes)
}"""


def load_graph(name):
    if name == "inner_uint8":
        return parser.parse_model(INNER_UINT8).SerializeToString()
    return convert_pilot(PILOTS / name) if name.endswith(".tflite") else (SHIPPED_MODELS_DIRECTORY / name).read_bytes()


@pytest.fixture(scope="module")
def frame():
    return Simulator().reset().frame


@pytest.mark.parametrize(
    "name",
    [
        *sorted(path.name for path in SHIPPED_MODELS_DIRECTORY.glob("*.onnx")),
        *("linear.tflite", "categorical.tflite", "large.tflite", "inner_uint8"),
    ],
)
def test_gpu_graph_follows_tensorrt_rules_and_keeps_its_outputs(name, frame):
    original = load_graph(name)
    converted = move_casts_to_boundary(original)
    graph = onnx.shape_inference.infer_shapes(onnx.load_from_string(converted), strict_mode=True).graph
    types = {value.name: value.type.tensor_type.elem_type for value in (*graph.input, *graph.value_info, *graph.output)}
    assert not [value.name for value in graph.value_info if types[value.name] == TensorProto.UINT8]
    assert {node.op_type for node in graph.node} <= OPERATORS
    for node in graph.node:
        if TensorProto.UINT8 in map(types.get, (*node.input, *node.output)):
            assert node.op_type == "Cast"
        if node.op_type in FLOAT_OPERATORS:
            assert types[node.output[0]] == TensorProto.FLOAT
        for attribute in node.attribute:
            if supported := ATTRIBUTE_VALUES.get((node.op_type, attribute.name)):
                assert helper.get_attribute_value(attribute) in supported
    expected, actual = (
        ort.InferenceSession(model).run(None, {"image": frame[None]}) for model in (original, converted)
    )
    for expected_output, output in zip(expected, actual, strict=True):
        np.testing.assert_allclose(output, expected_output, atol=1e-5)


def test_graph_that_computes_in_uint8_is_unchanged():
    graph = parser.parse_model(INNER_UINT8.replace("Transpose<perm = [0, 3, 1, 2]>(image)", "Add(image, image)"))
    assert move_casts_to_boundary(graph.SerializeToString()) == graph.SerializeToString()
