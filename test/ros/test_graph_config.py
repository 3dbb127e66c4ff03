"""Parameter resolution and the node table, which the launch files and `race` share."""

import ast
import json
import os
import runpy
from pathlib import Path
from xml.etree import ElementTree

import pytest
import setuptools
import yaml

from repair_racing.core.errors import UserError
from repair_racing.ros.bringup.graph_config import get_argument_fields, get_parameter_fields, resolve_graph_config
from repair_racing.ros.bringup.node_table import CAR_NODES, COMPOSABLE_NODES, RACE_NODES, REPAIR_NODES, list_processes
from repair_racing.ros.bringup.parameter_file import read_parameter_file
from repair_racing.ros.bringup.process_manager import reserve_namespace
from repair_racing.ros.common.environment import CONFIG_DIRECTORY, get_node_environment
from repair_racing.ros.common.node_config import ControllerConfig

ROOT = Path(__file__).resolve().parents[2]
RELEASED_ARGUMENTS = """namespace params_file composed rviz lan source corruption severity seed rate_hz track look host
    port scene give_up_s max_age_s device capture_size capture_hz upside_down exposure_ms sensor_gain white_balance_k
    threshold close_after repair gate controller slow_from slowest blind_frames frozen_frames models provider threads
    record"""
PARAMETER_FILE = """\
/**/repair:
  ros__parameters:
    {repair: pix2pix, gate: off, threads: 2, use_sim_time: true, qos_overrides: {/a: {publisher: {depth: 5}}}}
/**:
  ros__parameters: {threads: 3, corruption: fog, baud_rate: 9600, port: /dev/ttyUSB0, model: a, frames: [odom, map]}
car_1:
  camera:
    ros__parameters: {severity: 2}
car_2/camera:
  ros__parameters: {severity: 3}
detector:
  ros__parameters:
serial_driver:
  ros__parameters: {port: /dev/ttyUSB0}
"""


def resolve_with_file(tmp_path, content, inherited=None, **arguments):
    path = tmp_path / "params.yaml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return resolve_graph_config(RACE_NODES, {"params_file": str(path), **arguments}, inherited=inherited)


def test_released_arguments_exist():
    assert {*RELEASED_ARGUMENTS.split(), "reference"} <= get_argument_fields(RACE_NODES).keys()
    assert "reference" in get_argument_fields(REPAIR_NODES)


def test_launch_strings_become_typed_parameters_in_the_file_for_rcl(tmp_path):
    graph = resolve_graph_config(RACE_NODES, {"gate": "off", "severity": "2", "seed": "07", "scene": "1"})
    document = yaml.safe_load(graph.write_parameter_file(tmp_path).read_text())
    assert tuple(document) == tuple(f"/**/{name}" for name in COMPOSABLE_NODES)
    assert document["/**/repair"]["ros__parameters"]["gate"] is False
    camera = document["/**/camera"]["ros__parameters"]
    assert json.dumps([camera[name] for name in ("severity", "seed", "scene", "lan")]) == '[2.0, 7, "1", false]'


@pytest.mark.parametrize(("name", "node_names"), [("race", RACE_NODES), ("car", CAR_NODES), ("repair", REPAIR_NODES)])
def test_launch_file_and_setup_list_the_executables_of_the_node_table(name, node_names, monkeypatch):
    """`launch_ros` has no wheel, so this reads the file. test_launch.py runs it where ROS is installed."""
    expected = {item.name: item.executable for composed in (0, 1) for item in list_processes(node_names, composed)}
    listed = {}
    for call in ast.walk(ast.parse((ROOT / "launch" / f"{name}.launch.py").read_text())):
        if isinstance(call, ast.Call) and getattr(call.func, "id", "") == "Node":
            keywords = {keyword.arg: keyword.value for keyword in call.keywords}
            if keywords["package"].value == "repair_racing":
                listed[keywords[None].args[0].value] = keywords["executable"].value
    assert listed == expected

    setup_arguments = {}
    monkeypatch.setattr(setuptools, "setup", setup_arguments.update)
    monkeypatch.chdir(ROOT)
    runpy.run_path("setup.py")
    for executable in expected.values():
        script = f"{executable} = repair_racing.ros.nodes.{executable}:main"
        assert script in setup_arguments["entry_points"]["console_scripts"]


def test_recorder_has_its_own_process_and_is_optional_on_a_car_only():
    assert [(item.name, item.essential) for item in list_processes(RACE_NODES, True)] == [
        ("recorder", True),
        ("composed", True),
    ]
    assert [item.name for item in list_processes(CAR_NODES, False) if not item.essential] == ["recorder"]


@pytest.mark.parametrize(("source", "expected"), [("sim", True), ("topic:eye", False)])
def test_recorder_follows_drive_where_no_car_applies_it(tmp_path, source, expected):
    graph = resolve_graph_config(RACE_NODES, {"source": source, "record": str(tmp_path / "tub"), "repair": "none"})
    assert graph.parameters["recorder"]["record_applied"] is expected


