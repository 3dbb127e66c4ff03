from hypothesis import given, settings
from hypothesis import strategies as st

from repair_racing.inspection.segments import MAX_SEGMENTS, FrameTime, SegmentTracker


def find_segments(runs):
    """`runs` are pairs of a type and a length. The type `covered` is blind."""
    tracker = SegmentTracker()
    for position, name in enumerate(name for name, length in runs for _ in range(length)):
        tracker.add_frame(FrameTime(position, position / 20), name, blind=name == "covered")
    return [(segment.corruption_type, segment.first.position, segment.last.position) for segment in tracker.finish()]


def test_type_change_and_blindness_split_a_segment():
    runs = [("dark", 900), ("covered", 332), ("dark", 10), ("fog", 5), ("", 1), ("fog", 1)]
    expected = [
        ("dark", 0, 899),
        ("covered", 900, 1231),
        ("dark", 1232, 1241),
        ("fog", 1242, 1246),
        ("fog", 1248, 1248),
    ]
    assert find_segments(runs) == expected


def test_flicker_between_types_does_not_split_but_one_blind_frame_does():
    runs = [("fog", 2), ("haze", 30), ("fog", 4), ("haze", 30), ("covered", 1), ("haze", 2)]
    assert find_segments(runs) == [("haze", 0, 65), ("covered", 66, 66), ("haze", 67, 68)]


def test_short_blackout_is_listed_among_many_longer_segments():
    segments = find_segments([("covered", 2), *[("dark", 50), ("", 1)] * 40])
    assert len(segments) == MAX_SEGMENTS
    assert segments[0] == ("covered", 0, 1)


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(["", "dark", "fog", "covered"]), st.integers(1, 8)), max_size=MAX_SEGMENTS))
def test_segments_cover_each_corrupted_frame_once(runs):
    names = [name for name, length in runs for _ in range(length)]
    covered = [position for _, first, last in find_segments(runs) for position in range(first, last + 1)]
    assert covered == [position for position, name in enumerate(names) if name]
