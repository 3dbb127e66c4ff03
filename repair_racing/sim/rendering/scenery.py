"""Places barriers, trees, buildings and cones around a track, and casts their shadows."""

import math

import numpy as np

from repair_racing.core.centerline import resample_polyline
from repair_racing.sim.rendering import textures
from repair_racing.sim.rendering.ground import Ground
from repair_racing.sim.rendering.ray_caster import BACKGROUND, ROADSIDE, Panels
from repair_racing.sim.rendering.themes import Theme
from repair_racing.sim.tracks.track import Track

SEGMENT_M = 0.25  # of barrier
SEGMENTS_PER_TILE = 4
LEAF_SHADOW_COUNT = 24  # per tree
SQUARE = np.array([1 + 1j, -1 + 1j, -1 - 1j, 1 - 1j]) / math.sqrt(2)
HEXAGON = np.exp(2j * np.pi * np.arange(6) / 6)


def place_scenery(track: Track, theme: Theme, ground: Ground, rng: np.random.Generator) -> Panels:
    panels = Panels()
    sun = np.exp(2j * np.pi * rng.random()) / math.tan(math.radians(theme.sun_deg))  # the shadow of a 1 m pole
    shadows = []

    def sample_positions(count_per_m: float, min_offset_m: float, max_offset_m: float) -> np.ndarray:
        count = round(count_per_m * track.length_m) + 1
        indexes = rng.integers(len(track.path), size=count)
        offsets = rng.uniform(min_offset_m, max_offset_m, count) * rng.choice([-1j, 1j], count)
        positions = track.path[indexes] + offsets * track.tangents[indexes]
        return positions[ground.compute_clearance_m(positions) > min_offset_m][: count - 1]

    if theme.barrier_height_m and track.fenced:
        tiles = np.array([panels.add_tile(image, repeats=True) for image in textures.create_barrier_tiles(theme, rng)])
        texel_count = textures.BARRIER_TILE_WIDTH // SEGMENTS_PER_TILE
        for left, right in _compute_fences(track, ground):
            light_levels = np.digitize(((right - left) * 1j / sun * abs(sun)).real / SEGMENT_M, [-0.35, 0.35])
            u_start = tiles[light_levels] + np.arange(len(left)) % SEGMENTS_PER_TILE * texel_count
            panels.add_walls(ROADSIDE, left, right, theme.barrier_height_m, u_start, texel_count)
            shadows.append(_compute_wall_shadows(left, right, sun * theme.barrier_height_m))

    positions = sample_positions(theme.cones, 0.2, track.fence_m - 0.08)
    panels.add_billboards(ROADSIDE, positions, 0.06, 0.14, panels.add_tile(textures.create_cone(rng)))

    positions = sample_positions(theme.trees, track.fence_m + 0.55, track.fence_m + 2.2)
    heights = rng.uniform(0.9, 2.1, len(positions))
    tile_starts = [
        panels.add_tile(textures.create_indoor_object(rng) if theme.indoors else textures.create_tree(theme, rng))
        for _ in range(3)
    ]
    panels.add_billboards(BACKGROUND, positions, 0.33 * heights, heights, rng.choice(tile_starts, len(positions)))
    leaf_offsets = rng.normal(0, 0.13, (len(positions), LEAF_SHADOW_COUNT, 2)) @ [1, 1j]
    leaf_offsets += sun * rng.uniform(0.3, 0.9, leaf_offsets.shape)
    leaves = (positions[:, None] + heights[:, None] * leaf_offsets).reshape(-1, 1)
    shadows.append(leaves + rng.uniform(0.04, 0.16, leaves.shape) * HEXAGON)

    positions = sample_positions(theme.buildings, track.fence_m + 1.3, track.fence_m + 2.3)
    half_diagonals = rng.uniform(0.6, 1.15, len(positions)) * np.exp(2j * np.pi * rng.random(len(positions)))
    corners = positions[:, None] + half_diagonals[:, None] * SQUARE
    left, right = corners.ravel(), np.roll(corners, -1, axis=1).ravel()
    heights = rng.uniform(0.7, 2.2, len(positions)).repeat(4)
    tile_starts = [panels.add_tile(textures.create_facade(rng), repeats=True) for _ in range(2)]
    panels.add_walls(
        BACKGROUND, left, right, heights, rng.choice(tile_starts, len(positions)).repeat(4), textures.TILE_SIZE
    )
    shadows.append(_compute_wall_shadows(left, right, sun * heights))

    ground.add_shadows(shadows)
    return panels


def _compute_fences(track: Track, ground: Ground) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return both fences as segments, with their left and right ends as seen from the road."""
    fences = []
    for side in (1, -1):
        line = track.path + side * 1j * track.tangents * track.fence_m
        # In a tight curve the inner fence intersects itself.
        line = line[ground.compute_clearance_m(line) > track.fence_m - 0.02]
        if len(line) > 2:
            posts = resample_polyline(line[::side], SEGMENT_M)
            next_posts = np.roll(posts, -1)
            # The fence has a gap where two sections of the road cross.
            is_off_road = ground.compute_clearance_m((posts + next_posts) / 2) > track.width_m / 2
            fences.append((posts[is_off_road], next_posts[is_off_road]))
    return fences


def _compute_wall_shadows(left: np.ndarray, right: np.ndarray, shadow: np.ndarray) -> np.ndarray:
    return np.column_stack([left, right, right + shadow, left + shadow])
