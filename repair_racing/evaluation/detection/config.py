"""The configurations of the detector's commands. Nothing heavy is imported, so that `--help` is fast."""

from pathlib import Path
from typing import Any

from pydantic import Field, model_validator

from repair_racing.core.config_base import Config, UserPath
from repair_racing.core.file_io import check_empty_directory
from repair_racing.datasets.splits import VALIDATION_START
from repair_racing.evaluation.config import MAX_FRAMES

OUT_DESCRIPTION = "directory for result.json and report.html"
REFERENCE_DESCRIPTION = (
    "frames like those that the controller was trained on: auto, none, a recording or a reference file"
)
SPLIT_REFERENCE = "split"
DEFAULT_CORRUPTIONS = ("paper", "haze", "motion", "defocus", "overexposed", "noise", "occlusion")


class DetectorEvaluationConfig(Config):
    models: UserPath | None = Field(
        default=None, description="a directory written by `fit` or `train`; its files replace the shipped ones"
    )
    reference: str = Field(default="auto", description=REFERENCE_DESCRIPTION)


class DetectionConfig(DetectorEvaluationConfig):
    reference: str = Field(
        default="auto",
        description=f"{REFERENCE_DESCRIPTION}; or split, for each recording's part before --start, by default 0.5",
    )
    frames: int = Field(default=200, ge=4, le=MAX_FRAMES // 10, description="evenly spaced frames from each source")
    start: float = Field(
        default=0.0,
        ge=0,
        le=0.99,
        description=f"fraction of each recording to skip; training ends at {VALIDATION_START}",
    )
    corruptions: tuple[str, ...] = Field(
        default=DEFAULT_CORRUPTIONS, description="corruptions that the gate must flag, named as for `evaluate`"
    )
    severities: tuple[float, ...] = Field(default=(1.0,), description="up to 3; 1 is the papers' recipe")
    levels: tuple[int, ...] = Field(default=(4,), description="severities of the ImageNet-C corruptions, 1 to 5")
    recorded: bool = Field(
        default=False, description="follow each corruption with noise of sigma 2 and JPEG quality 75"
    )
    seed: int = Field(default=1000, ge=0, le=2**32, description="seed of the corruptions and of the simulator's worlds")
    out: UserPath = Field(default=Path("runs/detection"), description=OUT_DESCRIPTION)


class CuhkConfig(DetectorEvaluationConfig):
    test_list: UserPath | None = Field(
        default=None,
        description="a text file that names the test images, one per line; without it, the last fifth of each type",
    )
    out: UserPath = Field(default=Path("runs/cuhk"), description=OUT_DESCRIPTION)


class StoppingConfig(DetectorEvaluationConfig):
    repair: str = Field(default="cyclegan", description="a name or an .onnx file")
    controller: str = Field(default="plain", description="a name, an .onnx file or a Donkey pilot")
    gate: bool = Field(default=True, description="repair only the frames that the detector flags")
    track: str = Field(default="circuit", description="a shipped track or a centerline CSV file")
    trials: int = Field(default=5, ge=1, le=1000, description="trials of each fault, evenly spaced around the track")
    out: UserPath = Field(default=Path("runs/stopping"), description=OUT_DESCRIPTION)


class SynthesisConfig(Config):
    out: UserPath = Field(default=Path("runs/synthesis"), description="a new directory for image/ and gt/")
    frames: int = Field(
        default=500, ge=1, le=1_000_000, description="evenly spaced clean frames; each gives four images"
    )
    depth: UserPath | None = Field(
        default=None, description="a directory of depth maps named as the images: 16-bit PNG, or .npy in meters"
    )
    depth_units: float = Field(
        default=256.0,
        ge=0.001,
        le=100_000,
        description="a depth PNG's units per meter: 256 for KITTI, 1000 for millimeters",
    )
    scale: float = Field(
        default=1.0, ge=0.01, le=1000, description="size of the scene relative to a Donkey track; about 10 for a street"
    )
    seed: int = Field(default=0, ge=0, le=2**32, description="seed of the severities and of the simulator's worlds")

    @model_validator(mode="after")
    def check_output_directory(self) -> Any:
        check_empty_directory("out", self.out)
        return self
