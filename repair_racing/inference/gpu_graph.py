"""The graph that GPU providers run. TensorRT accepts uint8 only in a Cast at a graph input or output."""

import onnx
from onnx import TensorProto, helper

# Operators that only move or select values, and so give the same result on floats.
LAYOUT_OPERATORS = {
    *("Concat", "DepthToSpace", "Expand", "Flatten", "Gather", "Identity", "Reshape", "Shape"),
    *("Slice", "SpaceToDepth", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"),
}


def move_casts_to_boundary(graph: bytes) -> bytes:
    """Return an equivalent graph whose inner uint8 tensors are floats.

    A graph that computes in uint8, such as a quantized one, is returned unchanged.
    """
    model = onnx.load_from_string(graph)
    constants = {tensor.name for tensor in model.graph.initializer}
    inputs, outputs = (
        [port.name for port in ports if port.type.tensor_type.elem_type == TensorProto.UINT8]
        for ports in (model.graph.input, model.graph.output)
    )
    float_names = {name: f"{name}/float" for name in inputs if name not in constants}
    nodes = [helper.make_node("Cast", [name], [result], to=TensorProto.FLOAT) for name, result in float_names.items()]
    for node in model.graph.node:
        reads_uint8 = any(name in float_names for name in node.input)
        is_cast = node.op_type == "Cast"
        if reads_uint8 and not is_cast and node.op_type not in LAYOUT_OPERATORS:
            return graph
        if reads_uint8 and node.op_type == "Concat" and not all(name in float_names for name in node.input):
            return graph
        casts_to_uint8 = is_cast and helper.get_node_attr_value(node, "to") == TensorProto.UINT8
        if casts_to_uint8 or (reads_uint8 and not is_cast and node.op_type != "Shape"):
            float_names |= {name: f"{name}/float" for name in node.output}
        sources, results = ([float_names.get(name, name) for name in names] for names in (node.input, node.output))
        if casts_to_uint8:  # which truncates towards 0
            nodes.append(helper.make_node("Cast", sources, [f"{results[0]}/exact"], to=TensorProto.FLOAT))
            nodes.append(helper.make_node("Relu", [f"{results[0]}/exact"], [f"{results[0]}/positive"]))
            nodes.append(helper.make_node("Floor", [f"{results[0]}/positive"], results))
        else:
            nodes.append(helper.make_node(node.op_type, sources, results, node.name, domain=node.domain))
            nodes[-1].attribute.extend(node.attribute)
    nodes += [
        helper.make_node("Cast", [float_names[name]], [name], to=TensorProto.UINT8)
        for name in outputs
        if name in float_names
    ]
    del model.graph.node[:]
    del model.graph.value_info[:]
    model.graph.node.extend(nodes)
    return bytes(model.SerializeToString())
