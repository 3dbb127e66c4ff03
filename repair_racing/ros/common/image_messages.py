"""Converts images to messages and back, with NumPy and OpenCV only."""

import array
from collections.abc import Callable
from typing import TypeAlias

import cv2
import numpy as np
from rclpy.node import Node
from sensor_msgs.msg import CompressedImage, Image
from std_msgs.msg import Header

from repair_racing.core.errors import UserError
from repair_racing.core.frames import Frame, convert_to_frame
from repair_racing.ros.common.base_node import BaseNode
from repair_racing.sources.image_codec import SampleScaler, decode_compressed, decode_raw, encode_jpeg

ImageMessage: TypeAlias = Image | CompressedImage

JPEG_QUALITY = 85
CONVERSIONS_FROM_RGB = {
    **dict.fromkeys(("bgr8", "8UC3"), cv2.COLOR_RGB2BGR),
    **dict.fromkeys(("bgra8", "8UC4"), cv2.COLOR_RGB2BGRA),
    **dict.fromkeys(("mono8", "8UC1"), cv2.COLOR_RGB2GRAY),
    "rgba8": cv2.COLOR_RGB2RGBA,
}


def encode_image(image: Frame, header: Header, encoding: str = "rgb8") -> Image:
    """Encode a gray image as mono8, and an RGB image as `encoding` if it is supported, or else as rgb8.

    Rows are packed, because rviz ignores `step`.
    """
    if image.ndim == 2:
        encoding = "mono8"
    elif encoding in CONVERSIONS_FROM_RGB:
        image = cv2.cvtColor(image, CONVERSIONS_FROM_RGB[encoding])
    else:
        encoding = "rgb8"
    height, width = image.shape[:2]
    data = array.array("B")  # for any other type, Humble checks every byte in Python
    data.frombytes(np.ascontiguousarray(image).data.cast("B"))
    return Image(header=header, height=height, width=width, encoding=encoding, step=len(data) // height, data=data)


def encode_compressed_image(image: Frame, header: Header) -> CompressedImage:
    rgb = image if image.ndim == 3 else cv2.cvtColor(image, cv2.COLOR_GRAY2RGB)
    data = array.array("B", encode_jpeg(rgb, JPEG_QUALITY))
    return CompressedImage(header=header, format="rgb8; jpeg compressed bgr8", data=data)


def decode_image(message: ImageMessage, scaler: SampleScaler | None = None) -> Frame:
    """Return the RGB image at its own size. A malformed message raises UserError."""
    if isinstance(message, CompressedImage):
        return decode_compressed(message.data, message.format, scaler)
    layout = message.height, message.width, message.step, message.encoding, bool(message.is_bigendian)
    return decode_raw(message.data, *layout, scaler)


def decode_frame(message: ImageMessage) -> Frame:
    """Return the RGB image at the models' size."""
    return convert_to_frame(decode_image(message))


def get_image_type(node: Node, topic: str) -> type[ImageMessage]:
    """Select the message type by the topic's name after remapping, as image_transport does."""
    return CompressedImage if node.resolve_topic_name(topic).endswith("/compressed") else Image


class ImageDecoder:
    """Drops malformed images, and logs the first of each consecutive run."""

    def __init__(self, node: Node) -> None:
        self.dropped_count = 0
        self.error_message = ""
        self._logger = node.get_logger()
        self._scaler = SampleScaler()

    def decode(self, message: ImageMessage) -> Frame | None:
        try:
            image = decode_image(message, self._scaler)
        except UserError as error:
            if not self.error_message:
                self._logger.warning(f"dropping images: {error}")
            self.dropped_count += 1
            self.error_message = str(error)
            return None
        self.error_message = ""
        self._scaler.log_bit_depth("the camera topic")
        return image


class ImagePublisher:
    """An image topic and its `compressed` subtopic."""

    def __init__(self, node: BaseNode, topic: str) -> None:
        self._raw = node.create_lazy_publisher(Image, topic)
        # As with image_transport, the subtopic follows a remapping of the base topic.
        self._compressed = node.create_lazy_publisher(CompressedImage, f"{node.resolve_topic_name(topic)}/compressed")

    def publish_if_subscribed(self, create_image: Callable[[], Frame], header: Header, encoding: str = "rgb8") -> None:
        if self._raw.has_subscribers or self._compressed.has_subscribers:
            image = create_image()
            self._raw.publish_if_subscribed(lambda: encode_image(image, header, encoding))
            self._compressed.publish_if_subscribed(lambda: encode_compressed_image(image, header))

    def forward(self, message: Image, image: Frame) -> None:
        """Publish `message`, whose decoded content is `image`, unchanged."""
        self._raw.publish_if_subscribed(lambda: message)
        self._compressed.publish_if_subscribed(lambda: encode_compressed_image(image, message.header))
