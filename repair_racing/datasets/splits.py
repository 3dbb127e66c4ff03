"""Where a recording is split by time, as fractions of its length. Training and evaluation share these values."""

GAP = 0.02  # dropped before each split point, since adjacent frames are nearly equal
REFERENCE_END = 0.5  # `evaluate open-loop` takes its reference from before this point, and scores the remainder
VALIDATION_START = 0.85  # no model trains on the frames from here on
TEST_START = 0.9  # no robust method reads the frames from here on, which `evaluate robustness` scores
