"""The configuration that every training method shares. Nothing heavy is imported, so that `--help` is fast."""

import shlex
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, field_validator

from repair_racing.core.config_base import Config, UserPath
from repair_racing.core.errors import UserError
from repair_racing.core.file_io import check_outside

# These affect where and how fast a run executes, and not its result.
EXECUTION_FIELDS = ("out", "overwrite", "threads", "workers", "device", "cache")
MIN_FRAMES = 20
MAX_FRAMES = 16_000  # the default for all recordings together: 0.9 GB
MAX_SIM_FRAMES = 500_000  # 29 GB of cache
MAX_BATCH = 4096

# A method overrides a default as `steps: StepCount = 12_000`, which keeps the bounds and the description.
ModelName = Annotated[
    str, Field(description="the file is OUT/NAME.onnx, and NAME is what `--repair` or `--controller` takes")
]
StepCount = Annotated[int, Field(gt=0, description="optimizer steps")]
BatchSize = Annotated[int, Field(gt=0, le=MAX_BATCH, description="frames per step")]
LearningRate = Annotated[float, Field(gt=0, description="peak learning rate")]


class TrainingConfig(Config):
    """A method subclasses this, and gives `name` and the budget its own defaults."""

    PAPER_PRESET: ClassVar[dict[str, Any]] = {}  # the published options, which `--preset paper` applies

    name: ModelName = "model"
    out: UserPath = Field(
        default=Path("runs/models"), description="directory for the model, to be passed as `--models`"
    )
    data: tuple[UserPath, ...] = Field(default=(), description="tubs, bags, videos or image directories to train on")
    max_frames: int = Field(
        default=MAX_FRAMES,
        ge=MIN_FRAMES,
        le=MAX_SIM_FRAMES,
        description="frames kept from all of --data, evenly spaced",
    )
    sim_frames: int = Field(default=20_000, description="frames from the embedded simulator; 0 for none")
    sim_look: str = Field(
        default="random", description="the simulator's theme, by name; random gives each track its own"
    )
    sim_share: float = Field(
        default=0.5, ge=0, le=1, description="fraction of each batch from the simulator, when there are recordings too"
    )
    steps: StepCount = 2000
    epochs: float | None = Field(default=None, gt=0, description="passes over the training set, in place of --steps")
    minutes: float | None = Field(default=None, gt=0, description="time limit, which ends the run before --steps")
    batch: BatchSize = 16
    learning_rate: LearningRate = 3e-3
    init: UserPath | None = Field(
        default=None, description="start from this model's weights: a file that `train` wrote, or a shipped name"
    )
    seed: int = Field(default=0, ge=0, le=2**32, description="seed of the weights, the batches and the corruptions")
    threads: int = Field(default=0, ge=0, description="CPU threads; 0 for all")
    workers: int | None = Field(
        default=None, ge=0, le=64, description="processes that generate the batches; by default, chosen from the cores"
    )
    device: str = Field(default="auto", description="a torch device; auto takes a GPU when there is one")
    cache: UserPath = Field(
        default=Path("runs/cache"), description="directory that keeps simulator frames between runs"
    )
    overwrite: bool = Field(
        default=False, description="replace an existing model, or a checkpoint made with other options"
    )

    @field_validator("sim_frames")
    @classmethod
    def check_sim_frames(cls, sim_frames: int) -> int:
        if sim_frames and not MIN_FRAMES <= sim_frames <= MAX_SIM_FRAMES:
            raise UserError(f"sim_frames must be 0, or from {MIN_FRAMES} to {MAX_SIM_FRAMES}, not {sim_frames}")
        return sim_frames

    @field_validator("name")
    @classmethod
    def check_name(cls, name: str) -> str:
        from repair_racing.perception.repair_stage import BUILT_IN_REPAIRERS

        if not name or Path(name).stem != name:
            raise UserError(f"name {name!r} must be a word with no dot or slash; give the directory as --out")
        if name in BUILT_IN_REPAIRERS:
            raise UserError(f"the name {name} belongs to a built-in repairer; give another --name")
        return name

    @property
    def target(self) -> Path:
        return self.out / f"{self.name}.onnx"

    def check_target(self) -> None:
        check_outside(self.out, *self.data)
        if self.target.exists() and not self.overwrite:
            raise UserError(f"{self.target} exists; pass --overwrite, or another --out or --name")

    def format_options(self) -> str:
        """Return the options that differ from the defaults. Paths are cut to their names, since models get shared."""
        words = []
        for name, field in type(self).model_fields.items():
            value, flag = getattr(self, name), name.replace("_", "-")
            if name in EXECUTION_FIELDS or value == field.default:
                continue
            if isinstance(value, bool):
                words.append(f"--{flag}" if value else f"--no-{flag}")
            else:
                parts = value if isinstance(value, tuple) else (value,)
                words += [f"--{flag}", *(Path(str(part)).name for part in parts)]
        return shlex.join(words)


class PairConfig(TrainingConfig):
    configuration: Literal["A", "B", "all"] = Field(
        default="all", description="the named corruptions: the paper's A or B, or all, at varied severities"
    )
    family: float = Field(
        default=0.7, ge=0, le=1, description="fraction of frames that get a random camera pipeline instead"
    )
    vary: float = Field(
        default=0.65, ge=0, le=1, description="fraction of clean frames whose colors, light and camera are randomized"
    )
    reference_share: float = Field(
        default=0.65, ge=0, le=1, description="fraction of frames for which the generator is given the reference"
    )
