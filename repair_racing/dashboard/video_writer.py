"""Encodes a race as H.264."""

import logging
import os
import subprocess
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import SimpleQueue

import imageio_ffmpeg

from repair_racing.core.errors import UserError, check_choice
from repair_racing.core.file_io import write_atomically
from repair_racing.dashboard.snapshots import FrameSnapshot, SnapshotCallback
from repair_racing.dashboard.video_renderer import VideoRenderer

log = logging.getLogger(__name__)

H264 = ["-c:v", "libx264", "-preset", "veryfast", "-crf", "23", "-pix_fmt", "yuv420p", "-threads", "1"]
CODECS = {".mp4": [*H264, "-movflags", "+faststart"], ".mov": H264, ".mkv": H264, ".avi": H264}
MAX_QUEUED_FRAMES = 600  # further frames are dropped until the encoder catches up
NICENESS = 10


@contextmanager
def record_video(path: Path, rate_hz: float, compare: bool = False) -> Iterator[SnapshotCallback]:
    """Yield the function that adds a frame. Drawing and encoding run at a lower priority than the nodes."""
    check_choice("video format", path.suffix.lower(), CODECS)
    if path.is_dir():
        raise UserError(f"--video {path} is a directory; give a file name")
    queue: SimpleQueue[FrameSnapshot | None] = SimpleQueue()
    frame_count = dropped_count = 0

    def add_snapshot(snapshot: FrameSnapshot) -> None:
        nonlocal frame_count, dropped_count
        if queue.qsize() < MAX_QUEUED_FRAMES:
            queue.put(snapshot)
            frame_count += 1
        else:
            dropped_count += 1

    # On Linux, niceness belongs to the thread, and the encoder inherits it.
    with write_atomically(path) as temporary_path, ThreadPoolExecutor(1, "video", os.nice, (NICENESS,)) as executor:
        temporary_path.touch()  # fails now, not after the race
        exit_status: Future[int] = executor.submit(_encode, queue, VideoRenderer(compare), rate_hz, temporary_path)
        try:
            yield add_snapshot
        finally:
            queue.put(None)
        if not frame_count:
            raise UserError(f"--video {path} was not written: the race ended before its first frame")
        if exit_status.result():
            raise UserError(f"cannot write --video {path}: ffmpeg exited with {exit_status.result()}; check free space")
    if dropped_count:
        log.warning("the video lacks %d frames, since the encoder could not keep up", dropped_count)


def _encode(queue: "SimpleQueue[FrameSnapshot | None]", renderer: VideoRenderer, rate_hz: float, path: Path) -> int:
    command = [imageio_ffmpeg.get_ffmpeg_exe(), "-v", "error", "-f", "rawvideo", "-pix_fmt", "rgb24"]
    command += ["-s", "{}x{}".format(*renderer.size), "-r", str(rate_hz), "-i", "-"]
    command += [*CODECS[path.suffix.lower()], "-y", f"file:{path}"]
    # A session of its own keeps Ctrl-C from truncating the file.
    encoder = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)
    assert encoder.stdin
    with suppress(BrokenPipeError), encoder.stdin:  # the exit status reports the failure
        while snapshot := queue.get():
            encoder.stdin.write(renderer.draw_frame(snapshot).data)
    return encoder.wait()
