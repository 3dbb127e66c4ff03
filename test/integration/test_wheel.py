"""A built wheel contains everything that a race needs."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from support.graph_harness import ENVIRONMENT

ROOT = Path(__file__).resolve().parents[2]
SOURCES = ["repair_racing", "training", "models", "config", "launch", "resource"]
FILES = ["setup.py", "setup.cfg", "pyproject.toml", "package.xml"]


def test_wheel_finds_its_models_and_races_in_an_empty_directory(tmp_path):
    source, site, empty = (tmp_path / name for name in ("source", "site", "empty"))
    for name in SOURCES:
        shutil.copytree(ROOT / name, source / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in FILES:
        shutil.copy(ROOT / name, source)
    build = "from setuptools import build_meta; build_meta.build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    with zipfile.ZipFile(next((source / "dist").glob("*.whl"))) as wheel:
        wheel.extractall(site)
    shutil.rmtree(source)
    assert {path.name for path in site.iterdir() if "-" not in path.name} == {"repair_racing"}
    assert list(site.glob("*.data/data/share/repair_racing/launch/race.launch.py"))

    empty.mkdir()
    path = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))

    def run_python(*arguments):
        environment = os.environ | ENVIRONMENT | {"PYTHONPATH": path}
        return subprocess.check_output([sys.executable, *arguments], cwd=empty, env=environment, text=True)

    assert run_python("-c", "from repair_racing.inference import find_model; print(find_model('plain'))").startswith(
        str(site)
    )
    race = ["race", "--json", "--composed", "--no-gate", "--seconds", "0.5", "--namespace", "wheel"]
    assert json.loads(run_python("-m", "repair_racing", *race))["repaired_frames"] > 0
    assert (site / "repair_racing" / "dashboard" / "index.html").exists()
    assert not list(empty.iterdir())
