"""Runs a graph's executables as `ros2 launch` does, on machines that have no `launch` package."""

import itertools
import logging
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

from repair_racing.core.errors import UserError
from repair_racing.ros.bringup.graph_config import Graph
from repair_racing.ros.common.node_main import SHUTDOWN_TIMEOUT_S

LOG_LEVELS = {"DEBUG": logging.DEBUG, "INFO": logging.INFO, "WARN": logging.WARNING, "ERROR": logging.ERROR}
CONSOLE_ENVIRONMENT = {"RCUTILS_CONSOLE_OUTPUT_FORMAT": "{severity} {message}", "RCUTILS_COLORIZED_OUTPUT": "0"}

log = logging.getLogger(__name__)


class NodeProcess:
    """A process whose output goes to this process's log. It has its own session, so Ctrl-C does not reach it."""

    def __init__(self, name: str, command: Sequence[str], environment: dict[str, str], essential: bool) -> None:
        self.name, self.essential = name, essential
        self._command, self._environment = command, environment
        self.start()

    def start(self) -> None:
        self._fatal_message = ""
        self.popen = subprocess.Popen(
            self._command,
            env=self._environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            start_new_session=True,
        )
        self._reader = threading.Thread(target=self._forward_output, args=(self.popen.stdout,), daemon=True)
        self._reader.start()

    def _forward_output(self, output: IO[str]) -> None:
        with output:
            for line in map(str.rstrip, output):
                severity, _, message = line.partition(" ")
                if severity == "FATAL" and self.essential:
                    self._fatal_message = message
                elif severity in LOG_LEVELS:
                    log.log(LOG_LEVELS[severity], "%s", message)
                else:
                    log.warning("%s", line)

    def has_finished(self) -> bool:
        """Return whether an essential process has exited cleanly. Raise UserError if it has failed."""
        status = self.popen.poll()
        if status is None or not self.essential:
            return False
        if status == 0:
            return True
        self._reader.join(timeout=1)
        cause = f"was killed ({signal.strsignal(-status)})" if status < 0 else f"failed with status {status}"
        raise UserError(self._fatal_message or f"the {self.name} node {cause}, which ends the race")

    def wait(self, deadline_s: float) -> None:
        try:
            self.popen.wait(max(deadline_s - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            self.popen.kill()
            self.popen.wait()
        self._reader.join(timeout=1)


@contextmanager
def reserve_namespace(graph: Graph) -> Iterator[Graph]:
    """Yield the graph in a namespace that no other graph on this host has. A requested namespace is never changed."""
    requested, numbers = graph.config.namespace, itertools.count(2)
    while (lock := graph.lock_namespace()) is None:
        if requested:
            raise UserError(f"another graph runs in the namespace {graph.namespace}; stop it, or choose another")
        graph = replace(graph, config=graph.config.replace(namespace=f"race_{next(numbers)}"))
    if graph.config.namespace != requested:
        log.info("another graph is running, so this one's topics are under %s", graph.namespace)
    with lock:
        yield graph


@contextmanager
def run_processes(graph: Graph) -> Iterator[list[NodeProcess]]:
    with TemporaryDirectory(prefix="repair_racing_") as directory:
        environment = {**os.environ, **graph.get_environment(Path(directory)), **CONSOLE_ENVIRONMENT}
        ros_arguments = ["--ros-args", "-r", f"__ns:={graph.namespace}", "--disable-external-lib-logs"]
        parameter_arguments = ["--params-file", str(graph.write_parameter_file(Path(directory)))]
        processes: list[NodeProcess] = []
        try:
            for name, executable, arguments, essential in graph.list_processes():
                command = [sys.executable, "-m", f"repair_racing.ros.nodes.{executable}", *arguments]
                processes.append(
                    NodeProcess(name, command + ros_arguments + parameter_arguments, environment, essential)
                )
            if graph.config.rviz:
                command = ["rviz2", "-d", str(graph.rviz_layout_path), *ros_arguments, "-r", "/tf:=tf"]
                processes.append(NodeProcess("rviz", command, environment, essential=False))
            yield processes
        finally:
            _stop_processes(processes)


def _stop_processes(processes: Sequence[NodeProcess]) -> None:
    for process in processes:
        process.popen.terminate()
        process.popen.send_signal(signal.SIGCONT)
    deadline_s = time.monotonic() + SHUTDOWN_TIMEOUT_S + 1
    for process in processes:
        process.wait(deadline_s)
