"""The model-file contract, and ONNX Runtime sessions."""

from repair_racing.inference.model import Model, find_model
from repair_racing.inference.runtime import Runtime

__all__ = ["Model", "Runtime", "find_model"]
