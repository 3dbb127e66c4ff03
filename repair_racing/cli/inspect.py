"""`repair-racing inspect`: finds which frames of a recording are corrupted, how and where."""

from pathlib import Path

from pydantic import Field
from tyro.conf import Positional

from repair_racing.cli.options import CommandOutput
from repair_racing.core.config_base import Config, UserPath
from repair_racing.core.file_io import check_outside


class InspectConfig(Config):
    source: Positional[UserPath] = Field(description="a tub, video, bag, image, or a directory of them")
    out: UserPath | None = Field(
        default=None, description="directory for frames.csv and report.html (default: SOURCE's name + -inspection)"
    )
    models: UserPath | None = Field(default=None, description="a directory written by `fit` or `train`")
    reference: str = Field(
        default="auto",
        description="a recording or reference file with clean frames; auto (the one in --models); or none",
    )
    topic: str | None = Field(default=None, description="a bag's image topic (default: the camera with most messages)")
    threshold: float = Field(
        default=0.0, ge=0, le=1, description="score that counts as corrupted; 0 uses the detector's threshold"
    )


def run(config: InspectConfig) -> CommandOutput:
    from repair_racing.inference import Runtime
    from repair_racing.inspection.analysis import Inspection
    from repair_racing.inspection.report import format_inspection, write_report
    from repair_racing.perception.detection_stage import DetectionStage, GateConfig
    from repair_racing.perception.reference import load_reference
    from repair_racing.sources import open_recording

    recording = open_recording(config.source, config.topic)
    output_directory = _choose_output_directory(recording.path.resolve(), config.out)
    if config.reference not in ("auto", "none", ""):
        check_outside(output_directory, config.reference)
    reference = load_reference(config.reference, config.models)
    gate = GateConfig(threshold=config.threshold, close_after=1)  # a gate that is held open would flag clean frames
    csv_path, report_path = output_directory / "frames.csv", output_directory / "report.html"

    inspection = Inspection(recording, reference.source if reference else None)
    inspection.run(DetectionStage(config.models, Runtime(), gate, reference), csv_path)
    write_report(inspection, report_path)
    result = {**inspection.get_summary(), "csv": str(csv_path), "report": str(report_path)}
    return CommandOutput(result, f"{format_inspection(inspection)}\n\nWrote {report_path} and {csv_path}")


def _choose_output_directory(source: Path, requested: Path | None) -> Path:
    """The directory is never inside the recording."""
    if requested is None:
        name = f"{source.stem if source.is_file() else source.name}-inspection"
        return source.with_name(name) if Path.cwd().is_relative_to(source) else Path(name)
    check_outside(requested, source)
    return requested
