"""Model files whose outputs can be computed by hand, and a tub that they can steer by."""

import numpy as np
import onnx
from onnx import parser

from repair_racing.core.drive_command import Command
from repair_racing.sources import TubWriter

HEADER = '<ir_version: 8, opset_import: ["" : 17]> toy (uint8[1,120,160,3] image) =>'


def _save_model(path, text):
    onnx.save(parser.parse_model(f"{HEADER} {text}"), path)
    return str(path)


def write_brightness_controller(path, slope=2.0, steering=-1.0, throttle=0.15):
    """Steers `steering + slope × brightness`, with brightness in 0..1."""
    return _save_model(
        path,
        f"""(float[1,2] command)
        <float[1,2] slope = {{{slope / 255}, 0.0}}, float[1,2] base = {{{steering}, {throttle}}}> {{
            pixels = Cast<to = 1>(image)
            mean = ReduceMean<keepdims = 0>(pixels)
            scaled = Mul(mean, slope)
            command = Add(scaled, base)
        }}""",
    )


def write_gain_repairer(path, gain):
    return _save_model(
        path,
        f"""(uint8[1,120,160,3] repaired) <float gain = {{{gain}}}, float white = {{255.0}}> {{
            pixels = Cast<to = 1>(image)
            scaled = Mul(pixels, gain)
            clipped = Min(scaled, white)
            repaired = Cast<to = 2>(clipped)
        }}""",
    )


def write_gray_tub(directory, count=40):
    """Gray frames, labeled with the output of the default `write_brightness_controller`."""
    writer = TubWriter(directory)
    for gray in np.random.default_rng(0).integers(10, 50, count) * 4:
        writer.write(np.full((120, 160, 3), gray, np.uint8), Command(2 * int(gray) / 255 - 1, 0.2))
    return directory
