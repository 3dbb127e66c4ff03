"""Conversion between a detector's network and its two model files, which `perception.detector` describes."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from repair_racing.core.errors import UserError
from repair_racing.core.frames import HEIGHT, WIDTH
from repair_racing.inference import Runtime, find_model
from repair_racing.perception.detector import OUTPUTS, SCENE_OUTPUTS, Detector
from repair_racing.training.export import export_network, read_weights
from repair_racing.training.networks.detector import (
    NETWORKS,
    DetectorNetwork,
    convert_logits_to_maps,
    resize_features,
)

FORMAT_1_NAMES = {"mapper.place": "mapper.position_embedding", "mapper.whole.": "mapper.global_features."}
FORMAT_1_HISTOGRAM = torch.tensor([0.92] * 32 + [0.4] * 8)  # mean values of the inputs that format 2 lacks


class ClassifierGraph(nn.Module):
    def __init__(self, network: DetectorNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        logits, embedding, pooled = self.network.classify(image)
        logits, no_road_logit = self.network.calibrate_logits(logits).split([len(OUTPUTS), 1], 1)
        return logits.sigmoid(), no_road_logit, torch.cat([embedding, pooled], 1)


class MapsGraph(nn.Module):
    def __init__(self, network: DetectorNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: Tensor) -> Tensor:
        return resize_features(convert_logits_to_maps(self.network.compute_planes(image)), (HEIGHT, WIDTH))


def save_classifier(
    network: DetectorNetwork, path: Path, threshold: float, frames: NDArray[np.uint8], metadata: Mapping[str, str]
) -> None:
    """The exported graph is checked against torch on `frames`."""
    metadata = {
        **metadata,
        "network": next(name for name, network_class in NETWORKS.items() if isinstance(network, network_class)),
        "columns": " ".join(OUTPUTS),
        "gate_threshold": f"{threshold:.6g}",
    }
    export_network(ClassifierGraph(network), path, "detector", frames, metadata, ("verdict", *SCENE_OUTPUTS))


def save_maps(network: DetectorNetwork, path: Path, frames: NDArray[np.uint8], metadata: Mapping[str, str]) -> None:
    export_network(MapsGraph(network), path, "detector_maps", frames, metadata, ("maps",))


def load_detector(name: Path) -> tuple[DetectorNetwork, bool]:
    """Return the network in a file or a shipped model, and whether its scene outputs are trained."""
    path = find_model(name) or name
    detector = Detector(path, Runtime(provider="cpu"))
    network_name = detector.model.metadata.get("network")
    if network_name not in NETWORKS:
        raise UserError(f"init={path} has network={network_name!r}; give a file that `train detector` or `fit` wrote")
    embedded_graph = detector.read_embedded_graph()
    weights = _read_weights(embedded_graph or detector.maps_path) | _read_weights(path)
    network = NETWORKS[network_name]()
    if embedded_graph:
        weights = _migrate_format_1(weights, network.state_dict())
    if any(key not in weights or weights[key].shape != value.shape for key, value in network.named_parameters()):
        raise UserError(f"init={path} and {detector.maps_path} do not hold the weights of network={network_name!r}")
    network.load_state_dict(weights, strict=False)
    return network, not embedded_graph


def _read_weights(graph: Path | bytes) -> dict[str, Tensor]:
    return {key.removeprefix("network."): weight for key, weight in read_weights(graph).items()}


def _migrate_format_1(old_weights: dict[str, Tensor], initial_weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Copy each weight into the leading rows and columns of its successor. New inputs of old units start at 0.

    The histogram input, which read the gaps that only a synthetic gain leaves, is replaced by a constant.
    """
    if "summary.0.weight" in old_weights:
        kept, histogram = old_weights["summary.0.weight"].tensor_split([-len(FORMAT_1_HISTOGRAM)], 1)
        old_weights["summary.0.weight"] = kept
        old_weights["summary.0.bias"] = old_weights["summary.0.bias"] + histogram @ FORMAT_1_HISTOGRAM
    weights = {key: weight.clone() for key, weight in initial_weights.items()}
    for key, old_weight in old_weights.items():
        for old_name, new_name in FORMAT_1_NAMES.items():
            key = key.replace(old_name, new_name)
        if key in weights:
            weights[key][: len(old_weight)] = 0
            weights[key][tuple(map(slice, old_weight.shape))] = old_weight
    return weights
