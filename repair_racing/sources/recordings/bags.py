"""ROS 2 bags with raw or compressed images. No ROS installation is needed."""

import logging
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import yaml
from rosbags.typesys import Stores, get_typestore

from repair_racing.core.errors import UserError, check_choice
from repair_racing.core.frames import convert_to_frame
from repair_racing.sources.image_codec import ENCODINGS, decode_compressed, decode_raw
from repair_racing.sources.recordings import bag_storage
from repair_racing.sources.recordings.bag_storage import STORAGE_ERRORS, McapStorage, SqliteStorage, Storage
from repair_racing.sources.recordings.recording import Entry, Record, Recording, get_base_name, read_bytes

log = logging.getLogger(__name__)

RAW, COMPRESSED = "sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage"
DERIVED_TOPIC_PARTS = ("depth", "infra", "blindness/", "repair/image")
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"  # CDR starts with a zero byte, so this marks a bag's per-message compression


class Bag(Recording):
    """`path` is a bag's directory with the storage files `file_names`, or a single storage file."""

    def __init__(self, path: Path, topic: str | None = None, file_names: Sequence[str] = ()) -> None:
        super().__init__(path)
        self._temporary_directory: TemporaryDirectory[str] | None = None
        self._storages = self._open_storages(_list_storage_paths(path, file_names) if file_names else [path])
        counts: Counter[str] = Counter()
        for storage in self._storages:
            for (name, message_type), locations in storage.locations.items():
                if message_type in (RAW, COMPRESSED) and locations:
                    counts[name] += len(locations)
        if not counts:
            is_truncated = any(storage.is_truncated for storage in self._storages)
            hint = "it is truncated before the first one" if is_truncated else "record the camera's topic"
            raise UserError(f"{path} holds no Image or CompressedImage message; {hint}")
        self.topic = f"/{topic.lstrip('/')}" if topic and topic not in counts else topic or _select_topic(counts)
        check_choice("image topic", self.topic, counts)
        if not topic and len(counts) > 1:
            log.info("%s: reading %s, of %s", path, self.topic, ", ".join(counts))
        self._messages = sorted(
            (storage_index, location, message_type)
            for storage_index, storage in enumerate(self._storages)
            for message_type in (RAW, COMPRESSED)
            for location in storage.locations.get(bag_storage.Topic(self.topic, message_type), ())
        )
        for storage in self._storages:
            storage.locations.clear()

    def __len__(self) -> int:
        return len(self._messages)

    def _read_entries(self, positions: Sequence[int]) -> Iterator[Entry]:
        for storage_index, group in groupby(positions, lambda position: self._messages[position][0]):
            with self._storages[storage_index].open_reader() as read_message:
                for position in group:
                    _, location, message_type = self._messages[position]
                    try:
                        data = read_message(location)
                        if data.startswith(ZSTD_MAGIC):
                            data = bag_storage.decompress_zstd(data)
                    except STORAGE_ERRORS:
                        yield "lost from the bag"
                    else:
                        yield self._decode_message(data, message_type, position, location[0])

    def _open_storages(self, paths: list[Path]) -> list[Storage]:
        """Skip a file that cannot be opened, such as the last of a split bag after a power loss, unless all fail."""
        storages, errors = [], []
        for path in paths:
            try:
                storage = self._open_storage(path)
            except (*STORAGE_ERRORS, FileNotFoundError) as error:
                errors.append(f"{path} is not a readable bag file ({' '.join(str(error).split())[:200]})")
                continue
            storages.append(storage)
            if storage.is_truncated:
                log.warning("%s is truncated or damaged; reading the messages that are intact", path)
            if (journal := Path(f"{path}-wal")).is_file() and journal.stat().st_size:
                log.warning("%s holds messages that are not read; open a copy of the bag with sqlite3 once", journal)
        if not storages:
            raise UserError(errors[0])
        for message in errors:
            log.warning("skipped: %s", message)
            self.skipped_on_open["unreadable bag file"] += 1
        return storages

    def _open_storage(self, path: Path) -> Storage:
        if path.suffix.lower() == ".zstd":
            self._temporary_directory = self._temporary_directory or TemporaryDirectory(prefix="repair_racing_")
            compressed_path, path = path, Path(self._temporary_directory.name, path.stem)
            with bag_storage.open_zstd(compressed_path) as source, path.open("wb") as target, suppress(EOFError):
                shutil.copyfileobj(source, target)
        return McapStorage(path) if path.suffix.lower() == ".mcap" else SqliteStorage(path)

    def _decode_message(self, data: bytes, message_type: str, position: int, time_ns: int) -> Entry:
        try:
            message = _get_typestore().deserialize_cdr(data, message_type)
        except Exception:  # the generated parser's errors have no common base class
            return "unreadable record"
        if message_type == RAW and message.encoding not in ENCODINGS:
            return f"in encoding {message.encoding[:20]!r}"
        try:
            if message_type == COMPRESSED:
                image = decode_compressed(message.data, message.format, self._scaler)
            else:
                layout = message.height, message.width, message.step, message.encoding, bool(message.is_bigendian)
                image = decode_raw(message.data, *layout, self._scaler)
        except UserError:
            return "unreadable image"
        return Record(convert_to_frame(image).copy(), f"message {position}", time_ns / 1e9)


@cache
def _get_typestore() -> Any:
    """The image messages are the same in every ROS 2 release, so a bag's own definitions are not needed."""
    return get_typestore(Stores.ROS2_HUMBLE)


def _list_storage_paths(directory: Path, file_names: Sequence[str]) -> list[Path]:
    """Return the files that `metadata.yaml` lists, or `file_names` if it is damaged or none of those exists."""
    with suppress(yaml.YAMLError, LookupError, TypeError, AttributeError):
        metadata = yaml.safe_load(read_bytes(directory / "metadata.yaml"))["rosbag2_bagfile_information"]
        listed_names = [get_base_name(name) for name in metadata["relative_file_paths"]]
        if set(listed_names) & set(file_names):
            file_names = listed_names
    return [directory / name for name in file_names]


def _select_topic(counts: Counter[str]) -> str:
    """Prefer a camera to images derived from one, then the most messages, then the shortest name."""
    return min(counts, key=lambda name: (any(part in name for part in DERIVED_TOPIC_PARTS), -counts[name], len(name)))
