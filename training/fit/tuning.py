"""The training steps of `fit`, and how they share its time."""

import logging
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from repair_racing.perception.reference import Reference
from repair_racing.training.data.frame_sets import FrameSet
from repair_racing.training.fit import repairer
from repair_racing.training.fit.config import FitConfig
from repair_racing.training.fit.output_directory import FitOutputDirectory
from repair_racing.training.fit.target_domain import TargetDomain
from repair_racing.training.steering.config import ROBUST_CONFIGS
from repair_racing.training.steering.loop import fit_controller

CONTROLLER_FRACTION = 0.4  # of the remaining time; the repairer takes the rest
SHUTDOWN_S = 5.0  # for the last export, the report page and Python's exit

log = logging.getLogger(__name__)


class Tuner:
    """Each method trains one model into the work directory, unless an interrupted run has finished it."""

    def __init__(
        self,
        directory: FitOutputDirectory,
        config: FitConfig,
        started_s: float,
        source_domain: FrameSet,
        validation: FrameSet,
    ) -> None:
        self._directory, self._config, self._started_s = directory, config, started_s
        self._source_domain, self._validation = source_domain, validation

    def tune_controller(self, initial: Path) -> Path:
        def train(**values: Any) -> Path:
            return fit_controller(ROBUST_CONFIGS["robust"](**values), self._source_domain, self._validation)

        return self._run_training(initial, train, CONTROLLER_FRACTION, 0.0)

    def tune_repairer(
        self,
        initial: Path,
        pilot: Path,
        target_domain: TargetDomain | None,
        reference: Reference | None,
        reserved_s: float,
    ) -> Path:
        loss_values: dict[str, Any] = {"controllers": (str(pilot.resolve()),)}
        if not repairer.is_differentiable(pilot):
            log.warning("the controller's operators are not differentiable here, so the repairer learns from pixels")
            loss_values = {"controller_weight": 0.0, "motion_weight": 0.0}
        if reference is None:
            loss_values["reference_share"] = 0.0

        def train(**values: Any) -> Path:
            return repairer.fit_repairer(
                repairer.RepairerFitConfig(**values, **loss_values), self._source_domain, target_domain, reference
            )

        return self._run_training(initial, train, 1.0, reserved_s)

    def _run_training(self, initial: Path, train: Callable[..., Path], fraction: float, reserved_s: float) -> Path:
        config, path = self._config, self._directory.work / initial.name
        if not path.exists():
            remaining_s = self._started_s + 60 * config.minutes - time.monotonic() - reserved_s - SHUTDOWN_S
            budget = {"minutes": max(fraction * remaining_s, 0.001) / 60, "steps": config.steps or 10**9}
            runtime = {"seed": config.seed, "threads": config.threads, "device": config.device, "overwrite": True}
            train(name=path.stem, out=path.parent, init=initial, sim_frames=0, **budget, **runtime)
            self._directory.save_state(time.monotonic() - self._started_s)
        return path
