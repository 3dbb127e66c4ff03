"""Sharp, well-exposed frames that show no drivable road: a rotated camera, a ceiling, or a wrong row stride."""

from collections.abc import Callable
from typing import cast

import cv2
import numpy as np
from numpy.typing import NDArray

from repair_racing.core.frames import HEIGHT, WIDTH, Frame

SIZE = (WIDTH, HEIGHT)
TEXTURE_PX = 192


def _rotate_frame(frame: Frame, angle_deg: float, rng: np.random.Generator) -> Frame:
    zoom = rng.choice([1, rng.uniform(1, 1.4)])
    matrix = cv2.getRotationMatrix2D((WIDTH / 2, HEIGHT / 2), angle_deg, zoom)
    border = int(rng.choice([cv2.BORDER_CONSTANT, cv2.BORDER_REPLICATE, cv2.BORDER_REFLECT]))
    return cast(Frame, cv2.warpAffine(frame, matrix, SIZE, borderMode=border))


def turn_upside_down(frame: Frame, rng: np.random.Generator) -> Frame:
    if rng.random() < 0.1:
        return _rotate_frame(frame, rng.uniform(145, 215), rng)
    return cast(Frame, cv2.flip(frame, int(rng.choice([0, -1]))))


def turn_sideways(frame: Frame, rng: np.random.Generator) -> Frame:
    """The rotated image is stretched to the frame's size, cropped or padded."""
    if rng.random() < 0.45:
        return _rotate_frame(frame, float(rng.choice([-1, 1]) * rng.choice([90, rng.uniform(65, 125)])), rng)
    rotated = cv2.rotate(frame, int(rng.choice([cv2.ROTATE_90_CLOCKWISE, cv2.ROTATE_90_COUNTERCLOCKWISE])))
    return cast(Frame, cv2.resize(rotated, SIZE, interpolation=int(rng.choice([cv2.INTER_LINEAR, cv2.INTER_AREA]))))


def apply_wrong_stride(frame: Frame, rng: np.random.Generator) -> Frame:
    """Each row starts a constant number of pixels or bytes away from its true start."""
    excess = round(np.exp(rng.uniform(0, 4))) * int(rng.choice([-1, 1])) * int(rng.choice([3, 3, 1]))
    if abs(excess) < 3:
        excess *= 4
    offsets = np.arange(HEIGHT)[:, None] * (3 * WIDTH + excess) + np.arange(3 * WIDTH)
    return frame.take(offsets, mode="wrap").reshape(frame.shape)


def crop_above_horizon(frame: Frame, rng: np.random.Generator) -> Frame:
    """The top rows, stretched, magnified or tiled to fill the frame."""
    top, choice = frame[: rng.integers(14, 42)], rng.random()
    if choice < 0.2:
        return cast(Frame, cv2.copyMakeBorder(top, 0, HEIGHT - len(top), 0, 0, int(rng.choice([2, 3]))))  # mirror, wrap
    if choice < 0.4:
        width = rng.integers(len(top) * 4 // 3, WIDTH)
        top = top[:, rng.integers(WIDTH - width) :][:, :width]
    return cast(Frame, cv2.resize(top, SIZE, interpolation=int(rng.choice([cv2.INTER_LINEAR, cv2.INTER_CUBIC]))))


def _draw_ceiling_texture(rng: np.random.Generator) -> NDArray[np.uint8]:
    """Plaster, tiles or beams, with panel, tube or round lamps. The texture repeats."""
    level = rng.choice([rng.uniform(110, 225), rng.uniform(15, 200)])
    color = np.clip(level * (1 + rng.normal(0, 0.04, 3)), 0, 255)
    texture = cv2.repeat(color.astype(np.uint8)[None, None], TEXTURE_PX, TEXTURE_PX)
    pitches = rng.choice([16, 24, 32, 48, 64, 96], 2)
    line_color, thickness = (color * rng.uniform(0.3, 1.15)).tolist(), int(rng.choice([1, 1, 2, 3, 7]))
    for axis in range(rng.choice([0, 1, 2, 2])):
        for start in range(0, TEXTURE_PX, pitches[axis]):
            texture.swapaxes(0, axis)[start : start + thickness] = np.clip(line_color, 0, 255)
    lamps, is_round = np.zeros_like(texture), rng.random() < 0.35
    lamp_size = rng.choice([pitches[::-1] - thickness, rng.integers((3, 20), (14, 70))]).clip(3, 70)
    lamp_color = (255 - rng.random() * np.array([0, 15, 50])).tolist()
    for _ in range(rng.integers(0, 9)):
        corner = rng.integers(TEXTURE_PX // pitches[::-1]) * pitches[::-1] + thickness
        if is_round:
            cv2.circle(lamps, corner.tolist(), int(lamp_size.min()) // 2 + 2, lamp_color, -1)
        else:
            cv2.rectangle(lamps, corner.tolist(), (corner + lamp_size).tolist(), lamp_color, -1)
    glow = cv2.blur(lamps, (int(rng.integers(3, 40)),) * 2)
    return cast(NDArray[np.uint8], cv2.max(cv2.addWeighted(texture, 1, glow, rng.uniform(0, 0.8), 0), lamps))


def render_ceiling(frame: Frame, rng: np.random.Generator) -> Frame:
    """A ceiling recedes toward the bottom of the image, where the top of `frame` may show as a far wall."""
    recession = rng.choice([0, rng.uniform(0, 0.85) / HEIGHT, rng.uniform(0, 0.85) / HEIGHT])
    perspective = np.array([[1, 0, -WIDTH / 2], [0, 1, 0], [0, -recession, 1]])
    placement = cv2.getRotationMatrix2D((0, 0), rng.choice([0, 90, rng.uniform(0, 360)]), rng.uniform(0.5, 1.5))
    placement[:, 2] = rng.uniform(0, TEXTURE_PX, 2)
    to_texture = np.vstack([placement, [0, 0, 1]]) @ perspective
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    ceiling = cv2.warpPerspective(_draw_ceiling_texture(rng), to_texture, SIZE, flags=flags, borderMode=cv2.BORDER_WRAP)
    light = 1 - rng.uniform(0, 0.5) * rng.random(tuple(rng.integers(2, 5, 2)), np.float32)
    ceiling = cv2.multiply(ceiling, cv2.merge([cv2.resize(light, SIZE)] * 3), dtype=cv2.CV_8U)
    if rng.random() < 0.25:
        wall_rows = rng.integers(8, 32)
        ceiling[-wall_rows:] = frame[:wall_rows]
    return cast(Frame, cv2.GaussianBlur(ceiling, (0, 0), rng.uniform(0.3, 1.3)))


NO_ROAD_FAULTS: dict[str, Callable[[Frame, np.random.Generator], Frame]] = {
    "upside_down": turn_upside_down,
    "sideways": turn_sideways,
    "wrong_stride": apply_wrong_stride,
    "above_horizon": crop_above_horizon,
    "ceiling": render_ceiling,
}
