"""Converts commands, stamps and dataclasses to messages and back. Only this module flips the sign of steering."""

import dataclasses
import functools
import math
import typing
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from builtin_interfaces.msg import Time
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from sensor_msgs.msg import Joy
from std_msgs.msg import Header

from repair_racing.core.drive_command import Command
from repair_racing.core.errors import UserError

MANUAL_BUTTON, SIMULATOR_ONLY_BUTTON = range(2)  # indexes of the flags in a command's `buttons`
PARSERS: dict[Any, Callable[[str], Any]] = {
    bool: lambda text: text == "True",
    int: int,
    float: float,
    str: str,
    float | None: lambda text: None if text == "None" else float(text),
}


def create_header(stamp_ns: int, frame_id: str = "") -> Header:
    sec, nanosec = divmod(stamp_ns, 1_000_000_000)
    return Header(stamp=Time(sec=sec, nanosec=nanosec), frame_id=frame_id)


def get_stamp_ns(header: Header) -> int:
    stamp = header.stamp
    return int(stamp.sec * 1_000_000_000 + stamp.nanosec)


def flip_steering_sign(steering: float) -> float:
    """Convert between Donkey's convention (right is positive) and REP 103 (left is positive)."""
    return 0.0 - steering


def encode_command(command: Command, header: Header, manual: bool = False, simulator_only: bool = False) -> Joy:
    """`simulator_only` marks a command of a controller that was trained in the simulator."""
    axes = [flip_steering_sign(command.steering), float(command.throttle)]
    return Joy(header=header, axes=axes, buttons=[int(manual), int(simulator_only)])


def decode_command(message: Joy) -> Command:
    """A message with fewer than two axes gives a NaN command, which the watchdog rejects."""
    if len(message.axes) < 2:
        return Command(math.nan, math.nan)
    return Command(flip_steering_sign(message.axes[0]), message.axes[1])


def has_flag(message: Joy, button_index: int) -> bool:
    return any(message.buttons[button_index : button_index + 1])


def create_status(
    name: str, values: Mapping[str, object], summary: str = "", level: bytes = DiagnosticStatus.OK
) -> DiagnosticStatus:
    pairs = [KeyValue(key=key, value=str(value)) for key, value in values.items()]
    return DiagnosticStatus(level=level, name=name, message=summary, values=pairs)


def encode_records(header: Header, name: str, *records: Any, summary: str = "") -> DiagnosticArray:
    """Encode dataclasses of plain values as one status. The entries of a dictionary field become separate keys."""
    values: dict[str, object] = {}
    for record in records:
        for key, value in vars(record).items():
            if isinstance(value, dict):
                values.update(value)
            else:
                values[key] = value
    return DiagnosticArray(header=header, status=[create_status(name, values, summary)])


def decode_records(message: DiagnosticArray, *record_types: type) -> tuple[Any, ...]:
    """Invert `encode_records`. A dictionary field receives the remaining numeric keys; other keys are ignored."""
    values = {pair.key: pair.value for status in message.status[:1] for pair in status.values}
    remaining: dict[str, float] = {}
    try:
        records = tuple(
            record_type(
                **{
                    name: parse(values.pop(name)) if parse else remaining
                    for name, parse in _get_parsers(record_type).items()
                    if not parse or name in values
                }
            )
            for record_type in record_types
        )
    except (TypeError, ValueError) as error:
        raise UserError(f"malformed status message: {error}") from None
    for key, text in values.items():
        with suppress(ValueError):
            remaining[key] = float(text)
    return records


@functools.cache
def _get_parsers(record_type: type) -> dict[str, Callable[[str], Any] | None]:
    hints = typing.get_type_hints(record_type)
    return {field.name: PARSERS.get(hints[field.name]) for field in dataclasses.fields(record_type)}
