"""The configuration of `train detector`."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field, model_validator

from repair_racing.core.config_base import UserPath
from repair_racing.core.errors import UserError
from repair_racing.training.config import LearningRate, ModelName, StepCount, TrainingConfig

MAX_BATCH = 3000


class DetectorTrainingConfig(TrainingConfig):
    name: ModelName = "detector"
    steps: StepCount = 12_000
    batch: int = Field(
        default=72, ge=2, le=MAX_BATCH, description="frames per step; a third are new, the rest replayed"
    )
    learning_rate: LearningRate = 5e-3
    sim_frames: int = Field(default=4000, description="scenes from the embedded simulator, at 115 kB each; 0 for none")
    network: Literal["small", "paper"] = Field(
        default="small", description="small, or paper for DeepBlindness's full-size U-Net"
    )
    part: Literal["both", "verdict", "maps"] = Field(
        default="both", description="what is trained: both, or the small network's classifier (verdict) or maps alone"
    )
    labelled: UserPath | None = Field(
        default=None, description="directory of images and maps, from `synthesise` or the CUHK blur set"
    )
    labelled_share: float = Field(default=0.5, ge=0, le=1, description="fraction of the samples from that directory")
    test_list: UserPath | None = Field(
        default=None,
        description="a text file that names the test images, one per line; without it, the last fifth of each type",
    )
    map_weight: float = Field(default=8.0, ge=0, description="weight of the maps' L1 loss (the paper: 1)")
    type_weight: float = Field(default=8.0, ge=0, description="weight of the types' cross-entropy (the paper: 0.01)")
    mask_weight: float = Field(
        default=0.1, ge=0, description="weight of the motion mask's balanced cross-entropy (the paper's code: 1.3)"
    )
    variety: float = Field(default=0.8, ge=0, le=1, description="fraction of the frames that are domain-randomized")
    false_alarms: float = Field(
        default=0.02, ge=0, le=1, description="fraction of domain-randomized validation frames that may open the gate"
    )

    @model_validator(mode="after")
    def check_part(self) -> Any:
        if self.network == "paper" and self.part != "both":
            raise UserError(f"part={self.part!r} requires network='small'")
        return self

    @property
    def trains_maps_only(self) -> bool:
        """Whether the run has no classifier to write."""
        return self.part == "maps" and self.init is None

    @property
    def target(self) -> Path:
        return self.out / f"{self.name}{'_maps' if self.trains_maps_only else ''}.onnx"
