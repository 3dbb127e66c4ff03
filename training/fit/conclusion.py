"""Whether repair helps this pilot, at home and at a venue, with the reason and the next step."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

MIN_CORRELATION = 0.3  # below it, a pilot does not follow the driver
NEGLIGIBLE_DEVIATION = 0.03  # in steering from -1 to 1
MAX_RATIO = 0.8  # of the deviation with repair to that without
MIN_CORRELATION_GAIN = 0.1
RETAINED_CORRELATION = 0.8  # the fraction of its source-domain correlation that suffices in the target domain
MIN_FLAGGED = 0.5  # the fraction of venue frames below which the gate is the limit

RETRAIN_PILOT = "Do not drive there with this pilot. Record laps at the venue, and train the pilot on them too."
TRAIN_LONGER = "Run fit again with --minutes 10 or more, --overwrite and the same recordings."


class Conclusion(NamedTuple):
    conclusion: Literal["helps", "not_needed", "does_not_help"]
    reason: str
    next_step: str


class FitContext(NamedTuple):
    drive_arguments: str  # the launch arguments that use the output directory; empty without a pilot in it
    trained: bool
    training_correlation: float | None  # of the pilot with the driver, on the training frames


def _reject_pilot(report: Mapping[str, Any], context: FitContext) -> Conclusion | None:
    if not context.drive_arguments:
        return Conclusion(
            "does_not_help",
            "There is no pilot to protect: none was given, and no controller learned to follow your driving.",
            "Do not drive with this directory. Run fit again with --pilot, or with more --minutes.",
        )
    # The test frames are few, so a low correlation there counts only if the training frames confirm it.
    correlations = [
        value for value in (report["driver_correlation"], context.training_correlation) if value is not None
    ]
    if correlations and max(correlations) < MIN_CORRELATION:
        return Conclusion(
            "does_not_help",
            f"Even on clean frames the pilot does not follow the driver (correlation {max(correlations):.2f}), "
            "and repair can only restore its behavior on clean frames.",
            "Do not drive with this pilot. Check that it was trained on these tubs and that --myconfig is its car's, "
            "or train it again.",
        )
    return None


def conclude_source_domain(report: Mapping[str, Any], context: FitContext) -> Conclusion:
    if rejection := _reject_pilot(report, context):
        return rejection
    unrepaired, repaired = report["corrupted"]["unrepaired"], report["corrupted"]["after"]
    if unrepaired < NEGLIGIBLE_DEVIATION:
        return Conclusion(
            "not_needed",
            f"Corruption moves the pilot's steering by only {unrepaired:.3f} without repair.",
            f"Keep the pilot as it is. To stop when the camera fails, drive with {context.drive_arguments}",
        )
    clean_deviation = report["conditions"]["clean"]["after"]
    if clean_deviation > NEGLIGIBLE_DEVIATION:
        return Conclusion(
            "does_not_help",
            f"The gate flags {report['false_alarm_rate']:.0%} of clean frames, and repair moves the steering on clean "
            f"frames by {clean_deviation:.3f}: the end of the recording is unlike its start.",
            "Record more laps in each lighting condition that the pilot was trained in, and run fit on all of them.",
        )
    figures = f"from {unrepaired:.3f} to {repaired:.3f} ({repaired / unrepaired:.2f} times)"
    if repaired <= MAX_RATIO * unrepaired:
        tuning = "" if context.trained else "Training usually improves on this: run fit with --minutes 10 --overwrite. "
        return Conclusion(
            "helps",
            f"Repair lowers the steering deviation under corruption {figures}.",
            f"{tuning}Drive with {context.drive_arguments}",
        )
    return Conclusion(
        "does_not_help",
        f"Repair changes the steering deviation under corruption only {figures}.",
        "Train a controller that tolerates corruption: run fit without --pilot." if context.trained else TRAIN_LONGER,
    )


def conclude_target_domain(
    report: Mapping[str, Any], context: FitContext, correlations: Mapping[str, Any]
) -> Conclusion:
    """`correlations` are with the driver's steering at the venue, recorded or estimated from image motion."""
    if rejection := _reject_pilot(report, context):
        return rejection
    row = report["conditions"]["venue"]
    if correlations["unrepaired"] is None or correlations["after"] is None:
        is_sufficient = row["unrepaired"] < NEGLIGIBLE_DEVIATION
        improves = not is_sufficient and row["after"] <= MAX_RATIO * row["unrepaired"]
        figures = (
            f"The venue's colors move the steering by {row['unrepaired']:.3f} without repair "
            f"and {row['after']:.3f} with it. The recording shows no steering, so the course itself is not tested."
        )
    else:
        unrepaired, repaired = correlations["unrepaired"], correlations["after"]
        is_sufficient = unrepaired >= max(MIN_CORRELATION, RETAINED_CORRELATION * (report["driver_correlation"] or 1.0))
        improves = repaired >= max(MIN_CORRELATION, unrepaired + MIN_CORRELATION_GAIN)
        figures = (
            f"At the venue the pilot's correlation with the driver is {unrepaired:.2f} without repair "
            f"and {repaired:.2f} with it."
        )
    if improves:
        return Conclusion("helps", figures, f"Try the first laps slowly. Drive with {context.drive_arguments}")
    if is_sufficient:
        return Conclusion("not_needed", figures, "The pilot can drive there as it is. Try the first laps slowly.")
    if row["flagged_after"] < MIN_FLAGGED:
        cause = f"The gate opens on only {row['flagged_after']:.0%} of its frames, since they look like the reference."
        return Conclusion("does_not_help", f"{figures} {cause}", RETRAIN_PILOT)
    next_step = RETRAIN_PILOT if context.trained else f"Do not drive there yet. {TRAIN_LONGER}"
    return Conclusion("does_not_help", figures, next_step)
