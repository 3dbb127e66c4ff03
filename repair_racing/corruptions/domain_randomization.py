"""Random domains: the colors, light and camera of another venue. A frame from any domain counts as clean.

A detector that was trained on a few venues only would flag every other one.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, cast

import cv2
import numpy as np
from numpy.typing import NDArray

from repair_racing.core.camera_model import PinholeCameraModel
from repair_racing.core.frames import HEIGHT, WIDTH, Frame, Map
from repair_racing.corruptions.blindness import ROOM_DEPTH_M
from repair_racing.corruptions.gaussian_noise import add_gaussian_noise, get_noise_bank
from repair_racing.corruptions.synthesis import SceneSample

SIZE = (WIDTH, HEIGHT)
MIN_TOP_LIGHTNESS = 70  # of a dim venue; the repair paper's darkness leaves nothing above 63
GRAY_LEVELS = np.arange(256) / 255
TUB_JPEG_QUALITY = 75

Transform = Callable[[Frame], NDArray[Any]]


def compress_jpeg(frame: Frame, quality: int) -> Frame:
    encoded = cv2.imencode(".jpg", cv2.cvtColor(frame, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, int(quality)])[1]
    return cast(Frame, cv2.cvtColor(cast(Frame, cv2.imdecode(encoded, cv2.IMREAD_COLOR)), cv2.COLOR_BGR2RGB))


def sample_gray_levels(frame: Frame) -> NDArray[np.uint8]:
    """Return 1,200 of the frame's gray levels, sorted."""
    return np.sort(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)[::4, ::4], axis=None, kind="stable")


def measure_top_lightness(frame: Frame) -> int:
    """Return the 99.5th percentile of the HLS lightness."""
    return int(np.sort(cv2.cvtColor(frame[::4, ::4], cv2.COLOR_RGB2HLS)[..., 1], axis=None, kind="stable")[-6])


@cache
def _get_ground_depth_m(pitch_deg: int) -> Map:
    return PinholeCameraModel(pitch_deg=pitch_deg).compute_ground_depth_m()


def sample_depth_map(rng: np.random.Generator) -> Map:
    """Return a plausible depth map for a recording: a floor under a random pitch, and a wall at a random distance."""
    return np.minimum(_get_ground_depth_m(int(rng.integers(8, 30))), np.float32(rng.choice([2, 3, 3, 5, 30])))


@cache
def _get_grain_bank() -> NDArray[np.float32]:
    white = get_noise_bank(4 * HEIGHT * WIDTH * 3).reshape(-1, WIDTH, 3)
    return np.vstack([white, 2.5 * cv2.GaussianBlur(white, (3, 3), 0), cv2.merge([white[..., 0]] * 3)])


def add_grain(frame: Frame, rng: np.random.Generator, sigma: float) -> Frame:
    """Add sensor noise that is white, or smoothed by demosaicing, or equal in every channel."""
    top = rng.integers(len(_get_grain_bank()) - HEIGHT)
    return add_gaussian_noise(frame, _get_grain_bank()[top : top + HEIGHT], sigma)


def jitter_exposure(frame: Frame, rng: np.random.Generator) -> Frame:
    """The drift of automatic exposure and white balance, in half of the frames."""
    if rng.random() < 0.5:
        return cast(Frame, cv2.transform(frame, np.diag(np.exp(rng.normal(0, 0.06) + rng.normal(0, 0.012, 3)))))
    return frame


def jitter_recording(frame: Frame, rng: np.random.Generator, noise_probability: float = 0.3) -> Frame:
    """The sensor noise and JPEG compression of a working camera, each in some of the frames."""
    if rng.random() < noise_probability:
        frame = add_grain(frame, rng, rng.uniform(0.4, 2.5))
    if rng.random() < 0.5:
        frame = compress_jpeg(frame, int(rng.choice([TUB_JPEG_QUALITY, rng.integers(70, 98)])))
    return frame


def _sample_floor(anchor: Frame, rng: np.random.Generator) -> Transform:
    """A floor without texture, or a white floor with dark markings."""
    top, kernel_size = int(rng.integers(25, 50)), int(rng.choice([1, 1, 3, 5]))
    gain, offset = 1.0, 0.0
    if rng.random() < 0.5:
        gain = -rng.uniform(0.6, 1.2)
        offset = rng.uniform(165, 235) - gain * float(np.mean(cv2.mean(anchor[top:])[:3]))

    def transform(frame: Frame) -> NDArray[Any]:
        floor = cv2.medianBlur(frame[top:], kernel_size)
        return np.vstack([frame[:top], cv2.addWeighted(floor, gain, floor, 0, offset)])

    return transform


