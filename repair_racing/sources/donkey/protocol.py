"""The Donkey simulator's wire format, as a client writes and reads it."""

import base64
import io
import json
import math
import re
from typing import Any

import numpy as np

from repair_racing.core.frames import HEIGHT, WIDTH, Map

Message = dict[str, Any]

UNITS_PER_M = 8.0
CAMERA_MOUNT_FIELDS = ("fov", "fish_eye_x", "fish_eye_y", "offset_x", "offset_y", "offset_z", "rot_x")
MAX_LINE_BYTES = 16_000_000
DECIMAL_COMMA = re.compile(rb'(": *-?\d+),(?=\d)')  # Unity prints numbers in its host's locale


def encode_request(message_type: str, **fields: str | float) -> bytes:
    """Unity ignores a message that contains a JSON number or is followed by any character, even a line feed."""
    strings = {name: f"{value:.6f}" if isinstance(value, float) else str(value) for name, value in fields.items()}
    return json.dumps({"msg_type": message_type, **strings}, separators=(",", ":")).encode()


class LineParser:
    """Splits a server's stream into messages. Keep-alives, malformed lines and oversized lines are dropped."""

    def __init__(self) -> None:
        self._pending = bytearray()
        self._oversized = False

    def feed(self, data: bytes) -> list[Message]:
        messages = []
        for fragment in io.BytesIO(data):
            self._oversized |= len(self._pending) + len(fragment) > MAX_LINE_BYTES
            if not self._oversized:
                self._pending += fragment
            if fragment.endswith(b"\n"):
                if not self._oversized and (message := _parse_line(self._pending)):
                    messages.append(message)
                self._pending.clear()
                self._oversized = False
        return messages


def _parse_line(line: bytearray) -> Message | None:
    try:
        try:
            message = json.loads(line, parse_int=float)
        except json.JSONDecodeError:
            message = json.loads(DECIMAL_COMMA.sub(rb"\1.", line), parse_int=float)
    except (ValueError, RecursionError):
        return None
    return message if isinstance(message, dict) and isinstance(message.get("msg_type"), str) else None


def parse_number(message: Message, name: str) -> float:
    """Return NaN for a field that is missing or out of range, or that Unity sent as the string "NaN" or "INFINITY"."""
    value = message.get(name)
    return value if isinstance(value, float) and abs(value) < 1e9 else math.nan


def pack_depth(depth_m: Map) -> bytes:
    """Encode the embedded simulator's extra telemetry field: little-endian 16-bit millimeters, in base64."""
    return base64.b64encode((depth_m * 1000 + 0.5).astype("<u2").tobytes())


def unpack_depth(text: str) -> Map:
    return np.frombuffer(base64.b64decode(text), "<u2").reshape(HEIGHT, WIDTH) * np.float32(0.001)
