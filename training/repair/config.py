"""The configuration of each method that trains a repairer."""

from typing import Any, ClassVar, Literal

from pydantic import Field, model_validator

from repair_racing.core.errors import UserError
from repair_racing.training.config import BatchSize, LearningRate, ModelName, PairConfig

PAPER_PRESET = {
    "network": "paper",
    "configuration": "A",
    "family": 0.0,
    "vary": 0.0,
    "batch": 16,
    "learning_rate": 2e-4,
    "controller_share": 1.0,
    "smooth": False,
    "edge_weight": 0.0,
    "balance": False,
}


class RepairTrainingConfig(PairConfig):
    network: Literal["small", "paper"] = Field(
        default="small", description="small, or paper for the 9-block ResNet and the 70 x 70 PatchGAN"
    )
    controllers: tuple[str, ...] = Field(
        default=("plain",), description="names, ONNX files or Donkey pilots for the controller loss"
    )
    controller_weight: float = Field(default=10.0, ge=0, description="weight of the controller loss; 0 leaves it out")
    feature_weight: float = Field(
        default=0.0, ge=0, description="weight of the distance between the controller's feature maps too"
    )
    controller_share: float = Field(default=0.25, description="fraction of each batch that goes through the controller")
    smooth: bool = Field(
        default=True, description="blur the controller loss's gradient, so that it cannot ask for fine patterns"
    )
    pixel_weight: float = Field(default=100.0, ge=0, description="weight of the L1 distance to the clean frame")
    edge_weight: float = Field(
        default=150.0, ge=0, description="weight of the distance to the clean frame's local contrasts"
    )
    balance: bool = Field(
        default=True, description="weight mildly corrupted frames more, so that repair does not make them worse"
    )

    @model_validator(mode="after")
    def check_controller_loss(self) -> Any:
        if self.controller_weight and not (self.controllers and 0 < self.controller_share <= 1):
            raise UserError(
                "the controller loss needs --controllers and a --controller-share above 0 and up to 1, "
                f"not controllers={self.controllers} and controller_share={self.controller_share}"
            )
        return self


class CycleGanConfig(RepairTrainingConfig):
    PAPER_PRESET: ClassVar[dict[str, Any]] = {**PAPER_PRESET, "pixel_weight": 0.0, "epochs": 100.0}

    name: ModelName = "cyclegan"
    paired: bool = Field(
        default=True, description="draw corrupted and clean frames as pairs; unpaired has no pixel or controller loss"
    )
    cycle_weight: float = Field(default=10.0, ge=0, description="weight of each cycle loss")
    identity_weight: float = Field(default=5.0, ge=0, description="weight of each identity loss")
    batch: BatchSize = 8


class Pix2PixConfig(RepairTrainingConfig):
    PAPER_PRESET: ClassVar[dict[str, Any]] = {**PAPER_PRESET, "controller_weight": 100.0, "epochs": 30.0}

    name: ModelName = "pix2pix"


class SupervisedConfig(RepairTrainingConfig):
    name: ModelName = "supervised"


class VaeConfig(PairConfig):
    PAPER_PRESET: ClassVar[dict[str, Any]] = {"configuration": "A", "family": 0.0, "vary": 0.0}

    name: ModelName = "vae"
    learning_rate: LearningRate = 1e-3
