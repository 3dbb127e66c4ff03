"""The configuration of `evaluate open-loop`."""

from pathlib import Path

from pydantic import Field

from repair_racing.datasets.splits import REFERENCE_END, VALIDATION_START
from repair_racing.evaluation.config import MAX_FRAMES, OutputDirectory, Seed, SweepConfig

SPLIT_REFERENCE = "split"


class OpenLoopConfig(SweepConfig):
    reference: str = Field(
        default=SPLIT_REFERENCE,
        description="frames that count as clean: split for the part of the recording before --start, another "
        "recording, a reference file, none, or auto for the one in --models or the pilot's tubs",
    )
    frames: int = Field(default=200, ge=1, le=MAX_FRAMES, description="frames to score")
    clip_frames: int = Field(
        default=20, ge=1, le=MAX_FRAMES, description="consecutive frames per clip; the clips are evenly spaced"
    )
    start: float = Field(
        default=0.0,
        ge=0,
        le=0.99,
        description=f"fraction of the recording to skip; 0 means {REFERENCE_END} with --reference split, and "
        f"{VALIDATION_START} excludes the training frames of `fit` and `train`",
    )
    seed: Seed = 0
    out: OutputDirectory = Path("runs/open-loop")
