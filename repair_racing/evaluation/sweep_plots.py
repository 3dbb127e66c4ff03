"""The plot that the open-loop and the closed-loop reports share."""

from collections.abc import Sequence

from repair_racing.evaluation.records import Row, group_rows
from repair_racing.reporting.figures import create_axes_grid, encode_figure
from repair_racing.reporting.html_report import shorten_names

System = tuple[str, ...]  # controller, repair


def label_systems(rows: Sequence[Row]) -> dict[System, str]:
    names = shorten_names(row[key] for row in rows for key in ("controller", "repair"))
    return {
        (controller, repair): names[controller] + ("" if repair == "none" else f" + {names[repair]}")
        for controller, repair in group_rows(rows, "controller", "repair")
    }


def plot_against_severity(rows: Sequence[Row], key: str, axis_label: str) -> list[str]:
    """Draw one subplot per corruption, with one line per system that starts at its value on clean frames."""
    corruptions = list(dict.fromkeys(row["corruption"] for row in rows if row["corruption"] != "none"))
    if not corruptions:
        return []
    figure, axes_list = create_axes_grid(len(corruptions))
    labels, max_value = label_systems(rows), max(row[key] or 0 for row in rows) or 1.0
    for axes, corruption in zip(axes_list, corruptions, strict=True):
        selected = (row for row in rows if row["corruption"] in ("none", corruption))
        for system, group in group_rows(selected, "controller", "repair").items():
            severities, values = ([row[name] for row in group] for name in ("severity", key))
            axes.plot(severities, values, "o-", label=labels[system], markersize=4, clip_on=False)
        axes.set_title(corruption, parse_math=False)
        axes.set(ylim=(0, 1.05 * max_value), xticks=severities)
    figure.supylabel(axis_label, fontsize=10)
    return [encode_figure(figure)]
