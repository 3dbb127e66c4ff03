"""The output directory of `fit`. Intermediate files stay in a subdirectory, so a partial fit is never in use."""

import json
import logging
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import permutations
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from repair_racing.core.errors import UserError
from repair_racing.core.file_io import check_outside, write_atomically, write_text
from repair_racing.perception.reference import REFERENCE_FILE_NAME

WORK = "unfinished-fit"
REPORT = "report.json"
log = logging.getLogger(__name__)


def check_paths(out: Path, recordings: Sequence[Path], overwrite: bool) -> None:
    check_outside(out, *recordings)
    for inner, outer in permutations([path.resolve() for path in recordings], 2):
        if inner.is_relative_to(outer):  # its frames would be in both splits, or in both domains
            raise UserError(f"{inner} is given twice, as part of {outer} too; move it out, or list each tub once")
    if out.exists() and not out.is_dir():
        raise UserError(f"--out {out} is a file; give a directory")
    if out.exists() and not overwrite and any(path.name not in (WORK, ".DS_Store") for path in out.iterdir()):
        raise UserError(f"{out} exists and is not empty; give another --out, or add --overwrite")


class FitOutputDirectory:
    """`work` holds finished stages and checkpoints. `resumed_s` is what those stages took in earlier runs."""

    def __init__(self, out: Path, inputs: Mapping[str, Any], overwrite: bool) -> None:
        self.out, self.work = out, out / WORK / "models"
        self._state_path, self._inputs = self.work / "state.json", inputs
        state = {}
        with suppress(FileNotFoundError, ValueError):
            state = json.loads(self._state_path.read_bytes())
        if state.get("inputs") == inputs:
            log.info("resuming the fit in %s", out)
            self.resumed_s = float(state["spent_s"])
            return
        trained = state.get("spent_s") or any(self.work.glob("checkpoints/*"))
        if trained and not overwrite:
            raise UserError(f"{out} holds an unfinished fit of other inputs; repeat that command, or add --overwrite")
        shutil.rmtree(self.work, ignore_errors=True)
        self.resumed_s = 0.0
        self.save_state(0.0)

    def save_state(self, spent_s: float) -> None:
        write_text(self._state_path, json.dumps({"inputs": self._inputs, "spent_s": spent_s}))

    def publish(self, files: Mapping[str, bytes], report: Mapping[str, Any]) -> None:
        """Also remove an earlier fit's models and reference unless they are replaced: they belong to its pilot."""
        previous_names = []
        with suppress(OSError, ValueError, KeyError, TypeError):
            previous_names = [row["model"] for row in json.loads((self.out / REPORT).read_bytes())["models"]]
        for name, content in files.items():
            with write_atomically(self.out / name) as temporary_path:
                temporary_path.write_bytes(content)
        for path in self.out.glob("*.onnx"):
            if path.stem in previous_names and path.name not in files:
                path.unlink()
        if REFERENCE_FILE_NAME not in files:
            (self.out / REFERENCE_FILE_NAME).unlink(missing_ok=True)
        write_text(self.out / REPORT, json.dumps(report, indent=2, allow_nan=False))


@contextmanager
def lock_output_directory(out: Path, inputs: Mapping[str, Any], overwrite: bool) -> Iterator[FitOutputDirectory]:
    """The work directory is removed once the block succeeds. `inputs` are JSON values that identify the fit."""
    (out / WORK).mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(out / WORK / "lock", timeout=0):
            yield FitOutputDirectory(out, inputs, overwrite)
    except Timeout as error:
        raise UserError(f"another fit is writing to {out}; wait for it, or give another --out") from error
    except KeyboardInterrupt:
        log.warning("interrupted; repeat the command to resume")
        raise
    shutil.rmtree(out / WORK)
