"""The base class of every node: typed parameters, overridable QoS, lazy publishers and diagnostics."""

import copy
import logging
import math
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack
from typing import Any, ClassVar, Generic, NamedTuple

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from pydantic.fields import FieldInfo
from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor, SetParametersResult
from rclpy.clock import Clock, ClockType
from rclpy.node import Node
from rclpy.parameter import Parameter
from rclpy.qos import QoSProfile
from rclpy.qos_overriding_options import QoSOverridingOptions

from repair_racing.core.config_base import Config, ConfigT
from repair_racing.core.errors import UserError
from repair_racing.core.plugins import is_callable_name
from repair_racing.ros.common import qos, topics
from repair_racing.ros.common.lazy_publisher import LazyPublisher
from repair_racing.ros.common.messages import create_header, create_status
from repair_racing.ros.common.node_config import NetworkConfig
from repair_racing.ros.common.parameters import MAX_INTEGER, Values, build_config, convert_value

OK, WARN, ERROR = DiagnosticStatus.OK, DiagnosticStatus.WARN, DiagnosticStatus.ERROR
DIAGNOSTICS_PERIOD_S = 1.0
INPUT_TIMEOUT_S = 1.0  # without input, after which the diagnostics show a warning
INPUT_LOG_TIMEOUT_S = 5.0  # without input, after which a warning is logged

log = logging.getLogger(__name__)


class DiagnosticReport(NamedTuple):
    level: bytes
    summary: str
    values: Mapping[str, object]


