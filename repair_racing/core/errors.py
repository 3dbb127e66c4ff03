"""The exception for invalid user input."""

from collections.abc import Collection


class UserError(ValueError):
    """Invalid user input. The message is one line that names the parameter, its value and the fix."""


def check_choice(parameter: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise UserError(f"unknown {parameter} {value!r}; choose from {', '.join(choices)}")
