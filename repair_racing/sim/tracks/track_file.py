"""Reads a track from a centerline CSV file."""

import csv
import math
import re
from pathlib import Path
from typing import NamedTuple

from repair_racing.core.errors import UserError
from repair_racing.sim.tracks.track import WIDTH_M, Track

MAX_FILE_BYTES = 8_000_000
MAX_LINES = 100_000
AXIS_HEADER = re.compile(r"[#\s]*([xy])[\s_]*[(\[]?m?[)\]]?\s*", re.IGNORECASE)  # x, x_m, X (m), # x_m
COMMENT = re.compile(r'\s*"?#(?![A-Z]+[/!?])')  # a spreadsheet's #N/A or #REF! is a cell
DATA_ROW = re.compile(r'[\s"]*[-+\u2212]?\.?\d')
WIDTH_COMMENT = re.compile(r"\bwidth_m\s*=\s*([^\s\";]*)")


class CsvLayout(NamedTuple):
    delimiter: str
    x_column: int = 0
    y_column: int = 1
    column_count: int = 2


def read_track(path: Path) -> Track:
    """Read rows of x and y in meters, under an optional header. A `# width_m=W` comment sets the width."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_FILE_BYTES + 1)
        if len(text) > MAX_FILE_BYTES or text.count("\n") > MAX_LINES:
            raise UserError(f"it is over {MAX_FILE_BYTES // 10**6} MB or {MAX_LINES:,} lines; keep a point every 5 cm")
        return _parse_track(text.split("\n"))
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from None
    except (UserError, csv.Error) as error:
        raise UserError(f"{path}: {error}") from None


def _parse_track(lines: list[str]) -> Track:
    layout, header_line_number = _find_layout(lines)
    width_m, points = WIDTH_M, []
    for line_number, line in enumerate(lines, 1):
        try:
            if line_number <= header_line_number or COMMENT.match(line):
                if match := WIDTH_COMMENT.search(line):
                    width_m = float(match[1].rstrip(",").replace(",", "."))
            elif any(cells := _split_cells(line, layout.delimiter)):
                points.append(_parse_point(cells, layout))
        except (ValueError, IndexError):
            raise UserError(
                f"cannot read line {line_number}, {line[:40]!r}; give x and y as finite numbers of meters, under the "
                "header x_m,y_m"
            ) from None
    track = Track(points, width_m)
    if not track.closed:
        raise UserError("the last point is far from the first; give a whole lap, or end with the first point again")
    return track


def _find_layout(lines: list[str]) -> tuple[CsvLayout, int]:
    """Return the layout, and the header's line number or 0 if there is none. Lines above a header are a title."""
    for line_number, line in enumerate(lines, 1):
        delimiter = next((candidate for candidate in ";\t," if candidate in line.strip()), " ")
        cells = _split_cells(line.removeprefix("#"), delimiter)
        axes = [match[1].lower() if (match := AXIS_HEADER.fullmatch(cell)) else "" for cell in cells]
        if axes.count("x") == axes.count("y") == 1 and (delimiter != " " or len(cells) == 2):
            return CsvLayout(delimiter, axes.index("x"), axes.index("y"), len(cells)), line_number
        if DATA_ROW.match(line):
            return CsvLayout(delimiter), 0
    return CsvLayout(","), 0


def _split_cells(line: str, delimiter: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]


def _parse_point(cells: list[str], layout: CsvLayout) -> list[float]:
    if any(cells[layout.column_count :]):
        raise ValueError("more cells than columns")
    texts = (cells[column].replace("\u2212", "-") for column in (layout.x_column, layout.y_column))
    point = [float(text if layout.delimiter == "," else text.replace(",", ".")) for text in texts]
    if not all(map(math.isfinite, point)):
        raise ValueError(f"{point} is not finite")
    return point
