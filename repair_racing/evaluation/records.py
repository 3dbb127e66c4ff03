"""The record of an evaluation: its provenance, result.json and report.html."""

import json
import subprocess
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from repair_racing.core.config_base import Config
from repair_racing.core.file_io import write_text
from repair_racing.reporting.html_report import Section, write_page

Row = dict[str, Any]  # one JSON object of result.json

CHECKOUT_DIRECTORY = Path(__file__).resolve().parents[2]


def describe_run(config: Config) -> Row:
    """Return the keys that every result.json starts with. `settings` includes the seeds."""
    return {"version": _get_version(), "commit": _get_commit(), "settings": config.model_dump(mode="json")}


def write_report(
    output_directory: Path, title: str, summary: str, result: Mapping[str, Any], sections: Sequence[Section]
) -> None:
    write_text(output_directory / "result.json", json.dumps(result, indent=1, allow_nan=False))
    write_page(output_directory / "report.html", title, summary=summary, sections=sections)


def group_rows(rows: Iterable[Row], *keys: str) -> dict[tuple[Any, ...], list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(row[key] for key in keys)].append(row)
    return dict(groups)


def compute_ratio(value: float | None, baseline: float | None) -> float | None:
    return value / baseline if value is not None and baseline else None


def _get_version() -> str | None:
    with suppress(metadata.PackageNotFoundError):
        return metadata.version("repair_racing")
    return None


def _get_commit() -> str | None:
    """Return the commit of the checkout, with `-dirty` if it has changes, or None for an installed package."""
    if (CHECKOUT_DIRECTORY / ".git").exists():
        command = ["git", "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
        with suppress(OSError, subprocess.CalledProcessError):
            return subprocess.check_output(
                command, cwd=CHECKOUT_DIRECTORY, text=True, stderr=subprocess.DEVNULL
            ).strip()
    return None
