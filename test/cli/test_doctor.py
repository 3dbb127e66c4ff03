import json
import os
import subprocess
import sys

import numpy as np
import pytest

from repair_racing.cli.main import main
from repair_racing.sim import Simulator
from support.fake_hardware import COVERED
from support.toy_models import write_brightness_controller


@pytest.fixture
def doctor(hardware, monkeypatch, capsys):
    np.save(hardware.directory / "frames.npy", np.stack([Simulator().reset().frame] * 2))
    hardware.patch_camera(monkeypatch.setattr)
    hardware.state.camera_hz = 200
    monkeypatch.setenv("XDG_CONFIG_HOME", str(hardware.directory))

    def list_failures(*options):
        status = main(["doctor", "--json", *map(str, options)])
        result = json.loads(capsys.readouterr().out)
        assert status == (0 if result["ok"] else 1)
        result["checks"].pop("ros2 launch")  # only an installed ROS 2 has it
        return {name: check["detail"] for name, check in result["checks"].items() if not check["ok"]}

    return list_failures


def save_parameters(hardware, **values):
    file = hardware.directory / "repair_racing" / "car.yaml"
    file.parent.mkdir()
    pilot = write_brightness_controller(hardware.directory / "pilot.onnx")
    values = {"device": "/dev/video0", "controller": pilot, "i2c_bus": 1, **values}
    file.write_text(json.dumps({"/**": {"ros__parameters": values}}))


def test_saved_car_passes_and_its_board_is_not_written(doctor, hardware):
    save_parameters(hardware)
    registers = bytes(hardware.state.registers)
    assert doctor() == {}
    assert bytes(hardware.state.registers) == registers


def test_each_failure_names_its_fix(doctor, hardware, tmp_path, monkeypatch):
    save_parameters(hardware, controller="", gamepad=True)
    monkeypatch.delenv("AMENT_PREFIX_PATH", raising=False)
    hardware.state.unplugged = True
    (tmp_path / "detector.onnx").write_bytes(b"cut")
    failures = doctor("--i2c-bus", 3, "--models", tmp_path)
    fixes = {
        "models": "copy or export it again",
        "controller": "give your own car's",
        "camera": "plug it in",
        "I2C": "set i2c_bus to 7",
        "gamepad": "apt install",
    }
    assert failures.keys() == fixes.keys()
    assert all(fix in failures[name] for name, fix in fixes.items())


def test_parameter_that_the_launch_would_reject_is_reported(doctor, hardware):
    save_parameters(hardware, max_throtle=0.1)
    assert "max_throttle" in doctor()["parameters"]


def test_simulator_controller_is_reported(doctor, hardware):
    save_parameters(hardware)
    assert "trained in the simulator" in doctor("--controller", "plain")["controller"]


def test_section_of_another_car_is_not_applied(doctor, hardware):
    save_parameters(hardware)
    path = hardware.directory / "repair_racing" / "car.yaml"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"/car_2/actuator": {"ros__parameters": {"i2c_bus": 3}}}))
    assert "I2C" not in doctor()
    assert "I2C" in doctor("--namespace", "car_2")


def test_lens_cap_is_reported(doctor, hardware):
    save_parameters(hardware)
    hardware.state.view = COVERED
    assert "lens cap" in doctor()["camera"]


@pytest.mark.parametrize(
    ("failure", "fix"),
    [
        ("ImportError('numpy.core.multiarray failed to import')", "pip install 'numpy<2'"),
        ("ModuleNotFoundError(name='cv2')", "pip install '.[cpu]'"),
    ],
)
def test_broken_library_fails_its_check(tmp_path, failure, fix):
    (tmp_path / "cv2.py").write_text(f"raise {failure}")
    environment = os.environ | {"PYTHONPATH": str(tmp_path), "XDG_CONFIG_HOME": str(tmp_path)}
    command = [sys.executable, "-m", "repair_racing", "doctor"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert fix in result.stdout.splitlines()[0]
    assert (result.returncode, result.stdout.splitlines()[-1], result.stderr) == (1, "Not ready.", "")
