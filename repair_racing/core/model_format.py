"""The versions that every written model file states."""

OPSET, IR_VERSION = 17, 8  # the newest that JetPack 6's ONNX Runtime and TensorRT read
BASE_FORMAT_VERSION = 1  # of a file with `image` as its only input and no companion file
