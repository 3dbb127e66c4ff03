"""Matplotlib figures for the HTML reports. They need no display."""

import io
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure

from repair_racing.reporting.html_report import encode_data_uri


def create_axes_grid(
    count: int, columns: int = 4, size_in: tuple[float, float] = (2.8, 2.3)
) -> tuple[Figure, list[Any]]:
    """Return a figure and its `count` axes, each of `size_in` inches."""
    columns = min(columns, count)
    rows = -(-count // columns)
    figure = Figure(figsize=(size_in[0] * columns, size_in[1] * rows + 0.5), layout="constrained")
    axes_list = [figure.add_subplot(rows, columns, index + 1) for index in range(count)]
    for axes in axes_list:
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=8)
    return figure, axes_list


def encode_figure(figure: Figure) -> str:
    """Return the figure as an SVG data URI, with one legend for all its labeled lines."""
    handles = {
        label: handle for axes in figure.axes for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    buffer = io.BytesIO()
    with rc_context({"text.parse_math": False}):  # labels contain users' file names
        if handles:
            figure.legend(handles.values(), handles, loc="outside lower center", ncols=4, frameon=False, fontsize=9)
        figure.savefig(buffer, format="svg", metadata={"Date": None})
    return encode_data_uri("image/svg+xml", buffer.getvalue())
