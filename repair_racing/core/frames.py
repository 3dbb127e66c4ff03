"""The image format that every stage shares."""

from typing import cast

import cv2
import numpy as np
from numpy.typing import NDArray

Frame = NDArray[np.uint8]  # height x width x 3, RGB
Map = NDArray[np.float32]  # height x width

HEIGHT, WIDTH = 120, 160
SHAPE = (HEIGHT, WIDTH, 3)


def convert_to_frame(image: object) -> Frame:
    """Convert an RGB, RGBA or gray image to the models' size. A matching image is returned without a copy."""
    if not isinstance(image, np.ndarray) or image.dtype != np.uint8:
        actual_type = f"{image.dtype} array" if isinstance(image, np.ndarray) else type(image).__name__
        raise TypeError(f"a frame is a uint8 array, not a {actual_type}")
    if image.shape == SHAPE:
        return np.ascontiguousarray(image)
    if image.size == 0 or image.ndim not in (2, 3) or image.shape[2:] not in ((), (1,), (3,), (4,)):
        raise ValueError(f"a frame is height x width x 3, gray or RGBA, and not empty; got shape {image.shape}")
    resized = cv2.resize(image, (WIDTH, HEIGHT), interpolation=cv2.INTER_AREA)
    if resized.ndim == 2:
        return cast(Frame, cv2.cvtColor(resized, cv2.COLOR_GRAY2RGB))
    return np.ascontiguousarray(resized[..., :3])
