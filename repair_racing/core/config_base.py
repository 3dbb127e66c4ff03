"""The base class of every configuration. The command line and ROS parameters fill the same models."""

from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError

from repair_racing.core.errors import UserError
from repair_racing.core.file_io import expand_user_path

UserPath = Annotated[Path, AfterValidator(expand_user_path)]  # a shell does not expand the ~ in --out=~/runs


class Config(BaseModel):
    """An immutable, validated configuration. An invalid value raises a one-line `UserError`.

    Declare a field as `name: int = Field(default=3, ge=1, description="...")`.
    """

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, protected_namespaces=(), defer_build=True
    )

    def __init__(self, /, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise UserError(format_validation_error(error)) from None

    def replace(self: "ConfigT", **changes: Any) -> "ConfigT":
        """Return a validated copy with `changes` applied."""
        return type(self)(**{**dict(self), **changes})


def format_validation_error(error: ValidationError) -> str:
    """Describe the first violation by parameter name and value."""
    details = error.errors()[0]
    if details["type"] == "value_error":
        return str(details["ctx"]["error"])
    name = details["loc"][0]
    if details["type"] == "missing":
        return f"{name} is required"
    if details["type"] == "extra_forbidden":
        return f"unknown parameter {name}={details['input']!r}"
    return f"{name}={details['input']!r} is invalid: {details['msg'].replace('Input', 'the value', 1)}"


ConfigT = TypeVar("ConfigT", bound=Config)
