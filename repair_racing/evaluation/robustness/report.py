"""The tables, plots and saliency images of the robustness benchmark."""

import numpy as np
from numpy.typing import NDArray

from repair_racing.control import Controller
from repair_racing.evaluation.records import Row, group_rows
from repair_racing.evaluation.robustness.config import RobustnessConfig
from repair_racing.evaluation.robustness.embedding import embed_frames
from repair_racing.evaluation.robustness.saliency import draw_saliency
from repair_racing.evaluation.robustness.scoring import SCENARIOS, SETS
from repair_racing.inference import Runtime
from repair_racing.reporting.figures import create_axes_grid, encode_figure
from repair_racing.reporting.html_report import Section, Table, format_number, shorten_names

MAX_VISUALIZED_CONTROLLERS = 5  # as many as fit in one row
MAX_EMBEDDED_FRAMES = 50  # per scenario


def create_tables(result: Row) -> list[Section]:
    controllers, constant, perturbed_scenarios = result["controllers"], result["constant"], SCENARIOS[1:]
    labels = shorten_names(row["controller"] for row in controllers)
    accuracy_rows = [
        [labels[row["controller"]]]
        + [format_number(row[scenario]["ma"], 1) for scenario in SCENARIOS]
        + [format_number(row[key], 2) for key in ("decoupling_ratio", "generalisation_ratio")]
        + [format_number(row["unseen"]["drift"]), format_number(row["unseen"]["drift_ratio"], 2)]
        for row in controllers
    ]
    accuracy_rows.append(
        [f"constant {constant['steering']:g}", *[format_number(constant["ma"], 1)] * len(SCENARIOS), *"----"]
    )
    gain_rows = [
        [labels[row["controller"]], format_number(row["clean"]["amai"], 1)]
        + [format_number(row[scenario][key], 1) for scenario in perturbed_scenarios for key in ("mmai", "amai", "mce")]
        for row in controllers
    ]
    gain_columns = [f"{scenario} {key}" for scenario in perturbed_scenarios for key in ("MMAI", "AMAI", "mCE")]
    thresholds = ", ".join(f"{threshold:.3f}" for threshold in result["thresholds"])
    return [
        Section(
            "Mean accuracy",
            f"A steering of 1 counts as {result['full_lock_deg']:g}°, so the thresholds are {thresholds}. The constant "
            "is the best steering that ignores the image. Drift is the mean absolute difference from a controller's "
            "own output on the clean frame.",
            Table(
                ["controller", *SCENARIOS, "decoupling", "generalization", "unseen drift", "× baseline"], accuracy_rows
            ),
        ),
        Section(
            f"Against {labels[controllers[0]['controller']]}",
            "MMAI and AMAI are the largest and the mean gain, in percentage points of accuracy. mCE is the error as a "
            "percentage of the baseline's, averaged over the perturbation types.",
            Table(["controller", "clean AMAI", *gain_columns], gain_rows),
        ),
    ]


def create_sections(result: Row, frames: NDArray[np.uint8], config: RobustnessConfig) -> list[Section]:
    baseline, *others = _label_final_models(result).items()
    controllers = {
        label: Controller(name, config.models, Runtime())
        for name, label in (baseline, *others[1 - MAX_VISUALIZED_CONTROLLERS :])
    }
    return [
        *create_tables(result),
        *_plot_against_training_time(result),
        Section("Accuracy against level", "The dashed line is the constant's.", plots=[_plot_against_level(result)]),
        _draw_saliency_strips(controllers, frames, config.seed),
        *_plot_embeddings(controllers, frames, config.seed),
    ]


def _label_final_models(result: Row) -> dict[str, str]:
    """Return the label of each controller, without the snapshots that precede a training run's latest."""
    rows = result["controllers"]
    labels = shorten_names(row["controller"] for row in rows)
    by_training_time = sorted(rows, key=lambda row: row["training_s"] or 0)
    latest = {row["training_run"] or row["controller"]: row for row in by_training_time}
    return {row["controller"]: labels[row["controller"]] for row in rows if row in latest.values()}


def _plot_against_level(result: Row) -> str:
    groups = group_rows((row for row in result["sets"] if row["scenario"] in ("single", "unseen")), "kind")
    figure, axes_list = create_axes_grid(len(groups))
    for axes, ((name,), rows) in zip(axes_list, groups.items(), strict=True):
        rows.sort(key=lambda row: row["level"])
        for controller, label in _label_final_models(result).items():
            axes.plot([row["level"] for row in rows], [row["ma"][controller] for row in rows], ".-", label=label)
        axes.axhline(result["constant"]["ma"], color="gray", linestyle="--", linewidth=1)
        axes.set(title=name, ylim=(0, 100))
    figure.supylabel("mean accuracy, %", fontsize=10)
    return encode_figure(figure)


def _plot_against_training_time(result: Row) -> list[Section]:
    runs = group_rows((row for row in result["controllers"] if row["training_s"] is not None), "training_run")
    if not runs:
        return []
    figure, (axes,) = create_axes_grid(1, size_in=(8, 4))
    for (name,), rows in runs.items():
        points = sorted((row["training_s"], row["overall_ma"]) for row in rows)
        axes.plot(*zip(*points, strict=True), "o-", label=name)
    axes.set(xlabel="training time, CPU seconds", ylabel="mean accuracy over the four scenarios, %")
    note = "Models that record their training time. `train METHOD --snapshots N` gives a run more points."
    return [Section("Robustness against training time", note, plots=[encode_figure(figure)])]


def _draw_saliency_strips(controllers: dict[str, Controller], frames: NDArray[np.uint8], seed: int) -> Section:
    perturbed_sets = [perturbed_set for perturbed_set in SETS if perturbed_set.scenario in ("clean", "combined")][:4]
    strips = []
    for index, perturbed_set in enumerate(perturbed_sets):
        frame = perturbed_set.apply(frames[index * len(frames) // 4], np.random.default_rng(seed))
        overlays = [(label, draw_saliency(controller, frame)) for label, controller in controllers.items()]
        strips.append([(perturbed_set.name, frame), *overlays])
    return Section("Saliency", "Blurring a bright cell changes the steering most.", strips=strips)


def _plot_embeddings(controllers: dict[str, Controller], frames: NDArray[np.uint8], seed: int) -> list[Section]:
    rng, subset = np.random.default_rng(seed), frames[:: -(-len(frames) // MAX_EMBEDDED_FRAMES)]
    scenario_sets = [[candidate for candidate in SETS if candidate.scenario == scenario] for scenario in SCENARIOS]
    perturbed = [sets[rng.integers(len(sets))].apply(frame, rng) for sets in scenario_sets for frame in subset]
    embeddings = {
        label: points
        for label, controller in controllers.items()
        if (points := embed_frames(controller, perturbed)) is not None
    }
    if not embeddings:
        return []
    figure, axes_list = create_axes_grid(len(embeddings), columns=MAX_VISUALIZED_CONTROLLERS, size_in=(2.6, 2.6))
    for axes, (label, points) in zip(axes_list, embeddings.items(), strict=True):
        for scenario, scenario_points in zip(SCENARIOS, np.split(points, len(SCENARIOS)), strict=True):
            axes.plot(*scenario_points.T, ".", label=scenario)
        axes.set_title(label, parse_math=False)
        axes.set_axis_off()
    note = "t-SNE of the last hidden layer. Where the colors overlap, the features do not depend on the scenario."
    return [Section("Features", note, plots=[encode_figure(figure)])]
