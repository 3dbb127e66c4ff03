"""The server's side of the Donkey wire format, exactly as strict as Unity's."""

import base64
import json
import math
import re
import struct
from dataclasses import dataclass

import cv2
import numpy as np

from repair_racing.core.frames import HEIGHT, WIDTH, Frame
from repair_racing.sources.donkey.protocol import CAMERA_MOUNT_FIELDS, Message
from repair_racing.sources.image_codec import encode_jpeg

MAX_REQUEST_BYTES = 65_536
MAX_SIDE_PX = 1280
JPEG_QUALITY = 75  # Unity's
DECIMAL = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?", re.ASCII)


class MalformedRequestError(ValueError):
    """A field is missing or has the wrong format. Unity ignores such a request without a reply."""


class Request:
    """A client's message. Its getters raise MalformedRequestError."""

    def __init__(self, fields: Message) -> None:
        self.fields = fields

    def get_string(self, name: str) -> str:
        value = self.fields.get(name)
        if not isinstance(value, str):
            raise MalformedRequestError(f"{name}={value!r} is not a string")
        return value

    def get_integer(self, name: str) -> int:
        text = self.get_string(name)
        try:
            return int(text)
        except ValueError:
            raise MalformedRequestError(f"{name}={text!r} is not an integer") from None

    def get_float(self, name: str) -> float:
        text = self.get_string(name)
        if not DECIMAL.fullmatch(text) or not abs(float(text)) < 1e9:
            raise MalformedRequestError(f"{name}={text!r} is not a number with a decimal point")
        return float(text)


class RequestParser:
    """Splits the stream at every `{`, and accepts a fragment only if it ends in `}`."""

    def __init__(self) -> None:
        self._pending = b""

    def feed(self, data: bytes) -> list[Request]:
        fragments = [b"{" + fragment for fragment in (self._pending + data).split(b"{")[1:]]
        is_incomplete = fragments and not fragments[-1].endswith(b"}") and len(fragments[-1]) <= MAX_REQUEST_BYTES
        self._pending = fragments[-1] if is_incomplete else b""
        requests = []
        for fragment in fragments:
            if fragment.endswith(b"}") and len(fragment) <= MAX_REQUEST_BYTES:
                try:
                    requests.append(Request(json.loads(fragment.decode())))
                except (ValueError, RecursionError):
                    continue
        return requests


def encode_response(message_type: str, fields: Message | None = None, **blobs: bytes) -> bytes:
    """`blobs` are base64, which needs no escaping, so they bypass the JSON encoder for speed."""
    head = json.dumps({"msg_type": message_type, **(fields or {})}, separators=(",", ":")).encode()
    return b"".join([head[:-1], *(b',"%s":"%s"' % (name.encode(), blob) for name, blob in blobs.items()), b"}\n"])


def convert_to_yaw_deg(heading_rad: float) -> float:
    return (90 - math.degrees(heading_rad)) % 360


@dataclass(frozen=True)
class ImageFormat:
    size: tuple[int, int] = (WIDTH, HEIGHT)
    gray: bool = False
    encoding: str = "JPG"
    lossless: bool = False  # an extension of `cam_config`: BMP, regardless of `encoding`
    depth: bool = False  # an extension of `cam_config`

    def apply_request(self, request: Request) -> "ImageFormat":
        """A zero leaves its setting unchanged. The lens and mount fields are required, but have no effect."""
        for name in CAMERA_MOUNT_FIELDS:
            request.get_float(name)
        size = request.get_integer("img_w"), request.get_integer("img_h")
        channel_count, encoding = request.get_integer("img_d"), request.get_string("img_enc")
        return ImageFormat(
            size if all(0 < side <= MAX_SIDE_PX for side in size) else self.size,
            channel_count == 1 if channel_count else self.gray,
            encoding if encoding in ("JPG", "PNG", "TGA") else self.encoding,
            request.fields.get("lossless") == "1",
            request.fields.get("depth") == "1",
        )

    def encode_frame(self, frame: Frame) -> bytes:
        image: np.ndarray = frame if self.size == (WIDTH, HEIGHT) else cv2.resize(frame, self.size)
        if self.gray:
            image = cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
        encoding = "BMP" if self.lossless else self.encoding
        if encoding == "JPG":
            return base64.b64encode(encode_jpeg(image, JPEG_QUALITY))
        bgr = cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
        if encoding == "TGA":
            return base64.b64encode(struct.pack("<2xB9xHHBx", 2, *self.size, 24) + bgr[::-1].tobytes())
        return base64.b64encode(cv2.imencode(f".{encoding.lower()}", bgr)[1].tobytes())
