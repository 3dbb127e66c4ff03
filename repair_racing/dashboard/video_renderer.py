"""Draws the frames of a race's video."""

import math
from collections import deque
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from repair_racing.core.frames import HEIGHT, WIDTH, Frame
from repair_racing.dashboard.snapshots import CarSnapshot, FrameSnapshot, Panel, create_panels
from repair_racing.perception.annotation import draw_blindness_overlay

Color = tuple[int, int, int]

BACKGROUND, ROAD, MUTED, WHITE = (20, 23, 27), (58, 66, 76), (163, 172, 182), (235, 235, 235)
PROTECTED, UNPROTECTED = (86, 180, 233), (230, 159, 0)  # distinct under color blindness
IMAGE_WIDTH, IMAGE_HEIGHT, BAR_HEIGHT, MARGIN = 2 * WIDTH, 2 * HEIGHT, 28, 8
TILE_HEIGHT = IMAGE_HEIGHT + 2 * BAR_HEIGHT
FONT = cv2.FONT_HERSHEY_SIMPLEX
LONGEST_CAPTION = "Detected: overexposed, 100% confidence"  # OpenCV 4 and 5 draw this font at different widths
FONT_SCALE = (IMAGE_WIDTH - MARGIN) / cv2.getTextSize(LONGEST_CAPTION, FONT, 1, 1)[0][0]
COLOR_KEY = draw_blindness_overlay(np.full((10, 56, 3), 136, np.uint8), np.tile(np.linspace(0, 1, 56), (10, 1)))
TRAIL_S, TRACE_S = 6.0, 20.0
TRACE_LIMIT_M = 0.7
MAX_CRASH_MARKS = 50
SUBPIXEL_BITS = 4


class CarHistory:
    """A car's last `TRACE_S`, and the positions of its crashes."""

    def __init__(self, color: Color) -> None:
        self.color = color
        self.crash_positions: deque[tuple[float, float]] = deque(maxlen=MAX_CRASH_MARKS)
        self._samples: deque[tuple[float, float, float, float, int]] = deque()

    def add_sample(self, time_s: float, car: CarSnapshot) -> None:
        if self._samples and car.crashes > self._samples[-1][-1]:
            self.crash_positions.append(self._samples[-1][1:3])
        self._samples.append((time_s, car.x_m, car.y_m, car.cte_m, car.crashes))
        while time_s - self._samples[0][0] > TRACE_S:
            self._samples.popleft()

    def get_runs(self, duration_s: float) -> list[NDArray[np.float64]]:
        """Return rows of age, x, y and error for the last `duration_s`, split at each return to the start."""
        samples = np.array(self._samples)
        samples[:, 0] = samples[-1, 0] - samples[:, 0]
        samples = samples[samples[:, 0] <= duration_s]
        first, *others = np.split(samples[:, :4], np.flatnonzero(np.diff(samples[:, 4])) + 1)
        return [first, *(run[1:] for run in others)]  # the first sample after a crash may precede the reset


class VideoRenderer:
    """Camera, blindness map and controller input. A comparison adds the second camera, the track and the result."""

    def __init__(self, compare: bool) -> None:
        self.size = (3 * IMAGE_WIDTH, 2 * TILE_HEIGHT if compare else TILE_HEIGHT + BAR_HEIGHT)
        self._histories = (CarHistory(PROTECTED), CarHistory(UNPROTECTED))
        self._background = np.full((self.size[1], self.size[0], 3), BACKGROUND, np.uint8)

    def draw_frame(self, snapshot: FrameSnapshot) -> Frame:
        canvas = self._background.copy()
        camera, blindness, controller = np.hsplit(canvas[:TILE_HEIGHT], 3)
        panels = create_panels(snapshot)
        color = PROTECTED if snapshot.unprotected else WHITE
        _draw_panel(camera, "Protected car: camera" if snapshot.unprotected else "Camera", panels["camera"], color)
        _draw_panel(blindness, "Blindness map", panels["blindness"], color)
        _draw_color_key(blindness)
        _draw_panel(controller, "The car steers by this", panels["controller"], color)
        if snapshot.stop_reason:
            _draw_banner(canvas, f"Stopped: {snapshot.stop_reason}")
        if snapshot.unprotected is None or snapshot.car is None:
            _draw_status_bar(canvas[TILE_HEIGHT:], snapshot)
            return canvas

        cars = (snapshot.car, snapshot.unprotected.car)
        for history, car in zip(self._histories, cars, strict=True):
            history.add_sample(snapshot.time_s, car)
        unprotected, track, result = np.hsplit(canvas[TILE_HEIGHT:], 3)
        _draw_panel(unprotected, "Unprotected car: steers by this", panels["unprotected"], UNPROTECTED)
        for tile, history in zip((camera, unprotected), self._histories, strict=True):
            if len(history.get_runs(1.0)) > 1:
                _draw_banner(tile, "Crash: back to the start")
        canvas[TILE_HEIGHT - 1 : TILE_HEIGHT + 1] = ROAD
        _draw_track(track, snapshot.centerline, self._histories)
        _draw_result(result, snapshot.time_s, cars, self._histories)
        return canvas


def _draw_text(tile: Frame, text: str, x: int, y: int, color: Color = WHITE, align_right: bool = False) -> None:
    """`y` is the top of a bar of `BAR_HEIGHT`. Text that exceeds the tile is clipped."""
    if align_right:
        x -= cv2.getTextSize(text, FONT, FONT_SCALE, 1)[0][0]
    cv2.putText(tile, text, (x, y + BAR_HEIGHT - 8), FONT, FONT_SCALE, color, 1, cv2.LINE_AA)


