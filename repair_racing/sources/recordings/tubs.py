"""Donkey tubs, v1 and v2. Opening indexes the records; each is parsed when it is read."""

import json
import logging
import math
import os
import re
from array import array
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from repair_racing.core.drive_command import PERIOD_S, clamp_unit
from repair_racing.core.errors import UserError
from repair_racing.sources.recordings.image_directory import IMAGE_SUFFIXES
from repair_racing.sources.recordings.recording import (
    Entry,
    Record,
    Recording,
    get_base_name,
    get_natural_sort_key,
    read_bytes,
    read_text,
)

log = logging.getLogger(__name__)

IMAGE_KEY = "cam/image_array"
CATALOG_LENGTH, MAX_CATALOG_LENGTH = 1000, 10**6  # records in a full catalog: donkeycar's default, and the limit
MAX_LABEL = 2.0  # donkeycar does not clamp, and real tubs reach 1.25; a larger value is in another unit
V1_RECORD = re.compile(r"record_(\d+)\.json")
V2_CATALOG = re.compile(r"catalog_\d+\.catalog")


class Tub(Recording):
    """The record format that both versions share."""

    def __init__(self, path: Path, image_directory: Path, time_key: str) -> None:
        super().__init__(path)
        self._image_directory, self._time_key = image_directory, time_key
        self._logged_keys: set[str] = set()

    def _parse_record(self, content: bytes, position: int) -> Entry:
        fields = _parse_json(content)
        if not isinstance(fields, dict):
            return "unreadable record"
        name = _get_image_name(fields)
        if name is None:
            return "without an image"
        frame = self._read_frame(self._image_directory / name)
        if isinstance(frame, str):
            return frame
        # In `local_angle` the pilot steers and the user sets the throttle; in `local` the pilot sets both.
        mode = fields.get("user/mode")
        steering_source = "pilot" if mode in ("local_angle", "local", "local_pilot") else "user"
        throttle_source = "pilot" if mode in ("local", "local_pilot") else "user"
        time_ms = _parse_number(fields.get(self._time_key))
        return Record(
            frame,
            name,
            position * PERIOD_S if time_ms is None else time_ms / 1000,
            self._parse_label(fields, f"{steering_source}/angle", name),
            self._parse_label(fields, f"{throttle_source}/throttle", name),
        )

    def _parse_label(self, fields: dict[str, Any], key: str, image_name: str) -> float | None:
        """Log the first value of each `key` that is not a plausible label."""
        label = _parse_number(fields.get(key))
        if (label is None or abs(label) > MAX_LABEL) and key not in self._logged_keys:
            self._logged_keys.add(key)
            value = f"{key}={fields[key]!r:.40}" if key in fields else f"no {key}"
            outcome = "have no such label" if label is None else "are clamped to -1..1"
            log.warning("%s: the record of %s has %s; it and any like it %s", self.path, image_name, value, outcome)
        return None if label is None else clamp_unit(label)


