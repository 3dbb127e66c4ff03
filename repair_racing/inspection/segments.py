"""Groups consecutive corrupted frames into segments of one corruption type."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

MIN_RUN_FRAMES = 5  # a type that lasts fewer frames is flicker, and starts no segment
MAX_SEGMENTS = 20

T = TypeVar("T")


class FrameTime(NamedTuple):
    position: int
    time_s: float


@dataclass
class CorruptedSegment:
    first: FrameTime
    last: FrameTime
    blind: bool
    type_counts: Counter[str]

    @property
    def frame_count(self) -> int:
        return self.type_counts.total()

    @property
    def corruption_type(self) -> str:
        return self.type_counts.most_common(1)[0][0]


class SegmentTracker:
    """A segment ends at a clean frame, where blindness starts or ends, and where another type persists."""

    def __init__(self) -> None:
        self.segment_count = 0
        self._longest: list[CorruptedSegment] = []
        self._segment: CorruptedSegment | None = None
        self._run: CorruptedSegment | None = None  # the latest frames of one type, not yet in a segment

    def add_frame(self, frame_time: FrameTime, corruption_type: str, blind: bool) -> None:
        """`corruption_type` is empty for a clean frame."""
        if self._run and (self._run.blind != blind or corruption_type not in self._run.type_counts):
            self._close_run()
        if corruption_type:
            self._run = self._run or CorruptedSegment(frame_time, frame_time, blind, Counter())
            self._run.last = frame_time
            self._run.type_counts[corruption_type] += 1
        else:
            self._close_segment()

    def finish(self) -> list[CorruptedSegment]:
        """Return up to `MAX_SEGMENTS` in recording order, among them the longest of each type."""
        self._close_run()
        self._close_segment()
        return sorted(self._longest, key=lambda segment: segment.first.position)

    def _close_run(self) -> None:
        run, segment, self._run = self._run, self._segment, None
        if run is None:
            return
        if segment and _can_merge(segment, run):
            segment.last = run.last
            segment.type_counts.update(run.type_counts)
        else:
            self._close_segment()
            self._segment = run

    def _close_segment(self) -> None:
        if self._segment is None:
            return
        self.segment_count += 1
        by_length = sorted([*self._longest, self._segment], key=lambda segment: -segment.frame_count)
        self._longest = select_top(by_length, lambda segment: (segment.blind, segment.corruption_type), MAX_SEGMENTS)
        self._segment = None


def _can_merge(segment: CorruptedSegment, run: CorruptedSegment) -> bool:
    is_flicker = min(segment.frame_count, run.frame_count) < MIN_RUN_FRAMES
    return segment.blind == run.blind and (is_flicker or segment.corruption_type == run.corruption_type)


def select_top(ranked: Iterable[T], get_group: Callable[[T], Hashable], count: int) -> list[T]:
    """Return `count` of the `ranked` items: the first of each group, then the others in rank order."""
    first_by_group: dict[Hashable, T] = {}
    others = [item for item in ranked if first_by_group.setdefault(get_group(item), item) is not item]
    return [*first_by_group.values(), *others][:count]
