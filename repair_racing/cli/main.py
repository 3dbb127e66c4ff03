"""The entry point. Every expected failure becomes one line on standard error, and none a traceback.

The commands are imported inside `main`, so that Ctrl-C during their imports is handled too.
"""

import os
import select
import sys
from collections.abc import Sequence

USER_ERROR_STATUS, INTERRUPTED_STATUS, BROKEN_PIPE_STATUS = 2, 130, 141  # the last two as a shell reports the signals
STDOUT_NAME = "standard output"

# The extra that provides each optional module.
EXTRAS = {
    "cv2": "cpu",
    "onnxruntime": "cpu",
    "rclpy": "ros",
    "imageio_ffmpeg": "video",
    "smbus2": "car",
    "rosbags": "bags",
    "gymnasium": "gym",
    "onnx": "pilots",
    "h5py": "pilots",
    "tflite": "pilots",
    "matplotlib": "evaluate",
    "skimage": "evaluate",
    "sklearn": "evaluate",
    "scipy": "evaluate",
    "distributed": "cluster",
    "torch": "train",
    "filelock": "train",
    "safetensors": "train",
    "huggingface_hub": "train",
    "ai_edge_litert": "bench",
    "psutil": "bench",
}


def main(argv: Sequence[str] | None = None) -> int:
    try:
        try:
            from repair_racing.cli.commands import dispatch

            return dispatch(sys.argv[1:] if argv is None else argv)
        finally:
            _flush_stdout()
    except (Exception, KeyboardInterrupt) as error:
        if _is_interrupt(error):
            return INTERRUPTED_STATUS
        if isinstance(error, BrokenPipeError) and (error.filename == STDOUT_NAME or _is_stdout_closed()):
            return BROKEN_PIPE_STATUS
        if (message := _describe_error(error)) is None:
            raise
        print(f"repair-racing: {message}", file=sys.stderr)
        return USER_ERROR_STATUS


def _flush_stdout() -> None:
    try:
        print(end="", flush=True)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit would fail again
        error.filename = STDOUT_NAME
        raise


def _is_stdout_closed() -> bool:
    """Distinguish a reader that closed standard output from any other broken pipe, which is an error."""
    poller = select.poll()
    poller.register(1, select.POLLERR)
    return bool(poller.poll(0))


def _is_interrupt(error: BaseException | None) -> bool:
    """An extension module that is interrupted while it loads raises ImportError, with the interrupt as its context."""
    while error and not isinstance(error, KeyboardInterrupt):
        error = error.__cause__ or error.__context__
    return error is not None


def _describe_error(error: BaseException) -> str | None:
    """Return None for an unexpected error, whose traceback is then printed."""
    from repair_racing.core.errors import UserError

    if isinstance(error, ModuleNotFoundError) and (module := str(error.name).partition(".")[0]) in EXTRAS:
        return f"this command requires {module}; in the checkout, run `pip install '.[{EXTRAS[module]}]'`"
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}"
    return str(error) if isinstance(error, UserError | OSError) else None
