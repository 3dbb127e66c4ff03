"""`repair-racing race`: runs the graph of race.launch.py, with a status line and a result."""

import logging
import math
import signal
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import Field

from repair_racing.cli.options import CommandOutput
from repair_racing.core.camera_config import CameraConfig
from repair_racing.core.config_base import UserPath
from repair_racing.core.errors import UserError
from repair_racing.ros.common import node_config

if TYPE_CHECKING:
    from repair_racing.ros.monitoring.race import Race
    from repair_racing.ros.monitoring.unprotected_car import ComparisonThread

log = logging.getLogger(__name__)

SIMULATOR_DURATION_S = 60.0
TERMINAL_STATUS_PERIOD_S, LOG_STATUS_PERIOD_S = 0.2, 5.0
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
COMPARISON_ROWS = {
    "crashes": ("crashes", "{}"),
    "RMS error": ("rms_cte_m", "{:.3f} m"),
    "distance": ("distance_m", "{:.1f} m"),
    "mean speed": ("mean_speed_mps", "{:.2f} m/s"),
}


class GraphOptions(
    node_config.GraphConfig,
    node_config.RecorderConfig,
    node_config.MyconfigConfig,
    CameraConfig,
    node_config.SourceConfig,
    node_config.ModelConfig,
    node_config.ControllerConfig,
    node_config.WeatherConfig,
    node_config.RepairConfig,
):
    """The node parameters that `race` takes. `--help` lists the base classes in reverse order."""


class RaceConfig(GraphOptions):
    seconds: float | None = Field(
        default=None,
        gt=0,
        description=f"duration from the first command (default: {SIMULATOR_DURATION_S:g} in the embedded simulator "
        "without --view; otherwise until the source ends or Ctrl-C)",
    )
    compare: bool = Field(
        default=False, description="also drive the same controller through the same weather, unprotected"
    )
    video: UserPath | None = Field(default=None, description="write a video of the race (.mp4, .mov, .mkv or .avi)")
    view: bool = Field(default=False, description="serve a live page with controls, on loopback")
    view_port: int = Field(default=0, ge=0, le=65535, description="port of the live page; 0 selects a free one")
    timeout: float = Field(default=60.0, gt=0, description="fail after this many seconds with no command")


def run(config: RaceConfig) -> CommandOutput:
    from repair_racing.dashboard.state import DashboardState
    from repair_racing.dashboard.web_server import serve_dashboard
    from repair_racing.ros.bringup.graph_config import resolve_graph_config
    from repair_racing.ros.bringup.node_table import RACE_NODES
    from repair_racing.ros.monitoring.live_parameters import LiveParameters
    from repair_racing.ros.monitoring.race import start_race
    from repair_racing.ros.monitoring.unprotected_car import ComparisonThread

    # An option that is not given is left to the parameter file.
    overrides = config.model_dump(include=set(GraphOptions.model_fields), exclude_unset=True)
    graph = resolve_graph_config(RACE_NODES, overrides)
    camera, parameters = graph.parameters["camera"], LiveParameters(graph)
    duration_s = config.seconds or (SIMULATOR_DURATION_S if camera["source"] == "sim" and not config.view else math.inf)
    comparison = ComparisonThread(graph.parameters) if config.compare else None
    dashboard = failure = None
    callbacks = []
    with ExitStack() as stack:
        signals = stack.enter_context(_catch_signals())
        if config.video:
            from repair_racing.dashboard.video_writer import record_video

            graph.validate_output_path(config.video)
            callbacks.append(stack.enter_context(record_video(config.video, camera["rate_hz"], config.compare)))
        if config.view:
            choices = parameters.list_choices()
            dashboard = DashboardState(parameters.get_controls, choices, parameters.set_value, camera["rate_hz"])
            log.info("watch at %s", stack.enter_context(serve_dashboard(dashboard, config.view_port)))
            callbacks.append(dashboard.add_snapshot)
        if comparison:
            stack.enter_context(comparison)
        race = stack.enter_context(start_race(graph, parameters, callbacks, comparison))
        try:
            _spin_with_status(race, comparison, duration_s, config.timeout, signals)
        except UserError as error:
            failure = error  # raised after the video and the result so far are written
        if dashboard:
            dashboard.end_race(str(failure or race.end_reason or f"the command received {signals[0].name}"))
        if not race.statistics.frame_count and (failure or signals):
            raise failure or KeyboardInterrupt
    result = race.statistics.get_result() | ({"unprotected": comparison.get_result()} if comparison else {})
    tub = graph.parameters.get("recorder", {}).get("record")
    return CommandOutput(result, format_summary(result, config.video, tub), error=failure)


