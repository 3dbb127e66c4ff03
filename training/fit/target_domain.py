"""The target domain (`--venue`): its frames, the color transform to the source domain, and steering from its motion.

The source domain is that of the recordings that the pilot was trained on, which the report calls `home`.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import cast

import cv2
import numpy as np
from numpy.typing import NDArray

from repair_racing.control import Controller
from repair_racing.core.errors import UserError
from repair_racing.core.frames import Frame
from repair_racing.datasets.steering_metrics import Steering, compute_correlation, predict_steering
from repair_racing.perception.camera_monitor import is_featureless
from repair_racing.training.data.frame_sets import Clip, FrameSet
from repair_racing.training.fit.measurement import sample_evenly
from repair_racing.training.fit.motion import estimate_steering

CALIBRATION_FRAMES = 1500
CHECK_FRAMES = 300
NOISE_LEVELS = 2.0
MIN_RETAINED_CORRELATION = 0.8  # the fraction of a pilot's correlation that the color transform alone must restore
log = logging.getLogger(__name__)


def _fit_color_transform(source: NDArray[np.uint8], target: NDArray[np.uint8]) -> NDArray[np.float64]:
    """Return the 3 x 4 color matrix that gives the pixels of `source` the mean and covariance of those of `target`."""
    source_pixels, target_pixels = (frames[:, ::4, ::4].reshape(-1, 3) for frames in (source, target))
    mixing = _compute_covariance_root(target_pixels) @ np.linalg.inv(_compute_covariance_root(source_pixels))
    return np.column_stack([mixing, target_pixels.mean(0) - mixing @ source_pixels.mean(0)])


def _compute_covariance_root(pixels: NDArray[np.uint8]) -> NDArray[np.float64]:
    """Return the square root of the covariance, with a floor that keeps a gray scene's noise from becoming color."""
    variances, axes = np.linalg.eigh(np.cov(pixels.T))
    return np.asarray(axes * np.sqrt(variances + NOISE_LEVELS**2) @ axes.T)


class TargetDomain:
    """The commands of `clips` are the target steering. The recording's own labels serve the report alone."""

    def __init__(self, clips: Sequence[Clip], source_domain: FrameSet, pilot: Controller, follow_motion: bool) -> None:
        self._pilot = pilot
        self._labeled_clips = clips
        training_frames = sample_evenly([clip.split()[0] for clip in clips], CHECK_FRAMES).frames
        if np.mean([is_featureless(frame) for frame in training_frames]) > 0.5:
            raise UserError("most --venue frames are featureless; uncover the camera or add light, and record again")
        source_frames = sample_evenly(source_domain.clips, CHECK_FRAMES).frames
        self._to_source = _fit_color_transform(training_frames, source_frames)
        self._to_target = _fit_color_transform(source_frames, training_frames)
        self.clips = [replace(clip, commands=np.full_like(clip.commands, np.nan)) for clip in clips]
        self.follows_motion = self._label_by_motion(max(source_domain.clips, key=len)) and follow_motion
        self.frames = FrameSet([clip.split()[0] for clip in self.clips])

    def convert_to_source(self, frame: Frame) -> Frame:
        return cast(Frame, cv2.transform(frame, self._to_source))

    def convert_to_target(self, frame: Frame) -> Frame:
        return cast(Frame, cv2.transform(frame, self._to_target))

    def sample_part(self, select_part: Callable[[Clip], Clip], count: int) -> tuple[Clip, Steering, Steering]:
        """Return frames with their target steering, then the recorded steering and the steering from motion."""
        sample, labeled = (
            sample_evenly([*map(select_part, clips)], count) for clips in (self.clips, self._labeled_clips)
        )
        motion_steering = sample.commands[:, 0].astype(float)
        if not self.follows_motion:
            sample.commands[:, 0] = predict_steering(self._pilot, [*map(self.convert_to_source, sample.frames)])
        return sample, labeled.commands[:, 0].astype(float), motion_steering

    def _label_by_motion(self, source_clip: Clip) -> bool:
        """Fill in the steering of `clips`, and return whether the pilot needs more than the color transform."""
        source_clip = source_clip[:CALIBRATION_FRAMES]
        steering = source_clip.commands[:, 0].astype(float)
        if not np.isfinite(steering).all() or not np.ptp(steering):
            steering = predict_steering(self._pilot, source_clip.frames)
        estimates = estimate_steering(source_clip.frames, steering, [clip.frames for clip in self.clips])
        if estimates is None:
            log.info("the venue's image motion shows no steering")
            return False
        source_steering, target_steering = estimates
        boundaries = np.cumsum([len(clip) for clip in self.clips])[:-1]
        for clip, clip_steering in zip(self.clips, np.split(target_steering, boundaries), strict=True):
            clip.commands[:, 0] = clip_steering
        source_clip = sample_evenly(
            [replace(source_clip, commands=source_steering[:, None].astype(np.float32))], CHECK_FRAMES
        )
        target_clip = sample_evenly([clip.split()[0] for clip in self.clips], CHECK_FRAMES)
        source_correlation, target_correlation = (
            compute_correlation(predict_steering(self._pilot, frames), clip.commands[:, 0].astype(float)) or 0.0
            for clip, frames in (
                (source_clip, source_clip.frames),
                (target_clip, [*map(self.convert_to_source, target_clip.frames)]),
            )
        )
        log.info(
            "the pilot correlates with the car's turns by %.2f at home and %.2f at the venue",
            source_correlation,
            target_correlation,
        )
        return target_correlation < MIN_RETAINED_CORRELATION * source_correlation
