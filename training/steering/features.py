"""The feature extractors for the Fréchet distance."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional

from repair_racing.core.errors import UserError
from repair_racing.core.file_io import expand_user_path
from repair_racing.inference import Runtime
from repair_racing.inference.model import read_onnx
from repair_racing.training.steering.backbones import create_resnet_features

IMAGENET_MEAN, IMAGENET_STD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
SOURCE_HINT = "give a ResNet such as timm/resnet18.a1_in1k, its .safetensors file, or an .onnx file"

Encoder = Callable[[Tensor], Tensor]  # maps a batch of images, channels first and in 0..1, to one row each


def load_features(source: str, stage_count: int) -> tuple[str, Callable[[NDArray[np.uint8]], NDArray[np.float64]]]:
    """Return the name of the features, and a function that maps frames to one row each."""
    path = expand_user_path(source)
    name = path.name
    try:
        if path.suffix == ".onnx":
            encoder = _load_onnx_encoder(path)
        elif path.suffix == ".safetensors" or source.startswith("timm/"):
            weights_path = path if path.suffix == ".safetensors" else hf_hub_download(source, "model.safetensors")
            encoder = _load_resnet_encoder(load_file(weights_path), stage_count, source)
            name = f"{name}-stage{stage_count}"
        elif path.suffix in (".pt", ".pth", ".pkl"):
            raise UserError(f"features={source} is a pickle, which is never loaded; export that network to ONNX")
        else:
            raise UserError(f"unknown features {source!r}; {SOURCE_HINT}")
    except UserError:
        raise
    except (OSError, ValueError, SafetensorError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise UserError(f"cannot load the features {source} ({cause}); check the name, or give a local file") from error

    @torch.no_grad()
    def extract_features(frames: NDArray[np.uint8]) -> NDArray[np.float64]:
        rows = [encoder(batch.permute(0, 3, 1, 2) / 255).flatten(1) for batch in torch.from_numpy(frames).split(8)]
        return torch.cat(rows).double().numpy()

    return name, extract_features


def _load_resnet_encoder(weights: dict[str, Tensor], stage_count: int, source: str) -> Encoder:
    block_counts = [
        len({key.split(".")[1] for key in weights if key.startswith(f"layer{stage + 1}.")})
        for stage in range(stage_count)
    ]
    network = create_resnet_features(block_counts, bottleneck="layer1.0.conv3.weight" in weights).eval()
    expected = network.state_dict()
    shapes_match = all(key in weights and weights[key].shape == tensor.shape for key, tensor in expected.items())
    if not all(block_counts) or not shapes_match:
        raise UserError(f"features={source} is not a plain ResNet; {SOURCE_HINT}")
    network.load_state_dict({key: weights[key] for key in expected})
    network.to(memory_format=torch.channels_last)
    return lambda images: network((images - IMAGENET_MEAN) / IMAGENET_STD).mean((2, 3))


def _load_onnx_encoder(path: Path) -> Encoder:
    """The network, such as FID's Inception-v3, takes RGB in 0..1 with channels first, and normalizes it itself."""
    graph = read_onnx(path)
    try:
        session = Runtime().create_session(graph)
    except Exception as error:  # ONNX Runtime's errors share no narrower base class
        raise UserError(f"features={path} is not a valid ONNX model; export it again") from error
    port = session.get_inputs()[0]
    if port.type != "tensor(float)" or len(port.shape) != 4 or port.shape[1] != 3:
        raise UserError(f"{path} is not a feature network: its input must be float32, batch × 3 × height × width")

    def encode_images(images: Tensor) -> Tensor:
        if all(isinstance(size, int) for size in port.shape[2:]):
            images = functional.interpolate(images, port.shape[2:], mode="bilinear")
        outputs = [session.run(None, {port.name: image[None]})[0] for image in images.numpy()]
        return torch.from_numpy(np.concatenate(outputs))

    return encode_images
