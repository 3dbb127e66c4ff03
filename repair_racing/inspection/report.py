"""Formats an inspection as text and as an HTML report."""

from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from repair_racing.inspection.analysis import TIMELINE_ROWS, TIMELINE_TICKS, Inspection, get_severity_key
from repair_racing.inspection.frame_detection import InspectedFrame
from repair_racing.inspection.segments import select_top
from repair_racing.perception.annotation import (
    MIN_TYPE_PROBABILITY,
    OVERLAY_COLOR,
    OVERLAY_OPACITY,
    UNNAMED_TYPE,
    draw_blindness_overlay,
)
from repair_racing.reporting.html_report import Section, Table, write_page

GALLERY_SIZE = 12
TIMELINE_LEVELS = 10
TERMS = {
    "blind": "no usable view of the scene, which stops a car.",
    "unknown": "the detector recognizes a corruption that is none of its named types.",
    UNNAMED_TYPE: f"the frame is flagged, but no type reaches a probability of {MIN_TYPE_PROBABILITY:.0%}.",
}


def format_inspection(inspection: Inspection) -> str:
    table = _create_type_table(inspection)
    parts = [_format_headline(inspection), _format_notice(inspection), table, "\n".join(_explain_terms(inspection))]
    return "\n\n".join(str(part) for part in parts if part)


def write_report(inspection: Inspection, path: Path) -> None:
    sections = []
    if inspection.type_counts:
        shown_count = len(inspection.segments)
        note = "A segment ends at a clean frame, and where the type changes or blindness starts or ends."
        if shown_count < inspection.segment_count:
            note += f" These are the {shown_count} longest of {inspection.segment_count:,}, with one of each type."
        sections = [
            Section("Corrupted segments", note, _create_segment_table(inspection)),
            Section("Corrupted frames by type", table=_create_type_table(inspection)),
        ]
    write_page(
        path,
        f"Inspection of {inspection.recording.path.resolve().name}",
        "inspection.html",
        summary=_format_headline(inspection),
        notice=_format_notice(inspection),
        reference=inspection.reference_source,
        terms=TERMS,
        sections=sections,
        timeline={row: _find_runs(values) for row, values in zip(TIMELINE_ROWS, inspection.timeline.T, strict=True)},
        bin_count=len(inspection.timeline),
        ticks=[
            (f"{tick.position:,}", format_time(tick.time_s)) if (tick := inspection.ticks.get(index)) else ("", "")
            for index in range(TIMELINE_TICKS)
        ],
        has_corruption=bool(inspection.type_counts),
        gallery=[_describe_frame(frame) for frame in _select_gallery(inspection)],
        overlay_color="rgba({}, {}, {}, {})".format(*OVERLAY_COLOR, OVERLAY_OPACITY),
    )


def format_time(time_s: float) -> str:
    """Format as [h:]m:ss.s. The time is negative where the recording's clock was set back."""
    minutes, tenths = divmod(round(10 * abs(time_s)), 600)
    hours_and_minutes = f"{minutes // 60}:{minutes % 60:02}" if minutes >= 60 else minutes
    return f"{'-' * (time_s < 0)}{hours_and_minutes}:{tenths / 10:04.1f}"


def _format_headline(inspection: Inspection) -> str:
    frame_count, corrupted_count = inspection.frame_count, inspection.type_counts.total()
    text = (
        f"{frame_count:,} frame{'s' * (frame_count != 1)}: {corrupted_count:,} corrupted "
        f"({corrupted_count / frame_count:.1%}), {inspection.blind_count:,} blind, "
        f"{inspection.repeated_count:,} identical to the previous frame."
    )
    skipped_count = inspection.recording.skipped.total()
    return f"{text} Skipped {skipped_count:,}: {inspection.recording.describe_skipped()}." if skipped_count else text


def _format_notice(inspection: Inspection) -> str:
    if not inspection.is_unfamiliar:
        return ""
    if inspection.reference_source:
        return (
            "Most of this recording is unlike the reference. Either the camera or the light changed, or it shows "
            "another course. If the controller was trained on such frames too, include them in --reference."
        )
    return (
        "Most of this recording is flagged, from start to end. It may merely look unfamiliar: one frame cannot tell "
        "a dim or soft camera from a faulty one. A reference settles it: run again with --reference and a recording "
        "that the controller was trained on."
    )


def _explain_terms(inspection: Inspection) -> list[str]:
    counts = {**inspection.type_counts, "blind": inspection.blind_count}
    return [f"{term}: {meaning}" for term, meaning in TERMS.items() if counts.get(term)]


def _create_type_table(inspection: Inspection) -> Table | None:
    counts = [*inspection.type_counts.most_common(), ("of these, blind", inspection.blind_count)]
    rows = [[label, f"{count:,}", f"{count / inspection.frame_count:.1%}"] for label, count in counts]
    return Table(["main type", "frames", "fraction"], rows) if inspection.type_counts else None


def _create_segment_table(inspection: Inspection) -> Table:
    rows = [
        [
            _format_type(segment.corruption_type, segment.blind),
            f"{segment.frame_count:,}",
            _format_range(f"{segment.first.position:,}", f"{segment.last.position:,}"),
            _format_range(format_time(segment.first.time_s), format_time(segment.last.time_s)),
        ]
        for segment in inspection.segments
    ]
    return Table(["main type", "length", "frames", "time"], rows)


def _format_range(first: str, last: str) -> str:
    return first if first == last else f"{first}–{last}"


def _format_type(corruption_type: str, blind: bool) -> str:
    return f"blind ({corruption_type})" if blind else corruption_type or "clean"


def _select_gallery(inspection: Inspection) -> list[InspectedFrame]:
    """The worst frames in recording order, with each of their types represented."""
    ranked = sorted(inspection.worst_frames.values(), key=get_severity_key, reverse=True)
    corrupted = [frame for frame in ranked if frame.corruption_type]
    selected = select_top(corrupted or ranked, lambda frame: frame.corruption_type, GALLERY_SIZE)
    return sorted(selected, key=lambda frame: frame.record.position)


def _describe_frame(frame: InspectedFrame) -> dict[str, Any]:
    record, detection = frame.record, frame.detection
    distance = detection.reference_distance
    measure = f"score {detection.score:.2f}" if distance is None else f"distance {distance:.1f}"
    return {
        "name": record.name,
        "image": record.frame,
        "overlay": draw_blindness_overlay(record.frame, frame.maps.compute_fused_map()),
        "location": f"frame {record.position:,} at {format_time(frame.time_s)}",
        "finding": f"{_format_type(frame.corruption_type, detection.blind)}, {measure}",
    }


def _find_runs(values: np.ndarray) -> list[tuple[int, int, float]]:
    """Return the start, length and value of each nonzero run, after quantizing to `TIMELINE_LEVELS`."""
    runs, start = [], 0
    for level, run in groupby(np.round(values * TIMELINE_LEVELS).tolist()):
        length = len(list(run))
        if level:
            runs.append((start, length, level / TIMELINE_LEVELS))
        start += length
    return runs
