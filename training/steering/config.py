"""The configuration of each method that trains a controller. Nothing heavy is imported, so that `--help` is fast."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, create_model, model_validator

from repair_racing.core.config_base import UserPath
from repair_racing.core.errors import UserError
from repair_racing.training.config import MAX_BATCH, BatchSize, ModelName, PairConfig, TrainingConfig

AugmentationName = Literal["clean", "basis", "augmix", "chain", "prime", "family", "weather", "ghost", "glitch"]
BackboneName = Literal["small", "normalised", "nvidia", "comma", "resnet18", "resnet152"]

DONKEY_PRESET = {"network": "paper", "learning_rate": 1e-3, "batch": 128, "epochs": 100.0}
# One epoch of Shen et al. holds the clean set and nine perturbed ones.
SHEN_PRESET = {"backbone": "nvidia", "loss": "mse", "learning_rate": 1e-4, "batch": 128, "epochs": 10_000.0}


class LabeledDataConfig(TrainingConfig):
    throttle: Literal["data", "sim"] = Field(
        default="data", description="whose throttle to learn when there are both recordings and simulator frames"
    )


class ImitationConfig(LabeledDataConfig):
    network: Literal["small", "paper"] = Field(
        default="small", description="paper is Donkey's linear pilot, with its loss and optimizer"
    )
    batch: BatchSize = 64


class PlainConfig(ImitationConfig):
    PAPER_PRESET: ClassVar[dict[str, Any]] = {**DONKEY_PRESET, "augment": False}

    name: ModelName = "plain"
    augment: bool = Field(
        default=True, description="vary colors and the camera pose, and shift recorded frames laterally"
    )


class GeneralizedConfig(ImitationConfig, PairConfig):
    PAPER_PRESET: ClassVar[dict[str, Any]] = {**DONKEY_PRESET, "configuration": "A", "family": 0.0, "vary": 0.0}

    name: ModelName = "generalised"
    batch: BatchSize = 32
    consistency_weight: float = Field(default=1.0, ge=0, description="weight of the repair paper's Eq. 5")


class RobustConfig(LabeledDataConfig):
    """The robust methods share one loop, and differ in the defaults of `ROBUST_CONFIGS` alone."""

    METHOD: ClassVar[str]  # the name in `repair-racing train`

    batch: int = Field(default=32, ge=2, le=MAX_BATCH, description="frames per step")
    backbone: BackboneName = Field(
        default="small", description="small is the plain controller's; normalised is small on a normalized frame"
    )
    frequency: bool = Field(default=False, description="add the branch that reads the frame's spectrum")
    loss: Literal["smooth_l1", "mse"] = Field(default="smooth_l1", description="smooth_l1 is the loss of `train plain`")
    views: tuple[AugmentationName, ...] = Field(
        default=("basis",),
        min_length=1,
        description="augmentations, one drawn for each frame; repeat one to draw it more often",
    )
    remount: bool = Field(
        default=False, description="vary the colors and the camera pose of clean frames, as `train plain` does"
    )
    levels: UserPath | None = Field(
        default=None, description="the result.json of `evaluate sensitivity`, in place of the paper's levels"
    )
    rounds: int = Field(
        default=0,
        ge=0,
        le=10_000,
        description="min-max searches for each factor's worst level; 0 draws from every level",
    )
    validation_frames: int = Field(
        default=48, ge=1, le=4096, description="validation frames for the search and the stopping rule"
    )
    clean_share: float = Field(
        default=0.0,
        ge=0,
        le=0.9,
        description="largest fraction of the steps for the second stage, on clean frames alone",
    )
    worst_of: int = Field(
        default=1, ge=1, le=64, description="MaxUp: learn from the hardest of this many augmentations of each frame"
    )
    advbn_share: float = Field(
        default=0.0, ge=0, le=1, description="fraction of the steps, at the end, for AdvBN's fine-tuning"
    )
    consistency_weight: float = Field(
        default=0.0,
        ge=0,
        description="weight of equal steering on augmented and clean frames; half of each batch is then clean",
    )
    denoise_weight: float = Field(
        default=0.0, ge=0, description="weight of decoding the clean frame from the features, as AutoJoin does"
    )
    snapshots: int = Field(
        default=0, ge=0, le=100, description="also write this many earlier models, as NAME-1.onnx and on"
    )

    @model_validator(mode="after")
    def check_advbn(self) -> "RobustConfig":
        if self.advbn_share and (self.frequency or self.clean_share):
            raise UserError(
                f"advbn_share={self.advbn_share:g} has its own last stage and one branch; "
                "pass --no-frequency --clean-share 0"
            )
        return self


def _define_method(method: str, paper_preset: dict[str, Any], **defaults: Any) -> type[RobustConfig]:
    fields: dict[str, Any] = {}
    for name, default in {"name": method, **defaults}.items():
        field = RobustConfig.model_fields[name]
        fields[name] = (Annotated[(field.annotation, *field.metadata, Field(description=field.description))], default)
    config_class = create_model(f"{method.title()}Config", __base__=RobustConfig, **fields)
    config_class.METHOD, config_class.PAPER_PRESET = method, paper_preset
    return config_class


ROBUST_CONFIGS = {
    config_class.METHOD: config_class
    for config_class in (
        _define_method(
            "robust",
            {},
            batch=64,
            backbone="normalised",
            views=("basis", "chain", "family", "family", "family", "weather", "weather", "prime", "ghost", "glitch"),
            consistency_weight=1.0,
            remount=True,
        ),
        _define_method("minmax", {**SHEN_PRESET, "rounds": 50}, frequency=True, rounds=10, clean_share=0.1),
        _define_method("unperturbed", SHEN_PRESET, views=("clean",)),
        _define_method("augmentation", SHEN_PRESET),
        _define_method("advbn", SHEN_PRESET, views=("clean",), advbn_share=0.25),
        _define_method("maxup", SHEN_PRESET, worst_of=4),
        _define_method("augmix", SHEN_PRESET, views=("augmix",)),
    )
}
