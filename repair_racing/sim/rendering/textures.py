"""Generates the textures that the renderer samples. All are RGBA; those of panels are premultiplied."""

import cv2
import numpy as np

from repair_racing.sim.rendering.themes import Color, Theme

TILE_SIZE = 64  # texels on the side of a panel's texture
BARRIER_TILE_WIDTH = 2 * TILE_SIZE  # repeats along the barrier
ROAD_TEXELS = 250  # across the road
STRIP_SHAPE = (128, 1024)  # along and across the road, verges included
PANORAMA_SHAPE = (96, 720)
PANORAMA_SLOPE = 0.8  # of its top row; the bottom row is the horizon


def sample_smooth_noise(rng: np.random.Generator, shape: tuple[int, int], cell_counts: tuple[int, int]) -> np.ndarray:
    """Return a field of about unit deviation, interpolated from `cell_counts` independent values."""
    return cv2.resize(rng.standard_normal(cell_counts, np.float32), shape[::-1], interpolation=cv2.INTER_CUBIC)


def _apply_gain(image: np.ndarray, gain: np.ndarray) -> np.ndarray:
    return cv2.multiply(image, cv2.merge([gain, gain, gain, np.ones_like(gain)]), dtype=cv2.CV_8U)


def _convert_to_rgba(color: Color | np.ndarray, gain: float = 1.0) -> tuple[float, ...]:
    return (*(min(float(channel) * gain, 255) for channel in color), 255)


def _create_solid_image(shape: tuple[int, int], color: Color | np.ndarray) -> np.ndarray:
    return cv2.rectangle(np.empty((*shape, 4), np.uint8), (0, 0), shape[::-1], _convert_to_rgba(color), cv2.FILLED)


def _sample_color(rng: np.random.Generator) -> np.ndarray:
    return np.clip(rng.uniform(25, 215) + rng.normal(0, 50 if rng.random() < 0.3 else 10, 3), 0, 255)


def create_road_strip(theme: Theme, width_m: float, rng: np.random.Generator) -> np.ndarray:
    """Return the ground by position along (rows, mirrored at both ends) and across the road (columns)."""
    rows, columns = STRIP_SHAPE
    across_m = np.abs(np.arange(columns) - (columns - 1) / 2) * width_m / ROAD_TEXELS
    along = (np.arange(rows) + 0.5) / rows
    strip = _create_solid_image(STRIP_SHAPE, theme.verge)
    strip[:, across_m < width_m / 2 + 0.03] = _convert_to_rgba(theme.road)
    inside_m = width_m / 2 - theme.edge_inset_m - across_m
    edges = (inside_m > 0) & (inside_m < theme.edge_width_m)
    strip[:, edges] = _convert_to_rgba(theme.edge)
    if theme.curb:
        strip[np.ix_(np.cos(6 * np.pi * along) > 0, edges)] = _convert_to_rgba(theme.curb)
    strip[np.ix_(np.cos(theme.dashes * np.pi * along) > 0, across_m < theme.center_width_m / 2)] = _convert_to_rgba(
        theme.center
    )
    texture = theme.grain * (
        sample_smooth_noise(rng, STRIP_SHAPE, (rows, 600)) + 0.5 * sample_smooth_noise(rng, STRIP_SHAPE, (24, 110))
    )
    texture += theme.streaks * sample_smooth_noise(rng, STRIP_SHAPE, (3, 170))
    texture *= np.clip((across_m[0] - across_m) / 0.5, 0, 1).astype(np.float32)  # flat where the strip ends
    return _apply_gain(strip, 1 + texture)


def create_panorama(theme: Theme, rng: np.random.Generator) -> np.ndarray:
    """Return the backdrop at infinity."""
    rows, columns = PANORAMA_SHAPE
    height = np.linspace(1, 0, rows)[:, None]
    sky_weight = np.clip((height - rng.uniform(0.25, 0.7)) * 30, 0, 1) if theme.indoors else 1 - np.exp(-4.5 * height)
    gradient = np.multiply(_convert_to_rgba(theme.horizon), 1 - sky_weight) + np.multiply(
        _convert_to_rgba(theme.sky), sky_weight
    )
    image = cv2.resize(gradient.round().astype(np.uint8)[:, None], (columns, rows))
    if theme.indoors:
        for _ in range(rng.integers(30, 220)):  # doors, windows, posters and clutter
            x, y = rng.integers(columns), rows - int(rng.exponential(14))
            patch_width, patch_height = rng.exponential(9, 2).astype(int) + 1
            image[max(y - patch_height, 0) : max(y, 0), x : x + patch_width] = _convert_to_rgba(_sample_color(rng))
        for x, y in rng.integers((columns, rows - 20), size=(rng.integers(50), 2)):  # lamps
            image[y : y + 2, x : x + 6] = 255
        return _apply_gain(image, 1 + 0.08 * sample_smooth_noise(rng, PANORAMA_SHAPE, (5, 30)))
    cloud = np.clip(
        sample_smooth_noise(rng, PANORAMA_SHAPE, (9, 18)) + 0.35 * sample_smooth_noise(rng, PANORAMA_SHAPE, (30, 80)),
        0,
        1,
    )
    cloud *= theme.clouds * np.minimum(np.hanning(columns) * 30, 1).astype(np.float32)
    image = cv2.blendLinear(image, _create_solid_image(PANORAMA_SHAPE, (238, 238, 242)), 1 - cloud, cloud)
    roughness = 1 + 0.1 * sample_smooth_noise(rng, PANORAMA_SHAPE, (40, 260))
    rock = np.add(theme.verge, theme.horizon) * rng.uniform(0.25, 0.42)
    for color, slope, peaks in ((rock, theme.hills, 14), (np.array(theme.foliage), 0.02 + 0.03 * theme.trees, 90)):
        ridge = (
            0.6
            + 0.35 * sample_smooth_noise(rng, (1, columns), (1, peaks))
            + 0.06 * sample_smooth_noise(rng, (1, columns), (1, 4 * peaks))
        )
        ridge += np.linspace(0, ridge[0, 0] - ridge[0, -1], columns)  # continuous over a full turn
        opacity = np.clip((ridge * slope / PANORAMA_SLOPE - height) * rows + 0.5, 0, 1).astype(np.float32)
        image = cv2.blendLinear(
            image, _apply_gain(_create_solid_image(PANORAMA_SHAPE, color), roughness), 1 - opacity, opacity
        )
    return image


