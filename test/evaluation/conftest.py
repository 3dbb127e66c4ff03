import sys
import textwrap
import uuid

import pytest

from repair_racing.core.drive_command import Command
from repair_racing.sim import Simulator
from repair_racing.sources import TubWriter


@pytest.fixture
def write_module(tmp_path, monkeypatch):
    """Write a module with a unique name into the working directory, and return that name."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def write(source):
        name = f"user_{uuid.uuid4().hex}"
        (tmp_path / f"{name}.py").write_text(textwrap.dedent(source))
        return name

    return write


@pytest.fixture(scope="session")
def simulator_tub(tmp_path_factory):
    """A tub of 60 frames from distinct positions on the track."""
    directory, simulator = tmp_path_factory.mktemp("simulator") / "tub", Simulator()
    writer = TubWriter(directory)
    for index in range(60):
        writer.write(simulator.place(1.7 * index).frame, Command(index / 60, 0.2))
    return directory
