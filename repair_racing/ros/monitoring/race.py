"""Starts the graph, monitors it until the race ends, and stops it."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import rclpy
from rclpy.context import Context
from rclpy.signals import SignalHandlerOptions

from repair_racing.core.errors import UserError
from repair_racing.dashboard.snapshots import SnapshotCallback
from repair_racing.ros.bringup.graph_config import Graph
from repair_racing.ros.bringup.process_manager import NodeProcess, reserve_namespace, run_processes
from repair_racing.ros.common.environment import get_node_environment
from repair_racing.ros.common.wait_set_executor import WaitSetExecutor
from repair_racing.ros.monitoring.live_parameters import LiveParameters
from repair_racing.ros.monitoring.monitor_node import MonitorNode
from repair_racing.ros.monitoring.unprotected_car import ComparisonThread

SPIN_TIMEOUT_S = 0.1
DRAIN_TIMEOUT_S = 2.0
DEFAULT_TIMEOUT_S = 60.0


class Race:
    def __init__(self, source: str, processes: Sequence[NodeProcess], monitor: MonitorNode) -> None:
        self.processes = processes
        self.statistics = monitor.statistics
        self.started_s = time.monotonic()
        self.end_reason = ""
        self._source = source
        self._executor = WaitSetExecutor([monitor])

    def spin(self, duration_s: float, timeout_s: float = DEFAULT_TIMEOUT_S) -> Iterator[None]:
        """Yield after each message, until `duration_s` after the first command or until a node ends the graph."""
        statistics = self.statistics
        while not any(process.has_finished() for process in self.processes):
            self._executor.spin_once(SPIN_TIMEOUT_S)
            now_s = time.monotonic()
            if now_s - statistics.first_command_s >= duration_s:
                self.end_reason = f"its duration of {duration_s:g} s has elapsed"
                return
            if now_s - (statistics.last_command_s if statistics.frame_count else self.started_s) > timeout_s:
                raise UserError(f"no command for {timeout_s:g} s; check that the source {self._source} gives frames")
            yield
        deadline_s = time.monotonic() + DRAIN_TIMEOUT_S
        while self._executor.spin_once(0) and time.monotonic() < deadline_s:
            pass  # receives the last messages of the node that exited
        self.end_reason = "the car is stuck" if statistics.car.stuck else f"the source {self._source} has finished"


@contextmanager
def start_graph(graph: Graph) -> Iterator[tuple[Graph, list[NodeProcess], Context]]:
    """Yield the graph in its final namespace, its processes, and a context in which this process can join it."""
    with ExitStack() as stack:
        graph = stack.enter_context(reserve_namespace(graph))
        context = Context()
        stack.callback(context.try_shutdown)
        processes = stack.enter_context(run_processes(graph))
        os.environ.update(get_node_environment(graph.config.lan))
        arguments = ["--ros-args", "--disable-external-lib-logs"]
        rclpy.init(args=arguments, context=context, signal_handler_options=SignalHandlerOptions.NO)
        yield graph, processes, context


@contextmanager
def start_race(
    graph: Graph,
    parameters: LiveParameters | None = None,
    callbacks: Sequence[SnapshotCallback] = (),
    comparison: ComparisonThread | None = None,
) -> Iterator[Race]:
    with start_graph(graph) as (graph, processes, context):
        monitor = MonitorNode(graph.namespace, context, parameters or LiveParameters(graph), callbacks, comparison)
        try:
            yield Race(graph.parameters["camera"]["source"], processes, monitor)
        finally:
            monitor.destroy_node()
