"""`repair-racing evaluate`: a closed-loop sweep, or the mode that is named."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from repair_racing.cli.commands import PROGRAM, format_choices, run_command, select_subcommand
from repair_racing.cli.options import CommandOutput
from repair_racing.core.file_io import check_outside, expand_user_path

if TYPE_CHECKING:
    from repair_racing.reporting.html_report import Section

# The mode `a-b` is the module cli/evaluate_a_b.py.
MODES = {
    "closed-loop": "drive a simulator under each corruption (the default)",
    "open-loop": "steering deviation and image quality on a recording",
    "robustness": "the steering paper's benchmark of controllers on a recording",
    "sensitivity": "accuracy against Fréchet distance for each perturbation, and the levels to train on",
    "detection": "the detector's maps, types and gate, against a classical gate",
    "cuhk": "the detector's maps on the CUHK blur set, by the blindness paper's protocol",
    "stopping": "time and distance to a stop when the camera fails",
}


def dispatch(arguments: Sequence[str]) -> int:
    if not arguments or arguments[0].startswith("-"):
        description = f"{format_choices('mode', MODES)}\n\nThe mode comes first: `{PROGRAM} evaluate MODE --help`."
        return run_command("evaluate closed-loop", description, arguments)
    mode = select_subcommand(f"{PROGRAM} evaluate", "mode", MODES, arguments)
    return run_command(f"evaluate {mode}", MODES[mode], arguments[1:])


def summarize_report(result: dict[str, Any], sections: Sequence["Section"], output_directory: Path) -> CommandOutput:
    """Return the tables of `sections` as text, followed by the paths of the report."""
    text = "\n\n".join(f"{section.heading}\n{section.table}" for section in sections)
    paths = f"Wrote {output_directory / 'report.html'} and {output_directory / 'result.json'}"
    return CommandOutput(result, f"{text}\n\n{paths}")


def check_output_directory(output_directory: Path, reference: str, *recordings: Path) -> None:
    """Raise if the report would be written into a recording. A models directory may hold both reference and report."""
    path = expand_user_path(reference)
    is_recording = path.is_dir() and not any(path.glob("*.onnx"))
    check_outside(output_directory, *recordings, *([path] if is_recording else []))