def test_loopback_profile_needs_no_peer_from_the_middleware():
    """Humble's middleware adds none. With this range no release does, so every graph test covers that case."""
    environment = get_node_environment()
    assert environment["ROS_AUTOMATIC_DISCOVERY_RANGE"] == "SYSTEM_DEFAULT"
    profile = ElementTree.parse(environment["FASTDDS_DEFAULT_PROFILES_FILE"])
    assert [peer.text for peer in profile.iterfind(".//{*}initialPeersList//{*}address")] == ["127.0.0.1"]
    assert not any(name.startswith(("ROS_", "FAST")) for name in get_node_environment(lan=True))


@pytest.mark.parametrize("middleware", ["rmw_cyclonedds_cpp", "rmw_zenoh_cpp"])
def test_other_middleware_requires_lan(middleware, monkeypatch):
    monkeypatch.setenv("RMW_IMPLEMENTATION", middleware)
    with pytest.raises(UserError, match=f"{middleware} cannot be confined to loopback"):
        resolve_graph_config(["camera"], {})
    assert resolve_graph_config(["camera"], {"lan": "true"}).config.lan


def test_requested_namespace_is_not_shared():
    graph = resolve_graph_config(["camera"], {"namespace": f"taken_{os.getpid()}"})
    with reserve_namespace(graph), pytest.raises(UserError, match="another graph runs"), reserve_namespace(graph):
        pass
    with reserve_namespace(graph) as reserved:
        assert reserved.namespace == graph.namespace


def test_shipped_file_lists_every_parameter_at_its_default():
    path = CONFIG_DIRECTORY / "race.yaml"
    assert all("ros__parameters" in section for section in yaml.safe_load(path.read_text()).values())
    names = {name for section in read_parameter_file(path).values() for name in section}
    assert names == get_parameter_fields(RACE_NODES).keys()
    defaults = resolve_graph_config(RACE_NODES, {}).parameters
    assert resolve_graph_config(RACE_NODES, {"params_file": str(path)}).parameters == defaults
    repair_graph = resolve_graph_config(REPAIR_NODES, {"params_file": str(path)})
    assert repair_graph.parameters["repair"]["repair"] == "cyclegan"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_precedence_is_wildcard_then_section_then_parent_then_argument(tmp_path, encoding):
    content = PARAMETER_FILE.replace("\n", "\r\n").encode(encoding)
    inherited = {"/**": {"repair": "clahe", "corruption": "rain", "foreign": 1}}
    nodes = resolve_with_file(tmp_path, content, inherited, repair="none", namespace="car_1").parameters
    repair = nodes["repair"]
    assert (repair["repair"], repair["gate"], repair["threads"], nodes["detector"]["threads"]) == ("none", False, 2, 3)
    assert (repair["use_sim_time"], repair["qos_overrides./a.publisher.depth"]) == (True, 5)
    assert [nodes["camera"][name] for name in ("corruption", "severity", "port")] == ["rain", 2.0, 9091]


def test_invalid_port_is_an_error_where_the_source_uses_it():
    with pytest.raises(UserError, match="port must be an integer, not '/dev/ttyUSB0'"):
        resolve_graph_config(["camera"], {"source": "donkey", "port": "/dev/ttyUSB0"})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("repair: pix2pix", "under a node's `ros__parameters:`"),
        ("camera:\n  ros__parameters: fog", "under a node's `ros__parameters:`"),
        ("camera:\n  ros__parameters:\n    coruption: fog", "'coruption'; choose from"),
        ("camera:\n  ros__parameters:\n    severity: 1,5", "severity must be a number, not '1,5'"),
        ("camera:\n  ros__parameters:\n    severity: [1]", "severity must be a number"),
        ("camera:\n  ros__parameters:\n    seed: 1\n    seed: 2", "seed is given twice"),
        ("/**:\n  ros__parameters:\n    blind_frmes: 1", "did you mean blind_frames"),
        ("camra:\n  ros__parameters:\n    source: sim", "did you mean camera"),
        ("detector_node:\n  ros__parameters:\n    threshold: 0.5", "did you mean detector"),
        ("eye:\n  ros__parameters:\n    corruption: fog", "did you mean camera"),
        ("/car/camera:\n  ros__parameters:\n    corruption: fog", "no node in the namespace /;"),
        ("camera:\n\tros__parameters:", "not valid YAML"),
        ("a: &a\n  b: *a", "not valid YAML"),
    ],
)
def test_invalid_file_names_the_cause(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        resolve_with_file(tmp_path, content)


def test_auto_is_the_owners_plain_controller_or_else_robust(tmp_path):
    assert ControllerConfig().resolve_name("") == ControllerConfig().resolve_name(tmp_path) == "robust"
    (tmp_path / "plain.onnx").touch()
    assert ControllerConfig().resolve_name(tmp_path) == "plain"
    assert ControllerConfig(controller="robust").resolve_name(tmp_path) == "robust"
