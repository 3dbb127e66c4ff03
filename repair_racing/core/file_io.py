"""Path handling, and atomic file output."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from repair_racing.core.errors import UserError


def expand_user_path(path: str | os.PathLike[str]) -> Path:
    """Expand `~`. An unknown `~name` stays as typed, where `Path.expanduser` would raise."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def check_outside(out: Path, *recordings: str | Path) -> None:
    """Raise UserError if `out` is inside one of `recordings`, which are never modified."""
    for recording in recordings:
        if expand_user_path(out).resolve().is_relative_to(expand_user_path(recording).resolve()):
            raise UserError(f"--out {out} is inside the recording {recording}; give a directory outside it")


def check_empty_directory(parameter: str, path: Path) -> None:
    """Raise UserError unless `path`, the value of `parameter`, is absent or an empty directory."""
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise UserError(f"{parameter}={path} is not empty; give a new or empty directory")


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path beside `path`, with the same suffix, that replaces it when the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.stem}.{os.getpid()}.tmp{path.suffix}")
    try:
        yield temporary_path
        temporary_path.replace(path)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):  # a failed write carries no file name
            error.filename = str(path)
        raise
    finally:
        temporary_path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", errors="replace")  # file names need not be UTF-8
