"""The shipped tracks and the track generator. Both are polygons with rounded corners."""

from pathlib import Path

import numpy as np

from repair_racing.core.errors import UserError
from repair_racing.core.file_io import expand_user_path
from repair_racing.sim.tracks.track import SHOULDER_M, WIDTH_M, Track
from repair_racing.sim.tracks.track_file import read_track

# Corners as x, y and rounding, in meters. A right angle's tightest radius is 1.4 times its rounding.
TRACKS: dict[str, list[tuple[float, float, float]]] = {
    "circuit": [
        (-3, 0, 0.6), (12.5, 0, 0.7), (14.5, 4, 0.5), (10.4, 5.8, 0.5), (9, 2.5, 0.33), (6.3, 3, 0.45),
        (7.6, 8.2, 0.5), (12.6, 8.8, 0.55), (12.4, 11.6, 0.36), (4, 11, 0.9), (3.4, 6.6, 0.5), (0.6, 6.8, 0.3),
        (0.4, 10.4, 0.55), (-2.8, 10.4, 0.55), (-4, 5, 0.9),
    ],
    "oval": [(0, 0, 1.0), (12, 0, 1.0), (12, 6, 1.0), (0, 6, 1.0)],
    "sweepers": [
        (0, 0, 1.3), (15, 0, 1.2), (18, 7, 1.0), (12, 11, 1.0), (8, 6, 0.9), (3, 12, 0.9), (-3, 8, 1.2),
    ],
    "hairpins": [
        (0, 0, 0.5), (0, 8, 0.4), (2.1, 8, 0.4), (2.1, 2.4, 0.4), (4.2, 2.4, 0.4), (4.2, 8, 0.4), (6.3, 8, 0.4),
        (6.3, 2.4, 0.4), (8.4, 2.4, 0.4), (8.4, 8, 0.4), (10.6, 8, 0.4), (10.6, 0, 0.5),
    ],
}  # fmt: skip

NEIGHBOR_OFFSETS = [1, 1 + 1j, 1j, -1 + 1j, -1, -1 - 1j, -1j, 1 - 1j]  # a grid cell's neighbors, in order


def load_track(track: str | Path | Track) -> Track:
    """Return a shipped track by name, or read a centerline CSV file."""
    if isinstance(track, Track):
        return track
    if track in TRACKS:
        x, y, rounding = np.transpose(TRACKS[str(track)])
        return _create_rounded_track(x + 1j * y, rounding, WIDTH_M)
    path = expand_user_path(track)
    if not path.is_file():
        raise UserError(f"unknown track {str(track)!r}; choose from {', '.join(TRACKS)}, or give a centerline CSV file")
    return read_track(path)


def random_track(rng: np.random.Generator) -> Track:
    """Return a lap with straights, curves and hairpins in both directions: a random polyomino's warped outline."""
    width_m = WIDTH_M if rng.random() < 0.4 else float(rng.uniform(0.85, 1.7))
    clearance_m = width_m + 2 * SHOULDER_M + 0.15
    while True:
        outline = _trace_outline(_sample_polyomino(rng, int(rng.integers(7, 13))))
        grid_lines = np.cumsum(max(clearance_m, 1.6) + 0.3 + rng.exponential(0.9, (2, 32)), axis=1)
        corners = grid_lines[0, outline.real.astype(int) + 16] + 1j * grid_lines[1, outline.imag.astype(int) + 16]
        corners -= corners.mean()
        corners += rng.normal(0, 0.15, (len(corners), 2)) @ [1, 1j]
        warp = rng.uniform(-0.035, 0.035) * np.exp(2j * np.pi * rng.random())
        is_tight = rng.random(len(corners)) < rng.uniform(0.2, 0.8)
        rounding = np.where(is_tight, rng.uniform(0.3, 0.5, len(corners)), rng.uniform(0.5, 1.2, len(corners)))
        track = _create_rounded_track(corners if rng.random() < 0.5 else corners.conj(), rounding, width_m, warp)
        if np.abs(track.curvature).max() < 1 / 0.4 and _has_clearance(track, clearance_m):
            return track


def _create_rounded_track(corners: np.ndarray, rounding_m: np.ndarray, width_m: float, warp: complex = 0) -> Track:
    """The lap starts halfway along the first side. `warp` is a quadratic distortion that curves the straights."""
    vertices = np.append(corners, corners[0])
    sides = np.diff(vertices)
    vertex_s_m = np.append(0, np.cumsum(np.abs(sides)))
    lap_m = vertex_s_m[-1]
    s_m = (np.linspace(0, lap_m, round(lap_m / 0.05), endpoint=False) + vertex_s_m[1] / 2) % lap_m
    directions = sides / np.abs(sides)
    corner_distances_m = np.abs((s_m[:, None] - vertex_s_m[:-1] + lap_m / 2) % lap_m - lap_m / 2)
    # A corner is the ramp max(0, x), and softplus is its smooth form. This is their difference.
    smoothing_m = rounding_m * np.log1p(np.exp(-corner_distances_m / rounding_m))
    path = np.interp(s_m, vertex_s_m, vertices) + (smoothing_m * (directions - np.roll(directions, 1))).sum(axis=1)
    path += warp * path**2
    return Track(np.column_stack([path.real, path.imag]), width_m)


def _sample_polyomino(rng: np.random.Generator, cell_count: int) -> list[complex]:
    """Return grid cells with no hole and no diagonal-only contact, mostly in branches one cell wide."""
    cells = [0j]
    while len(cells) < cell_count:
        cell = cells[rng.integers(len(cells))] + NEIGHBOR_OFFSETS[2 * rng.integers(4)]
        occupied = [cell + step in cells for step in NEIGHBOR_OFFSETS]
        is_contiguous = sum(occupied[i] != occupied[i - 1] for i in range(8)) == 2
        if cell not in cells and is_contiguous and (sum(occupied[::2]) == 1 or rng.random() < 0.1):
            cells.append(cell)
    return cells


def _trace_outline(cells: list[complex]) -> np.ndarray:
    square = [0, 1, 1 + 1j, 1j]
    edges = [(cell + square[i - 1], cell + square[i]) for cell in cells for i in range(4)]
    next_vertex = {start: end for start, end in edges if (end, start) not in edges}
    polygon = [next(iter(next_vertex))]
    while next_vertex[polygon[-1]] != polygon[0]:
        polygon.append(next_vertex[polygon[-1]])
    points = np.array(polygon)
    return points[np.roll(points, 1) + np.roll(points, -1) != 2 * points]


def _has_clearance(track: Track, clearance_m: float) -> bool:
    points = track.path[::8]
    s_m = np.arange(len(points)) * 8 * track.step_m
    separation_m = np.abs(s_m[:, None] - s_m)
    is_other_section = np.minimum(separation_m, track.length_m - separation_m) > 1.7 * clearance_m
    return bool(np.abs(points[:, None] - points)[is_other_section].min(initial=np.inf) > clearance_m)
