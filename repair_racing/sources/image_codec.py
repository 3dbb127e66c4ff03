"""Decodes bytes to RGB images and back, for files, bags, topics and the simulator. Images keep their size."""

import logging
from typing import Any, NamedTuple, cast

import cv2
import numpy as np

from repair_racing.core.errors import UserError, check_choice
from repair_racing.core.frames import Frame

log = logging.getLogger(__name__)


class Encoding(NamedTuple):
    channel_count: int
    sample_bytes: int
    to_rgb: int | None  # OpenCV's conversion code
    row_factor: float = 1.0  # stored rows per image row


_COLOR_LAYOUTS = {
    "rgb": (3, None),
    "bgr": (3, cv2.COLOR_BGR2RGB),
    "rgba": (4, cv2.COLOR_RGBA2RGB),
    "bgra": (4, cv2.COLOR_BGRA2RGB),
    "mono": (1, cv2.COLOR_GRAY2RGB),
    # OpenCV names a mosaic by its second row and column, ROS by its first.
    "bayer_rggb": (1, cv2.COLOR_BayerBG2RGB),
    "bayer_bggr": (1, cv2.COLOR_BayerRG2RGB),
    "bayer_gbrg": (1, cv2.COLOR_BayerGR2RGB),
    "bayer_grbg": (1, cv2.COLOR_BayerGB2RGB),
}
ENCODINGS = {
    **{
        f"{name}{8 * size}": Encoding(channel_count, size, code)
        for name, (channel_count, code) in _COLOR_LAYOUTS.items()
        for size in (1, 2)
    },
    "8UC1": Encoding(1, 1, cv2.COLOR_GRAY2RGB),
    "8UC3": Encoding(3, 1, cv2.COLOR_BGR2RGB),
    "8UC4": Encoding(4, 1, cv2.COLOR_BGRA2RGB),
    **dict.fromkeys(("uyvy", "yuv422"), Encoding(2, 1, cv2.COLOR_YUV2RGB_UYVY)),
    **dict.fromkeys(("yuyv", "yuv422_yuy2"), Encoding(2, 1, cv2.COLOR_YUV2RGB_YUY2)),
    "nv12": Encoding(1, 1, cv2.COLOR_YUV2RGB_NV12, 1.5),
    "nv21": Encoding(1, 1, cv2.COLOR_YUV2RGB_NV21, 1.5),
}
JPEG_START, JPEG_SCAN, JPEG_END = b"\xff\xd8", b"\xff\xda", b"\xff\xd9"
BIT_DEPTHS = (10, 12, 14, 16)


class SampleScaler:
    """Scales one stream's 16-bit samples to 8 bits. Cameras store 10, 12 or 14 bits in 16 without declaring it.

    `bit_depth` is the smallest that holds every sample so far. It never decreases, so a dark frame stays dark.
    """

    def __init__(self, bit_depth: int = 0) -> None:
        self.bit_depth = bit_depth  # 0 until the first 16-bit image
        self._logged_bit_depth = 16

    def scale_image(self, image: np.ndarray) -> np.ndarray:
        required_bits = max(self.bit_depth, int(image.max()).bit_length())
        self.bit_depth = next(bit_depth for bit_depth in BIT_DEPTHS if bit_depth >= required_bits)
        return cv2.convertScaleAbs(image, alpha=255 / (2**self.bit_depth - 1))

    def log_bit_depth(self, source: object) -> None:
        """Log the bit depth if it differs from the one last logged, which starts as 16."""
        if self.bit_depth and self.bit_depth != self._logged_bit_depth:
            self._logged_bit_depth = self.bit_depth
            log.warning("%s: the 16-bit samples fit a bit depth of %d; scaling them as such", source, self.bit_depth)


def decode_raw(
    data: Any,
    height: int,
    width: int,
    step: int,
    encoding: str,
    big_endian: bool = False,
    scaler: SampleScaler | None = None,
) -> Frame:
    """Decode the fields of a sensor_msgs/Image; `data` is any buffer. Packed rgb8 returns a view of it, not a copy.

    Without `scaler`, 16-bit samples are taken to span their full range.
    """
    check_choice("image encoding", encoding, ENCODINGS)
    channel_count, sample_bytes, to_rgb, row_factor = ENCODINGS[encoding]
    buffer = np.frombuffer(data, np.uint8)
    row_count, row_bytes = int(height * row_factor), width * channel_count * sample_bytes
    if height < 1 or width < 1 or step < row_bytes or buffer.size < row_count * step:
        raise UserError(
            f"{buffer.size} bytes at step {step} are not a {width} x {height} {encoding} image; check its publisher"
        )
    image: Any = np.ascontiguousarray(buffer[: row_count * step].reshape(row_count, step)[:, :row_bytes])
    if sample_bytes == 2:
        samples = image.view(">u2" if big_endian else "<u2").astype(np.uint16).reshape(row_count, width, -1)
        if channel_count == 4:  # an opaque alpha spans 16 bits whatever the bit depth of the colors
            samples[..., 3] = 0
        image = (scaler or SampleScaler(16)).scale_image(samples)
    return _convert_to_rgb(image.reshape(row_count, width, channel_count), to_rgb, encoding)


def decode_compressed(data: Any, format: str = "", scaler: SampleScaler | None = None) -> Frame:
    """Decode a JPEG, PNG or other image file. `format` is that of a sensor_msgs/CompressedImage."""
    content = bytes(data)
    if not content:
        raise UserError("empty image")
    # Some OpenCV builds fill the rest of a truncated JPEG with gray, which would resemble a partly covered lens.
    if content.startswith(JPEG_START) and content.find(JPEG_END, max(content.find(JPEG_SCAN), 0)) < 0:
        raise UserError("image cut short")
    image = _decode_file(content, cv2.IMREAD_ANYCOLOR | (cv2.IMREAD_ANYDEPTH if scaler else 0))
    if scaler and image.dtype == np.uint16:
        image = scaler.scale_image(image)
    elif image.dtype != np.uint8:
        image = _decode_file(content, cv2.IMREAD_ANYCOLOR)
    # image_transport writes "ENCODING; CODEC compressed STORED_ENCODING", and stores a Bayer mosaic as one channel.
    source_encoding, stored_encoding = format.partition(";")[0].strip(), format.partition("compressed")[2].strip()
    if image.ndim == 2:
        encoding = source_encoding if source_encoding.startswith("bayer") and source_encoding in ENCODINGS else "mono8"
    else:
        encoding = "rgb8" if stored_encoding.startswith("rgb") else "bgr8"
    return _convert_to_rgb(image, ENCODINGS[encoding].to_rgb, encoding)


def encode_jpeg(frame: Frame, quality: int = 95) -> bytes:
    _, encoded = cv2.imencode(".jpg", cv2.cvtColor(frame, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, quality])
    return encoded.tobytes()


def _decode_file(content: bytes, flags: int) -> np.ndarray:
    try:
        image = cv2.imdecode(np.frombuffer(content, np.uint8), flags)
    except cv2.error:
        image = None
    if image is None:
        raise UserError("unreadable image")
    return image


def _convert_to_rgb(image: np.ndarray, conversion_code: int | None, encoding: str) -> Frame:
    try:
        return cast(Frame, image if conversion_code is None else cv2.cvtColor(image, conversion_code))
    except cv2.error as error:
        raise UserError(f"a {encoding} image cannot have the shape {image.shape}; check its publisher") from error
