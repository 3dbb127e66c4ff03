"""The executables on their own, as `ros2 run` starts them."""

import signal
from contextlib import ExitStack

import psutil
import pytest
from sensor_msgs.msg import Joy

from repair_racing.ros.bringup.node_table import CAR_NODES
from support.graph_harness import Probe, list_dds_addresses, start_node, wait_until


@pytest.fixture
def environment(hardware):
    return hardware.get_environment() | {"XDG_STATE_HOME": str(hardware.directory)}


def test_nodes_start_with_no_parameter_connect_on_loopback_and_exit_on_sigint(environment, tmp_path):
    # An open environment, as ROS's setup scripts export it.
    environment |= {"ROS_AUTOMATIC_DISCOVERY_RANGE": "SUBNET", "ROS_LOCALHOST_ONLY": "0"}
    with ExitStack() as stack:
        nodes = {
            name: stack.enter_context(start_node(f"{name}_node", environment=environment, cwd=tmp_path))
            for name in CAR_NODES
        }
        commands = stack.enter_context(Probe("/")).subscribe(Joy, "drive")
        wait_until(lambda: any(command.axes[1] > 0 for command in commands[:]), "a command with throttle")
        for name, node in nodes.items():
            node.wait_for_log_line(f"{name} started")
            assert list_dds_addresses(node.process.pid) == {"127.0.0.1"}
        wait_until(lambda: list(tmp_path.glob("tub_*/images/*")), "a record")
        nodes["detector"].process.send_signal(signal.SIGINT)
        nodes["camera"].wait_for_log_line("stopped: stale command")
        for node in nodes.values():
            node.process.send_signal(signal.SIGINT)
        assert [node.wait_for_exit() for node in nodes.values()] == [0] * len(nodes)


def test_lan_parameter_leaves_dds_to_the_environment(environment, tmp_path):
    environment |= {"ROS_AUTOMATIC_DISCOVERY_RANGE": "OFF", "ROS_LOCALHOST_ONLY": "1"}  # the test stays off the network
    with start_node("recorder_node", "-p", "lan:=true", environment=environment, cwd=tmp_path) as node:
        node.wait_for_log_line("recorder started")
        variables = psutil.Process(node.process.pid).environ()
        assert (variables["REPAIR_RACING_DDS"], variables["ROS_AUTOMATIC_DISCOVERY_RANGE"]) == ("lan", "OFF")
        assert "FASTDDS_DEFAULT_PROFILES_FILE" not in variables


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["-p", "repair:=magic"], "unknown repair 'magic'"), (["--params-file", "absent.yaml"], "absent.yaml")],
)
def test_invalid_argument_is_reported_without_a_traceback(arguments, message):
    with start_node("repair_node", *arguments) as node:
        assert node.wait_for_exit() == 2
        assert message in node.lines[-1]
