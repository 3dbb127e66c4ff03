"""The tables, plot and sample frames of an open-loop evaluation."""

from repair_racing.evaluation.open_loop.scoring import WORSENED_DEVIATION, OpenLoopResult
from repair_racing.evaluation.records import Row
from repair_racing.evaluation.sweep_plots import plot_against_severity
from repair_racing.reporting.html_report import Section, Table, format_number, shorten_names

DEVIATION_COLUMNS = ["deviation", "× unrepaired"]
QUALITY_COLUMNS = ["SSIM", "artifacts"]


def create_tables(result: Row) -> list[Section]:
    names = shorten_names(row[key] for row in result["rows"] for key in ("controller", "repair"))
    overall_rows = [
        [names[row["controller"]], names[row["repair"]], row["corruptions"]]
        + [format_number(row[key]) for key in ("deviation", "ratio", "worst_change")]
        + [f"{row['worsened']}/{row['conditions']}", *_format_quality(row)]
        for row in sorted(result["overall"], key=lambda row: row["controller"])
    ]
    condition_rows = [
        [names[row["controller"]], row["corruption"], names[row["repair"]], f"{row['severity']:g}"]
        + [format_number(row[key]) for key in ("deviation", "ratio", "correlation")]
        + [f"{row['repaired_share']:.0%}", format_number(row["psnr_db"], 1), *_format_quality(row)]
        for row in sorted(result["rows"], key=lambda row: row["controller"])
    ]
    overall_columns = ["controller", "repair", "corruptions", *DEVIATION_COLUMNS, "worst change", "worsened"]
    condition_columns = ["controller", "corruption", "repair", "severity", *DEVIATION_COLUMNS, "correlation"]
    return [
        Section(
            "Over all corruptions",
            "Deviation is the mean absolute difference of the steering, in -1..1, from the same controller's output "
            "on the clean frame. Worst change is the largest increase that repair caused under one corruption, and "
            f"worsened counts the increases above {WORSENED_DEVIATION}.",
            Table([*overall_columns, *QUALITY_COLUMNS], overall_rows, 3),
        ),
        Section(
            "Each corruption",
            "Correlation is with the recorded steering. Artifacts are the high-frequency content that repair added, "
            "above that of both the clean and the corrupted frame, in gray levels (root mean square).",
            Table([*condition_columns, "repaired", "PSNR dB", *QUALITY_COLUMNS], condition_rows, 3),
        ),
    ]


def create_sections(scores: OpenLoopResult) -> list[Section]:
    overall_table, condition_table = create_tables(scores.result)
    plots = plot_against_severity(scores.result["rows"], "deviation", "steering deviation")
    return [
        overall_table,
        Section("Deviation against severity", "Severity 0 is the clean frame.", plots=plots),
        condition_table,
        Section("Before and after", "The middle scored frame, then each repairer's output.", strips=scores.strips),
    ]


def _format_quality(row: Row) -> list[str]:
    return [format_number(row["ssim"]), format_number(row["artefacts"], 2)]
