"""The profile that nodes use on Humble. Later releases load it too, though they do not need it."""

import os
import socket
import sys
from xml.etree import ElementTree

import psutil
import pytest

from repair_racing.ros.common.environment import get_node_environment
from repair_racing.ros.common.loopback_profile import check_dds_sockets, use_translating_profile
from support.graph_harness import QUIET_ROS_ARGUMENTS, LoggedProcess, list_dds_addresses

NODE_AS_ON_HUMBLE = """
from repair_racing.ros.common import node_main
from repair_racing.ros.nodes.recorder_node import main

node_main.HUMBLE_RCLPY_VERSION = node_main.get_rclpy_version()
raise SystemExit(main())
"""


def test_profile_has_a_transport_without_whitelist_after_the_confined_one(monkeypatch):
    for name, value in get_node_environment().items():
        monkeypatch.setenv(name, value)
    with use_translating_profile():
        root = ElementTree.parse(os.environ["FASTDDS_DEFAULT_PROFILES_FILE"]).getroot()
    descriptors = {item.findtext("{*}transport_id"): item for item in root.iterfind(".//{*}transport_descriptor")}
    first, second = (descriptors[item.text] for item in root.iterfind(".//{*}userTransports/{*}transport_id"))
    assert first.findtext("{*}interfaceWhiteList/{*}address") == "127.0.0.1"
    assert (second.find("{*}interfaceWhiteList"), second.findtext("{*}TTL")) == (None, "0")
    assert os.environ["FASTDDS_DEFAULT_PROFILES_FILE"].endswith("loopback.xml")


def test_node_listens_on_loopback_only_and_has_no_second_unicast_sender(tmp_path):
    with LoggedProcess([sys.executable, "-c", NODE_AS_ON_HUMBLE, *QUIET_ROS_ARGUMENTS], cwd=tmp_path) as node:
        node.wait_for_log_line("recorder started")
        assert list_dds_addresses(node.process.pid) == {"127.0.0.1"}
        assert "0.0.0.0" not in {item.laddr.ip for item in psutil.Process(node.process.pid).net_connections("udp")}
    assert (node.process.returncode, [line for line in node.lines if "Error" in line]) == (0, [])


def test_dds_port_on_every_interface_is_an_error(monkeypatch):
    monkeypatch.setenv("ROS_DOMAIN_ID", "97")
    with socket.socket(type=socket.SOCK_DGRAM) as confined, socket.socket(type=socket.SOCK_DGRAM) as unconfined:
        confined.bind(("127.0.0.1", 31660))
        check_dds_sockets()
        unconfined.bind(("", 31661))
        with pytest.raises(RuntimeError, match="port 31661"):
            check_dds_sockets()
