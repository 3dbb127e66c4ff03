"""The second stage: repairs flagged frames, and passes the others through unchanged."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from repair_racing.core.errors import UserError
from repair_racing.core.frames import Frame
from repair_racing.core.plugins import Plugin, PluginError, is_callable_name
from repair_racing.inference.model import find_model, list_model_names
from repair_racing.inference.runtime import Runtime
from repair_racing.perception.deconvolution import apply_lucy_richardson, apply_variational_bayes
from repair_racing.perception.detection_result import DetectionResult
from repair_racing.perception.ensemble import Ensemble
from repair_racing.perception.generator import Generator
from repair_racing.perception.histogram_methods import HistogramMatcher, apply_clahe
from repair_racing.perception.reference import Reference
from repair_racing.perception.repair_validation import RepairValidator
from repair_racing.perception.sample_frames import draw_sample_frames

Repairer = Callable[[Frame], Frame]  # may also have `reset()`, and `observe(frame)` for frames that it does not repair
RepairSource = str | Path | Repairer


def _create_histogram_matcher(models: str | Path | None, runtime: Runtime, reference: Reference | None) -> Repairer:
    if reference is None:
        raise UserError("repair='histogram_match' requires a reference; set reference to a recording of clean frames")
    return HistogramMatcher(reference.frames)


# Factories of the repairers that are not a single model file.
BUILT_IN_REPAIRERS: dict[str, Callable[[str | Path | None, Runtime, Reference | None], Repairer | None]] = {
    "none": lambda *_: None,
    "ensemble": Ensemble,
    "lucy_richardson": lambda *_: apply_lucy_richardson,
    "variational_bayes": lambda *_: apply_variational_bayes,
    "clahe": lambda *_: apply_clahe,
    "histogram_match": _create_histogram_matcher,
}


class PluginRepairer:
    """A user's callable as a repairer."""

    def __init__(self, source: str | Repairer) -> None:
        self.plugin = Plugin("repair", source)

    def __call__(self, frame: Frame) -> Frame:
        return self.plugin.transform_frame(frame)

    def reset(self) -> None:
        self.plugin.reset()


def list_repair_names(models: str | Path | None = None) -> list[str]:
    return [*list_model_names("repairer", models), *BUILT_IN_REPAIRERS]


def load_repairer(
    name: RepairSource, models: str | Path | None, runtime: Runtime, reference: Reference | None = None
) -> Repairer | None:
    """Return the repairer for a method's name, an ONNX file, a callable or `package.module:name`."""
    if callable(name):
        return PluginRepairer(name)
    if is_callable_name(name):
        return PluginRepairer(str(name))
    if name in BUILT_IN_REPAIRERS:
        return BUILT_IN_REPAIRERS[str(name)](models, runtime, reference)
    path = find_model(name, models)
    if path is None:
        choices = ", ".join(list_repair_names(models))
        raise UserError(
            f"unknown repair {str(name)!r}; choose from {choices}, or give an .onnx file or package.module:name"
        )
    return Generator(path, runtime, reference)


class RepairStage:
    """A repairer that fails on sample frames is rejected. A later failure is reported in `repair_error`."""

    def __init__(
        self,
        name: RepairSource,
        models: str | Path | None,
        runtime: Runtime,
        gate: bool = True,
        reference: Reference | None = None,
    ) -> None:
        self.repairer = load_repairer(name, models, runtime, reference)
        self.gate = gate
        self._label = self.repairer.plugin.label if isinstance(self.repairer, PluginRepairer) else f"repair '{name}'"
        # A classical method that amplifies noise is a poor repair, but not a broken file or a user's bug.
        self._checks_output = name not in ("lucy_richardson", "variational_bayes", "clahe", "histogram_match")
        self._observe = getattr(self.repairer, "observe", None)
        if self.repairer is not None and self._checks_output:
            self._validate_on_samples(self.repairer)
        self.reset()

    @property
    def provider(self) -> str:
        """The execution provider of a repairer that is a model, and "none" otherwise."""
        return str(getattr(self.repairer, "provider", "none"))

    def step(self, frame: Frame, detection: DetectionResult) -> tuple[Frame, DetectionResult]:
        """Return the repaired frame, or `frame` itself if it needs no repair or the repairer fails."""
        if self.repairer is None or (self.gate and not detection.corrupted):
            if self._observe:
                self._observe(frame)
            return frame, detection
        try:
            repaired = self.repairer(frame)
        except PluginError as error:
            return frame, replace(detection, repair_error=str(error))
        # A blind frame has no scene to preserve, and no controller receives it.
        if self._checks_output and not detection.blind and (defect := self._validator.find_defect(frame, repaired)):
            return frame, replace(detection, repair_error=f"{self._label} returned {defect}")
        return repaired, replace(detection, repaired=True)

    def reset(self) -> None:
        self._validator = RepairValidator()
        if reset_repairer := getattr(self.repairer, "reset", None):
            reset_repairer()

    def _validate_on_samples(self, repairer: Repairer) -> None:
        validator = RepairValidator()
        for frame in draw_sample_frames():
            if defect := validator.find_defect(frame, repairer(frame)):
                raise UserError(f"on a sample frame, {self._label} returned {defect}")