def create_barrier_tiles(theme: Theme, rng: np.random.Generator) -> list[np.ndarray]:
    """Return one tile three times: shaded, half lit and fully lit."""
    shape = (TILE_SIZE, BARRIER_TILE_WIDTH)
    image = _create_solid_image(shape, theme.barrier)
    trim = _convert_to_rgba(theme.barrier_trim)
    if theme.barrier_style == "stripes":
        image[:, :TILE_SIZE] = trim
    else:
        image[:, :3] = trim
    if theme.barrier_style == "rails":
        image[10:15] = image[32:38] = image[58:] = trim
    gain = 1 + 0.04 * sample_smooth_noise(rng, shape, (20, 16))
    return [_apply_gain(image, gain * (1 - theme.shadow * shade)) for shade in (0.6, 0.3, 0)]


def create_tree(theme: Theme, rng: np.random.Generator) -> np.ndarray:
    image = np.zeros((TILE_SIZE, TILE_SIZE, 4), np.uint8)
    image[30:, 30:34] = _convert_to_rgba((70, 54, 40))
    conifer = rng.random() < 0.35
    down, across, light = rng.random((3, 170))
    radius = 27 * (down if conifer else np.sqrt(1 - (2 * down - 1) ** 2))
    for x, y, gain in zip(
        32 + radius * (2 * across - 1), 4 + 46 * down, 0.35 + 0.8 * light + 0.3 * across, strict=True
    ):
        cv2.circle(image, (int(x), int(y)), 2, _convert_to_rgba(theme.foliage, gain), cv2.FILLED)
    return image


def create_indoor_object(rng: np.random.Generator) -> np.ndarray:
    """Return a person or a table."""
    image = np.zeros((TILE_SIZE, TILE_SIZE, 4), np.uint8)
    if rng.random() < 0.5:
        image[34:, 25:31] = image[34:, 33:39] = _convert_to_rgba(_sample_color(rng), 0.5)
        image[11:35, 22:42] = _convert_to_rgba(_sample_color(rng))
        cv2.circle(image, (32, 6), 5, _convert_to_rgba((200, 156, 128), rng.uniform(0.4, 1.1)), cv2.FILLED)
    else:
        image[34:38, 6:58] = image[38:, 9:12] = image[38:, 52:55] = _convert_to_rgba(_sample_color(rng))
        image[24:34, 18:36] = _convert_to_rgba(_sample_color(rng))
    return image


def create_facade(rng: np.random.Generator) -> np.ndarray:
    image = _create_solid_image(
        (TILE_SIZE, TILE_SIZE), rng.uniform(60, 190) * np.array([1, rng.uniform(0.8, 1), rng.uniform(0.65, 1)])
    )
    down, across = np.indices((TILE_SIZE, TILE_SIZE))
    pitch = int(rng.choice([12, 16, 21]))
    image[(down % pitch > pitch * 0.45) & (across % pitch > pitch * 0.5)] = _convert_to_rgba(_sample_color(rng), 0.45)
    image[:3] = _convert_to_rgba(_sample_color(rng), 0.6)
    return _apply_gain(image, 1 + 0.08 * sample_smooth_noise(rng, (TILE_SIZE, TILE_SIZE), (24, 24)))


def create_cone(rng: np.random.Generator) -> np.ndarray:
    image = np.zeros((TILE_SIZE, TILE_SIZE, 4), np.uint8)
    outline = np.array([(29, 0), (35, 0), (50, 58), (58, 63), (6, 63), (14, 58)], np.int32)
    cv2.fillPoly(image, [outline], _convert_to_rgba((240, rng.uniform(70, 170), 30)))
    image[22:32][image[22:32, :, 3] > 0] = _convert_to_rgba((236, 236, 236))
    return image
