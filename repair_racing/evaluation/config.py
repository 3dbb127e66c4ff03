"""The options that the modes of `evaluate` share. Nothing heavy is imported, so that `--help` is fast."""

from typing import Annotated, Literal

from pydantic import Field, model_validator

from repair_racing.core.config_base import Config, UserPath
from repair_racing.core.errors import UserError

MAX_FRAMES = 20_000  # held in memory: 1.2 GB

ControllerNames = Annotated[
    tuple[str, ...], Field(min_length=1, description="names, .onnx files, Donkey pilots or package.module:name")
]
Severities = Annotated[tuple[float, ...], Field(min_length=1, description="up to 3; 1 is as in the papers")]
Seed = Annotated[int, Field(ge=0, le=2**32, description="seed of the corruptions")]
OutputDirectory = Annotated[UserPath, Field(description="directory for result.json and report.html")]


class EvaluationConfig(Config):
    models: UserPath | None = Field(
        default=None, description="a directory written by `fit` or `train`; its files replace the shipped ones"
    )
    reference: str = Field(
        default="auto",
        description="frames that count as clean: a recording, a reference file, none, or auto for the one in --models "
        "or the pilot's tubs",
    )
    gate: bool = Field(default=True, description="repair only the frames that the detector flags")


class ParallelConfig(Config):
    jobs: int = Field(default=0, ge=0, le=10_000, description="parallel jobs; 0 for one per core")
    backend: Literal["loky", "threading", "dask"] = Field(
        default="loky", description="processes, threads, or the cluster at --scheduler"
    )
    scheduler: str | None = Field(default=None, description="HOST:PORT of a Dask scheduler")

    @model_validator(mode="after")
    def check_scheduler(self) -> "ParallelConfig":
        if (self.backend == "dask") != bool(self.scheduler):
            raise UserError(
                f"backend={self.backend!r} with scheduler={self.scheduler!r}; "
                "give both --backend dask and --scheduler HOST:PORT, or neither"
            )
        return self


class SweepConfig(ParallelConfig, EvaluationConfig):
    controllers: ControllerNames = ("plain",)
    repairs: tuple[str, ...] = Field(
        default=("none", "cyclegan"),
        min_length=1,
        description="names such as clahe and histogram_match, .onnx files or package.module:name; ratios are to none",
    )
    corruptions: tuple[str, ...] = Field(
        default=("seen",),
        min_length=1,
        description="names as for `race`, imagenet_NAME, package.module:name, or the groups paper, seen, unseen and "
        "imagenet; clean always runs",
    )
    severities: Severities = (1.0,)
    levels: tuple[int, ...] = Field(default=(3,), min_length=1, description="ImageNet-C severities, 1 to 5")
