"""The reference file: a ZIP archive of JPEG frames and a JSON manifest."""

import json
import zipfile
import zlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from repair_racing.core.errors import UserError
from repair_racing.core.file_io import write_atomically
from repair_racing.core.frames import convert_to_frame
from repair_racing.sources.image_codec import decode_compressed, encode_jpeg

FORMAT_VERSION = 1
MANIFEST_NAME = "reference.json"
JPEG_QUALITIES = (95, 90, 85, 75)  # the first that fits TARGET_BYTES is used; 75 is the quality of a Donkey tub
TARGET_BYTES = 1_200_000
MAX_BYTES = 32 * 2**20  # of the archive, and of its uncompressed members


def is_reference_file(path: Path) -> bool:
    return path.is_file() and (path.suffix.lower() == ".zip" or zipfile.is_zipfile(path))


def write_reference_file(path: Path, frames: NDArray[np.uint8], venue_frames: NDArray[np.uint8], source: str) -> None:
    for quality in JPEG_QUALITIES:
        images = [encode_jpeg(frame, quality) for frame in (*frames, *venue_frames)]
        if sum(map(len, images)) <= TARGET_BYTES:
            break
    manifest = {
        "format_version": FORMAT_VERSION,
        "source": source,
        "frame_count": len(frames),
        "venue_frame_count": len(venue_frames),
    }
    with write_atomically(path) as temporary_path, zipfile.ZipFile(temporary_path, "w") as archive:
        # A ZipInfo has a constant date, so equal frames give equal files.
        archive.writestr(zipfile.ZipInfo(MANIFEST_NAME), json.dumps(manifest))
        for index, image in enumerate(images):
            archive.writestr(zipfile.ZipInfo(_format_member_name(index)), image)


def read_reference_file(path: Path, frame_counts: range) -> tuple[NDArray[np.uint8], NDArray[np.uint8], str]:
    """Return the frames, whose number must be in `frame_counts`, the venue's frames, and the source."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it exceeds {MAX_BYTES // 2**20} MB")
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise ValueError(f"its content exceeds {MAX_BYTES // 2**20} MB")
            manifest = json.loads(archive.read(MANIFEST_NAME))
            version = manifest["format_version"]
            if version != FORMAT_VERSION:
                raise ValueError(f"format_version={version!r} is not {FORMAT_VERSION}, so upgrade repair_racing")
            frame_count, source = manifest["frame_count"], str(manifest["source"])
            if frame_count not in frame_counts:
                raise ValueError(f"frame_count={frame_count!r} is not from {frame_counts[0]} to {frame_counts[-1]}")
            total_count = frame_count + min(max(manifest["venue_frame_count"], 0), frame_counts[-1])
            images = (archive.read(_format_member_name(index)) for index in range(total_count))
            frames = np.stack([convert_to_frame(decode_compressed(image)) for image in images])
            return frames[:frame_count], frames[frame_count:], source
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, OSError, RuntimeError, TypeError, ValueError) as error:
        raise UserError(
            f"reference {path} is not a valid reference file ({error}); give one from `fit`, or an unpacked recording"
        ) from error


def _format_member_name(index: int) -> str:
    return f"{index:03}.jpg"
