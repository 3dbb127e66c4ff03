"""State that a node keeps across a crash."""

import hashlib
import json
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from repair_racing.core.file_io import write_text
from repair_racing.ros.common.base_node import BaseNode
from repair_racing.ros.common.environment import STATE_DIRECTORY_VARIABLE, get_domain_id

BOOT_ID_PATH = Path("/proc/sys/kernel/random/boot_id")


class RespawnState:
    """A JSON file that the next node with the same name and start-up parameters reads.

    A clean exit deletes it. A power cut leaves it, so it is valid for one boot: a raised limit must not return later.
    """

    def __init__(self, node: BaseNode[Any]) -> None:
        state_home = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
        directory = Path(os.environ.get(STATE_DIRECTORY_VARIABLE) or state_home / "repair_racing")
        identity = f"{BOOT_ID_PATH.read_text()} {get_domain_id()} {node.get_fully_qualified_name()} {node.config!r}"
        self._path = directory / f"{node.get_name()}_{hashlib.sha256(identity.encode()).hexdigest()[:16]}.json"
        self._logger = node.get_logger()
        node.cleanup.callback(self._delete_unless_failing)

    def load(self) -> dict[str, Any]:
        """Return the saved state, or an empty dictionary if the node was not respawned."""
        try:
            return dict(json.loads(self._path.read_bytes()))
        except (OSError, ValueError):
            return {}

    def save(self, state: dict[str, Any]) -> None:
        try:
            write_text(self._path, json.dumps(state))
        except OSError as error:
            self._logger.warning(f"cannot write {self._path} ({error.strerror}); a respawn will not restore the state")

    def _delete_unless_failing(self) -> None:
        if not isinstance(sys.exc_info()[1], Exception):
            with suppress(OSError):
                self._path.unlink()
