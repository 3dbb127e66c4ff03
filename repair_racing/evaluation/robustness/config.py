"""The configurations of `evaluate robustness` and `evaluate sensitivity`."""

from pathlib import Path

from pydantic import Field

from repair_racing.datasets.splits import TEST_START
from repair_racing.evaluation.config import (
    MAX_FRAMES,
    ControllerNames,
    EvaluationConfig,
    OutputDirectory,
    ParallelConfig,
    Seed,
)


class PerturbationConfig(EvaluationConfig):
    repair: str = Field(
        default="none", description="run this repairer, with --reference and --gate, before every controller"
    )
    seed: Seed = 0


class RobustnessConfig(ParallelConfig, PerturbationConfig):
    controllers: ControllerNames = ("robust",)
    baseline: str = Field(default="plain", description="the controller that the others are compared with")
    frames: int = Field(default=150, ge=2, le=MAX_FRAMES, description="frames to score, evenly spaced")
    start: float = Field(
        default=TEST_START,
        ge=0,
        le=0.99,
        description="fraction of the recording to skip; the robust methods never read its last tenth",
    )
    out: OutputDirectory = Path("runs/robustness")


class SensitivityConfig(PerturbationConfig):
    controller: str = Field(default="plain", description="a controller trained on clean frames")
    features: str = Field(
        default="timm/resnet18.a1_in1k",
        description="a timm ResNet on Hugging Face, its .safetensors file, or an .onnx feature network",
    )
    stages: int = Field(
        default=1, ge=1, le=4, description="ResNet stages before the features; more stages need more frames"
    )
    frames: int = Field(
        default=256, ge=4, le=MAX_FRAMES, description="frames per set, evenly spaced; several times the feature count"
    )
    start: float = Field(
        default=0.0,
        ge=0,
        lt=TEST_START,
        description="fraction of the recording to skip; its last tenth is reserved for `robustness`",
    )
    points: int = Field(default=6, ge=2, le=100, description="amounts measured on each curve")
    levels: int = Field(default=5, ge=1, le=100, description="levels to choose on each curve")
    out: OutputDirectory = Path("runs/sensitivity")
