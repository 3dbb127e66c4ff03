"""The parameters of car.launch.py, and its systemd unit."""

import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from repair_racing.core.errors import UserError
from repair_racing.inference import Runtime
from repair_racing.inference.model import SHIPPED_MODELS_DIRECTORY
from repair_racing.ros.bringup.car_defaults import get_car_defaults, get_saved_parameters_path
from repair_racing.ros.bringup.graph_config import get_parameter_fields, resolve_graph_config
from repair_racing.ros.bringup.node_table import CAR_NODES
from repair_racing.ros.bringup.parameter_file import read_parameter_file
from repair_racing.ros.common.environment import CONFIG_DIRECTORY
from repair_racing.ros.nodes.controller_node import ControllerNode
from support.graph_harness import write_constant_controller

FORMAT_1_FILE = Path(__file__).parent / "files" / "car_format_1.yaml"  # written by the `save` service of release 0.1.0

onnx = pytest.importorskip("onnx")
pytestmark = pytest.mark.usefixtures("hardware")


def resolve_car(**arguments):
    return resolve_graph_config(CAR_NODES, {"i2c_bus": 1, "repair": "none", **arguments}, get_car_defaults())


@pytest.fixture
def pilot(tmp_path):
    return str(write_constant_controller(tmp_path / "pilot.onnx", 0.0, 0.2))


def test_controller_is_required():
    with pytest.raises(UserError, match="give your own car's"):
        resolve_car()


@pytest.mark.parametrize("name", ["plain", "robust", "auto"])
def test_shipped_controller_is_rejected_by_name(name, tmp_path):
    write_constant_controller(tmp_path / "unrelated.onnx", 0.0, 0.2)
    for models in ("", str(tmp_path)):
        with pytest.raises(UserError, match="trained in the simulator"):
            resolve_car(controller=name, models=models)


def test_copy_of_a_shipped_controller_is_rejected_without_its_metadata(tmp_path):
    model = onnx.load(SHIPPED_MODELS_DIRECTORY / "robust.onnx")
    del model.metadata_props[:]
    onnx.save(model, tmp_path / "mine.onnx")
    with pytest.raises(UserError, match=r"mine\.onnx, which was trained in the simulator"):
        resolve_car(controller=str(tmp_path / "mine.onnx"))
    assert resolve_car(controller=str(tmp_path / "mine.onnx"), allow_simulator_controller="true").parameters


@pytest.mark.parametrize(
    ("data", "is_accepted"),
    [
        ("", True),
        ("my_tub (9 frames), embedded simulator (99 frames)", True),
        ("embedded simulator (99 frames)", False),
    ],
)
def test_plain_onnx_in_models_is_classified_by_its_training_data(tmp_path, data, is_accepted):
    model = onnx.load(write_constant_controller(tmp_path / "plain.onnx", 0.0, 0.2))
    onnx.helper.set_model_props(model, {"data": data})
    onnx.save(model, tmp_path / "plain.onnx")
    if is_accepted:
        assert resolve_car(controller="plain", models=str(tmp_path)).parameters["controller"]["controller"] == "plain"
    else:
        with pytest.raises(UserError, match="trained in the simulator"):
            resolve_car(controller="plain", models=str(tmp_path))


def test_simulator_source_must_be_an_argument(pilot):
    arguments = {"params_file": str(CONFIG_DIRECTORY / "race.yaml"), "controller": pilot}
    with pytest.raises(UserError, match="source sim is not the car's camera"):
        resolve_car(**arguments)
    assert resolve_car(**arguments, source="sim").parameters["camera"]["source"] == "sim"


def test_format_1_saved_file_opens_whole(pilot, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    get_saved_parameters_path().parent.mkdir(parents=True)
    shutil.copy(FORMAT_1_FILE, get_saved_parameters_path())
    parameters = resolve_graph_config(CAR_NODES, {}, get_car_defaults()).parameters
    for pattern, section in yaml.safe_load(FORMAT_1_FILE.read_text()).items():
        assert section["ros__parameters"].items() <= parameters[pattern.rpartition("/")[2]].items()


def test_myconfig_of_the_actuator_reaches_the_camera_and_the_pilots_crop(tmp_path):
    pytest.importorskip("tflite")
    myconfig = tmp_path / "car" / "settings.py"
    myconfig.parent.mkdir()
    myconfig.write_text("TRANSFORMATIONS = ['CROP']\nROI_CROP_TOP = 45\n")
    (tmp_path / "car.yaml").write_text(f"/**/actuator: {{ros__parameters: {{myconfig: {myconfig}}}}}")
    pilot = str(Path(__file__).parents[1] / "pilots" / "files" / "linear.tflite")
    parameters = resolve_car(params_file=str(tmp_path / "car.yaml"), controller=pilot).parameters
    assert parameters["camera"]["myconfig"] == str(myconfig)
    assert parameters["detector"]["controller"] == pilot  # for reference:=auto
    controller = ControllerNode.build_config(parameters["controller"]).create_controller(Runtime())
    assert "CROP" in controller.metadata["transformations"]


def test_shipped_file_lists_the_actuators_parameters_at_their_defaults(pilot):
    path = CONFIG_DIRECTORY / "car.yaml"
    assert read_parameter_file(path)["/**/actuator"].keys() == get_parameter_fields(["actuator"]).keys()
    assert resolve_car(controller=pilot, params_file=str(path)).parameters == resolve_car(controller=pilot).parameters


def test_gamepad_requires_the_joy_package(pilot, tmp_path, monkeypatch):
    monkeypatch.setenv("AMENT_PREFIX_PATH", str(tmp_path))
    with pytest.raises(UserError, match=r"apt install ros-.*-joy"):
        resolve_car(controller=pilot, gamepad="true")
    marker = tmp_path / "share" / "ament_index" / "resource_index" / "packages" / "joy"
    marker.parent.mkdir(parents=True)
    marker.touch()
    assert resolve_car(controller=pilot, gamepad="true").parameters["actuator"]["gamepad"]


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="no systemd")
def test_systemd_accepts_the_unit():
    command = ["systemd-analyze", "verify", CONFIG_DIRECTORY / "repair-racing.service"]
    result = subprocess.run(command, capture_output=True)
    assert result.returncode == 0
    assert b"repair-racing.service" not in result.stderr  # it names each line that it ignores
