"""Reads the perturbation levels that `evaluate sensitivity` chose."""

import json
from pathlib import Path

from repair_racing.core.errors import UserError
from repair_racing.corruptions.basis_perturbations import LEVELS, Levels

MAX_FILE_BYTES = 1_000_000
HINT = "give the result.json of `evaluate sensitivity`"


def read_levels(path: Path) -> Levels:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise UserError(f"levels={path} is over {MAX_FILE_BYTES} bytes; {HINT}")
    try:
        document = json.loads(path.read_bytes())
        levels = {factor: list(map(float, amounts)) for factor, amounts in document["levels"].items()}
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise UserError(f"levels={path} is not JSON ({error}); {HINT}") from error
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError) as error:
        raise UserError(f"{path} has no `levels` with a list of numbers for each factor; {HINT}") from error
    if not levels or not all(levels.values()) or not set(levels) <= set(LEVELS):
        raise UserError(f"the levels in {path} must list amounts for factors among {', '.join(LEVELS)}")
    for factor, amounts in levels.items():
        lowest, highest = min(0, *LEVELS[factor]), max(LEVELS[factor])
        if not all(lowest <= amount <= highest for amount in amounts):
            raise UserError(f"the levels of {factor} in {path} must be from {lowest:g} to {highest:g}, not {amounts}")
    return levels
