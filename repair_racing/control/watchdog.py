"""The last check on a command before it moves a car. Time is passed in, so that tests never sleep."""

import math
from typing import NamedTuple

from pydantic import Field

from repair_racing.core.config_base import Config
from repair_racing.core.drive_command import STOP, Command, clamp_command

NO_COMMAND = "no command yet"
STALE = "stale command"
OUT_OF_ORDER = "out-of-order command"
FUTURE_STAMP = "command stamped in the future"
NOT_FINITE = "command is not finite"

DEFAULT_MAX_AGE_S = 0.2
MAX_CLOCK_SKEW_S = 0.05  # how far a sender's clock may be ahead of the local one


class WatchdogConfig(Config):
    max_age_s: float = Field(
        default=DEFAULT_MAX_AGE_S,
        ge=0.01,
        le=2,
        description="the car stops once the frame behind its last command is this old",
    )


class WatchdogResult(NamedTuple):
    command: Command  # within -1..1
    fault: str  # why the command was replaced by a stop, or empty


class Watchdog:
    """Stamps are read against the wall clock once, on arrival. Expiry runs on the steady clock, which never jumps."""

    def __init__(self, max_age_s: float = DEFAULT_MAX_AGE_S) -> None:
        self.max_age_s = max_age_s
        self._result = WatchdogResult(STOP, NO_COMMAND)
        self._latest_stamp_ns = 0
        self._expiry_time_s = math.inf

    def submit_command(self, command: Command, stamp_ns: int, wall_ns: int, steady_s: float) -> WatchdogResult:
        """Validate a command whose frame was taken at `stamp_ns`, given `time.time_ns()` and `time.monotonic()`."""
        if (self._latest_stamp_ns - wall_ns) / 1e9 > MAX_CLOCK_SKEW_S:
            self._latest_stamp_ns = 0  # the wall clock was set back, so earlier stamps do not define the order
        age_s = (wall_ns - stamp_ns) / 1e9
        self._expiry_time_s = math.inf
        if not all(map(math.isfinite, command)):
            self._result = WatchdogResult(STOP, NOT_FINITE)
        elif age_s < -MAX_CLOCK_SKEW_S:
            self._result = WatchdogResult(STOP, FUTURE_STAMP)
        elif age_s > self.max_age_s:
            self._result = WatchdogResult(STOP, STALE)
        elif stamp_ns <= self._latest_stamp_ns:
            self._result = WatchdogResult(STOP, OUT_OF_ORDER)
        else:
            self._result = WatchdogResult(clamp_command(command), "")
            self._latest_stamp_ns = stamp_ns
            self._expiry_time_s = steady_s + self.max_age_s - max(age_s, 0.0)
        return self._result

    def get_result(self, steady_s: float) -> WatchdogResult:
        """Return the command to apply now. Call this on a timer, because a dead sender triggers no callback."""
        return WatchdogResult(STOP, STALE) if steady_s > self._expiry_time_s else self._result
