"""Writes a v2 tub that donkeycar opens, and that stays readable if the process is killed at any moment."""

import json
import math
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from repair_racing.core.drive_command import Command
from repair_racing.core.file_io import check_empty_directory, expand_user_path, write_text
from repair_racing.core.frames import Frame
from repair_racing.sources.image_codec import encode_jpeg
from repair_racing.sources.recordings.tubs import CATALOG_LENGTH, IMAGE_KEY

INPUTS = {
    IMAGE_KEY: "image_array",
    "user/angle": "float",
    "user/throttle": "float",
    "user/mode": "str",
    "pilot/angle": "float",
    "pilot/throttle": "float",
}
TYPES = {"float": float, "int": int, "boolean": bool, "str": str}


class TubWriter:
    """Each file is complete before another refers to it: the image, then its catalog line, then the manifest.

    `extra_inputs` maps further keys to their Donkey types: float, int, boolean or str.
    """

    def __init__(self, directory: str | Path, extra_inputs: Mapping[str, str] | None = None) -> None:
        self.directory = expand_user_path(directory)
        check_empty_directory("directory", self.directory)
        (self.directory / "images").mkdir(parents=True)
        self.record_count = 0
        self._inputs = {**INPUTS, **(extra_inputs or {})}
        self._created_at = time.time()
        self._session_id = time.strftime("%y-%m-%d_0")
        self._catalog_names: list[str] = []
        self._catalog_size = 0  # of the last catalog, in bytes; its lines are ASCII

    def write(
        self,
        frame: Frame,
        command: Command,
        mode: str = "user",
        extras: Mapping[str, Any] | None = None,
        time_s: float | None = None,
    ) -> None:
        """`command` is the applied one. `mode` is `user` for a person and `local` for a pilot.

        The command always goes into `user/angle` and `user/throttle`, which donkeycar trains on.
        """
        values = {"user/angle": command.steering, "user/throttle": command.throttle, "user/mode": mode}
        if mode != "user":
            values |= {"pilot/angle": command.steering, "pilot/throttle": command.throttle}
        typed_values = {
            key: TYPES[self._inputs[key]](value)
            for key, value in {**values, **(extras or {})}.items()
            if value is not None
        }
        image_name = f"{self.record_count}_cam_image_array_.jpg"
        record = {
            "_index": self.record_count,
            "_session_id": self._session_id,
            "_timestamp_ms": round(1000 * (time.time() if time_s is None else time_s)),
            IMAGE_KEY: image_name,
            **{
                key: value
                for key, value in typed_values.items()
                if not isinstance(value, float) or math.isfinite(value)
            },
        }
        try:
            (self.directory / "images" / image_name).write_bytes(encode_jpeg(frame))
            self._append_line(json.dumps(record) + "\n")
            self.record_count += 1
            self._write_manifest()
        except OSError as error:  # a failed write, as on a full disk, has no file name of its own
            raise OSError(error.errno, error.strerror, error.filename or str(self.directory)) from error

    def _append_line(self, line: str) -> None:
        if self.record_count % CATALOG_LENGTH:
            with (self.directory / self._catalog_names[-1]).open("r+b") as catalog:
                catalog.seek(self._catalog_size)  # overwrites the partial line of a failed write
                catalog.write(line.encode())
                catalog.truncate()
            self._catalog_size += len(line)
            return
        # donkeycar cannot open an empty catalog, and computes the line lengths itself when none are given.
        name = f"catalog_{len(self._catalog_names)}.catalog"
        metadata = {
            "path": f"{name}_manifest",
            "created_at": time.time(),
            "start_index": self.record_count,
            "line_lengths": [],
        }
        write_text(self.directory / f"{name}_manifest", json.dumps(metadata) + "\n")
        write_text(self.directory / name, line)
        self._catalog_names.append(name)
        self._catalog_size = len(line)

    def _write_manifest(self) -> None:
        sessions = {"all_full_ids": [self._session_id], "last_id": 0, "last_full_id": self._session_id}
        lines = [
            list(self._inputs),
            list(self._inputs.values()),
            {},
            {"created_at": self._created_at, "sessions": sessions},
            {
                "paths": self._catalog_names,
                "current_index": self.record_count,
                "max_len": CATALOG_LENGTH,
                "deleted_indexes": [],
            },
        ]
        write_text(self.directory / "manifest.json", "".join(json.dumps(line) + "\n" for line in lines))
