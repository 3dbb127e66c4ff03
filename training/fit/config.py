"""The options of `fit`."""

from pydantic import Field, model_validator

from repair_racing.core.config_base import Config, UserPath
from repair_racing.core.errors import UserError


class FitConfig(Config):
    pilot: UserPath | None = Field(
        default=None, description="your .h5, .keras, .tflite or .onnx pilot; without one, a controller is trained"
    )
    myconfig: UserPath | None = Field(
        default=None, description="the car's myconfig.py (default: beside the pilot or above its directory)"
    )
    venue: tuple[UserPath, ...] = Field(default=(), description="recordings from a new venue; they need no labels")
    follow_motion: bool = Field(
        default=True, description="where color does not explain the venue, learn steering from image motion"
    )
    minutes: float = Field(default=10.0, ge=0, description="time for the whole command; 0 trains nothing")
    steps: int | None = Field(
        default=None, ge=1, description="end each network's training after this many steps, if the time allows them"
    )
    repair: str = Field(default="cyclegan", description="the repairer to tune, by name")
    models: UserPath | None = Field(
        default=None, description="start from the models of an earlier `fit` or `train`, not the shipped ones"
    )
    reference: str = Field(
        default="auto",
        description="the reference to write: auto samples TUBS; or a recording, a reference file or none",
    )
    seed: int = Field(default=0, ge=0, description="seed of the batches and the corruptions")
    threads: int = Field(default=0, ge=0, description="CPU threads; 0 for all")
    device: str = Field(default="auto", description="a torch device; auto takes a GPU when there is one")
    overwrite: bool = Field(
        default=False, description="replace the models in --out, or an unfinished fit of other inputs"
    )

    @model_validator(mode="after")
    def check_myconfig(self) -> "FitConfig":
        if self.myconfig and (not self.pilot or self.pilot.suffix.lower() == ".onnx"):
            raise UserError(
                f"--myconfig {self.myconfig} applies to a Donkey pilot; give it with a .h5, .keras or .tflite --pilot"
            )
        return self