class BaseNode(Node, Generic[ConfigT]):
    """Declares one ROS parameter per field of `config_type`, and holds their validated values in `config`."""

    config_type: type[ConfigT]  # each field has a default of type bool, int, float or str
    live_parameters: ClassVar[Collection[str]] = ()  # all others are read-only

    def __init__(self, name: str, **options: Any) -> None:
        self.cleanup = ExitStack()  # runs once, when the node is destroyed, also if its constructor failed
        self._qos_options: dict[str, Any] = {}  # rclpy creates its own publishers before parameters can be declared
        super().__init__(name, **options)
        # rclpy writes an override into the given profile, so each publisher and subscription gets a copy.
        self._qos_options = {"qos_overriding_options": QoSOverridingOptions.with_default_policies()}
        self.lazy_publishers: list[LazyPublisher] = []
        self.input_name = ""  # the topic or source whose silence is reported
        self._input_count = 0
        self._last_input_s = time.monotonic()
        self._first_report_s = math.inf  # a model can take minutes to load, before which no input is read
        self._silence_logged = False
        self._last_report = (time.monotonic(), 0)
        self._steady_clock = Clock(clock_type=ClockType.STEADY_TIME)
        self._exit_exception: BaseException = SystemExit(0)
        self._exit_guard = self.create_guard_condition(self._raise_exit_exception)
        self._lan = self._declare_config(NetworkConfig, lambda values: build_config(NetworkConfig, values)).lan
        self.config = self._declare_config(self.config_type, self.build_config)
        self.add_on_set_parameters_callback(self._on_set_parameters)
        self._diagnostics = self.create_lazy_publisher(DiagnosticArray, topics.DIAGNOSTICS, qos.QUEUED)
        self.create_steady_timer(DIAGNOSTICS_PERIOD_S, self._publish_diagnostics)

    @classmethod
    def build_config(cls, values: Values) -> ConfigT:
        """An invalid value of an unused parameter is ignored, since it may be meant for another node."""
        values = dict(values)
        for name in sorted(values.keys() & cls.get_unused_parameters(values)):
            try:
                build_config(cls.config_type, {name: values[name]})
            except UserError:
                log.warning("ignoring %s=%r, which this configuration does not use", name, values.pop(name))
        return build_config(cls.config_type, values)

    @classmethod
    def get_unused_parameters(cls, values: Values) -> set[str]:
        return set()

    @classmethod
    def validate_config(cls, config: ConfigT) -> None:
        """Raise UserError if the node would not work with `config`. A launcher calls this before it starts any node."""

    def update_config(self, config: ConfigT) -> None:
        """Apply a change of the live parameters, or raise UserError. `self.config` still has the old values."""

    def get_diagnostics(self) -> DiagnosticReport:
        return DiagnosticReport(OK, "running", {})

    def destroy_node(self) -> None:
        self.cleanup.close()
        super().destroy_node()

    def create_publisher(self, msg_type: Any, topic: str, qos_profile: Any, **options: Any) -> Any:
        return super().create_publisher(msg_type, topic, copy.copy(qos_profile), **self._qos_options | options)

    def create_subscription(self, msg_type: Any, topic: str, callback: Any, qos_profile: Any, **options: Any) -> Any:
        return super().create_subscription(
            msg_type, topic, callback, copy.copy(qos_profile), **self._qos_options | options
        )

    def create_lazy_publisher(self, msg_type: Any, topic: str, qos_profile: QoSProfile = qos.RELIABLE) -> LazyPublisher:
        self.lazy_publishers.append(LazyPublisher(self.create_publisher(msg_type, topic, qos_profile)))
        return self.lazy_publishers[-1]

    def create_steady_timer(self, period_s: float, callback: Callable[[], None]) -> Any:
        """Create a timer that neither simulated time nor a jump of the wall clock affects."""
        return self.create_timer(period_s, callback, clock=self._steady_clock)

    def set_parameters_atomically(self, parameter_list: list[Parameter]) -> SetParametersResult:
        """Convert each value to its declared type first, so that `ros2 param set /actuator max_throttle 0` works."""
        fields = self.config_type.model_fields
        try:
            converted = [
                Parameter(item.name, value=convert_value(item.name, type(fields[item.name].default), item.value))
                if item.name in fields
                else item
                for item in parameter_list
            ]
        except UserError as error:
            return SetParametersResult(successful=False, reason=str(error))
        return super().set_parameters_atomically(converted)

    @property
    def uses_sim_time(self) -> bool:
        return bool(self.get_parameter("use_sim_time").value)

    def get_time_ns(self) -> int:
        """Return the node's ROS time. Without `use_sim_time` that is the system time, which Python reads faster."""
        return int(self.get_clock().now().nanoseconds) if self.uses_sim_time else time.time_ns()

    def count_input(self) -> None:
        """Call once per processed frame or command."""
        self._input_count += 1
        self._last_input_s = time.monotonic()

    @property
    def is_input_silent(self) -> bool:
        return not self._input_count or time.monotonic() - self._last_input_s > INPUT_TIMEOUT_S

    def request_exit(self, error: Exception | None = None) -> None:
        """From any thread, make the executor raise `error`, or `SystemExit(0)`."""
        self._exit_exception = error or self._exit_exception
        self._exit_guard.trigger()

    def _raise_exit_exception(self) -> None:
        raise self._exit_exception

    def _declare_config(self, config_type: type[Config], build: Callable[[Values], Any]) -> Any:
        """Declare with dynamic types first, because rcl reads `severity: 2` as an integer, then fix the types."""
        fields = config_type.model_fields
        declarations = [
            (name, field.default, ParameterDescriptor(dynamic_typing=True)) for name, field in fields.items()
        ]
        config = build({parameter.name: parameter.value for parameter in self.declare_parameters("", declarations)})
        for name, field in fields.items():
            value = Parameter(name, value=getattr(config, name)).get_parameter_value()
            descriptor = _create_descriptor(field, value.type, read_only=name not in self.live_parameters)
            self.set_descriptor(name, descriptor, value)
        return config

    def _on_set_parameters(self, parameters: list[Parameter]) -> SetParametersResult:
        changes = {item.name: item.value for item in parameters if item.name in self.live_parameters}
        try:
            for name, value in changes.items():
                if self._lan and is_callable_name(value) and value != getattr(self.config, name):
                    raise UserError(f"{name}={value!r} would import code, which lan:=true permits at start-up only")
            if changes:
                config = self.config.replace(**changes)
                self.update_config(config)
                self.config = config
        except (UserError, OSError) as error:
            return SetParametersResult(successful=False, reason=str(error))
        return SetParametersResult(successful=True)

    def _publish_diagnostics(self) -> None:
        now_s = time.monotonic()
        (previous_s, previous_count), self._last_report = self._last_report, (now_s, self._input_count)
        self._first_report_s = min(self._first_report_s, now_s)
        silence_s = now_s - max(self._last_input_s, self._first_report_s)
        is_silent = bool(self.input_name) and silence_s > INPUT_LOG_TIMEOUT_S
        if is_silent and not self._silence_logged:
            self.get_logger().warning(f"no input from {self.input_name} for {INPUT_LOG_TIMEOUT_S:g} s")
        self._silence_logged = is_silent
        if self._diagnostics.has_subscribers:
            level, summary, values = self.get_diagnostics()
            rate_hz = round((self._input_count - previous_count) / (now_s - previous_s), 1)
            status = create_status(self.get_fully_qualified_name(), {"rate_hz": rate_hz, **values}, summary, level)
            status.hardware_id = "repair_racing"
            self._diagnostics.publish(DiagnosticArray(header=create_header(self.get_time_ns()), status=[status]))


def _create_descriptor(field: FieldInfo, parameter_type: int, read_only: bool) -> ParameterDescriptor:
    """A ROS range is closed, so the configuration alone rejects the endpoint of an open bound."""
    descriptor = ParameterDescriptor(type=parameter_type, description=field.description, read_only=read_only)
    bounds = {
        name: getattr(item, name) for item in field.metadata for name in ("ge", "gt", "le", "lt") if hasattr(item, name)
    }
    if bounds:
        is_integer = isinstance(field.default, int)
        limit = MAX_INTEGER if is_integer else math.nextafter(math.inf, 0)
        lower, upper = bounds.get("ge", bounds.get("gt", -limit)), bounds.get("le", bounds.get("lt", limit))
        if is_integer:
            descriptor.integer_range = [IntegerRange(from_value=lower, to_value=upper)]
        else:
            descriptor.floating_point_range = [FloatingPointRange(from_value=float(lower), to_value=float(upper))]
    return descriptor
