import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from repair_racing.datasets.sampling import sample_indices

FRACTIONS = st.floats(0, 1)


@given(st.integers(1, 500), st.integers(1, 600), FRACTIONS, FRACTIONS, st.integers(1, 50))
def test_indices_are_unique_and_within_the_range(length, count, start, end, clip_length):
    start, end = sorted((start, end))
    first, last = round(start * (length - 1)), round(end * (length - 1))
    indices = sample_indices(length, count, start, end, clip_length)
    assert indices == sorted(set(indices)) and first <= indices[0] and indices[-1] <= last
    assert len(indices) == min(count, last - first + 1)


def test_clips_are_consecutive_and_evenly_spaced():
    assert sample_indices(101, 6, 0.5, clip_length=2) == [50, 51, 74, 75, 99, 100]
    assert sample_indices(1000, 7, 0.9) == np.linspace(0.9 * 999, 999, 7).round().tolist()
    assert sample_indices(0, 5) == []
