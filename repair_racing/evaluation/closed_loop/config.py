"""The configuration of `evaluate closed-loop`."""

from pathlib import Path
from typing import Literal

from pydantic import Field, model_validator

from repair_racing.core.config_base import UserPath
from repair_racing.core.donkey_config import DonkeyConfig
from repair_racing.core.drive_command import PERIOD_S
from repair_racing.core.errors import UserError
from repair_racing.evaluation.config import Seed, Severities, SweepConfig

SIMULATOR_REFERENCE = "sim"


class ClosedLoopConfig(DonkeyConfig, SweepConfig):
    reference: str = Field(
        default="auto",
        description="frames that count as clean: a recording, a reference file, none, sim for a clean lap of each "
        "track, or auto for the one in --models or the pilot's tubs",
    )
    severities: Severities = (1.0, 2.0, 3.0)
    safety_stop: bool = Field(default=True, description="stop the car while the camera is blind or frozen")
    tracks: tuple[str, ...] = Field(
        default=("circuit",), min_length=1, description="shipped tracks or centerline CSV files"
    )
    look: str | None = Field(default=None, description="theme of the embedded simulator (default: park)")
    seeds: tuple[Seed, ...] = Field(
        default=(0, 1),
        min_length=1,
        description="one run each; a seed sets the scenery, the sensor noise and the corruption",
    )
    seconds: float = Field(default=30.0, ge=PERIOD_S, le=3600, description="duration of a run, in simulated time")
    delay: int = Field(default=0, ge=0, le=100, description="latency of each command, in frames of 50 ms")
    source: Literal["sim", "donkey"] = Field(
        default="sim", description="the embedded simulator, or a running Donkey simulator"
    )
    road_width_m: float = Field(
        default=1.25,
        ge=0.1,
        le=100,
        description="road width in the Donkey simulator; a crash has half of it as its error",
    )
    out: UserPath = Field(
        default=Path("runs/closed-loop"), description="directory for result.json, report.html and the finished runs"
    )

    @model_validator(mode="after")
    def check_reference(self) -> "ClosedLoopConfig":
        if self.reference == SIMULATOR_REFERENCE and self.source != "sim":
            raise UserError(f"reference='sim' requires source='sim', not {self.source!r}; give a tub from `collect`")
        return self

    @property
    def step_count(self) -> int:
        return round(self.seconds / PERIOD_S)
