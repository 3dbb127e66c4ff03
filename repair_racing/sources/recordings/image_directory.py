"""Image files: a single one, a directory of them, or a SullyChen driving data set."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from repair_racing.core.drive_command import PERIOD_S, clamp_unit
from repair_racing.sources.recordings.recording import Entry, Record, Recording
from repair_racing.sources.recordings.sullychen_labels import read_labels

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm")
SULLYCHEN_LABELS = "data.txt"
SULLYCHEN_FULL_LOCK_DEG = 540.0  # the steering wheel angle that maps to a steering of 1


class ImageDirectory(Recording):
    """The files `names` in `directory`, assumed to be 50 ms apart."""

    def __init__(self, path: Path, directory: Path, names: list[str]) -> None:
        super().__init__(path)
        self._directory, self._names = directory, names

    def __len__(self) -> int:
        return len(self._names)

    def _read_entries(self, positions: Sequence[int]) -> Iterator[Entry]:
        for position in positions:
            frame = self._read_frame(self._directory / self._names[position])
            yield frame if isinstance(frame, str) else Record(frame, self._names[position], position * PERIOD_S)


class SullyChen(ImageDirectory):
    """The images that `data.txt` lists, with their steering. It is empty if that file has no labels."""

    def __init__(self, path: Path) -> None:
        labels, unreadable_count = read_labels(path / SULLYCHEN_LABELS)
        super().__init__(path, path / "data" if (path / "data").is_dir() else path, [name for name, _ in labels])
        self._steering = [clamp_unit(angle_deg / SULLYCHEN_FULL_LOCK_DEG) for _, angle_deg in labels]
        self.skipped_on_open["unreadable record"] = unreadable_count

    def _read_entries(self, positions: Sequence[int]) -> Iterator[Entry]:
        for position, entry in zip(positions, super()._read_entries(positions), strict=True):
            yield entry if isinstance(entry, str) else entry._replace(steering=self._steering[position])
