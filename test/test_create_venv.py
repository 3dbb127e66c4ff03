"""The Makefile's choice of interpreter, on a PATH of stand-in interpreters."""

import shutil
import subprocess
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[1] / ".ci" / "create_venv"
# Prints its version, and as `-m venv --clear DIRECTORY` copies itself there.
INTERPRETER = """#!/bin/sh
[ "$1" = -c ] && echo {version} && exit
[ "$3" = --clear ] && rm -rf "$4" && mkdir -p "$4/bin" && cp "$0" "$4/bin/python" && cp "$0" "$4/bin/pip"
"""


def write_executable(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


@pytest.fixture
def create_venv(tmp_path):
    write_executable(tmp_path / ".ci" / "create_venv", SCRIPT.read_text())
    write_executable(tmp_path / "bin" / "python3", INTERPRETER.format(version="3.15"))
    (tmp_path / ".python-version").write_text("3.14\n")
    for tool in ("cat", "cp", "dirname", "mkdir", "rm"):
        (tmp_path / "bin" / tool).symlink_to(shutil.which(tool))
    environment = {"PATH": str(tmp_path / "bin")}
    return lambda: subprocess.run([tmp_path / ".ci" / "create_venv"], env=environment, capture_output=True, text=True)


def test_missing_interpreter_is_reported_in_one_line(create_venv, tmp_path):
    result = create_venv()
    assert result.returncode == 1
    assert result.stderr.startswith("Python 3.14 is needed") and result.stderr.count("\n") == 1
    assert not (tmp_path / ".venv").exists()


def test_stale_venv_is_rebuilt_once_with_the_interpreter_from_uv(create_venv, tmp_path):
    for name in ("python", "pip"):
        write_executable(tmp_path / ".venv" / "bin" / name, INTERPRETER.format(version="3.15"))
    write_executable(tmp_path / "managed" / "python", INTERPRETER.format(version="3.14"))
    write_executable(tmp_path / "bin" / "uv", f"#!/bin/sh\necho {tmp_path}/managed/python")
    assert create_venv().returncode == 0
    assert "3.14" in (tmp_path / ".venv" / "bin" / "python").read_text()
    (tmp_path / ".venv" / "installed").touch()
    assert create_venv().returncode == 0
    assert (tmp_path / ".venv" / "installed").exists()
