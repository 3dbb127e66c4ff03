"""Command-line options from a `Config` class: tyro parses them, and pydantic validates the values."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin

import tyro
from pydantic import Field
from pydantic.fields import FieldInfo
from tyro import _errors as tyro_errors  # private, so setup.py pins tyro
from tyro.constructors import PrimitiveConstructorSpec

from repair_racing.cli.main import STDOUT_NAME
from repair_racing.core.errors import UserError

METAVARS = {int: "INT", float: "FLOAT", Path: "PATH"}


def create_field(annotation: Any, default: Any, description: str) -> FieldInfo:
    """Return an option that is not part of a command's Config."""
    return FieldInfo.from_annotated_attribute(annotation, Field(default=default, description=description))


JSON_FIELD = create_field(bool, False, "print one JSON object alone on standard output")


class CommandOutput(NamedTuple):
    """What a command's `run` returns: `result` is printed with `--json`, and `text` otherwise."""

    result: Mapping[str, Any]
    text: str
    exit_status: int = 0
    error: UserError | None = None  # raised after a partial result has been printed


def print_output(output: CommandOutput, as_json: bool) -> int:
    try:
        print(json.dumps(output.result, allow_nan=False) if as_json else output.text, flush=True)
    except OSError as error:
        error.filename = STDOUT_NAME
        raise
    if output.error:
        raise output.error
    return output.exit_status


def parse_options(
    fields: Mapping[str, FieldInfo], arguments: Sequence[str], program: str, description: str
) -> dict[str, Any]:
    """Return only the values that `arguments` sets, since a preset or a parameter file may supply the others."""
    options = dataclasses.make_dataclass(
        "Options", [_declare_option(name, field) for name, field in fields.items()], kw_only=True
    )
    markers = (tyro.conf.DisallowNone, tyro.conf.HelptextFromCommentsOff)
    with tyro_errors.on_parse_error(_raise_user_error):
        parsed: object = tyro.cli(options, args=arguments, prog=program, description=description, config=markers)
    return {name: value for name, value in vars(parsed).items() if value is not None}


def _declare_option(name: str, field: FieldInfo) -> tuple[str, Any, Any]:
    """Return a dataclass field that is None unless the option is given. Markers such as Positional carry over."""
    markers = [marker for marker in field.metadata if type(marker).__module__.startswith("tyro")]
    markers.append(tyro.conf.arg(help=field.description, help_behavior_hint=_format_default(field)))
    value_type = _unwrap_type(field.annotation)
    # With Any in place of object, tyro imports typeguard, which takes 0.1 s.
    annotation = (bool | None,) if value_type is bool else (object, _create_constructor(name, value_type, markers))
    default = dataclasses.field() if field.is_required() else dataclasses.field(default=None)
    return name, Annotated[(*annotation, *markers)], default


def _unwrap_type(annotation: Any) -> Any:
    """Remove `Annotated` and `| None`."""
    while get_origin(annotation) in (Annotated, Union, UnionType):
        annotation = get_args(annotation)[0]
    return annotation


def _create_constructor(name: str, value_type: Any, markers: Sequence[object]) -> PrimitiveConstructorSpec[Any]:
    """tyro's own constructor for `value_type | None` would put Python's type syntax into the help and the errors."""
    is_list = get_origin(value_type) is tuple
    item_type = _unwrap_type(get_args(value_type)[0]) if is_list else value_type
    choices = get_args(item_type) if get_origin(item_type) is Literal else None
    convert = item_type if item_type in (int, float) else str
    metavar = f"{{{','.join(choices)}}}" if choices else METAVARS.get(item_type, "TEXT")
    if tyro.conf.Positional in markers:
        metavar = name.upper()
    return PrimitiveConstructorSpec(
        nargs="*" if is_list else 1,
        metavar=f"{metavar} ..." if is_list else metavar,
        instance_from_str=lambda words: tuple(map(convert, words)) if is_list else convert(words[0]),
        is_instance=lambda _: True,
        str_from_instance=lambda value: [str(value)],
        choices=choices,
    )


def _format_default(field: FieldInfo) -> str:
    if field.is_required():
        return "(required)"
    text = " ".join(map(str, field.default)) if isinstance(field.default, tuple) else field.default
    return "" if text in (None, "") else f"(default: {text})"


def _raise_user_error(event: tyro_errors.ParseErrorEvent) -> None:
    """Replace tyro's multi-line panel with one line."""
    match event:
        case tyro_errors.UnrecognizedArgs(tokens=tokens):
            message = f"unrecognized arguments: {' '.join(tokens)}"
        case tyro_errors.MissingArgs(missing_arguments=missing):
            message = f"required arguments are missing: {', '.join(item.arg.display_name() for item in missing)}"
        case tyro_errors.InvalidChoice(argument=argument, value=value, choices=choices):
            message = f"unknown {argument.display_name()} {value!r}; choose from {', '.join(choices)}"
        case tyro_errors.BadValue(argument=argument):
            message = f"{argument.display_name()} requires a value"
        case tyro_errors.InstantiationFailure(argument=argument, message=reason) if argument:
            message = f"invalid value for {argument.display_name()}: {' '.join(reason.split())}"
        case _:
            message = "invalid arguments"
    raise UserError(f"{message}; see `{event.prog} --help`")
