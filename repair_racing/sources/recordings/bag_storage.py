"""Random access to the storage files of a ROS 2 bag, sqlite3 and MCAP, including files that a power loss truncated.

The rosbags and mcap packages read only in sequence or by time, and refuse a file without its footer.
"""

import sqlite3
import struct
import sys
import zlib
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from io import BytesIO
from pathlib import Path
from typing import BinaryIO, NamedTuple

import lz4.frame

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_CHUNK_BYTES = 2**30
MCAP_MAGIC = b"\x89MCAP0\r\n"
FOOTER, SCHEMA, CHANNEL, MESSAGE, CHUNK, MESSAGE_INDEX = 2, 3, 4, 5, 6, 7  # MCAP opcodes
RECORD_HEADER = struct.Struct("<BQ")  # opcode, length
MESSAGE_HEADER = struct.Struct("<H4xQ8x")  # channel ID, log time
CHUNK_HEADER = struct.Struct("<16xQI")  # uncompressed size, CRC
# What a damaged file raises. lz4 raises RuntimeError.
STORAGE_ERRORS = (ValueError, EOFError, RuntimeError, OverflowError, struct.error, sqlite3.Error, zstd.ZstdError)


class Topic(NamedTuple):
    name: str
    message_type: str


MessageLocation = tuple[int, int, int]  # the receive time in ns, and two integers that only its storage interprets
MessageReader = Callable[[MessageLocation], bytes]


class Storage(ABC):
    """The constructor indexes the messages without reading them."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.locations: dict[Topic, list[MessageLocation]] = defaultdict(list)
        self.is_truncated = False

    @abstractmethod
    def open_reader(self) -> AbstractContextManager[MessageReader]:
        """Return a context manager for a function that reads one serialized message, or raises a storage error."""


class SqliteStorage(Storage):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with self._connect() as database:
            topics = {row[0]: Topic(*row[1:]) for row in database.execute("SELECT id, name, type FROM topics")}
            try:
                for row_id, topic_id, time_ns in database.execute("SELECT id, topic_id, timestamp FROM messages"):
                    if topic_id in topics:
                        self.locations[topics[topic_id]].append((int(time_ns), row_id, 0))
            except sqlite3.DatabaseError:
                self.is_truncated = True

    @contextmanager
    def open_reader(self) -> Iterator[MessageReader]:
        def read_message(location: MessageLocation) -> bytes:
            [(data,)] = database.execute("SELECT CAST(data AS BLOB) FROM messages WHERE id = ?", location[1:2])
            return bytes(data or b"")

        with self._connect() as database:
            yield read_message

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        # `immutable` creates no lock or journal file. A reader's generator may move between threads.
        uri = f"{self.path.resolve().as_uri()}?mode=ro&immutable=1"
        with closing(sqlite3.connect(uri, uri=True, check_same_thread=False)) as database:
            database.execute("PRAGMA writable_schema = ON")  # SQLite then opens a file shorter than its header states
            yield database


class McapStorage(Storage):
    """A location is the time, the chunk's file offset (0 outside a chunk) and the message's offset within it."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._schema_names: dict[int, str] = {0: ""}  # 0 is a channel without a schema
        self._channels: dict[int, tuple[str, int]] = {}  # topic name and schema ID
        self._messages: dict[int, dict[int, list[MessageLocation]]] = {0: defaultdict(list)}  # by chunk and channel
        with path.open("rb") as file:
            if file.read(len(MCAP_MAGIC)) != MCAP_MAGIC:
                raise ValueError("no MCAP signature")
            self.is_truncated = not self._scan_records(file, path.stat().st_size, 0)
            chunk_offsets = list(self._messages)[1:]
            channel_ids = {channel_id for channels in self._messages.values() for channel_id in channels}
            for chunk_offset in chunk_offsets:
                # Without the summary section, channels are defined only inside chunks, and the last index is partial.
                is_indexed = self._messages[chunk_offset] and not (
                    self.is_truncated and chunk_offset == chunk_offsets[-1]
                )
                if not is_indexed or not all(map(self._get_topic, channel_ids)):
                    self._scan_chunk(file, chunk_offset)
        for channels in self._messages.values():
            for channel_id, locations in channels.items():
                if topic := self._get_topic(channel_id):
                    self.locations[topic] += locations
        self._messages.clear()

    @contextmanager
    def open_reader(self) -> Iterator[MessageReader]:
        cached_offset, cached_chunk = 0, BytesIO()

        def read_message(location: MessageLocation) -> bytes:
            nonlocal cached_offset, cached_chunk
            _, chunk_offset, message_offset = location
            if chunk_offset not in (0, cached_offset):
                cached_offset, cached_chunk = chunk_offset, BytesIO(_read_chunk(file, chunk_offset))
            stream = cached_chunk if chunk_offset else file
            stream.seek(message_offset)
            _, length = RECORD_HEADER.unpack(stream.read(RECORD_HEADER.size))
            return stream.read(length)[MESSAGE_HEADER.size :]

        with self.path.open("rb") as file:
            yield read_message

    def _get_topic(self, channel_id: int) -> Topic | None:
        name, schema_id = self._channels.get(channel_id, ("", -1))
        return Topic(name, self._schema_names[schema_id]) if schema_id in self._schema_names else None

    def _scan_chunk(self, file: BinaryIO, chunk_offset: int) -> None:
        try:
            content = _read_chunk(file, chunk_offset)
        except STORAGE_ERRORS:
            self.is_truncated |= not self._messages[chunk_offset]  # indexed messages are counted when they are read
            return
        self._messages[chunk_offset] = defaultdict(list)
        self._scan_records(BytesIO(content), len(content), chunk_offset)

    def _scan_records(self, stream: BinaryIO, size: int, chunk_offset: int) -> bool:
        """Index the records of the file or of one chunk. Return whether they end with the footer."""
        offset, latest_chunk_offset = stream.tell(), 0
        while offset + RECORD_HEADER.size <= size:
            stream.seek(offset)
            opcode, length = RECORD_HEADER.unpack(stream.read(RECORD_HEADER.size))
            end = offset + RECORD_HEADER.size + length
            if opcode == CHUNK and not chunk_offset:
                latest_chunk_offset = offset
                self._messages[offset] = defaultdict(list)
            elif opcode in (0, FOOTER) or end > size:  # a file system may fill the end of a truncated file with zeros
                return bool(opcode == FOOTER)
            elif opcode == MESSAGE:
                channel_id, time_ns = MESSAGE_HEADER.unpack(stream.read(MESSAGE_HEADER.size))
                self._messages[chunk_offset][channel_id].append((time_ns, chunk_offset, offset))
            elif opcode == MESSAGE_INDEX and latest_chunk_offset:
                channel_id = _read_uint16(stream)
                entries = struct.iter_unpack("<QQ", _read_prefixed_bytes(stream))
                locations = [(time_ns, latest_chunk_offset, start) for time_ns, start in entries]
                self._messages[latest_chunk_offset][channel_id] += locations
            elif opcode == SCHEMA:
                schema_id = _read_uint16(stream)
                self._schema_names[schema_id] = _read_prefixed_bytes(stream).decode()
            elif opcode == CHANNEL:
                channel_id, schema_id = _read_uint16(stream), _read_uint16(stream)
                self._channels[channel_id] = _read_prefixed_bytes(stream).decode(), schema_id
            offset = end
        return False


