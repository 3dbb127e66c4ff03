"""A two-dimensional t-SNE embedding of a controller's last hidden layer."""

from collections.abc import Sequence

import numpy as np
import onnx
from numpy.typing import NDArray
from sklearn.manifold import TSNE

from repair_racing.control import Controller
from repair_racing.core.frames import Frame
from repair_racing.inference import Runtime


def embed_frames(controller: Controller, frames: Sequence[Frame]) -> NDArray[np.float32] | None:
    """Return one point per frame, from the input of the last dense layer, or None if that is absent or constant."""
    if controller.plugin:
        return None
    model = onnx.load_from_string(controller.graph)
    dense_nodes = [node for node in model.graph.node if node.op_type in ("Gemm", "MatMul")]
    if not dense_nodes:
        return None
    feature_name = dense_nodes[-1].input[0]
    model.graph.output.append(onnx.ValueInfoProto(name=feature_name))
    session = Runtime(provider="cpu").create_session(model.SerializeToString())
    features = np.array([session.run([feature_name], {"image": frame[None]})[0].ravel() for frame in frames])
    if not np.ptp(features, axis=0).any():
        return None
    tsne = TSNE(perplexity=min(30, len(frames) / 4), init="random", random_state=0)
    points: NDArray[np.float32] = tsne.fit_transform(features)
    return points
