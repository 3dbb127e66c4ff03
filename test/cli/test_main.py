"""The entry point and the option parser, which every command shares."""

import importlib
import os
import signal
import subprocess
import sys
import typing
from pathlib import Path

import pytest

from repair_racing.cli.commands import COMMANDS
from repair_racing.cli.evaluate import MODES
from repair_racing.cli.main import main
from repair_racing.cli.options import parse_options
from repair_racing.cli.train import METHODS, parse_config

PROGRAM = [sys.executable, "-m", "repair_racing"]


def parse_command(module_name, options):
    config_class = typing.get_type_hints(importlib.import_module(f"repair_racing.cli.{module_name}").run)["config"]
    return config_class(**parse_options(config_class.model_fields, options.split(), module_name, ""))


def test_help_of_every_command_imports_nothing_heavy():
    commands = [[], *([name] for name in COMMANDS), *(["evaluate", mode] for mode in MODES)]
    commands += [["train", method] for method in METHODS]
    script = f"""
import sys
from repair_racing.cli.main import main
for command in {commands}:
    try:
        main([*command, "--help"])
    except SystemExit as error:
        heavy = {{"numpy", "cv2", "torch", "onnxruntime", "rclpy", "jinja2", "typeguard"}} & set(sys.modules)
        assert error.code == 0 and not heavy, (command, heavy)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).count("usage:") == len(commands)


def test_only_the_given_options_are_set():
    config = parse_command("race", "--no-gate --namespace= --timeout=5 --seed 0")
    assert config.model_dump(exclude_unset=True) == {"gate": False, "namespace": "", "timeout": 5.0, "seed": 0}


def test_lists_paths_and_the_word_none_are_parsed():
    config = parse_command("fit", "first second --venue None ~/hall --out=~/fitted")
    assert config.tubs == (Path("first"), Path("second")) and config.out == Path.home() / "fitted"
    assert config.venue == (Path("None"), Path.home() / "hall")
    assert parse_command("import_pilot", "--out a.onnx --myconfig my.py pilot.h5").myconfig == Path("my.py")
    assert parse_command("evaluate_detection", "").sources == ("sim",)


def test_explicit_options_override_the_preset():
    config, _ = parse_config("minmax", ["--preset", "paper"])
    assert (config.backbone, config.rounds, config.epochs, config.frequency) == ("nvidia", 50, 10_000, True)
    config, as_json = parse_config("minmax", ["--steps=7", "--backbone=small", "--preset=paper", "--json"])
    assert (config.backbone, config.rounds, config.epochs, config.steps, as_json) == ("small", 50, None, 7, True)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("", "COMMAND is required"),
        ("fly", "unknown command 'fly'"),
        ("train", "METHOD is required"),
        ("train robust --preset paper", "unrecognized arguments: --preset"),
        ("train maxup --worst-of 0", "worst_of=0 is invalid"),
        ("train plain --network huge", "'huge'; choose from small, paper"),
        ("evaluate sideways", "unknown mode 'sideways'"),
        ("evaluate --jobs 1 open-loop tub", "unrecognized arguments: open-loop tub"),
        ("evaluate open-loop", "missing: recording"),
        ("evaluate --seconds", "--seconds requires a value"),
        ("evaluate --seconds nan", "seconds=nan is invalid"),
        ("evaluate --seeds", "seeds=() is invalid"),
        ("evaluate --seeds 1 -2", "seeds=-2 is invalid"),
        ("evaluate --delay soon", "--delay: invalid literal for int() with base 10: 'soon'"),
    ],
)
def test_invalid_arguments_give_one_line_and_status_2(arguments, expected, capsys):
    assert main(arguments.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert expected in line


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_closed_pipe_prints_nothing(unbuffered):
    read_end, write_end = os.pipe()
    os.close(read_end)
    environment = {**os.environ, "PYTHONUNBUFFERED": unbuffered}
    process = subprocess.run([*PROGRAM, "--help"], stdout=write_end, stderr=subprocess.PIPE, env=environment)
    os.close(write_end)
    assert (process.returncode, process.stderr) == (141, b"")


@pytest.mark.parametrize("module", ["logging", "pydantic", "numpy._core.multiarray"])
def test_interrupt_during_an_import_prints_nothing(module, tmp_path):
    script = f"""
import runpy, signal, sys
sys.addaudithook(lambda event, arguments: event == "import" and arguments[0] == {module!r} and signal.raise_signal(2))
signal.signal(2, signal.default_int_handler)
runpy.run_module("repair_racing", run_name="__main__")
"""
    process = subprocess.run([sys.executable, "-c", script, "evaluate", "--out", tmp_path], capture_output=True)
    assert (process.returncode, process.stderr) == (128 + signal.SIGINT, b"")


def test_full_disk_names_the_path(tmp_path):
    script = """
import resource, signal, sys
from repair_racing.cli.main import main
resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
sys.exit(main())
"""
    options = f"evaluate --corruptions none --repairs none --seeds 0 --seconds 0.1 --out {tmp_path}"
    process = subprocess.run([sys.executable, "-B", "-c", script, *options.split()], capture_output=True, text=True)
    assert process.returncode == 2 and "Traceback" not in process.stderr
    assert process.stderr.splitlines()[-1].startswith(f"repair-racing: {tmp_path}/runs/")
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]
