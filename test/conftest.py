"""Fixtures for every test. Those on the public recordings skip where these are absent."""

import os
import sys
import tarfile
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import settings

from repair_racing.cli.main import EXTRAS

TEST_DIRECTORY = Path(__file__).parent
sys.path.insert(0, str(TEST_DIRECTORY))  # for `support`; Humble's pytest has no `pythonpath` setting

# `colcon test` has only what package.xml names, which suffices for the ROS tests. Elsewhere a missing extra fails.
MISSING = [module for module in EXTRAS if not find_spec(module)]
ROS_TESTS_ONLY = bool(MISSING and os.environ.get("ROS_DISTRO"))
collect_ignore = [
    path.name for path in TEST_DIRECTORY.iterdir() if ROS_TESTS_ONLY and path.name not in ("ros", "support")
]

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


def pytest_report_header():
    return f"only test/ros runs, for lack of {', '.join(MISSING)}; `make test` runs all" if ROS_TESTS_ONLY else []


@pytest.fixture(scope="session")
def shared_data():
    directory = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("the public recordings are not beside this checkout")
    return directory


@pytest.fixture(scope="session")
def shared_tub(shared_data, tmp_path_factory):
    """Unpacks a public tub by name, once."""
    directory = tmp_path_factory.mktemp("tubs")

    def unpack(name):
        if not (directory / name).exists():
            with tarfile.open(shared_data / "tubs" / f"{name}.tar.gz") as archive:
                archive.extractall(directory, filter="data")
        return directory / name

    return unpack


@pytest.fixture(autouse=True)
def restore_subnormal_floats():
    """Training flushes them to zero for its whole thread, and Hypothesis then refuses to draw floats."""
    yield
    if "torch" in sys.modules:
        sys.modules["torch"].set_flush_denormal(False)


@pytest.fixture
def hardware(tmp_path, monkeypatch):
    """The fake I2C bus, for this process and its children."""
    from support.fake_hardware import Hardware

    hardware = Hardware(tmp_path)
    hardware.patch_bus(monkeypatch.setattr)
    for name, value in hardware.get_environment().items():
        monkeypatch.setenv(name, value)
    return hardware
