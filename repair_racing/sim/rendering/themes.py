"""The appearance of a world, independent of its track."""

import colorsys
from dataclasses import dataclass, field

import numpy as np

from repair_racing.core.camera_model import PinholeCameraModel

Color = tuple[float, float, float]  # RGB, 0 to 255
WHITE, YELLOW = (232, 232, 226), (236, 200, 48)


@dataclass(frozen=True)
class Theme:
    """The defaults resemble Unity's Mini Monaco."""

    road: Color = (160, 160, 100)
    verge: Color = (104, 124, 66)
    grain: float = 0.05  # the contrast of the ground's fine texture
    streaks: float = 0.025  # the contrast of wear along the road
    mottle: float = 0.04  # the contrast of meter-wide patches of light
    glare: float = 0.0
    center: Color = YELLOW
    center_width_m: float = 0.045  # 0 for no line
    dashes: int = 0  # per 2.5 m; 0 for a solid line
    edge: Color = WHITE
    edge_width_m: float = 0.05
    edge_inset_m: float = 0.02
    curb: Color | None = None  # alternates with the edge line's color
    barrier: Color = (22, 27, 47)
    barrier_trim: Color = (62, 70, 96)
    barrier_style: str = "rails"  # or "boards", "stripes"
    barrier_height_m: float = 0.22  # 0 for none
    sky: Color = (99, 117, 142)  # indoors, the ceiling
    horizon: Color = (160, 176, 192)  # indoors, the walls
    indoors: bool = False
    clouds: float = 0.1
    hills: float = 0.08  # as a slope from the camera
    foliage: Color = (58, 92, 40)
    trees: float = 1.3  # per meter of track; indoors, people and furniture
    buildings: float = 0.08
    cones: float = 0.0
    shadow: float = 0.42  # the fraction of light that a shadow removes
    sun_deg: float = 42.0  # above the horizon
    noise: float = 1.5  # the sensor's standard deviation, in gray levels
    camera: PinholeCameraModel = field(default_factory=PinholeCameraModel)
    seed: int = 0  # sets the scenery, together with the simulator's own seed


THEMES = {
    "park": Theme(),
    "mountain": Theme(
        road=(118, 126, 142), verge=(96, 102, 112), grain=0.07, streaks=0.05, mottle=0.12, glare=0.6,
        center=(206, 176, 84), edge=(206, 214, 226), edge_inset_m=0.06, barrier=(176, 178, 186),
        barrier_trim=(92, 96, 108), barrier_height_m=0.19, sky=(84, 106, 148), horizon=(186, 208, 230), hills=0.22,
        buildings=0.15, shadow=0.52, sun_deg=30,
    ),
    "desert": Theme(
        road=(98, 96, 98), verge=(200, 174, 130), dashes=4, barrier_height_m=0, sky=(96, 140, 204),
        horizon=(206, 216, 226), foliage=(128, 116, 76), trees=0.1, buildings=0.02, cones=0.1,
    ),
    "hall": Theme(
        road=(126, 120, 96), verge=(126, 120, 96), grain=0.025, glare=0.4, dashes=8, barrier_height_m=0,
        sky=(70, 66, 58), horizon=(196, 192, 180), indoors=True, trees=0.4, buildings=0, cones=0.15, shadow=0.15,
    ),
    "carpet": Theme(
        road=(96, 94, 96), verge=(96, 94, 96), grain=0.14, streaks=0, center_width_m=0, edge_width_m=0,
        barrier=(196, 196, 192), barrier_trim=(120, 120, 120), barrier_style="boards", barrier_height_m=0.18,
        sky=(120, 110, 100), horizon=(130, 100, 78), indoors=True, buildings=0, shadow=0.15,
    ),
}  # fmt: skip


