"""The repair paper's Table I at one small, equal budget: `python -m repair_racing.training.repair.table_one TRACK.csv`.

It trains each row that `runs/table-one` lacks, drives it ungated, and prints the table as Markdown.
"""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, get_type_hints

import numpy as np

from repair_racing.corruptions import PAPER_CORRUPTIONS
from repair_racing.evaluation.closed_loop.config import ClosedLoopConfig
from repair_racing.evaluation.closed_loop.sweep import evaluate_closed_loop
from repair_racing.evaluation.records import Row
from repair_racing.training.data.pairs import CONFIGURATIONS
from repair_racing.training.repair import cyclegan, pix2pix, vae
from repair_racing.training.steering import generalized

OUTPUT_DIRECTORY = Path("runs/table-one")
BUDGET = {"steps": 300, "epochs": None, "batch": 8, "sim_frames": 4000, "sim_look": "park", "threads": 1}
SMALL = {"network": "small", "learning_rate": 4e-3}  # with the paper's losses and weights
SWEEP: dict[str, Any] = {
    "corruptions": PAPER_CORRUPTIONS,
    "severities": (1.0,),
    "seeds": (0,),
    "seconds": 20.0,
    "jobs": 1,
}


def train_row(method: ModuleType, name: str, **changes: Any) -> str:
    config_class = next(iter(get_type_hints(method.train).values()))
    config = config_class(**{**config_class.PAPER_PRESET, **BUDGET, **changes}, name=name, out=OUTPUT_DIRECTORY)
    if not config.target.exists():
        method.train(config)
    return name


def train_rows(configuration: str, family: float) -> Iterator[tuple[str, str]]:
    """Yield each row's repair and controller. With the family, only the loss through the plain controller is tried."""
    data = {"configuration": configuration, "family": family}
    prefix = f"{configuration}_family" if family else configuration
    losses: dict[str, dict[str, Any]] = {"plain": {"controllers": ("plain",)}}
    controllers = ["plain"]
    if not family:
        # It starts from the plain controller, since this budget could not teach it to drive.
        fine_tuning = {"network": "small", "init": Path("plain"), "learning_rate": 5e-4}
        controllers.append(train_row(generalized, f"{prefix}_generalised", **data, **fine_tuning))
        losses |= {"generalised": {"controllers": (controllers[1],)}, "none": {"controller_weight": 0.0}}
        yield "none", controllers[1]
        yield train_row(vae, f"{prefix}_vae", **data), "plain"
    for title, method in (("cyclegan", cyclegan), ("pix2pix", pix2pix)):
        for loss_name, loss in losses.items():
            unpaired = {"paired": False} if method is cyclegan and loss_name == "none" else {}
            repair = train_row(method, f"{prefix}_{title}_{loss_name}", **data, **SMALL, **loss, **unpaired)
            yield from ((repair, controller) for controller in controllers)


def drive_row(repair: str, controller: str, track: str) -> list[Row]:
    config = ClosedLoopConfig(
        controllers=(controller,),
        models=OUTPUT_DIRECTORY,
        repairs=(repair,),
        gate=False,
        tracks=(track,),
        out=OUTPUT_DIRECTORY / "drives",
        **SWEEP,
    )
    runs: list[Row] = evaluate_closed_loop(config).result["runs"]
    return runs


def compute_rms(runs: Sequence[Row], corruptions: Sequence[str]) -> float:
    """Return NaN if the safety stop held the car for a whole run."""
    errors = np.array([run["rms_cte_m"] for run in runs if run["corruption"] in corruptions], float)
    return float(np.sqrt(np.mean(errors**2)))


def main(track: str) -> None:
    rows = [("", repair, "plain") for repair in ("none", "lucy_richardson", "variational_bayes")]
    rows += [(name, *row) for family in (0.0, 0.45) for name in "AB" for row in train_rows(name, family)]
    conditions = ("none", *PAPER_CORRUPTIONS)
    baseline = drive_row("none", "plain", track)
    print("| Repair | Controller |", *(f"{title} |" for title in (*conditions, "Unseen", "All", "Crashes", "m/s")))
    for configuration, repair, controller in rows:
        runs = drive_row(repair, controller, track)
        unseen = [name for name in PAPER_CORRUPTIONS if name not in CONFIGURATIONS.get(configuration, ())]
        cells = [f"{compute_rms(runs, [name]):.3f}" for name in conditions]
        cells += [f"{compute_rms(runs, names) / compute_rms(baseline, names):.2f}" for names in (unseen, conditions)]
        cells += [str(sum(run["crashes"] for run in runs)), f"{np.mean([run['mean_speed_mps'] for run in runs]):.2f}"]
        print(f"| {repair} | {controller} |", *(f"{cell} |" for cell in cells), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
