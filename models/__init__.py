"""The shipped ONNX files."""