def decompress_zstd(data: bytes) -> bytes:
    """Return as much as a possibly truncated frame holds."""
    return bytes(zstd.ZstdDecompressor().decompress(data, MAX_CHUNK_BYTES))


def open_zstd(path: Path) -> BinaryIO:
    file: BinaryIO = zstd.open(path, "rb")  # type: ignore[assignment,unused-ignore]
    return file


def _read_uint16(stream: BinaryIO) -> int:
    return int.from_bytes(stream.read(2), "little")


def _read_prefixed_bytes(stream: BinaryIO, prefix_size: int = 4) -> bytes:
    length = int.from_bytes(stream.read(prefix_size), "little")
    if length > MAX_CHUNK_BYTES:
        raise ValueError(f"a field of {length} bytes exceeds the limit of {MAX_CHUNK_BYTES}")
    return stream.read(length)


def _read_chunk(file: BinaryIO, chunk_offset: int) -> bytes:
    """Return the chunk's uncompressed records, or as many bytes of them as a truncated file holds."""
    file.seek(chunk_offset + RECORD_HEADER.size)
    size, crc = CHUNK_HEADER.unpack(file.read(CHUNK_HEADER.size))
    compression, content = _read_prefixed_bytes(file), _read_prefixed_bytes(file, 8)
    if compression == b"zstd":
        content = decompress_zstd(content)
    elif compression == b"lz4":
        content = lz4.frame.LZ4FrameDecompressor().decompress(content, min(size, MAX_CHUNK_BYTES))
    elif compression:
        raise ValueError(f"unknown chunk compression {compression[:20]!r}")
    if crc and len(content) == size and zlib.crc32(content) != crc:
        raise ValueError(f"the chunk at offset {chunk_offset} fails its CRC")
    return content
