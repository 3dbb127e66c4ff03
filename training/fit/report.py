"""The report of `fit`: its figures, as JSON values, text and a page."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from repair_racing.datasets.steering_metrics import Steering, compute_correlation
from repair_racing.reporting.figures import create_axes_grid, encode_figure
from repair_racing.reporting.html_report import Section, Table, format_number, write_page
from repair_racing.training.fit.measurement import CLEAN, CORRUPTED, VENUE, Measurements, MeasurementSet

Setups = Mapping[str, Measurements]  # `unrepaired`, `before` and `after`
DEVIATION_NOTE = (
    "The mean distance of the pilot's steering (-1 to 1) from its steering on the clean frame, on {count} frames that "
    "neither trained nor selected a model. Before: the models that fit started from. After: the output directory."
)


def summarize_measurements(test_set: MeasurementSet, setups: Setups) -> dict[str, Any]:
    rows = {
        name: {setup: measurements[name].deviation for setup, measurements in setups.items()}
        | {f"flagged_{setup}": setups[setup][name].flagged for setup in ("before", "after")}
        for name in test_set.frames
    }
    return {
        "driver_correlation": compute_correlation(test_set.targets[CLEAN], test_set.labels[CLEAN]),
        "held_back_frames": len(test_set.originals),
        "false_alarm_rate": rows[CLEAN]["flagged_after"],
        "conditions": rows,
        "corrupted": {key: float(np.mean([rows[name][key] for name in CORRUPTED])) for key in rows[CLEAN]},
    }


def compute_target_correlations(setups: Setups, steering: Steering) -> dict[str, float | None]:
    return {setup: compute_correlation(results[VENUE].steering, steering) for setup, results in setups.items()}


def format_report(report: Mapping[str, Any]) -> str:
    parts = [DEVIATION_NOTE.format(count=report["held_back_frames"]), str(_build_table(report))]
    parts.append(_describe_figures(report))
    parts.append("\n".join(f"{row['model']}.onnx: {row['outcome']}" for row in report["models"]))
    parts.append(f"Done in {report['seconds']:.0f} s. The report is {Path(report['out'], 'report.html')}")
    parts += [f"{heading}\n{result['reason']}" for heading, result in _list_conclusions(report).items()]
    parts.append(f"Next: {report['next_step']}")
    return "\n\n".join(filter(None, parts))


def write_report_page(
    path: Path, report: Mapping[str, Any], test_set: MeasurementSet, setups: Setups, driver: Mapping[str, Steering]
) -> None:
    """`driver` is the driver's steering for each condition; NaN where it is unknown."""
    unrepaired, repaired = setups["unrepaired"], setups["after"]
    original = test_set.originals[len(test_set.originals) // 2]
    strips = [
        [
            *([("clean", original)] if name in CORRUPTED else []),
            (name, unrepaired[name].example),
            ("repaired", repaired[name].example),
        ]
        for name in sorted(test_set.frames, key=lambda name: name != VENUE)
        if name != CLEAN
    ]
    deviation_note = DEVIATION_NOTE.format(count=report["held_back_frames"])
    sections = [
        *(Section(heading, row["reason"]) for heading, row in _list_conclusions(report).items()),
        Section("Next step", report["next_step"]),
        Section("Steering deviation", f"{deviation_note} {_describe_figures(report)}", _build_table(report)),
        Section("Frames before and after repair", strips=strips),
        Section(
            "Steering over time",
            "The sampled frames in time order. Right is positive.",
            plots=[_plot_steering(setups, driver)],
        ),
    ]
    write_page(path, "Fit report", summary=f"Reference: {report['reference'] or 'none'}", sections=sections)


def _list_conclusions(report: Mapping[str, Any]) -> dict[str, Mapping[str, str]]:
    domains = {"home": "At home", "venue": "At the venue"}
    return {f"{label}: {report[key]['conclusion']}": report[key] for key, label in domains.items() if key in report}


def _build_table(report: Mapping[str, Any]) -> Table:
    rows = [
        [
            name,
            *(format_number(row[setup]) for setup in ("unrepaired", "before", "after")),
            format_number(row["after"] / row["unrepaired"] if row["unrepaired"] else None, 2),
            f"{row['flagged_after']:.1%}",
        ]
        for name, row in {**report["conditions"], "all corrupted": report["corrupted"]}.items()
    ]
    return Table(["", "unrepaired", "before", "after", "after / unrepaired", "flagged"], rows)


def _describe_figures(report: Mapping[str, Any]) -> str:
    sentences = []
    if report["driver_correlation"] is not None:
        sentences.append(
            f"On clean frames the steering correlates {report['driver_correlation']:.2f} with the driver's."
        )
    if "venue" in report:
        source = "its image motion shows" if report["venue_follows_motion"] else "the pilot gives in home's colors"
        sentences.append(f"At the venue, deviation is from the steering that {source}.")
    return " ".join(sentences)


def _plot_steering(setups: Setups, driver: Mapping[str, Steering]) -> str:
    names = sorted(driver, key=lambda name: name != VENUE)
    figure, axes = create_axes_grid(len(names), columns=2, size_in=(5.5, 1.8))
    for panel, name in zip(axes, names, strict=True):
        if np.isfinite(driver[name]).any():
            panel.plot(driver[name], color="0.7", linewidth=2, label="driver")
        panel.plot(setups["unrepaired"][name].steering, color="tab:red", linewidth=1, label="pilot without repair")
        panel.plot(setups["after"][name].steering, color="tab:blue", linewidth=1, label="pilot with repair")
        panel.set(title=name, ylim=(-1.05, 1.05))
    return encode_figure(figure)
