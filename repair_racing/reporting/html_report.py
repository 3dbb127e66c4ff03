"""Reports as one self-contained HTML file, with their tables also as text."""

import base64
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
from tabulate import tabulate

from repair_racing.core.file_io import write_text
from repair_racing.core.frames import Frame
from repair_racing.sources.image_codec import encode_jpeg


@dataclass(frozen=True)
class Table:
    """Cells are already formatted. The first `labels` columns are aligned left, and the others right."""

    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    labels: int = 1

    def __str__(self) -> str:
        alignments = ["left"] * self.labels + ["right"] * (len(self.columns) - self.labels)
        return tabulate([self.columns, *self.rows], tablefmt="plain", colalign=alignments, disable_numparse=True)


@dataclass(frozen=True)
class Section:
    heading: str
    note: str = ""
    table: Table | None = None
    plots: Sequence[str] = ()  # data URIs, from `encode_figure`
    strips: Sequence[Sequence[tuple[str, Frame]]] = ()  # rows of captioned frames, which do not wrap


def format_number(value: float | None, digits: int = 3) -> str:
    return "-" if value is None else f"{value:.{digits}f}"


def shorten_names(names: Iterable[str]) -> dict[str, str]:
    """Map each path to its last component, unless two would then be equal."""
    short_names = {name: Path(name).name for name in names}
    return short_names if len(set(short_names.values())) == len(short_names) else {name: name for name in short_names}


def encode_data_uri(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def encode_frame(frame: Frame) -> str:
    return encode_data_uri("image/jpeg", encode_jpeg(frame, 92))


def write_page(path: Path, title: str, template: str = "page.html", **context: Any) -> None:
    """Render `page.html` with `summary` and `sections`, or a template that extends it. All text is escaped."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("repair_racing.reporting"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["encode_frame"] = encode_frame
    write_text(path, environment.get_template(template).render({"summary": "", "sections": (), **context}, title=title))
