"""A benchmark's result as Markdown tables, which read well in a terminal too."""

from collections.abc import Mapping, Sequence
from typing import Any

from tabulate import tabulate

from repair_racing.benchmark.suite import PILOT, REPAIR_AND_CONTROL, RESNET
from repair_racing.reporting.html_report import format_number


def format_benchmark(result: Mapping[str, Any]) -> str:
    parts = [result["machine"]]
    times_ms = result.get("ms", {})
    if "providers" in result:
        parts += _format_providers(result["providers"])
    if times_ms:
        parts += _format_models(times_ms)
    if "graph" in result:
        parts.append(_format_graph(result["graph"], times_ms.get(PILOT)))
    if relay := result.get("repair_graph"):
        p50, p99 = (_format_latency(relay["latency_ms"][key], times_ms.get(PILOT)) for key in ("p50", "p99"))
        parts.append(
            f"repair.launch.py, repairing 640 × 480: {relay['rate_hz']:.1f} Hz with {relay['dropped']:.1%} dropped; "
            f"p50 {p50}, p99 {p99}."
        )
    return "\n\n".join([*parts, *(f"Not measured: {item}." for item in result["not_measured"])])


def _format_providers(models: Mapping[str, Any]) -> list[str]:
    labels = list(dict.fromkeys(label for result in models.values() for label in result["ms"]))
    rows = [
        [name, *(format_number(result["ms"].get(label)) for label in labels), result["default"]]
        for name, result in models.items()
    ]
    notes = [
        f"- {name} is not run on {label}: {reason}"
        for name, result in models.items()
        for label, reason in result["refused"].items()
    ]
    notes += [
        f"- {label} runs {coverage['fraction']:.0%} of {name}; other providers run "
        + (", ".join(f"{count} {operator}" for operator, count in coverage["fallback_operators"].items()) or "nothing")
        for name, result in models.items()
        for label, coverage in result["coverage"].items()
        if not label.startswith("cpu")
    ]
    table = _format_table(["Model", *(f"{label}, ms" for label in labels), "Default"], rows)
    return [table, "\n".join(notes)] if notes else [table]


def _format_models(times_ms: Mapping[str, float]) -> list[str]:
    pilot_ms, resnet_ms = times_ms.get(PILOT), times_ms.get(RESNET)
    rows = [
        [
            name,
            format_number(ms),
            format_number(pilot_ms and ms / pilot_ms, 2),
            format_number(resnet_ms and resnet_ms / ms, 0),
        ]
        for name, ms in times_ms.items()
    ]
    parts = [_format_table(["One CPU thread", "ms", "× the pilot", "ResNet ÷ this"], rows)]
    if pilot_ms and resnet_ms and REPAIR_AND_CONTROL in times_ms:
        ratio = (resnet_ms + pilot_ms) / times_ms[REPAIR_AND_CONTROL]
        parts.append(f"Repair and control are {ratio:.0f}× faster than the paper's ResNet and linear pilot.")
    return parts


def _format_latency(ms: float, pilot_ms: float | None) -> str:
    return f"{ms:.1f} ms" + (f" ({ms / pilot_ms:.1f}× the pilot)" if pilot_ms else "")


def _format_graph(layouts: Mapping[str, Any], pilot_ms: float | None) -> str:
    cells = {
        "Camera stamp to command at 20 Hz, p50": lambda run: _format_latency(run["latency_ms"]["p50"], pilot_ms),
        "The same, p99": lambda run: _format_latency(run["latency_ms"]["p99"], pilot_ms),
        "CPU at 20 Hz, simulator included": lambda run: f"{run['cpu_share']:.0%} of a core",
        "Memory, shared pages counted once": lambda run: f"{run['memory_mb']:.0f} MB",
        "Memory, resident sizes summed": lambda run: f"{run['resident_mb']:.0f} MB",
        "First command": lambda run: f"{run['first_command_s']:.1f} s",
        "Highest rate with under 1% dropped": lambda run: f"{format_number(run['highest_rate_hz'], 0)} Hz",
    }
    rows = [[name, *map(cell, layouts.values())] for name, cell in cells.items()]
    return _format_table(["Graph, repairing every frame", *layouts], rows)


def _format_table(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return tabulate(rows, columns, "pipe", colalign=["left"] + ["right"] * (len(columns) - 1), disable_numparse=True)
