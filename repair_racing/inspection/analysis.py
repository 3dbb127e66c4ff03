"""One pass over a recording: a CSV row for each frame, and a summary whose size does not grow with the recording."""

import csv
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from repair_racing.core.file_io import write_atomically
from repair_racing.inspection.frame_detection import InspectedFrame, detect_frames
from repair_racing.inspection.segments import CorruptedSegment, FrameTime, SegmentTracker
from repair_racing.perception import DetectionStage
from repair_racing.perception.detector import CORRUPTION_TYPES
from repair_racing.sources import Recording

CSV_COLUMNS = (
    *("position", "name", "time_s", "corrupted", "kind", "score", "blindness", "blind", "repeats"),
    *CORRUPTION_TYPES,
    "reference_distance",
)
FORMULA_PREFIXES = tuple("=+-@\t\r\n")  # a spreadsheet evaluates a cell that starts with one of these
TIMELINE_ROWS = ("corrupted", "blind", *CORRUPTION_TYPES)
TIMELINE_BINS = 500
TIMELINE_TICKS = 5
GALLERY_BINS = 48  # each contributes its worst frame only, so that one segment cannot fill the gallery
UNFAMILIAR_BINS, UNFAMILIAR_MIN_FRAMES = 5, 20
UNFAMILIAR_FRACTION, UNFAMILIAR_BIN_FRACTION = 0.5, 0.1  # flagged, of the frames that are not blind


def get_severity_key(frame: InspectedFrame) -> tuple[bool, float, float]:
    return frame.detection.corrupted, frame.detection.blindness, frame.detection.score


class Inspection:
    def __init__(self, recording: Recording, reference_source: str | None) -> None:
        self.recording = recording
        self.reference_source = reference_source
        self.frame_count = self.blind_count = self.repeated_count = 0
        self.type_counts: Counter[str] = Counter()
        # The maximum of each bin, so that a single corrupted frame still shows.
        self.timeline = np.zeros((min(len(recording), TIMELINE_BINS), len(TIMELINE_ROWS)))
        self.ticks: dict[int, FrameTime] = {}
        self.segments: list[CorruptedSegment] = []
        self.segment_count = 0
        self.worst_frames: dict[tuple[int, bool], InspectedFrame] = {}
        self._gate_counts = np.zeros((UNFAMILIAR_BINS, 2), int)  # clean and flagged frames that are not blind
        self._length = len(recording)

    @property
    def is_unfamiliar(self) -> bool:
        """Whether most frames are flagged, from start to end, so that the camera or the venue may be the cause."""
        flagged, totals = self._gate_counts[:, 1], self._gate_counts.sum(axis=1)
        return bool(
            totals.sum() >= UNFAMILIAR_MIN_FRAMES
            and flagged.sum() >= UNFAMILIAR_FRACTION * totals.sum()
            and (flagged >= UNFAMILIAR_BIN_FRACTION * totals).all()
        )

    def run(self, stage: DetectionStage, csv_path: Path) -> None:
        tracker = SegmentTracker()
        with (
            write_atomically(csv_path) as temporary_path,
            temporary_path.open("w", encoding="utf-8", errors="replace", newline="") as file,
            tqdm(total=self._length, unit="frame", leave=False, disable=None) as progress,
        ):
            writer = csv.writer(file)
            writer.writerow(CSV_COLUMNS)
            for frame in detect_frames(self.recording, stage):
                writer.writerow(_format_row(frame))
                self._count_frame(frame, tracker)
                progress.update(frame.record.position + 1 - progress.n)
        self.segments, self.segment_count = tracker.finish(), tracker.segment_count

    def get_summary(self) -> dict[str, Any]:
        return {
            "frames": self.frame_count,
            "skipped": self.recording.skipped.total(),
            "corrupted": self.type_counts.total(),
            "blind": self.blind_count,
            "repeated": self.repeated_count,
            "corrupted_by_kind": dict(self.type_counts.most_common()),
            "skipped_by_cause": dict(self.recording.skipped.most_common()),
            "reference": self.reference_source,
            "unfamiliar": self.is_unfamiliar,
        }

    def _count_frame(self, frame: InspectedFrame, tracker: SegmentTracker) -> None:
        detection, position = frame.detection, frame.record.position
        self.frame_count += 1
        self.blind_count += detection.blind
        self.repeated_count += detection.repeats > 0
        if frame.corruption_type:
            self.type_counts[frame.corruption_type] += 1
        if not detection.blind:
            self._gate_counts[position * UNFAMILIAR_BINS // self._length, int(detection.corrupted)] += 1

        frame_time = FrameTime(position, frame.time_s)
        tracker.add_frame(frame_time, frame.corruption_type, detection.blind)
        self.ticks.setdefault(position * TIMELINE_TICKS // self._length, frame_time)
        maxima = self.timeline[position * len(self.timeline) // self._length]
        values = [detection.corrupted, detection.blind, *map(detection.probabilities.get, CORRUPTION_TYPES)]
        np.fmax(maxima, np.array(values, float), out=maxima)

        key = (position * GALLERY_BINS // self._length, detection.blind)
        if key not in self.worst_frames or get_severity_key(frame) > get_severity_key(self.worst_frames[key]):
            self.worst_frames[key] = frame


def _format_row(frame: InspectedFrame) -> list[object]:
    record, detection = frame.record, frame.detection
    name = f"'{record.name}" if record.name.startswith(FORMULA_PREFIXES) else record.name
    return [
        *(record.position, name, f"{frame.time_s:.3f}", int(detection.corrupted), frame.corruption_type),
        *(f"{detection.score:.4f}", f"{detection.blindness:.4f}", int(detection.blind), detection.repeats),
        *(f"{detection.probabilities[corruption_type]:.4f}" for corruption_type in CORRUPTION_TYPES),
        "" if detection.reference_distance is None else f"{detection.reference_distance:.3f}",
    ]
