"""Keras pilots: `.h5` and `.keras`, from Keras 2 and 3. Only the JSON description and the arrays are read."""

import io
import json
import re
import zipfile
from collections import Counter
from collections.abc import Mapping
from typing import Any

import h5py
import numpy as np

from repair_racing.pilots.network import (
    Layer,
    Network,
    UnsupportedPilotError,
    Weights,
    convert_activation,
    get_image_shape,
)

MAX_UNPACKED_BYTES = 2**29
INFERENCE_NO_OPS = ("InputLayer", "Dropout", "SpatialDropout2D", "GaussianNoise", "GaussianDropout")
# The group that a `.keras` archive keeps each class's arrays in.
ARCHIVE_NAMES = {"Conv2D": "conv2d", "Dense": "dense", "BatchNormalization": "batch_normalization"}


def read_h5(content: bytes) -> Network:
    with h5py.File(io.BytesIO(content)) as file:
        if "model_config" not in file.attrs:
            raise UnsupportedPilotError("holds weights but no model, as `save_weights` writes")
        weights = {
            name: [_read_array(group[part]) for part in group.attrs.get("weight_names", ())]
            for name, group in file["model_weights"].items()
        }
        is_tensorflow_1 = bool(re.search(r"(?<![.\d])2\.[012]\.", str(file.attrs.get("keras_version"))))
        return _build_network(json.loads(file.attrs["model_config"])["config"], weights, is_tensorflow_1)


def read_archive(content: bytes) -> Network:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise UnsupportedPilotError(f"unpacks to over {MAX_UNPACKED_BYTES // 2**20} MB")
        model = json.loads(archive.read("config.json"))["config"]
        stored = io.BytesIO(archive.read("model.weights.h5"))
    arrays: dict[str, dict[int, Weights]] = {}

    def collect_array(path: str, item: Any) -> None:
        # Keras 2.13 says `_layer_checkpoint_dependencies` for `layers`, and on Windows joins with backslashes.
        if match := re.fullmatch(r"_?layer\w+[/\\](\w+)[/\\]vars[/\\](\d+)", path):
            arrays.setdefault(match[1], {})[int(match[2])] = _read_array(item)

    with h5py.File(stored) as file:
        file.visititems(collect_array)
    # Layers are stored by class and count, not by name: conv2d, conv2d_1, ...
    class_counts: Counter[str] = Counter()
    weights = {}
    for layer in model["layers"]:
        if group_name := ARCHIVE_NAMES.get(layer["class_name"]):
            layer_arrays = arrays.get(
                f"{group_name}_{class_counts[group_name]}" if class_counts[group_name] else group_name, {}
            )
            weights[layer["config"]["name"]] = [layer_arrays[index] for index in sorted(layer_arrays)]
            class_counts[group_name] += 1
    return _build_network(model, weights)


def _read_array(dataset: Any) -> Weights:
    if dataset.external or dataset.is_virtual or dataset.nbytes > MAX_UNPACKED_BYTES:
        raise UnsupportedPilotError("keeps weights outside its file, or too many of them")
    return np.asarray(dataset, np.float32)


def _build_network(
    model: Mapping[str, Any], weights: Mapping[str, list[Weights]], is_tensorflow_1: bool = False
) -> Network:
    layers = {layer["config"]["name"]: layer for layer in model["layers"]}
    sequential = "output_layers" not in model
    names = list(layers)
    inputs = names[:1] if sequential else _get_linked_names(model["input_layers"])
    outputs = names[-1:] if sequential else _get_linked_names(model["output_layers"])
    configs = {name: layers[name]["config"] for name in inputs}
    shapes = {name: config.get("batch_shape") or config["batch_input_shape"] for name, config in configs.items()}
    shape = get_image_shape(shapes, len(outputs))

    def build_chain(name: str) -> list[Layer]:
        converted = _convert_layer(layers[name]["class_name"], layers[name]["config"], weights.get(name, []))
        if name in inputs:
            return converted
        (source,) = [names[names.index(name) - 1]] if sequential else _get_linked_names(layers[name]["inbound_nodes"])
        return build_chain(source) + converted

    heads = [build_chain(name) for name in outputs]
    # Donkey 2 fed pixels from 0 to 255. Of donkeycar's pilots, only its own have one unit named `throttle_out`.
    has_linear_throttle_out = outputs[-1] == "throttle_out" and layers["throttle_out"]["config"].get("units") == 1
    is_donkey_2 = has_linear_throttle_out and (is_tensorflow_1 or heads[0][-1].layer_type == "softmax")
    return Network(shape, heads, 1.0) if is_donkey_2 else Network(shape, heads)


def _get_linked_names(links: Any) -> list[str]:
    """Return the layer names in nested links. Every Keras release writes a link as [name, node, tensor, ...]."""
    match links:
        case [str(name), int(), int(), *_]:
            return [name]
        case dict():
            return _get_linked_names(list(links.values()))
        case list():
            return [name for link in links for name in _get_linked_names(link)]
    return []


def _convert_layer(class_name: str, config: Mapping[str, Any], weights: list[Weights]) -> list[Layer]:
    name = config["name"]
    if config.get("data_format") == "channels_first" or max(config.get("dilation_rate", [1])) > 1:
        raise UnsupportedPilotError(f"has a channels-first or dilated layer, {name}")
    bias = weights[1] if len(weights) > 1 else None
    padded = config.get("padding") == "same"
    activations = convert_activation(name, config.get("activation", "linear"))
    match class_name:
        case "Conv2D":
            kernel = weights[0].transpose(3, 2, 0, 1)
            return [Layer(name, "conv", kernel, bias, strides=config["strides"], padded=padded), *activations]
        case "Dense":
            return [Layer(name, "dense", weights[0].T, bias), *activations]
        case "Flatten":
            return [Layer(name, "flatten")]
        case "MaxPooling2D":
            return [Layer(name, "pool", window=config["pool_size"], strides=config["strides"], padded=padded)]
        case "Cropping2D":
            return [Layer(name, "crop", window=np.ravel(config["cropping"]).tolist())]
        case "BatchNormalization":
            *learned, mean, variance = weights
            scale = (learned[0] if config["scale"] else 1) / np.sqrt(variance + config["epsilon"])
            shift = (learned[-1] if config["center"] else 0) - mean * scale
            return [Layer(name, "scale", scale), Layer(name, "shift", shift)]
        case "ReLU" if not any(config.get(option) for option in ("max_value", "negative_slope", "threshold")):
            return [Layer(name, "relu")]
        case "Activation":
            return activations
    if class_name in INFERENCE_NO_OPS:
        return []
    raise UnsupportedPilotError(f"has a {class_name} layer ({name})")
