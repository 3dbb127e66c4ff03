"""Transfers a repair from the models' resolution to the camera's."""

from typing import cast

import cv2
import numpy as np

from repair_racing.core.frames import HEIGHT, WIDTH, Frame

WINDOW_SIZE = (7, 7)  # of the local statistics, in pixels of the small frame
REGULARIZATION = 0.1  # squared levels; keeps the gain low where the frame has no detail
MAX_DETAIL_RATIO = 2.5  # power of the fine detail / power of the small frame's detail; a larger ratio is noise
GAIN_STEP = 1 / 32  # the gain is interpolated as uint8, so it is under 8


def restore_resolution(original: Frame, frame: Frame, repaired: Frame) -> Frame:
    """Return `repaired` with the size and channels of `original`, and the fine detail that the corruption left.

    `frame` is `original` as `convert_to_frame` returns it, and `repaired` is the repair of `frame`. The detail that
    downscaling removed is added to the upscaled repair, multiplied by the gain that the repairer locally applied to
    coarser detail. That gain is high where it brightened the frame, and near 0 where it removed noise or rain.
    """
    if original.shape[2:] == (4,):
        result = cv2.cvtColor(restore_resolution(_drop_alpha(original), frame, repaired), cv2.COLOR_RGB2RGBA)
        result[..., 3] = original[..., 3]
        return cast(Frame, result)
    if original.shape[2:] != (3,):
        frame, repaired = _convert_to_gray(frame), _convert_to_gray(repaired)
    height, width = original.shape[:2]
    result = repaired if (height, width) == (HEIGHT, WIDTH) else cv2.resize(repaired, (width, height))
    if height > HEIGHT or width > WIDTH:
        smooth = cv2.resize(frame, (width, height))
        gain = cv2.resize(_estimate_gain(frame, repaired, original, smooth), (width, height))
        if smooth.ndim == 3:
            gain = cv2.cvtColor(gain, cv2.COLOR_GRAY2RGB)
        # The positive and the negative detail are added separately and in place, which keeps all arithmetic in uint8.
        positive, negative = cv2.subtract(original, smooth), cv2.subtract(smooth, original, smooth)
        cv2.add(result, cv2.multiply(positive, gain, positive, GAIN_STEP), result)
        cv2.subtract(result, cv2.multiply(negative, gain, negative, GAIN_STEP), result)
    return cast(Frame, result.reshape(original.shape))


def _estimate_gain(frame: Frame, repaired: Frame, original: Frame, smooth: np.ndarray) -> np.ndarray:
    """Return the local regression coefficient of the repair's detail on the frame's, in units of `GAIN_STEP`."""
    source, target = _extract_detail(frame), _extract_detail(repaired)
    power = cv2.blur(source * source, WINDOW_SIZE) + REGULARIZATION
    # Noise that downscaling averaged out is unknown to the repairer. It shows as an excess of fine detail.
    samples = cv2.absdiff(_sample_pixels(original), _sample_pixels(smooth)).astype(np.float32)
    fine_power = cv2.blur(_convert_to_gray(samples * samples), WINDOW_SIZE)
    denominator = np.maximum(power, fine_power / MAX_DETAIL_RATIO)
    covariance = np.maximum(cv2.blur(source * target, WINDOW_SIZE), 0)
    return cv2.convertScaleAbs(covariance / denominator, alpha=1 / GAIN_STEP)


def _sample_pixels(image: np.ndarray) -> np.ndarray:
    return cv2.resize(image, (WIDTH, HEIGHT), interpolation=cv2.INTER_NEAREST)


def _extract_detail(frame: Frame) -> np.ndarray:
    gray = _convert_to_gray(frame).astype(np.float32)
    return cast(np.ndarray, gray - cv2.blur(gray, (3, 3)))


def _convert_to_gray(image: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) if image.ndim == 3 else image


def _drop_alpha(image: Frame) -> Frame:
    return cast(Frame, cv2.cvtColor(image, cv2.COLOR_RGBA2RGB))