def random_look(rng: np.random.Generator) -> Theme:
    """Return a random outdoor or indoor theme, always well exposed and with a visible road."""
    uniform = rng.uniform

    def sample_flag(probability: float) -> bool:
        return bool(rng.random() < probability)

    def sample_color(
        saturation: float, min_value: float, max_value: float, hues: tuple[float, float] = (0, 1)
    ) -> Color:
        red, green, blue = colorsys.hsv_to_rgb(uniform(*hues), uniform(0, saturation), uniform(min_value, max_value))
        return red, green, blue

    def sample_near(base: Color, sigma: float = 12) -> Color:
        red, green, blue = np.clip(np.multiply(base, uniform(0.85, 1.08)) + rng.normal(0, sigma, 3), 0, 255).tolist()
        return red, green, blue

    def ensure_contrast(ground: Color, color: Color) -> Color:
        while np.abs(np.subtract(color, ground)).max() < 60:
            color = sample_color(0.9, 20, 255)
        return color

    indoors = sample_flag(0.35)
    base_theme = THEMES["park" if sample_flag(0.5) else "mountain"]
    resembles_unity = not indoors and sample_flag(0.45)
    road = (
        sample_near(base_theme.road, 8)
        if resembles_unity
        else sample_color(0.5 if sample_flag(0.35) else 0.18, 70, 185)
    )
    has_barrier = sample_flag(0.9 if resembles_unity else 0.55)
    barrier_only = has_barrier and not resembles_unity and sample_flag(0.25)  # no lines
    has_edge_lines = not barrier_only and (resembles_unity or not has_barrier or sample_flag(0.85))
    has_center_line = not barrier_only and sample_flag(0.95 if resembles_unity else 0.8)
    verge = (
        sample_color(0.6, 70, 200)
        if indoors or sample_flag(0.3)
        else sample_near((104, 124, 66) if sample_flag(0.6) else (180, 158, 116))
    )
    barrier = (
        sample_near(base_theme.barrier, 6)
        if resembles_unity
        else sample_color(0.15, 160, 240)
        if sample_flag(0.5)
        else sample_color(0.9, 25, 220)
    )
    return Theme(
        road=road,
        verge=sample_near(road, 2) if sample_flag(0.55 if indoors or barrier_only else 0.25) else verge,
        grain=uniform(0.02, 0.09) if sample_flag(0.75) else uniform(0.09, 0.16),
        streaks=uniform(0, 0.06),
        mottle=uniform(0.01, 0.14),
        glare=uniform(0.2, 0.9) if sample_flag(0.4) else 0,
        center=ensure_contrast(
            road,
            sample_near(YELLOW)
            if resembles_unity or sample_flag(0.65)
            else sample_near(WHITE, 4)
            if sample_flag(0.7)
            else road,
        ),
        center_width_m=uniform(0.025, 0.07) if has_center_line else 0,
        dashes=0 if sample_flag(0.8 if resembles_unity else 0.35) else int(rng.integers(3, 11)),
        edge=ensure_contrast(
            road,
            sample_near(WHITE, 5)
            if resembles_unity or sample_flag(0.8)
            else sample_near(YELLOW)
            if sample_flag(0.4)
            else road,
        ),
        edge_width_m=uniform(0.025, 0.08) if has_edge_lines else 0,
        edge_inset_m=uniform(0, 0.08),
        curb=sample_near((200, 44, 40)) if sample_flag(0.08) else None,
        barrier=ensure_contrast(road, barrier) if barrier_only else barrier,
        barrier_trim=sample_near(base_theme.barrier_trim)
        if resembles_unity
        else sample_color(0.9 if sample_flag(0.4) else 0.1, 40, 240),
        barrier_style=str(rng.choice(["rails", "boards", "stripes"], p=[0.45, 0.4, 0.15])),
        barrier_height_m=uniform(0.08, 0.45 if sample_flag(0.4) else 0.28) if has_barrier else 0,
        sky=sample_color(0.3, 50, 220)
        if indoors
        else sample_near(base_theme.sky, 6)
        if resembles_unity
        else sample_color(0.65, 130, 235, (0.54, 0.66)),
        horizon=sample_color(0.4, 90, 230) if indoors else sample_near((184, 200, 216), 8),
        indoors=indoors,
        clouds=uniform(0, 0.7) if sample_flag(0.5) else 0,
        hills=uniform(0, 0.5 if sample_flag(0.3) else 0.15),
        foliage=sample_near((62, 94, 42)),
        trees=uniform(0, 1 if indoors else 2.2),
        buildings=uniform(0, 0.1 if indoors else 0.35),
        cones=uniform(0.03, 0.25) if sample_flag(0.3) else 0,
        shadow=uniform(0, 0.25) if indoors else uniform(0.15, 0.6),
        sun_deg=uniform(22, 70),
        noise=uniform(0.6, 2.2),
        camera=PinholeCameraModel()
        if sample_flag(0.3)
        else PinholeCameraModel(
            uniform(0.185, 0.235), uniform(11, 20), uniform(-3, 3), 60 if sample_flag(0.7) else uniform(56, 72)
        ),
        seed=int(rng.integers(2**31)),
    )