def _sample_fixtures(anchor: Frame, rng: np.random.Generator) -> Transform:
    """Constant parts of the image: the car's nose or wheels, a fisheye's corners, or a text overlay."""
    mask, choice = np.zeros((HEIGHT, WIDTH), np.uint8), rng.random()
    color = rng.integers(256, size=3) * rng.choice([0.15, 0.3, 1])
    if choice < 0.65:
        axes, offset = rng.integers((12, 4), (55, 22)).tolist(), int(rng.choice([0, 0, 70]))
        for x in (WIDTH // 2 - offset, WIDTH // 2 + offset):
            cv2.ellipse(mask, (x, HEIGHT), axes, 0, 0, 360, (1,), -1)
    elif choice < 0.85:
        mask, color = 1 - cv2.circle(mask, (WIDTH // 2, HEIGHT // 2), int(rng.integers(80, 96)), (1,), -1), color * 0.1
    else:
        cv2.putText(mask, str(rng.integers(10**12)), (2, int(rng.choice([8, HEIGHT - 3]))), 0, 0.3, (1,))
        color = np.full(3, 240)
    fill = cv2.repeat(color.astype(np.uint8)[None, None], HEIGHT, WIDTH)
    return lambda frame: cv2.copyTo(fill, mask, frame.copy())


def _sample_colors(anchor: Frame, rng: np.random.Generator) -> Transform:
    """Other hues and saturation, under a white balance that ranges from tungsten light to shade."""
    gray = np.full((3, 3), 1 / 3)
    hues = cv2.Rodrigues(np.full(3, rng.uniform(-1.8, 1.8)))[0] if rng.random() < 0.5 else np.eye(3)
    warmth, green = rng.normal(0, (0.07, 0.03))
    if rng.random() < 0.15:
        warmth, green = rng.uniform(0.05, 0.33), rng.uniform(-0.04, 0.12)
    balance = 1 + np.array([[0.6 * warmth], [green], [-1.7 * warmth]])
    matrix = gray if rng.random() < 0.03 else (gray + rng.uniform(0.5, 1.5) * (hues - gray)) * balance
    return lambda frame: cv2.transform(frame, matrix)


def _sample_shadows(anchor: Frame, rng: np.random.Generator) -> Transform:
    """Shadows of trees and pools of light on the ground, which differ in each frame."""
    top, grid = int(rng.integers(10, 50)), tuple(rng.integers(3, (28, 14)))
    opacity, hardness = rng.uniform(0.15, 0.45), np.exp(rng.uniform(0, 2.5))

    def transform(frame: Frame) -> NDArray[Any]:
        field = cv2.resize(rng.random(grid, np.float32), SIZE, interpolation=cv2.INTER_CUBIC)
        gain = 1 - opacity * np.clip((field - rng.uniform(0.5, 1)) * hardness + 0.5, 0, 1)
        gain[:top] = 1
        return cv2.multiply(frame, cv2.merge([gain] * 3), dtype=cv2.CV_8U)

    return transform


def _sample_reflections(anchor: Frame, rng: np.random.Generator) -> Transform:
    """Lamps and windows that a glossy floor reflects, which differ in each frame."""
    top, sigma, max_level = int(rng.integers(5, 25)), rng.uniform(1.2, 3.5), int(rng.integers(50, 160))

    def transform(frame: Frame) -> NDArray[Any]:
        lamps = np.zeros((HEIGHT // 2, WIDTH // 2), np.uint8)
        ellipses = rng.integers((0, top, 1, 1, 20), (80, 60, 4, 9, max_level), (rng.integers(10), 5))
        for x, y, half_width, half_height, level in ellipses.tolist():
            cv2.ellipse(lamps, (x, y), (half_width, half_height), 0, 0, 360, (level,), -1)
        return cv2.add(frame, cv2.merge([cv2.resize(cv2.GaussianBlur(lamps, (0, 0), sigma), SIZE)] * 3))

    return transform


def _sample_tone_curve(anchor: Frame, rng: np.random.Generator) -> Transform:
    """Any tone curve that neither saturates much of `anchor` nor leaves it dark."""
    curve = GRAY_LEVELS ** np.exp(rng.normal(0, 0.2))
    if rng.random() < 0.3:
        curve = np.clip(curve + rng.uniform(-0.7, 0.7) * curve * (1 - curve) * (2 * curve - 1), 0, 1)
    darkest, bright, brightest = curve[sample_gray_levels(anchor)[[6, -60, -6]]] + 1e-3
    curve = curve - darkest * rng.uniform(-0.15, 0.7) + (1 - curve) * rng.choice([0, 0, rng.uniform(0, 0.07)])
    dimmest_gain = MIN_TOP_LIGHTNESS / 255 / (brightest - 0.7 * darkest)
    min_gain, max_gain = np.clip([dimmest_gain, 1.02 / bright], 0.3, (1, 1.5))
    dim = rng.random() < 0.15
    gain = min_gain * rng.uniform(1, 1.6) if dim else rng.uniform(max(min_gain, 0.7), max(max_gain, 1))
    table = np.clip(curve * gain * 255 + 0.5, 0, 255).astype(np.uint8)
    return lambda frame: cv2.LUT(frame, table)


def _sample_shading(anchor: Frame, rng: np.random.Generator) -> Transform:
    """A vignette, the magenta corners of an uncalibrated CSI camera, or windows that outshine the floor."""
    rows, columns = np.ogrid[-1:1:15j, -1:1:20j]
    radius_squared, choice = (rows**2 + columns**2)[..., None], rng.random()
    if choice < 0.45:
        gain = 1 - radius_squared * (rng.uniform(0, 0.22) + rng.uniform(-0.03, 0.1) * np.array([-1, 0.6, -0.3]))
    elif choice < 0.7:
        tint = rng.uniform(0.05, 0.25) * np.array([1, rng.uniform(-0.8, -0.2), rng.uniform(0, 0.5)])
        gain = 1 + (radius_squared - rng.uniform(0, 0.5)) * tint
    else:
        windows = np.clip((rng.uniform(-0.7, -0.3) - rows) * 6, 0, 1) * rng.random(20) ** rng.uniform(0, 3)
        gain = 1 + windows[..., None] * np.full(3, rng.uniform(0.5, 2))
    gain_map = cv2.resize(gain.astype(np.float32), SIZE)
    return lambda frame: cv2.multiply(frame, gain_map, dtype=cv2.CV_8U)


def _sample_sharpness(anchor: Frame, rng: np.random.Generator) -> Transform:
    """Another frame size on the way, the slight motion blur of a moving camera, or a softer or sharper lens."""
    choice = rng.random()
    if choice < 0.3:
        size = tuple(np.multiply(SIZE, rng.uniform(0.8, 1.6)).astype(int).tolist())
        first, second = rng.choice([cv2.INTER_LINEAR, cv2.INTER_CUBIC, cv2.INTER_AREA], 2).tolist()
        return lambda frame: cv2.resize(cv2.resize(frame, size, interpolation=first), SIZE, interpolation=second)
    if choice < 0.6:
        return lambda frame: cv2.blur(frame, (int(rng.integers(1, 5)), 1))
    amount = rng.uniform(-1, 1)
    return lambda frame: cv2.addWeighted(frame, 1 + amount, cv2.GaussianBlur(frame, (3, 3), 0), -amount, 0)


def _sample_sensor_noise(anchor: Frame, rng: np.random.Generator) -> Transform:
    sigma = rng.uniform(0.5, 4)
    return lambda frame: add_grain(frame, rng, sigma)


def _sample_codec(anchor: Frame, rng: np.random.Generator) -> Transform:
    quality = int(rng.integers(45, TUB_JPEG_QUALITY))
    return lambda frame: compress_jpeg(frame, quality)


# In the order in which they act on the light, each with its probability.
TRANSFORM_SAMPLERS = (
    (_sample_floor, 0.18),
    (_sample_colors, 0.7),
    (_sample_shadows, 0.1),
    (_sample_reflections, 0.18),
    (_sample_tone_curve, 0.75),
    (_sample_shading, 0.28),
    (_sample_fixtures, 0.12),
    (_sample_sharpness, 0.35),
    (_sample_sensor_noise, 0.3),
    (_sample_codec, 0.12),
)


class RandomDomain:
    """One random venue and camera, which maps any number of scenes consistently.

    `anchor` is a typical frame, on which the exposure is set. `backdrops` are clean frames from any other venue.
    """

    def __init__(self, anchor: Frame, backdrops: Sequence[Frame], rng: np.random.Generator) -> None:
        self._rng, self._backdrops = rng, backdrops
        self._backdrop_rows = int(rng.integers(15, 42)) if rng.random() < 0.12 else 0
        self._warp = None
        if rng.random() < 0.35:
            center = (WIDTH * rng.uniform(0.2, 0.8), HEIGHT * rng.uniform(0.1, 1))
            self._warp = cv2.getRotationMatrix2D(center, rng.normal(0, 4), rng.uniform(0.8, 1.4))
        elif rng.random() < 0.06:  # a camera that is pitched down until the horizon leaves the frame
            stretch = rng.uniform(1.3, 1.8)
            self._warp = np.array([[1, 0, 0], [0, stretch, HEIGHT * (1 - stretch)]])
        self._transforms: list[Transform] = []
        for sample_transform, probability in TRANSFORM_SAMPLERS:
            if rng.random() < probability:
                self._transforms.append(sample_transform(anchor, rng))
                anchor = self._transforms[-1](anchor)

    def apply(self, scene: SceneSample) -> SceneSample:
        frame, rows = scene.frame, self._backdrop_rows
        if rows:
            frame = np.vstack([self._backdrops[int(self._rng.integers(len(self._backdrops)))][:rows], frame[rows:]])
        if self._warp is not None:
            frame = cast(Frame, cv2.warpAffine(frame, self._warp, SIZE, borderMode=cv2.BORDER_REFLECT))
            if scene.depth_m is not ROOM_DEPTH_M:
                depth_m = cv2.warpAffine(scene.depth_m, self._warp, SIZE, borderMode=cv2.BORDER_REFLECT)
                scene = scene._replace(depth_m=cast(Map, depth_m))
        for transform in self._transforms:
            frame = transform(frame)
        return scene._replace(frame=frame)