@contextmanager
def _catch_signals() -> Iterator[list[signal.Signals]]:
    """Record `STOP_SIGNALS` instead of raising, so that the car is always stopped and the video finished."""
    received: list[signal.Signals] = []
    previous_handlers = {
        number: signal.signal(number, lambda number, _: received.append(signal.Signals(number)))
        for number in STOP_SIGNALS
    }
    try:
        yield received
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


def _spin_with_status(
    race: "Race",
    comparison: "ComparisonThread | None",
    duration_s: float,
    timeout_s: float,
    signals: list[signal.Signals],
) -> None:
    """Redraw one status line on a terminal; otherwise log it every `LOG_STATUS_PERIOD_S`."""
    from tqdm import tqdm
    from tqdm.contrib.logging import logging_redirect_tqdm

    is_terminal, statistics = sys.stderr.isatty(), race.statistics
    due_s = 0.0
    with logging_redirect_tqdm(), tqdm(desc="starting", bar_format="{desc}", leave=False, disable=None) as line:
        for _ in race.spin(duration_s, timeout_s):
            if signals:
                return
            if statistics.frame_count and statistics.latencies_ms and (now_s := time.monotonic()) >= due_s:
                due_s = now_s + (TERMINAL_STATUS_PERIOD_S if is_terminal else LOG_STATUS_PERIOD_S)
                status = statistics.format_status_line() + (comparison.format_status() if comparison else "")
                (line.set_description_str if is_terminal else log.info)(status)


def format_summary(result: Mapping[str, Any], video: Path | None, tub: str | None) -> str:
    rows = {
        "frames": f"{result['frames']:,} in {result['seconds']:.1f} s: {result['corrupted_frames']:,} flagged, "
        f"{result['repaired_frames']:,} repaired, {result['stopped_frames'] + result['refused_frames']:,} stopped"
    }
    if result["answered"] is not None:
        rows["answered"] = f"{result['answered']:.1%} of the camera's frames"
    if result["latency_ms"]["p50"] is not None:
        rows["latency"] = "{p50:.1f} ms median, {p99:.1f} ms p99, camera to command".format(**result["latency_ms"])
    is_comparison = "unprotected" in result
    if result["mean_speed_mps"] is not None and not is_comparison:
        laps = "" if result["laps"] is None else f" ({result['laps']:.2f} laps)"
        rows["distance"] = f"{result['distance_m']:.1f} m{laps} at {result['mean_speed_mps']:.2f} m/s"
        rows["crashes"] = str(result["crashes"])
    if result["rms_cte_m"] is not None and not is_comparison:
        rows["error"] = f"{result['rms_cte_m']:.3f} m RMS from the centerline"
    if result["stuck"]:
        rows["stuck"] = "the car had throttle and did not move, which ended the race"
    rows |= {name: str(path) for name, path in (("video", video), ("tub", tub)) if path}
    text = "\n".join(f"{name:<9} {value}" for name, value in rows.items())
    return f"{text}\n\n{_format_comparison(result, result['unprotected'])}" if is_comparison else text


def _format_comparison(*cars: Mapping[str, Any]) -> str:
    from repair_racing.reporting.html_report import Table

    rows = [
        [label, *("-" if car[key] is None else template.format(car[key]) for car in cars)]
        for label, (key, template) in COMPARISON_ROWS.items()
    ]
    return str(Table(["", "protected", "unprotected"], rows))
