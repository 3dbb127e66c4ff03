"""The parameter groups of the graph and its nodes. Each field is a launch argument and an option of `race`."""

from pathlib import Path

from pydantic import Field, field_validator

from repair_racing.core.config_base import Config
from repair_racing.core.donkey_config import DonkeyConfig
from repair_racing.core.errors import UserError
from repair_racing.core.file_io import expand_user_path

MAX_RATE_HZ = 1000


class NetworkConfig(Config):
    lan: bool = Field(
        default=False, description="let other hosts see and command the graph, as far as your ROS environment allows"
    )


class GraphConfig(NetworkConfig):
    namespace: str = Field(default="", description="ROS namespace of every node and topic")
    params_file: str = Field(
        default="", description="ROS parameter file, like config/race.yaml; arguments take precedence"
    )
    composed: bool = Field(default=False, description="run camera, detector, repair and controller in one process")
    rviz: bool = Field(default=False, description="open rviz with the shipped layout")
    use_sim_time: bool = Field(default=False, description="compare stamps with /clock, as for `ros2 bag play --clock`")


class SourceConfig(DonkeyConfig):
    source: str = Field(
        default="sim", description="sim, donkey, camera, the path of a tub, video or bag, or an image topic"
    )
    rate_hz: float = Field(
        default=20.0, ge=1, le=MAX_RATE_HZ, description="frame rate of the embedded simulator or a recording"
    )
    track: str = Field(default="circuit", description="track of the embedded simulator: a name, or a centerline CSV")
    look: str = Field(
        default="park", description="theme of the embedded simulator: park, mountain, desert, hall or carpet"
    )
    give_up_s: float = Field(
        default=10.0, ge=0, description="end the run when a simulated car is stalled this long; 0 never"
    )


class WeatherConfig(Config):
    corruption: str = Field(
        default="none", description="none, dark, rain, fog, snow, haze, cycle, another name, or package.module:name"
    )
    severity: float = Field(
        default=1.0, ge=0, le=3, description="strength of the corruption: 0 none, 1 as in the paper, up to 3"
    )
    seed: int = Field(default=0, ge=0, description="seed of the corruption, and at start-up of the embedded simulator")


class MyconfigConfig(Config):
    myconfig: str = Field(
        default="", description="your Donkey car's myconfig.py, for its camera settings, crop, throttle and wiring"
    )


class ModelConfig(Config):
    models: str = Field(
        default="", description="directory written by `fit` or `train`; its files replace the shipped ones"
    )
    reference: str = Field(
        default="auto", description="frames like the controller's training data: auto, none, a recording or a file"
    )
    provider: str = Field(default="auto", description="execution provider: auto, cpu, cuda or tensorrt")
    threads: int = Field(default=1, ge=1, description="threads per model")


class PerceptionConfig(ModelConfig):
    controller: str = Field(
        default="auto", description="if this is a Donkey pilot, `reference:=auto` uses its training tubs"
    )


class RepairConfig(Config):
    repair: str = Field(
        default="cyclegan",
        description="cyclegan, pix2pix, none, another method's name, an .onnx file, or package.module:name",
    )
    gate: bool = Field(default=True, description="repair flagged frames only; false repairs every frame")


class ControllerConfig(Config):
    controller: str = Field(
        default="auto", description="auto, plain, robust, an .onnx file, a Donkey pilot, or package.module:name"
    )

    @field_validator("controller")
    @classmethod
    def validate_controller(cls, controller: str) -> str:
        if not controller:
            raise UserError(
                "no controller; give your own car's, as in controller:=~/mycar/models/mypilot.tflite "
                "(the shipped ones were trained in the simulator)"
            )
        return controller

    def resolve_name(self, models: str | Path | None) -> str:
        """`auto` is the plain.onnx in `models`, which is where `fit` stores the owner's pilot, or else `robust`."""
        if self.controller != "auto":
            return self.controller
        return "plain" if models and (expand_user_path(models) / "plain.onnx").exists() else "robust"


class RecorderConfig(Config):
    record: str = Field(default="", description="directory for a tub of the frames, applied commands and detections")
