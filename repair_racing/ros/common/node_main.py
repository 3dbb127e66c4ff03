"""The `main()` of every executable: DDS confinement, signals, composition and the exit status."""

import argparse
import ctypes
import gc
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import cv2
import rclpy
from rclpy.logging import get_logger
from rclpy.node import Node
from rclpy.signals import SignalHandlerOptions

from repair_racing.core.errors import UserError
from repair_racing.ros.common.base_node import BaseNode
from repair_racing.ros.common.environment import (
    DDS_MODE_VARIABLE,
    HUMBLE_RCLPY_VERSION,
    LAUNCHER_PID_VARIABLE,
    check_middleware,
    get_domain_id,
    get_node_environment,
    get_rclpy_version,
)
from repair_racing.ros.common.loopback_profile import use_translating_profile
from repair_racing.ros.common.node_config import NetworkConfig
from repair_racing.ros.common.parameters import convert_value
from repair_racing.ros.common.wait_set_executor import WaitSetExecutor

NodeType = type[BaseNode[Any]]

EXIT_USER_ERROR = 2  # a respawn would not fix it
SHUTDOWN_TIMEOUT_S = 2.0
LAUNCHER_POLL_PERIOD_S = 0.2
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # options of glibc's mallopt
MAX_HEAP_ALLOCATION_BYTES = 32 << 20  # glibc's maximum


class ShutdownHandler:
    """Waits for a signal or the launcher's exit on separate threads, so that a blocked callback cannot delay it."""

    def __init__(self) -> None:
        self.request_exit: Callable[[], None] | None = None  # None until the nodes exist
        reader, writer = os.pipe()
        os.set_blocking(writer, False)
        signal.set_wakeup_fd(writer)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda *_: None)
        threading.Thread(target=self._wait_for_signal, args=(reader,), daemon=True).start()
        if launcher_pid := os.environ.get(LAUNCHER_PID_VARIABLE):
            threading.Thread(target=self._wait_for_launcher, args=(launcher_pid, os.getppid()), daemon=True).start()

    def _wait_for_launcher(self, launcher_pid: str, parent_pid: int) -> None:
        """The two differ under a `launch-prefix`, or if the launcher exited before this process started."""
        while os.getppid() == parent_pid and (launcher_pid == str(parent_pid) or Path("/proc", launcher_pid).exists()):
            time.sleep(LAUNCHER_POLL_PERIOD_S)
        os.kill(os.getpid(), signal.SIGTERM)

    def _wait_for_signal(self, reader: int) -> None:
        os.read(reader, 1)
        signal.alarm(int(SHUTDOWN_TIMEOUT_S) + 1)  # DDS can hang during interpreter shutdown, when no thread runs
        if self.request_exit:
            self.request_exit()
            time.sleep(SHUTDOWN_TIMEOUT_S)  # elapses only if a callback hangs
        os._exit(0)


class RosLogHandler(logging.Handler):
    """Forwards the package's log records to the console and /rosout."""

    def __init__(self, logger: Any) -> None:
        super().__init__()
        self.logger = logger

    def emit(self, record: logging.LogRecord) -> None:
        # In rclpy, a call site cannot change its severity.
        if record.levelno >= logging.WARNING:
            self.logger.warning(record.getMessage())
        else:
            self.logger.info(record.getMessage())


def run_nodes(node_types: Sequence[NodeType], args: Sequence[str] | None = None) -> int:
    """Run the nodes in this process until a signal arrives or one of them exits, and return the exit status."""
    _parse_arguments(node_types, sys.argv[1:] if args is None else args)
    shutdown_handler = ShutdownHandler()
    name = node_types[0].__name__.removesuffix("Node").lower()
    try:
        with ExitStack() as stack:
            startup_stack = stack.enter_context(ExitStack())
            _initialize_ros(name, args, startup_stack)
            stack.callback(rclpy.try_shutdown)
            package_log = logging.getLogger("repair_racing")
            package_log.setLevel(logging.INFO)
            package_log.addHandler(RosLogHandler(get_logger(name)))
            _tune_process()
            nodes = []
            for node_type in node_types:
                nodes.append(node_type())  # type: ignore[call-arg]
                stack.callback(nodes[-1].destroy_node)
            startup_stack.close()
            connect_locally(nodes)
            executor = WaitSetExecutor(nodes)
            gc.freeze()  # a full collection would traverse every imported module between two frames
            shutdown_handler.request_exit = nodes[0].request_exit
            stack.callback(setattr, shutdown_handler, "request_exit", lambda: None)
            executor.spin()
    except (UserError, OSError) as error:
        get_logger(name).fatal(str(error))
        return EXIT_USER_ERROR
    finally:
        # Ctrl-C can arrive twice, from the terminal and from launch, and Python removes its handler while it exits.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    return 0


