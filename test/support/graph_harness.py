"""Runs `race` and the node executables as a user does, and observes them from a ROS node. DDS stays on loopback."""

import json
import os
import queue
import subprocess
import sys
import threading
import time
from collections import defaultdict
from unittest import mock

import psutil
import pytest
import rclpy
from rcl_interfaces.srv import SetParameters
from rclpy.executors import SingleThreadedExecutor
from rclpy.parameter import Parameter
from rclpy.qos import qos_profile_sensor_data
from rclpy.signals import SignalHandlerOptions

from repair_racing.ros.common.environment import get_node_environment

# For the processes under test, which must confine DDS themselves.
ENVIRONMENT = {"ROS_DOMAIN_ID": str(10 + os.getpid() % 40), "ROS_PYTHON_CHECK_FIELDS": "1"}
QUIET_ROS_ARGUMENTS = ["--ros-args", "--disable-external-lib-logs"]
TIMEOUT_S = 60
RETRY_TIMEOUT_S = 1


def wait_until(condition, description="the condition", timeout_s=TIMEOUT_S):
    deadline_s = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline_s, f"timed out after {timeout_s} s waiting for {description}"
        time.sleep(0.01)
    return value


def have_exited(processes):
    def is_running(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return not any(map(is_running, processes))


def list_dds_addresses(pid):
    """Return the addresses on which the process listens in its DDS domain's port range."""
    first_port = 7400 + 250 * int(ENVIRONMENT["ROS_DOMAIN_ID"])
    addresses = [connection.laddr for connection in psutil.Process(pid).net_connections("udp")]
    return {ip for ip, port in addresses if first_port <= port < first_port + 250}


class LoggedProcess:
    """Collects the lines of standard error, and terminates the process on exit from the context."""

    def __init__(self, command, environment=None, stderr=subprocess.PIPE, **options):
        self.process = subprocess.Popen(
            list(map(str, command)),
            env=os.environ | ENVIRONMENT | (environment or {}),
            start_new_session=True,
            stdout=subprocess.PIPE,
            stderr=stderr,
            text=True,
            **options,
        )
        self.lines = []
        stream = self.process.stderr or self.process.stdout
        self._reader = threading.Thread(target=lambda: [self.lines.append(line) for line in stream])
        self._reader.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
        self.wait_for_exit()
        self.process.__exit__(None, None, None)

    def stop(self):
        self.process.terminate()

    def wait_for_log_line(self, text):
        def find_line():
            is_open = self._reader.is_alive()
            match = next((line for line in self.lines if text in line), None)
            assert match or is_open, "".join(self.lines)
            return match

        return wait_until(find_line, f"{text!r} in the log")

    def wait_for_exit(self):
        status = self.process.wait(TIMEOUT_S)
        self._reader.join()
        assert "Traceback" not in "".join(self.lines), "".join(self.lines)
        return status


def start_node(executable, *ros_arguments, **options):
    module = f"repair_racing.ros.nodes.{executable}"
    return LoggedProcess([sys.executable, "-m", module, *QUIET_ROS_ARGUMENTS, *ros_arguments], **options)


class Race(LoggedProcess):
    def __init__(self, *options):
        super().__init__([sys.executable, "-m", "repair_racing", "race", "--json", *options])

    def wait_until_driving(self):
        self.wait_for_log_line(" ms")
        return self

    def get_nodes(self):
        modules = {child.cmdline()[2]: child for child in psutil.Process(self.process.pid).children()}
        prefix = "repair_racing.ros.nodes."
        return {name.removeprefix(prefix).partition("_")[0]: child for name, child in modules.items() if prefix in name}

    def get_result(self):
        assert self.wait_for_exit() == 0, "".join(self.lines)
        return json.loads(self.process.stdout.read())


class Probe:
    """A node in its own context, with rclpy's executor on a thread. `add_node` puts other nodes on that executor."""

    def __init__(self, namespace):
        self.context, self.namespace = rclpy.Context(), namespace
        with mock.patch.dict(os.environ, ENVIRONMENT | get_node_environment()):
            rclpy.init(args=QUIET_ROS_ARGUMENTS, context=self.context, signal_handler_options=SignalHandlerOptions.NO)
            self.node = rclpy.create_node("probe", namespace=namespace, context=self.context)
        self.messages = defaultdict(list)
        self._clients = {}
        self.executor = SingleThreadedExecutor(context=self.context)
        self.executor.add_node(self.node)
        self._is_open = True
        self._thread = threading.Thread(target=self._spin)
        self._thread.start()

    def _spin(self):
        while self._is_open:
            self.executor.spin_once(0.05)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._is_open = False
        self._thread.join()
        for node in self.executor.get_nodes():
            node.destroy_node()
        self.context.shutdown()

    def add_node(self, node_type, *ros_arguments):
        node = node_type(context=self.context, namespace=self.namespace, cli_args=["--ros-args", *ros_arguments])
        self.executor.add_node(node)
        return node

    def subscribe(self, message_type, topic, profile=qos_profile_sensor_data):
        self.node.create_subscription(message_type, topic, self.messages[topic].append, profile)
        return self.messages[topic]

    def call_service(self, service_type, name, request, retry_timeout_s=RETRY_TIMEOUT_S):
        if name not in self._clients:
            self._clients[name] = self.node.create_client(service_type, name)
        client, futures = self._clients[name], queue.Queue()
        wait_until(client.service_is_ready, name)
        for _ in range(round(TIMEOUT_S / retry_timeout_s)):  # a response is lost until the server discovers the client
            client.call_async(request).add_done_callback(futures.put)
            try:
                return futures.get(timeout=retry_timeout_s).result()
            except queue.Empty:
                continue
        raise AssertionError(f"no response from {name}")

    def set_parameters(self, node_name, **values):
        parameters = [Parameter(name, value=value).to_parameter_msg() for name, value in values.items()]
        request = SetParameters.Request(parameters=parameters)
        return self.call_service(SetParameters, f"{node_name}/set_parameters", request).results


def write_constant_controller(path, steering, throttle):
    onnx, parser = pytest.importorskip("onnx"), pytest.importorskip("onnx.parser")
    text = f"""<ir_version: 8, opset_import: ["" : 17]>
        constant (uint8[1, 120, 160, 3] image) => (float[1, 2] command) {{
            command = Constant <value = float[1, 2] {{{steering:f}, {throttle:f}}}> ()
        }}"""
    onnx.save(parser.parse_model(text), path)
    return path
