"""Video files, through OpenCV."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np

from repair_racing.core.drive_command import PERIOD_S
from repair_racing.core.errors import UserError
from repair_racing.core.frames import convert_to_frame
from repair_racing.sources.recordings.recording import Entry, Record, Recording

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".ts", ".h264", ".mjpeg", ".gif")
INDEXED_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm")  # containers with an index of key frames
MAX_FAILED_PACKETS = 500  # this many consecutive failures are the end of the video
MIN_SEEK_FRAMES = 150  # a seek decodes from the previous key frame, and encoders space those up to 250 frames apart


class Video(Recording):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        # The header's frame count is an estimate, or absent. Counting packets without decoding them is exact and fast.
        with self._open_capture() as capture:
            capture.set(cv2.CAP_PROP_FORMAT, -1)
            self._frame_count = attempt_count = 0
            times_ms = []
            while attempt_count < self._frame_count + MAX_FAILED_PACKETS:
                attempt_count += 1
                if capture.grab():
                    self._frame_count = attempt_count
                    times_ms.append(capture.get(cv2.CAP_PROP_POS_MSEC))
            frame_indexes = np.sort(times_ms) * capture.get(cv2.CAP_PROP_FPS) / 1000
        # OpenCV converts a frame index to a time, so a seek is exact only at a constant frame rate.
        has_constant_rate = np.array_equal(np.rint(frame_indexes), np.arange(self._frame_count))
        self._is_seekable = has_constant_rate and path.suffix.lower() in INDEXED_SUFFIXES

    def __len__(self) -> int:
        return self._frame_count

    def _read_entries(self, positions: Sequence[int]) -> Iterator[Entry]:
        with self._open_capture() as capture:
            next_position = 0
            for position in positions:
                is_distant = self._is_seekable and position - next_position >= MIN_SEEK_FRAMES
                if is_distant and capture.set(cv2.CAP_PROP_POS_FRAMES, position):
                    next_position = position
                was_grabbed = [capture.grab() for _ in range(position + 1 - next_position)][-1]
                next_position = position + 1
                was_decoded, image = capture.retrieve() if was_grabbed else (False, None)
                if not was_decoded or image is None:
                    yield "unreadable image"
                    continue
                time_s = capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
                frame = convert_to_frame(cv2.cvtColor(convert_to_frame(image), cv2.COLOR_BGR2RGB))
                yield Record(frame, f"frame {position}", time_s if time_s > 0 else position * PERIOD_S)

    @contextmanager
    def _open_capture(self) -> Iterator[cv2.VideoCapture]:
        capture = cv2.VideoCapture(str(self.path.resolve()), cv2.CAP_FFMPEG)
        try:
            if not capture.isOpened():
                raise UserError(f"OpenCV cannot read the video {self.path}; it is truncated or in another format")
            yield capture
        finally:
            capture.release()
