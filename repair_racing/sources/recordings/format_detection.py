"""Detects the format of a recording from its path and contents."""

import logging
import os
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import accumulate
from pathlib import Path

from repair_racing.core.errors import UserError
from repair_racing.core.file_io import expand_user_path
from repair_racing.sources.recordings.image_directory import IMAGE_SUFFIXES, SULLYCHEN_LABELS, ImageDirectory, SullyChen
from repair_racing.sources.recordings.recording import Entry, Recording, get_natural_sort_key
from repair_racing.sources.recordings.tubs import V1_RECORD, V2_CATALOG, Tub, TubV1, TubV2
from repair_racing.sources.recordings.video import VIDEO_SUFFIXES, Video

log = logging.getLogger(__name__)

BAG_SUFFIXES = (".db3", ".mcap", ".db3.zstd", ".mcap.zstd")
MAX_DEPTH = 3  # of the directory search
RECORDING_FORMATS = "a tub, a directory of tubs, a video, a ROS 2 bag, an image or a directory of images"


class Collection(Recording):
    """The recordings under one directory, concatenated."""

    def __init__(self, path: Path, parts: Sequence[Recording]) -> None:
        super().__init__(path)
        self.parts = parts
        self._starts = [0, *accumulate(map(len, parts))]
        for part in parts:
            self.skipped_on_open += part.skipped_on_open

    def __len__(self) -> int:
        return self._starts[-1]

    def _read_entries(self, positions: Sequence[int]) -> Iterator[Entry]:
        for part, start in zip(self.parts, self._starts, strict=False):
            if selected := positions[bisect_left(positions, start) : bisect_left(positions, start + len(part))]:
                prefix = "" if part.path == self.path else f"{part.path.relative_to(self.path).as_posix()}/"
                for entry in part.read_entries([position - start for position in selected]):
                    yield entry if isinstance(entry, str) else entry._replace(name=prefix + entry.name)


def open_recording(path: str | Path, topic: str | None = None) -> Recording:
    """Open a recording of any format that has at least one usable frame. `topic` selects a bag's image topic."""
    path = expand_user_path(path)
    if not path.exists():
        raise UserError(f"{path} does not exist; give {RECORDING_FORMATS}")
    if path.name in ("manifest.json", "metadata.yaml", SULLYCHEN_LABELS):
        path = path.parent
    recording = _open_path(path, topic, MAX_DEPTH)
    if recording is None:
        raise UserError(f"{path} is not a recording; give {RECORDING_FORMATS}")
    if next(iter(recording), None) is None:
        if set(recording.skipped) == {"deleted"}:
            raise UserError(f"every record in {path} is deleted; restore some in `donkey ui`, or give another tub")
        cause = recording.describe_skipped() or "it is empty"
        raise UserError(f"no usable frame in {path} ({cause}); copy it again, or give another recording")
    return recording


def _open_path(path: Path, topic: str | None, depth: int) -> Recording | None:
    if path.is_dir():
        return _open_directory(path, topic, depth)
    name = path.name.lower()
    if name.endswith(IMAGE_SUFFIXES):
        return ImageDirectory(path, path.parent, [path.name])
    if name.endswith(VIDEO_SUFFIXES):
        return Video(path)
    return _open_bag(path, topic) if name.endswith(BAG_SUFFIXES) else None


def _open_bag(path: Path, topic: str | None, file_names: Sequence[str] = ()) -> Recording:
    from repair_racing.sources.recordings.bags import Bag  # rosbags is an extra

    return Bag(path, topic, file_names)


def _open_directory(path: Path, topic: str | None, depth: int) -> Recording | None:
    file_names: list[str] = []
    directory_names: list[str] = []
    with os.scandir(path) as entries:
        for entry in entries:
            if not entry.name.startswith((".", "__MACOSX")):
                (directory_names if _is_directory(entry) else file_names).append(entry.name)
    has_manifest = "manifest.json" in file_names and "images" in directory_names
    directory_names = sorted(directory_names, key=get_natural_sort_key) if depth else []

    is_v1 = any(map(V1_RECORD.fullmatch, file_names))
    if is_v1 or has_manifest or any(map(V2_CATALOG.fullmatch, file_names)):
        tub = TubV1(path) if is_v1 else TubV2(path)
        # donkeycar's data/ is itself a tub, and AUTO_CREATE_NEW_TUB creates further tubs inside it.
        nested_tubs = _select_tubs(
            _open_parts(path, [name for name in directory_names if name != "images"], topic, depth)
        )
        return Collection(path, [tub, *nested_tubs]) if nested_tubs else tub
    if "metadata.yaml" in file_names and (storage_names := _select_names(file_names, BAG_SUFFIXES)):
        return _open_bag(path, topic, storage_names)
    if SULLYCHEN_LABELS in file_names and len(labeled_images := SullyChen(path)):
        return labeled_images

    parts = _open_parts(path, directory_names + _select_names(file_names, VIDEO_SUFFIXES + BAG_SUFFIXES), topic, depth)
    if image_names := _select_names(file_names, IMAGE_SUFFIXES):
        parts.insert(0, ImageDirectory(path, path, image_names))
    # A car's directory also holds training plots and videos made from its tubs.
    if any(map(_contains_tub, parts)):
        parts = _select_tubs(parts)
    return Collection(path, parts) if parts else None


def _select_names(names: list[str], suffixes: tuple[str, ...]) -> list[str]:
    return sorted((name for name in names if name.lower().endswith(suffixes)), key=get_natural_sort_key)


def _is_directory(entry: "os.DirEntry[str]") -> bool:
    """`entry.is_dir` needs no system call, but raises on a symbolic link that loops."""
    return Path(entry).is_dir() if entry.is_symlink() else entry.is_dir()


def _open_parts(directory: Path, names: list[str], topic: str | None, depth: int) -> list[Recording]:
    """A recording that cannot be opened is logged and becomes an empty part, so that the others are still read."""
    parts: list[Recording] = []
    for name in names:
        try:
            part = _open_path(directory / name, topic, depth - 1)
        except (UserError, OSError) as error:
            log.warning("skipped: %s", error)
            part = Collection(directory / name, [])
            part.skipped_on_open["unreadable recording"] = 1
        if part is not None:
            parts.append(part)
    return parts


def _select_tubs(parts: Sequence[Recording]) -> list[Recording]:
    """Also keep the parts that could not be opened, which may be tubs."""
    return [part for part in parts if _contains_tub(part) or not len(part)]


def _contains_tub(recording: Recording) -> bool:
    if isinstance(recording, Collection):
        return any(map(_contains_tub, recording.parts))
    return isinstance(recording, Tub)
