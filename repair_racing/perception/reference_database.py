"""Finding a pilot's training tubs in donkeycar's `models/database.json`."""

import json
import logging
from pathlib import Path, PureWindowsPath

from repair_racing.core.errors import UserError
from repair_racing.core.file_io import expand_user_path
from repair_racing.sources.recordings.recording import read_bytes

DATABASE_NAME = "database.json"

log = logging.getLogger(__name__)


def find_training_tubs(pilot: Path) -> list[Path]:
    """Return the tubs that exist on this machine, of those listed in the database beside `pilot`.

    donkeycar appends an entry for each training run. `Name` is the pilot's file name without its suffix, and `Tubs`
    is the comma-separated `--tub` option as typed.
    """
    database = pilot.absolute().parent / DATABASE_NAME
    if not database.is_file():
        return []
    try:
        entries = json.loads(read_bytes(database))
    except (OSError, ValueError, RecursionError) as error:
        raise UserError(f"{database} is not valid JSON ({error})") from error
    if not isinstance(entries, list):
        raise UserError(f"{database} is not a list of pilots")
    matches = [entry for entry in entries if isinstance(entry, dict) and entry.get("Name") in (pilot.stem, pilot.name)]
    if not matches or not isinstance(matches[-1].get("Tubs"), str):
        return []
    config = matches[-1].get("Config")  # a string before donkeycar 5
    car_directory = database.parent.parent
    car_names = {car_directory.name}
    if isinstance(config, dict) and isinstance(config.get("CAR_PATH"), str):
        car_names.add(PureWindowsPath(config["CAR_PATH"]).name)
    tubs = []
    for name in filter(None, map(str.strip, matches[-1]["Tubs"].split(","))):
        tub = _locate_tub(name, car_directory, car_names)
        if tub is None:
            log.info("%s lists the tub %s for %s, which is not on this machine", database, name, pilot.name)
        elif tub not in tubs:
            tubs.append(tub)
    return tubs


def _locate_tub(name: str, car_directory: Path, car_names: set[str]) -> Path | None:
    """Training runs in the car directory, often on another machine from which that directory is then copied."""
    parts = PureWindowsPath(name).parts  # splits at both separators
    candidates = [car_directory / expand_user_path(name.replace("\\", "/"))]
    candidates += [car_directory.joinpath(*parts[index + 1 :]) for index, part in enumerate(parts) if part in car_names]
    return next((path.resolve() for path in candidates if path.is_dir()), None)
