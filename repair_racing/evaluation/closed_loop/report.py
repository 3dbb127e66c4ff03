"""The tables, plots and sample frames of a closed-loop sweep."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from repair_racing.evaluation.closed_loop.episode import EpisodeResult, EpisodeSpec
from repair_racing.evaluation.closed_loop.sweep import ClosedLoopResult
from repair_racing.evaluation.records import Row
from repair_racing.evaluation.sweep_plots import System, label_systems, plot_against_severity
from repair_racing.reporting.figures import create_axes_grid, encode_figure
from repair_racing.reporting.html_report import Section, Table, format_number, shorten_names

Episodes = Mapping[EpisodeSpec, EpisodeResult]

COLUMNS = ["RMS error m", "± spread", "× no repair", "crashes", "distance m", "speed m/s", "stopped", "repaired"]


def create_tables(result: Row) -> list[Section]:
    systems = label_systems(result["rows"])
    tracks = shorten_names(row["track"] for row in result["rows"])
    overall_rows = [
        [row["corruptions"], systems[row["controller"], row["repair"]], *_format_metrics(row)]
        + [format_number(row[key], 2) for key in ("ratio_to_clean", "pipeline_ms")]
        for row in result["overall"]
    ]
    condition_rows = [
        [
            *(tracks[row["track"]], row["corruption"], systems[row["controller"], row["repair"]]),
            *(f"{row['severity']:g}", *_format_metrics(row)),
        ]
        for row in result["rows"]
    ]
    return [
        Section(
            "Over all corruptions",
            "Error is the distance from the centerline. A crash counts as half the road's width, at zero speed, for "
            "the rest of the run. Spread is the standard deviation over seeds. Steps under a safety stop have no "
            "error, so read it together with the distance.",
            Table(["corruptions", "driver", *COLUMNS, "× clean", "CPU ms"], overall_rows, 2),
        ),
        Section(
            "Each corruption", table=Table(["track", "corruption", "driver", "severity", *COLUMNS], condition_rows, 3)
        ),
    ]


def create_sections(sweep: ClosedLoopResult) -> list[Section]:
    overall_table, condition_table = create_tables(sweep.result)
    rows, systems = sweep.result["rows"], label_systems(sweep.result["rows"])
    sections, strips = [overall_table], []
    for track, track_label in shorten_names(row["track"] for row in rows).items():
        curves = plot_against_severity([row for row in rows if row["track"] == track], "rms_cte_m", "RMS error, m")
        selected = _select_episodes(sweep.episodes, track)
        sections += [
            Section(f"Error against severity: {track_label}", "Severity 0 is the clean run.", plots=curves),
            Section(
                f"Trajectories: {track_label}",
                "The lowest seed, at each corruption's highest severity. A cross is a crash.",
                plots=[_plot_trajectories(selected, systems)],
            ),
        ]
        for episodes in selected:
            by_repair = {spec.repair: (spec, episode) for spec, episode in episodes.items() if spec.repair != "none"}
            strips += [
                [(f"{spec.condition}, {track_label}", episode.frames[0]), (Path(repair).name, episode.frames[1])]
                for repair, (spec, episode) in by_repair.items()
            ]
    if strips:
        note = "The camera's frame after one second, and the controller's input."
        sections.append(Section("Before and after", note, strips=strips))
    return [*sections, condition_table]


def _format_metrics(row: Row) -> list[str]:
    return [
        format_number(row["rms_cte_m"]),
        format_number(row["spread_m"]),
        format_number(row["ratio"], 2),
        f"{row['crashes']}/{row['runs']}",
        format_number(row["distance_m"], 1),
        format_number(row["mean_speed_mps"], 2),
        f"{row['stopped_share']:.0%}",
        f"{row['repaired_share']:.0%}",
    ]


def _select_episodes(episodes: Episodes, track: str) -> list[Episodes]:
    """For each corruption, return every system's episode with the lowest seed at the highest severity."""
    seed = min(spec.seed for spec in episodes)
    specs = [spec for spec in episodes if (spec.track, spec.seed) == (track, seed)]
    strongest = {spec.condition.corruption: spec.condition for spec in specs}  # severities ascend
    return [{spec: episodes[spec] for spec in specs if spec.condition == condition} for condition in strongest.values()]


def _plot_trajectories(selected: Sequence[Episodes], systems: Mapping[System, str]) -> str:
    figure, axes_list = create_axes_grid(len(selected), columns=3, size_in=(3.7, 3.0))
    for axes, episodes in zip(axes_list, selected, strict=True):
        first_spec, first_episode = next(iter(episodes.items()))
        axes.set_title(str(first_spec.condition), parse_math=False)
        axes.set_aspect("equal")
        axes.set_axis_off()
        if len(first_episode.centerline) > 2:
            _draw_road(axes, first_episode)
        for spec, episode in episodes.items():
            x_m, y_m = episode.trace["x_m"], episode.trace["y_m"]
            (line,) = axes.plot(x_m, y_m, linewidth=1.1, label=systems[spec.controller, spec.repair])
            if episode.trace["crashed"][-1]:
                axes.plot(x_m[-1], y_m[-1], "x", color=line.get_color(), markersize=8, markeredgewidth=2)
    return encode_figure(figure)


def _draw_road(axes: Any, episode: EpisodeResult) -> None:
    center = episode.centerline[:: max(1, len(episode.centerline) // 300)] @ [1, 1j]
    tangent = np.roll(center, -1) - np.roll(center, 1)
    normal = 1j * np.exp(1j * np.angle(tangent)) * episode.width_m / 2
    left, right = (np.append(edge, edge[0]) for edge in (center + normal, center - normal))
    outline = np.concatenate([left, right[::-1]])
    axes.fill(outline.real, outline.imag, color="#dfe2e8", linewidth=0)