class TubV1(Tub):
    """One flat directory of `record_N.json` files and their images. `meta.json` is not needed."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, path, "milliseconds")
        excluded = self._read_exclusions()
        matches = filter(None, map(V1_RECORD.fullmatch, os.listdir(path)))  # noqa: PTH208
        records = sorted((int(match[1]), match[0]) for match in matches)
        self._names = [name for number, name in records if number not in excluded]
        self.skipped_on_open["deleted"] = len(records) - len(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def _read_entries(self, positions: Sequence[int]) -> Iterator[Entry]:
        for position in positions:
            try:
                content = read_bytes(self.path / self._names[position])
            except (OSError, UserError):
                yield "unreadable record"
            else:
                yield self._parse_record(content, position)

    def _read_exclusions(self) -> set[int]:
        path = self.path / "exclude.json"
        numbers = _parse_integer_set(_parse_json(read_bytes(path))) if path.is_file() else set()
        if numbers is None:
            raise UserError(f"{path} is not a JSON list of record numbers; correct it or remove it")
        return numbers


class Manifest(NamedTuple):
    catalog_names: list[str]
    catalog_length: int
    deleted_indexes: set[int]  # line numbers across catalogs; `_index` often differs, and donkeycar ignores it


class TubV2(Tub):
    """A manifest, catalogs with one record per line, and `images/`. It yields the records that donkeycar trains on."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, path / "images", "_timestamp_ms")
        file_names = {child.name for child in path.iterdir() if child.is_file()}
        catalogs_on_disk = sorted(filter(V2_CATALOG.fullmatch, file_names), key=get_natural_sort_key)
        self._catalog_names, catalog_length, deleted_indexes = _read_manifest(path / "manifest.json", catalogs_on_disk)
        self._catalog_indexes, self._line_indexes = array("I"), array("I")
        start_index = 0
        for catalog_index, name in enumerate(self._catalog_names):
            if name not in file_names:
                self.skipped_on_open["in a missing catalog"] += catalog_length
                start_index += catalog_length
                continue
            lines = self._read_lines(name)
            line_count = lines.index(b"") if b"" in lines else len(lines)
            line_indexes = [index for index in range(line_count) if start_index + index not in deleted_indexes]
            self._line_indexes.extend(line_indexes)
            self._catalog_indexes.extend([catalog_index] * len(line_indexes))
            self.skipped_on_open["deleted"] += line_count - len(line_indexes)
            self.skipped_on_open["after a blank line"] += sum(map(bool, lines[line_count:]))
            start_index += line_count
        for name in set(catalogs_on_disk) - set(self._catalog_names):
            self.skipped_on_open["in an unlisted catalog"] += sum(map(bool, self._read_lines(name)))

    def __len__(self) -> int:
        return len(self._line_indexes)

    def _read_entries(self, positions: Sequence[int]) -> Iterator[Entry]:
        catalog_index, lines = None, []
        for position in positions:
            if catalog_index != self._catalog_indexes[position]:
                catalog_index = self._catalog_indexes[position]
                lines = self._read_lines(self._catalog_names[catalog_index])
            yield self._parse_record(lines[self._line_indexes[position]], position)

    def _read_lines(self, name: str) -> list[bytes]:
        return read_bytes(self.path / name).splitlines()


def _read_manifest(path: Path, catalogs_on_disk: list[str]) -> Manifest:
    """The catalog list is the file's last object and has no nested one, so the lines before it do not matter."""
    text = read_text(path).rstrip().rstrip("\0") if path.is_file() else ""
    start = text.rfind("{")
    last_object = text[start : text.rfind("}") + 1]
    listing = _parse_json(last_object)
    if isinstance(listing, dict):
        names, deleted_indexes = listing.get("paths"), _parse_integer_set(listing.get("deleted_indexes", []))
        if isinstance(names, list) and all(isinstance(name, str) for name in names) and deleted_indexes is not None:
            length = listing.get("max_len")
            if not (isinstance(length, int) and 0 < length <= MAX_CATALOG_LENGTH):
                length = CATALOG_LENGTH
            return Manifest(list(dict.fromkeys(map(get_base_name, names))), length, deleted_indexes)
    is_truncated = not last_object or not re.search("paths|deleted_indexes|\0", text)
    if is_truncated and catalogs_on_disk:
        # donkeycar rewrites the fifth line for every record, so a power loss often truncates it.
        log.warning("%s has lost its list of catalogs and deletions; reading every record", path)
        return Manifest(catalogs_on_disk, 0, set())
    raise UserError(f"{path} is not a valid manifest: its fifth line must be a JSON object that lists the catalogs")


def _get_image_name(fields: dict[str, Any]) -> str | None:
    """Return the main camera's file, or that of the first other camera, as in a stereo tub."""
    for key in (IMAGE_KEY, *(key for key in fields if "image" in key and "depth" not in key)):
        value = fields.get(key)
        if isinstance(value, str) and value.lower().endswith(IMAGE_SUFFIXES):
            return get_base_name(value)  # old tubs store absolute paths
    return None


def _parse_json(content: str | bytes) -> Any:
    try:
        return json.loads(content)
    except (ValueError, RecursionError):
        return None


def _parse_integer_set(values: Any) -> set[int] | None:
    return set(values) if isinstance(values, list) and all(isinstance(value, int) for value in values) else None


def _parse_number(value: Any) -> float | None:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if math.isfinite(number) and not isinstance(value, bool) else None
