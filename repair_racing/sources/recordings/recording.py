"""The base class of every recording format: records by position, read on demand, and a count of those skipped."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from repair_racing.core.errors import UserError
from repair_racing.core.frames import Frame, convert_to_frame
from repair_racing.sources.image_codec import SampleScaler, decode_compressed

MAX_FILE_BYTES = 256 * 2**20  # of one image, catalog or label file
BIT_DEPTH_SAMPLE_COUNT = 16
DIGITS = re.compile(r"(\d+)")


class Record(NamedTuple):
    frame: Frame
    name: str  # identifies the frame within its recording
    time_s: float  # on the recording's own clock; pauses and restarts appear as jumps
    steering: float | None = None  # the applied value, in -1..1, if the recording has one
    throttle: float | None = None
    position: int = 0  # its index for `Recording.take`


Entry = Record | str  # a record, or the reason why it is skipped


class Recording(ABC):
    """A subclass implements `__len__` and `_read_entries`. Nothing is ever written to the recording."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.skipped_on_open: Counter[str] = Counter()  # these records have no position
        self._skip_reasons: dict[int, str] = {}
        self._scaler = SampleScaler()
        self._has_sampled_bit_depth = False

    @abstractmethod
    def __len__(self) -> int:
        """Return the number of positions, including those whose record proves unreadable."""

    @abstractmethod
    def _read_entries(self, positions: Sequence[int]) -> Iterator[Entry]:
        """Yield one entry for each of the ascending `positions`."""

    def __iter__(self) -> Iterator[Record]:
        return self._read_records(range(len(self)))

    def take(self, positions: Iterable[int]) -> Iterator[Record]:
        """Return the usable records at `positions`, each once and in the recording's order."""
        ascending = sorted(set(map(int, positions)))
        if ascending and not 0 <= ascending[0] <= ascending[-1] < len(self):
            raise IndexError(f"{self.path} has positions 0 to {len(self) - 1}, not {ascending[0]} to {ascending[-1]}")
        return self._read_records(ascending)

    def read_entries(self, positions: Sequence[int]) -> Iterator[Entry]:
        """Like `_read_entries`, with the bit depth of 16-bit images estimated across the whole recording."""
        for position, entry in zip(positions, self._read_entries(positions), strict=True):
            if self._scaler.bit_depth and not self._has_sampled_bit_depth:
                self._has_sampled_bit_depth = True
                for _ in self._read_entries(range(0, len(self), max(len(self) // BIT_DEPTH_SAMPLE_COUNT, 1))):
                    pass
                yield from self._read_entries([position])
            else:
                yield entry
            self._scaler.log_bit_depth(self.path)

    @property
    def skipped(self) -> Counter[str]:
        """Record counts by reason, as far as the recording has been read. A record counts once."""
        return self.skipped_on_open + Counter(self._skip_reasons.values())

    def describe_skipped(self) -> str:
        return ", ".join(f"{count:,} {reason}" for reason, count in self.skipped.most_common())

    def _read_records(self, positions: Sequence[int]) -> Iterator[Record]:
        for position, entry in zip(positions, self.read_entries(positions), strict=True):
            if isinstance(entry, str):
                self._skip_reasons[position] = entry
            else:
                yield entry._replace(position=position)

    def _read_frame(self, path: Path) -> Frame | str:
        """Return the image file at the models' size, or the reason why it is skipped."""
        try:
            if path.stat().st_size > MAX_FILE_BYTES:
                return "oversized image"
            return convert_to_frame(decode_compressed(path.read_bytes(), scaler=self._scaler))
        except UserError as error:
            return str(error)
        except FileNotFoundError:
            return "missing image"
        except (OSError, ValueError):
            return "unreadable image"


def read_bytes(path: Path) -> bytes:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise UserError(f"{path} is larger than {MAX_FILE_BYTES // 2**20} MB; split it or remove it")
    return path.read_bytes()


def read_text(path: Path) -> str:
    try:
        return read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text (it may be UTF-16); save it as UTF-8") from None


def get_base_name(path: str) -> str:
    """Strip a POSIX or Windows directory, so that nothing outside the recording is read."""
    return path.replace("\\", "/").rpartition("/")[2]


def get_natural_sort_key(name: str) -> list[str | int]:
    """Return a key that sorts `tub_2` before `tub_10`."""
    parts: list[str | int] = list(DIGITS.split(name))
    parts[1::2] = map(int, parts[1::2])
    return parts
