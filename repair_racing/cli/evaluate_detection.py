"""`repair-racing evaluate detection`."""

from pydantic import Field
from tyro.conf import Positional

from repair_racing.cli.evaluate import summarize_report
from repair_racing.cli.options import CommandOutput
from repair_racing.core.file_io import check_outside
from repair_racing.evaluation.detection.config import DetectionConfig

SYNTHESIS_COLUMNS = {
    "mae": "MAE",
    "mse": "MSE",
    **{f"mae_{name}": f"MAE, {name}" for name in ("haze", "motion", "defocus")},
    "type_accuracy": "type accuracy",
    "calibration_error": "calibration error",
}
GATE_COLUMNS = {
    "flagged": "detector",
    "laplacian": "Laplacian",
    "laplacian_own_venue": "Laplacian, own venue",
    "blind": "blind",
}


class DetectionCommandConfig(DetectionConfig):
    sources: Positional[tuple[str, ...]] = Field(default=("sim",), description="recordings of clean frames, or sim")


def run(config: DetectionCommandConfig) -> CommandOutput:
    from repair_racing.datasets.scenes import SIMULATOR
    from repair_racing.evaluation.detection.scoring import evaluate_detection
    from repair_racing.evaluation.records import write_report
    from repair_racing.reporting.html_report import Section, Table, format_number

    check_outside(config.out, *(source for source in config.sources if source != SIMULATOR))
    result = evaluate_detection(config.sources, config)
    maps = [
        [name, *(format_number(row[key], 4) for key in SYNTHESIS_COLUMNS)] for name, row in result["synthesis"].items()
    ]
    gate = [[row["source"], row["condition"], *(f"{row[key]:.1%}" for key in GATE_COLUMNS)] for row in result["gate"]]
    sections = [
        Section(
            "Clear, haze, motion and defocus in equal parts", table=Table(["source", *SYNTHESIS_COLUMNS.values()], maps)
        ),
        Section("Single frames flagged", table=Table(["source", "condition", *GATE_COLUMNS.values()], gate, labels=2)),
    ]
    write_report(config.out, "Detection", f"Up to {config.frames} frames of each source.", result, sections)
    return summarize_report(result, sections, config.out)
