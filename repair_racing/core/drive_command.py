"""Steering and throttle commands, in Donkey's convention."""

from typing import NamedTuple

PERIOD_S = 0.05  # one frame, one command


class Command(NamedTuple):
    steering: float  # -1 full left, +1 full right
    throttle: float  # -1 reverse, +1 forward; exactly 0 is a stop


STOP = Command(0.0, 0.0)


def clamp_unit(value: float) -> float:
    """Limit `value` to the range -1 to 1."""
    return min(max(value, -1.0), 1.0)


def clamp_command(command: Command) -> Command:
    return Command(clamp_unit(command.steering), clamp_unit(command.throttle))
