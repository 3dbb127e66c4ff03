"""The layouts of rviz and rqt. test/integration/test_topics.py checks that their topics arrive."""

import ast
import json

import pytest
import yaml
from std_msgs.msg import Float32

from repair_racing.perception.detector import CORRUPTION_TYPES
from repair_racing.ros.bringup.graph_config import Graph
from repair_racing.ros.common.environment import CONFIG_DIRECTORY
from repair_racing.ros.common.node_config import GraphConfig
from repair_racing.ros.nodes.rqt_viewer import resolve_perspective, wait_for_topics
from support.graph_harness import Probe


@pytest.mark.parametrize(
    ("source", "expected"),
    [("sim", "race.rviz"), ("donkey", "race.rviz"), ("camera", "images.rviz"), (None, "images.rviz")],
)
def test_rviz_layout_needs_transforms_only_with_a_simulator(source, expected):
    graph = Graph(GraphConfig(), {"camera": {"source": source}} if source else {})
    assert graph.rviz_layout_path == CONFIG_DIRECTORY / expected


@pytest.mark.parametrize("name", ["race.rviz", "images.rviz"])
def test_rviz_window_fits_a_laptop_and_positions_every_image_panel(name):
    layout = yaml.safe_load((CONFIG_DIRECTORY / name).read_text())
    window, displays = layout["Window Geometry"], layout["Visualization Manager"]["Displays"]
    assert window["Width"] <= 1366
    assert window["Height"] <= 768
    panel_names = [display["Name"] for display in displays if display["Class"].endswith("/Image")]
    state = bytes.fromhex(window["QMainWindow State"])
    assert sorted(panel_names, key=lambda text: state.index(text.encode("utf-16-be"))) == panel_names
    assert panel_names == ["Camera", "Blindness", "Repaired"]


def test_rqt_perspective_follows_the_namespace_and_plots_every_corruption_type():
    with Probe("car_1") as probe:
        text, topics = resolve_perspective(probe.node)
    shown = []
    for plugin in json.loads(text)["groups"]["pluginmanager"]["groups"].values():
        keys = {key: ast.literal_eval(value["repr"]) for key, value in plugin["groups"]["plugin"]["keys"].items()}
        shown += keys.get("topics") or [keys["topic"]]
    probabilities = [f"/car_1/blindness/probability/{name}/data" for name in CORRUPTION_TYPES]
    images = ["/car_1/camera/image_raw", "/car_1/blindness/overlay", "/car_1/repair/image"]
    assert shown == [*images, *probabilities, "/car_1/cte_m/data", "/car_1/latency_ms/data"]
    assert topics == {name.removesuffix("/data") for name in shown}


def test_rqt_viewer_stops_waiting_for_a_topic_that_is_never_published():
    with Probe("car_1") as probe:
        probe.node.create_publisher(Float32, "latency_ms", 1)
        assert wait_for_topics(probe.node, ["/car_1/latency_ms", "/car_1/cte_m"], timeout_s=0.1) == {"/car_1/cte_m"}
