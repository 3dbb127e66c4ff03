"""`repair-racing import-pilot`: a Donkey pilot as a controller file."""

from pydantic import Field
from tyro.conf import Positional

from repair_racing.cli.options import CommandOutput
from repair_racing.core.config_base import Config, UserPath
from repair_racing.core.errors import UserError
from repair_racing.core.file_io import write_atomically


class ImportPilotConfig(Config):
    pilot: Positional[UserPath] = Field(description="a linear or categorical .h5, .keras or .tflite pilot")
    out: UserPath = Field(description="the .onnx controller to write")
    myconfig: UserPath | None = Field(
        default=None,
        description="the car's myconfig.py, for its crop (default: beside the pilot or above its directory)",
    )
    overwrite: bool = Field(default=False, description="replace --out if it exists")


def run(config: ImportPilotConfig) -> CommandOutput:
    from repair_racing.inference import Model, Runtime
    from repair_racing.pilots import convert_pilot

    if config.out.suffix != ".onnx":
        raise UserError(f"--out is {config.out}; give a name that ends in .onnx")
    graph = convert_pilot(config.pilot, config.myconfig)
    if config.out.exists() and not config.overwrite and config.out.read_bytes() != graph:
        raise UserError(f"{config.out} exists; give another --out, or add --overwrite")
    metadata = Model(config.pilot, "controller", Runtime(provider="cpu"), graph).metadata
    with write_atomically(config.out) as temporary_path:
        temporary_path.write_bytes(graph)
    result = {"out": str(config.out), **{key: metadata[key] for key in ("pilot", "pilot_input", "transformations")}}
    text = "Wrote {out}: a {pilot} pilot, input {pilot_input}, transformations: {transformations}"
    return CommandOutput(result, text.format(**result))