def _draw_line(tile: Frame, points: NDArray[np.float64], color: Color, thickness: int, closed: bool = False) -> None:
    vertices = np.rint(points[np.isfinite(points).all(axis=1)] * 2**SUBPIXEL_BITS).astype(np.int32)
    cv2.polylines(tile, [vertices], closed, color, thickness, cv2.LINE_AA, SUBPIXEL_BITS)


def _draw_panel(tile: Frame, title: str, panel: Panel, color: Color) -> None:
    tile[BAR_HEIGHT:-BAR_HEIGHT] = cv2.resize(panel.image, (IMAGE_WIDTH, IMAGE_HEIGHT))
    tile[:, [0, -1]] = BACKGROUND
    _draw_text(tile, title, MARGIN, 0, color)
    _draw_text(tile, panel.caption, MARGIN, TILE_HEIGHT - BAR_HEIGHT - 2, MUTED)


def _draw_color_key(tile: Frame) -> None:
    height, width, _ = COLOR_KEY.shape
    left = IMAGE_WIDTH - 58 - width
    tile[9 : 9 + height, left : left + width] = COLOR_KEY
    _draw_text(tile, "clear", left - 4, 0, MUTED, align_right=True)
    _draw_text(tile, "blind", left + width + 4, 0, MUTED)


def _draw_banner(tile: Frame, text: str) -> None:
    tile[BAR_HEIGHT : 2 * BAR_HEIGHT] = (176, 32, 32)
    _draw_text(tile, text, MARGIN, BAR_HEIGHT)


def _draw_status_bar(bar: Frame, snapshot: FrameSnapshot) -> None:
    if (car := snapshot.car) and math.isfinite(car.cte_m):
        _draw_text(bar, f"{car.speed_mps:.2f} m/s   error {abs(car.cte_m):.2f} m   crashes {car.crashes}", MARGIN, 0)
    _draw_text(bar, f"throttle {snapshot.throttle:.2f}   steering", 2 * IMAGE_WIDTH + 100, 0, align_right=True)
    center, y, half_width = 3 * IMAGE_WIDTH - 110, BAR_HEIGHT // 2, 90
    cv2.line(bar, (center - half_width, y), (center + half_width, y), ROAD, 2)
    cv2.circle(bar, (center - round(half_width * snapshot.steering), y), 7, WHITE, -1, cv2.LINE_AA)


def _draw_track(tile: Frame, centerline: NDArray[np.float64] | None, histories: Sequence[CarHistory]) -> None:
    _draw_text(tile, "Track", MARGIN, 0)
    _draw_text(tile, "x marks a crash", MARGIN, TILE_HEIGHT - BAR_HEIGHT - 2, MUTED)
    if centerline is None:
        return
    low, high = centerline.min(axis=0), centerline.max(axis=0)
    scale = np.min(0.85 * np.array([IMAGE_WIDTH, IMAGE_HEIGHT]) / (high - low))

    def project(points: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.asarray((points - (low + high) / 2) * [scale, -scale] + [IMAGE_WIDTH / 2, TILE_HEIGHT / 2])

    _draw_line(tile, project(centerline[::4]), ROAD, 12, closed=True)
    for history in reversed(histories):
        runs = [project(run[:, 1:3]) for run in history.get_runs(TRAIL_S)]
        for run in runs:
            _draw_line(tile, run, history.color, 2)
        for position in project(np.reshape(history.crash_positions, (-1, 2))):
            for diagonal in np.array([(4, 4), (4, -4)]):
                _draw_line(tile, np.array([position - diagonal, position + diagonal]), history.color, 2)
        _draw_line(
            tile, np.concatenate(runs)[-1:].repeat(2, axis=0), history.color, 11 if history.color == PROTECTED else 16
        )


def _draw_result(tile: Frame, time_s: float, cars: Sequence[CarSnapshot], histories: Sequence[CarHistory]) -> None:
    for index, label in enumerate((f"{time_s:.0f} s", "RMS error", "Crashes", "Distance")):
        _draw_text(tile, label, MARGIN, index * BAR_HEIGHT, MUTED)
    columns = (("Protected", IMAGE_WIDTH - 126), ("Unprotected", IMAGE_WIDTH - MARGIN))
    for (name, right), car, history in zip(columns, cars, histories, strict=True):
        for index, text in enumerate((name, f"{car.rms_cte_m:.3f} m", str(car.crashes), f"{car.distance_m:.1f} m")):
            _draw_text(tile, text, right, index * BAR_HEIGHT, history.color, align_right=True)

    chart = tile[4 * BAR_HEIGHT + MARGIN : -BAR_HEIGHT, MARGIN:-MARGIN]
    height, width, _ = chart.shape
    chart[:] = 0
    chart[height // 2] = ROAD
    for history in reversed(histories):
        for run in history.get_runs(TRACE_S):
            points = np.column_stack([width * (1 - run[:, 0] / TRACE_S), height / 2 * (1 - run[:, 3] / TRACE_LIMIT_M)])
            _draw_line(chart, points, history.color, 2)
    caption = f"Error, +/-{TRACE_LIMIT_M:g} m, last {TRACE_S:g} s"
    _draw_text(tile, caption, MARGIN, TILE_HEIGHT - BAR_HEIGHT - 2, MUTED)
