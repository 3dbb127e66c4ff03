"""Builds a configuration from untyped values: launch arguments, parameter files and ROS parameters."""

from collections.abc import Callable, Mapping
from typing import Any

from repair_racing.core.config_base import ConfigT
from repair_racing.core.errors import UserError

Values = Mapping[str, Any]

BOOLEANS = {"true": True, "on": True, "yes": True, "1": True, "false": False, "off": False, "no": False, "0": False}
PARSERS: dict[type, Callable[[str], Any]] = {
    bool: lambda text: BOOLEANS[text.lower()],
    int: lambda text: int(text, 16 if text.lower().startswith("0x") else 10),
    float: float,
    str: str,
}
TYPE_DESCRIPTIONS = {bool: "true or false", int: "an integer", float: "a number", str: "a string"}
MAX_INTEGER = 2**63 - 1  # of a ROS parameter


def convert_value(name: str, value_type: type, value: object) -> Any:
    """Return `value` as `value_type`, so that `2` is a valid float and "off" a valid bool."""
    try:
        if not isinstance(value, bool | int | float | str):
            raise ValueError
        converted = PARSERS[value_type](str(value))
        if value_type in (int, float) and not abs(converted) <= MAX_INTEGER:  # NaN also fails this
            raise ValueError
    except (KeyError, ValueError):
        raise UserError(f"{name} must be {TYPE_DESCRIPTIONS[value_type]}, not {value!r}") from None
    return converted


def build_config(config_type: type[ConfigT], values: Values) -> ConfigT:
    """Build `config_type` from the entries of `values` for which it has a field."""
    fields = {name: field for name, field in config_type.model_fields.items() if name in values}
    return config_type(
        **{name: convert_value(name, type(field.default), values[name]) for name, field in fields.items()}
    )
