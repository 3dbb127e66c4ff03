"""Runs the detection stage over a recording, with its network on several cores, in bounded memory."""

import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import NamedTuple

from repair_racing.perception import BlindnessMaps, DetectionResult, DetectionStage
from repair_racing.perception.annotation import get_main_corruption_type
from repair_racing.perception.detector import DetectorOutput
from repair_racing.sources import Record

BATCH_SIZE = 32
MAX_THREADS = 3  # more would wait for the thread that decodes the images


class InspectedFrame(NamedTuple):
    record: Record
    time_s: float  # since the first frame
    detection: DetectionResult
    corruption_type: str  # empty for a clean frame
    maps: BlindnessMaps


def detect_frames(records: Iterable[Record], stage: DetectionStage) -> Iterator[InspectedFrame]:
    """Yield the results of `stage.step` on each record, in order."""
    start_s = None
    for record, output in _run_detector(iter(records), stage):
        start_s = record.time_s if start_s is None else start_s
        detection, maps = stage.step(record.frame, output)
        yield InspectedFrame(record, record.time_s - start_s, detection, get_main_corruption_type(detection), maps)


def _run_detector(records: Iterator[Record], stage: DetectionStage) -> Iterator[tuple[Record, DetectorOutput]]:
    """ONNX Runtime releases the GIL, so threads run it in parallel with the decoding of the next batch."""

    def run_batch(batch: Sequence[Record]) -> list[tuple[Record, DetectorOutput]]:
        return [(record, stage.run_detector(record.frame)) for record in batch]

    thread_count = min(os.cpu_count() or 1, MAX_THREADS)
    pending: deque[Future[list[tuple[Record, DetectorOutput]]]] = deque()
    with ThreadPoolExecutor(thread_count) as executor:
        while batch := list(islice(records, BATCH_SIZE)):
            pending.append(executor.submit(run_batch, batch))
            if len(pending) > 2 * thread_count:
                yield from pending.popleft().result()
        for future in pending:
            yield from future.result()
