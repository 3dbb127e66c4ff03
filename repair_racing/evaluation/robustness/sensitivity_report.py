"""The table and plot of the sensitivity analysis."""

import numpy as np

from repair_racing.corruptions.basis_perturbations import LEVELS
from repair_racing.evaluation.records import Row
from repair_racing.reporting.figures import create_axes_grid, encode_figure
from repair_racing.reporting.html_report import Section, Table, format_number

DIRECTION_COLORS = {"": "C2", "darker": "C0", "lighter": "C1"}


def create_sections(result: Row) -> list[Section]:
    rows = [
        [
            f"{curve['factor']} {curve['direction']}",
            " ".join(f"{level:g}" for level in curve["levels"]),
            format_number(curve["distances"][-1], 2),
            format_number(curve["ma"][-1], 1),
            format_number(curve["sensitivity"], 2),
        ]
        for curve in result["curves"]
    ]
    columns = ["factor", "levels", "last distance", "last accuracy", "points per unit of distance"]
    return [
        Section(
            f"Levels, by {result['distance']}", "For `train minmax --levels result.json`.", Table(columns, rows, 2)
        ),
        Section(
            "Accuracy against distance",
            "Dots are the chosen levels; the dashed line is the best constant steering.",
            plots=[_plot_curves(result)],
        ),
    ]


def _plot_curves(result: Row) -> str:
    figure, axes_list = create_axes_grid(len(LEVELS), columns=3, size_in=(3.7, 2.6))
    for curve in result["curves"]:
        axes, color = axes_list[list(LEVELS).index(curve["factor"])], DIRECTION_COLORS[curve["direction"]]
        axes.plot(curve["distances"], curve["ma"], color=color, label=curve["direction"])
        markers = [
            np.interp(np.abs(curve["levels"]), np.abs(curve["amounts"]), curve[key]) for key in ("distances", "ma")
        ]
        axes.plot(*markers, "o", color=color)
        axes.axhline(result["constant_ma"], color="gray", linestyle="--", linewidth=1)
        axes.set(title=curve["factor"], ylim=(0, 100))
    figure.supylabel("mean accuracy, %", fontsize=10)
    axes_list[-2].set_xlabel(result["distance"], parse_math=False)
    return encode_figure(figure)
