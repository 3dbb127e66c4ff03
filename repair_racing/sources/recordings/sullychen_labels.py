"""Parses the `data.txt` of a SullyChen data set: on each line an image name, an angle in degrees and an optional time.

The original separates the first two by a space and the time by a comma, so no single CSV dialect describes it.
"""

import logging
import math
import re
from pathlib import Path

from repair_racing.core.errors import UserError
from repair_racing.sources.recordings.recording import get_base_name, read_text

log = logging.getLogger(__name__)

MAX_LINE_LENGTH = 500
LABEL = re.compile(
    r"""[\s"',;|]* (?P<name> [^\s"',;|] [^",;|\t]*? \.(?:jpe?g|png) )
    (?P<separator> [\s"',;|]+ )
    (?P<angle> [-+\u2212]? (?: \d+ (?:\.\d*|,\d+)? | \.\d+ ) (?:e[-+]?\d+)? ) (?:\s?(?:°|deg))?
    (?P<tail> \s*(?:["',;|\t].*)? | \s+\d+[-/:.].* )""",
    re.IGNORECASE | re.VERBOSE,
)
IMAGE_NAME = re.compile(r"\.(?:jpe?g|png)\b", re.IGNORECASE)
IMAGE_NAME_AND_VALUE = re.compile(r"\.(?:jpe?g|png)\b.*\d|\d[\s,;|\"']+\S*\.(?:jpe?g|png)\b", re.IGNORECASE)
NO_DATA = re.compile(r"""[\s"',;|\x1a]*(#.*)?""")  # an empty row or a comment
UNIX_TIME = re.compile(r"\d{10}|\d{13}")
EXPECTED_FORMAT = "each line must be an image name and then the angle in degrees, as in '12.jpg -3.5'"


def read_labels(path: Path) -> tuple[list[tuple[str, float]], int]:
    """Return the (image name, angle in degrees) pairs, and the number of unreadable lines, which are logged."""
    text = read_text(path)
    if "\0" in text.rstrip("\0"):
        raise UserError(f"{path} contains NUL characters (it may be UTF-16); save it as UTF-8")
    matches: list[tuple[int, re.Match[str]]] = []
    unreadable_lines: list[tuple[int, str]] = []
    for line_number, line in enumerate(text.splitlines(), 1):
        if NO_DATA.fullmatch(line):
            continue
        if len(line) <= MAX_LINE_LENGTH and (match := LABEL.fullmatch(line)):
            matches.append((line_number, match))
        elif matches or IMAGE_NAME.search(line):
            unreadable_lines.append((line_number, line[:MAX_LINE_LENGTH]))
        else:
            _check_header(path, line_number, line[:MAX_LINE_LENGTH])
    has_decimal_points = any("." in match["angle"] for _, match in matches)
    labels = []
    for line_number, match in matches:
        angle_deg = _parse_angle_deg(path, line_number, match, has_decimal_points)
        if math.isfinite(angle_deg):
            labels.append((get_base_name(match["name"]), angle_deg))
        else:
            unreadable_lines.append((line_number, match.string))
    if not labels and not any(IMAGE_NAME_AND_VALUE.search(line) for _, line in unreadable_lines):
        log.warning("%s has no labels; %s", path, EXPECTED_FORMAT)
    elif unreadable_lines:
        line_number, line = min(unreadable_lines)
        message = f"{path}: cannot read line {line_number}, {line[:60]!r}; {EXPECTED_FORMAT}"
        if not labels:
            raise UserError(message)
        log.warning("%s. Lines skipped: %d", message, len(unreadable_lines))
    return labels, len(unreadable_lines)


def _check_header(path: Path, line_number: int, line: str) -> None:
    """Refuse a header that puts the angle in another column than the second, or gives it in radians."""
    columns = re.split(r"[,;|\t]" if re.search(r"[,;|\t]", line) else r"\s+", line.strip().lower())
    if re.search(r"image|file|name|frame", columns[0]):
        angle_columns = [column for column in columns[1:] if re.search("angle|steer", column)]
        if angle_columns and (angle_columns[0] != columns[1] or re.search(r"(?<![a-z])rad", columns[1])):
            raise UserError(f"{path}: the header on line {line_number} is {line[:60]!r}; {EXPECTED_FORMAT}")


def _parse_angle_deg(path: Path, line_number: int, match: re.Match[str], has_decimal_points: bool) -> float:
    """A comma within the angle is a decimal comma, unless commas also separate the columns."""
    angle = match["angle"].replace("\u2212", "-")
    integer_part, comma, fraction = angle.partition(",")
    is_quoted = match["separator"].endswith('"')
    if comma and UNIX_TIME.fullmatch(fraction) and has_decimal_points:
        return float(integer_part)
    if comma and not is_quoted and (has_decimal_points or "," in match["separator"]):
        raise UserError(
            f"{path}: {match['angle']!r} on line {line_number} may be one angle with a decimal comma, or two columns; "
            "write every angle with a decimal point"
        )
    return float(angle.replace(",", "."))
