"""A detector file of model format 1, with random weights and that format's weight names."""

import base64

import onnx
import torch
from torch import nn

from repair_racing.perception.detector import OUTPUTS
from repair_racing.training.detector.model_file import FORMAT_1_HISTOGRAM
from repair_racing.training.export import convert_to_onnx
from repair_racing.training.networks.detector import (
    FilterBank,
    MapNetwork,
    convert_logits_to_maps,
    create_conv_block,
    resize_features,
)


class Format1Network(nn.Module):
    """The histogram input is held at the constant by which the migration replaces it."""

    def __init__(self):
        super().__init__()
        self.register_buffer("scale", torch.rand(len(OUTPUTS)) + 0.5)
        self.register_buffer("shift", torch.rand(len(OUTPUTS)) - 3)
        self.texture = FilterBank()
        self.fine, self.middle = create_conv_block(32, 32, 1), create_conv_block(32, 32, stride=2)
        self.coarse = nn.Sequential(create_conv_block(32, 48, stride=2), create_conv_block(48, 48))
        self.layout = create_conv_block(48, 16, stride=2)
        self.summary = nn.Sequential(nn.Linear(520, 128), nn.ReLU(), nn.Linear(128, 96), nn.ReLU())
        self.classifiers = nn.Linear(96, len(OUTPUTS))
        self.mapper = MapNetwork()
        nn.init.normal_(self.mapper.position_embedding)

    def forward(self, image):
        texture = self.texture(image)
        fine = self.fine(texture)
        middle = self.middle(fine)
        coarse = self.coarse(middle)
        pooled = [level.mean((2, 3)) for level in (fine, middle, coarse)]
        inputs = [*pooled, coarse.amax((2, 3)), self.layout(coarse).flatten(1), FORMAT_1_HISTOGRAM[None]]
        verdict = (self.classifiers(self.summary(torch.cat(inputs, 1))) * self.scale + self.shift).sigmoid()
        return verdict, resize_features(convert_logits_to_maps(self.mapper(texture)), (120, 160))


def create_format_1_detector(path):
    """Write the file, and return its network."""
    torch.manual_seed(0)
    network = Format1Network().eval()
    model = convert_to_onnx(network, ("verdict", "maps"))
    for names in (*(node.input for node in model.graph.node), *(node.output for node in model.graph.node)):
        names[:] = [_get_old_name(name) for name in names]
    for tensor in model.graph.initializer:
        tensor.name = _get_old_name(tensor.name)
    whole_network = base64.b64encode(model.SerializeToString()).decode()
    del model.graph.output[1]
    metadata = {"role": "detector", "format_version": "1", "network": "small", "gate_threshold": "0.6"}
    onnx.helper.set_model_props(model, metadata | {"whole_network": whole_network})
    path.parent.mkdir(exist_ok=True)
    onnx.save(model, path)
    return network


def _get_old_name(name):
    return name.replace("mapper.position_embedding", "mapper.place").replace("mapper.global_features.", "mapper.whole.")