def connect_locally(nodes: Sequence[BaseNode[Any]]) -> None:
    """Replace each subscription to another of these nodes' topics with a direct call.

    Later stages are called first, so that each already has an image when the detection for it arrives.
    """
    for node in reversed(nodes):
        publishers = {
            lazy.publisher.topic_name: lazy for other in nodes if other is not node for lazy in other.lazy_publishers
        }
        for subscription in list(node.subscriptions):
            if publisher := publishers.get(subscription.topic_name):
                publisher.local_subscribers.append(subscription.callback)
                node.destroy_subscription(subscription)


def _tune_process() -> None:
    """By default glibc returns each large image's memory to the kernel, and the next one pays for page faults."""
    cv2.setNumThreads(1)
    libc = ctypes.CDLL(None)
    libc.mallopt(M_MMAP_THRESHOLD, MAX_HEAP_ALLOCATION_BYTES)
    libc.mallopt(M_TRIM_THRESHOLD, 2 * MAX_HEAP_ALLOCATION_BYTES)


def _parse_arguments(node_types: Sequence[NodeType], args: Sequence[str]) -> None:
    """Only `--help` and `--ros-args` are accepted. rcl parses the latter."""
    fields = NetworkConfig.model_fields | {
        name: field for node_type in node_types for name, field in node_type.config_type.model_fields.items()
    }
    lines = [f"  {name} (default: {field.default!r})\n      {field.description}" for name, field in fields.items()]
    parser = argparse.ArgumentParser(
        usage="%(prog)s [--ros-args [-p NAME:=VALUE] [-r FROM:=TO] [--params-file FILE] ...]",
        description=sys.modules[node_types[0].__module__].__doc__,
        epilog="\n".join(["parameters:", *lines]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--ros-args", nargs=argparse.REMAINDER, help="standard ROS 2 arguments")
    parser.parse_args(args[: args.index("--ros-args")] if "--ros-args" in args else args)


def _initialize_ros(name: str, args: Sequence[str] | None, startup_stack: ExitStack) -> None:
    """Without a launcher, start confined to loopback, and restart unconfined if the parameter `lan` is true.

    The caller closes `startup_stack` once its nodes exist.
    """
    get_domain_id()
    original_environment = dict(os.environ)
    is_standalone = DDS_MODE_VARIABLE not in os.environ
    if is_standalone:
        os.environ.update(get_node_environment())
    if os.environ[DDS_MODE_VARIABLE] == "loopback" and get_rclpy_version() == HUMBLE_RCLPY_VERSION:
        startup_stack.enter_context(use_translating_profile())
    try:
        # rclpy's signal handler would shut the context down before a node can publish its last stop.
        rclpy.init(args=None if args is None else list(args), signal_handler_options=SignalHandlerOptions.NO)
    except RuntimeError as error:
        raise UserError(f"cannot initialize ROS: {' '.join(str(error).split())}") from None
    if is_standalone:
        lan = _read_lan_parameter(name)
        check_middleware(lan)
        if lan:  # Fast DDS reads its profile once per process
            rclpy.shutdown()
            startup_stack.close()
            os.execve(sys.executable, sys.orig_argv, original_environment | get_node_environment(lan=True))


def _read_lan_parameter(name: str) -> bool:
    """rcl gives parameter overrides to nodes only, so this creates a temporary one."""
    node = Node(
        name, enable_rosout=False, start_parameter_services=False, automatically_declare_parameters_from_overrides=True
    )
    try:
        return node.has_parameter("lan") and bool(convert_value("lan", bool, node.get_parameter("lan").value))
    finally:
        node.destroy_node()
