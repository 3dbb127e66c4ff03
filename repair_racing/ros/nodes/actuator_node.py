"""The last node on a real car: it selects the pilot's or the gamepad's command, and drives the output."""

import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray
from pydantic import Field
from rclpy.parameter import Parameter
from sensor_msgs.msg import Image, Joy
from std_srvs.srv import Trigger

from repair_racing.car.arming_state_machine import ArmingStateMachine, Limits, Mode
from repair_racing.car.calibration import Calibration
from repair_racing.car.gamepad import GamepadConfig, read_gamepad
from repair_racing.car.servo_output import ServoOutput, find_board
from repair_racing.car.stall_detector import StallDetector
from repair_racing.control.watchdog import Watchdog, WatchdogConfig, WatchdogResult
from repair_racing.core.drive_command import STOP, Command, clamp_unit
from repair_racing.core.errors import UserError
from repair_racing.core.frames import convert_to_frame
from repair_racing.pilots.car_profile import load_car_profile
from repair_racing.ros.adapters.velocity_output import OutputConfig, VelocityOutput
from repair_racing.ros.bringup.car_defaults import CAR_MAX_AGE_S
from repair_racing.ros.bringup.parameter_saver import ParameterSaver
from repair_racing.ros.common import qos, topics
from repair_racing.ros.common.base_node import ERROR, OK, WARN, BaseNode, DiagnosticReport
from repair_racing.ros.common.image_messages import ImageDecoder
from repair_racing.ros.common.messages import (
    SIMULATOR_ONLY_BUTTON,
    create_header,
    decode_command,
    encode_command,
    encode_records,
    flip_steering_sign,
    get_stamp_ns,
    has_flag,
)
from repair_racing.ros.common.node_config import MyconfigConfig
from repair_racing.ros.common.node_main import run_nodes
from repair_racing.ros.common.respawn_state import RespawnState
from repair_racing.ros.common.status_messages import ActuatorStatus

UPDATE_PERIOD_S = 0.02
CONNECT_PERIOD_S = 1.0
SIMULATOR_CONTROLLER = "the controller was trained in the simulator; give your own car's pilot as controller:=..."


class ActuatorNodeConfig(OutputConfig, GamepadConfig, MyconfigConfig, Calibration, WatchdogConfig, Limits):
    max_age_s: float = Field(
        default=CAR_MAX_AGE_S, ge=0.01, le=2, description=WatchdogConfig.model_fields["max_age_s"].description
    )
    allow_simulator_controller: bool = Field(
        default=False, description="let a controller that was trained in the simulator drive, as for a bench test"
    )


class ActuatorNode(BaseNode[ActuatorNodeConfig]):
    """Starts disarmed. Without a servo board it cannot be armed, and retries the board every second."""

    config_type = ActuatorNodeConfig
    live_parameters = Limits.model_fields.keys()

    def __init__(self, **options: Any) -> None:
        super().__init__("actuator", **options)
        config = self.config
        throttle_multiplier = load_car_profile(config.myconfig).throttle_multiplier
        self.state_machine = ArmingStateMachine(config, config.gamepad, throttle_multiplier)
        self._watchdog = Watchdog(config.max_age_s)
        self._stall_detector = StallDetector()
        self._decoder = ImageDecoder(self)
        self._command = STOP
        self._is_simulator_command = False
        self._logged_state = str(self.state_machine)
        self._status: ActuatorStatus | None = None
        self._respawn_state = RespawnState(self)
        self._saved_state = self._get_state()
        self._restore_state()

        self._output: ServoOutput | VelocityOutput | None = None
        self._connection_error = ""
        if config.output == "pca9685":
            self._calibration = config.with_myconfig()
            self._connect_timer = self.create_steady_timer(CONNECT_PERIOD_S, self._connect_board)
            self._connect_board()
        else:
            self._output = VelocityOutput(self, config)
            self.cleanup.callback(self._output.close)

        self._applied_publisher = self.create_lazy_publisher(Joy, topics.APPLIED, qos.QUEUED)
        self._status_publisher = self.create_publisher(DiagnosticArray, topics.ACTUATOR_STATUS, qos.LATCHED)
        self.create_subscription(Joy, topics.DRIVE, self.on_drive, qos.NEWEST)
        self.create_subscription(Joy, topics.JOY, self.on_joy, qos.RECENT)  # a short press is not dropped
        self.create_subscription(Image, topics.DETECTOR_IMAGE, self.on_image, qos.NEWEST)
        machine = self.state_machine
        self._create_trigger_service("arm", lambda: machine.arm(Mode.PILOT, time.monotonic()))
        self._create_trigger_service("disarm", partial(machine.disarm, "requested by service"))
        self._create_trigger_service("emergency_stop", partial(machine.latch_emergency_stop, "requested by service"))
        self._create_trigger_service("release", machine.release_emergency_stop)
        self._saver = ParameterSaver(self)
        self.create_steady_timer(UPDATE_PERIOD_S, self.update_output)
        self.input_name = self.resolve_topic_name(topics.DRIVE)
        self.get_logger().info(
            f"actuator started, {machine.mode.value}; to arm, press the gamepad's pilot button, "
            f"or run `ros2 service call {self.resolve_service_name('arm')} std_srvs/srv/Trigger`"
        )

    @classmethod
    def validate_config(cls, config: ActuatorNodeConfig) -> None:
        load_car_profile(config.myconfig)
        if config.output == "pca9685":
            find_board(config.with_myconfig())

    def update_config(self, config: ActuatorNodeConfig) -> None:
        self.state_machine.limits = config
        self._save_state()

    def update_output(self) -> None:
        now_s, machine = time.monotonic(), self.state_machine
        self._command = machine.select_command(self._get_pilot_result(now_s), self._output_error, now_s)
        if self._output:
            steering = clamp_unit(self._command.steering + self.config.steering_trim)
            self._output.apply(Command(steering, self._command.throttle), now_s)
        if machine.mode is not Mode.PILOT or not self._command.throttle:
            self._stall_detector.reset()
        self._report_changes()

    def on_drive(self, message: Joy) -> None:
        self._is_simulator_command = has_flag(message, SIMULATOR_ONLY_BUTTON)
        self._watchdog.submit_command(
            decode_command(message), get_stamp_ns(message.header), self.get_time_ns(), time.monotonic()
        )
        self.update_output()
        self.count_input()
        if self.state_machine.armed and not self._output_error:
            manual = self.state_machine.mode is Mode.MANUAL
            self._applied_publisher.publish_if_subscribed(lambda: encode_command(self._command, message.header, manual))

    def on_joy(self, message: Joy) -> None:
        try:
            gamepad = read_gamepad(message.axes, message.buttons, self.config)
        except UserError as error:
            # The operator relies on an emergency button that cannot be read.
            self.state_machine.latch_emergency_stop(str(error))
        else:
            self.state_machine.update_gamepad(gamepad, time.monotonic())
        self.update_output()

    def on_image(self, message: Image) -> None:
        stuck_s = self.config.stuck_s
        if not stuck_s or self.state_machine.mode is not Mode.PILOT or (image := self._decoder.decode(message)) is None:
            return
        if self._stall_detector.step(convert_to_frame(image), time.monotonic()) > stuck_s:
            self.state_machine.disarm(f"stuck: the image has not changed for {stuck_s:g} s under throttle")

    def get_diagnostics(self) -> DiagnosticReport:
        machine, error_message = self.state_machine, self._output_error
        level = ERROR if error_message or machine.mode is Mode.EMERGENCY else WARN if machine.reason else OK
        values = {
            "mode": machine.mode.value,
            "steering": round(flip_steering_sign(self._command.steering), 3),
            "throttle": round(self._command.throttle, 3),
            "pilot": self._get_pilot_result(time.monotonic()).fault or "ready",
            "output": error_message or "ready",
        }
        return DiagnosticReport(level, str(machine), values)

    @property
    def _output_error(self) -> str:
        return self._output.error_message if self._output else self._connection_error

    def _get_pilot_result(self, now_s: float) -> WatchdogResult:
        if self._is_simulator_command and not self.config.allow_simulator_controller:
            return WatchdogResult(STOP, SIMULATOR_CONTROLLER)
        return self._watchdog.get_result(now_s)

    def _connect_board(self) -> None:
        try:
            find_board(self._calibration)
        except (UserError, OSError) as error:
            if str(error) != self._connection_error:
                self.get_logger().error(str(error))
            self._connection_error = str(error)
        else:
            self._connect_timer.cancel()
            self._output = ServoOutput(self._calibration)
            self.cleanup.callback(self._output.close)

    def _create_trigger_service(self, name: str, action: Callable[[], str | None]) -> None:
        """`action` returns the reason if it rejects the request."""

        def handle_request(request: Trigger.Request, response: Trigger.Response) -> Trigger.Response:
            self.update_output()
            rejection_reason = action()
            self.update_output()
            return Trigger.Response(success=not rejection_reason, message=rejection_reason or str(self.state_machine))

        self.create_service(Trigger, name, handle_request)

    def _report_changes(self) -> None:
        machine = self.state_machine
        status = ActuatorStatus(machine.mode.value, machine.mode is Mode.PILOT, machine.pilot_throttle_limit)
        if status != self._status:
            self._status = status
            self._save_state()
            self._status_publisher.publish(encode_records(create_header(self.get_time_ns()), "actuator", status))
        if (state := str(machine)) != self._logged_state:
            self._logged_state = state
            self.get_logger().info(state)

    def _get_state(self) -> dict[str, Any]:
        machine = self.state_machine
        return {
            "limits": {name: getattr(machine.limits, name) for name in self.live_parameters},
            "emergency_stop": machine.reason if machine.mode is Mode.EMERGENCY else "",
        }

    def _save_state(self) -> None:
        if (state := self._get_state()) != self._saved_state:
            self._saved_state = state
            self._respawn_state.save(state)

    def _restore_state(self) -> None:
        if state := self._respawn_state.load():
            self._saved_state = state
            if state["emergency_stop"]:
                self.state_machine.latch_emergency_stop(state["emergency_stop"])
            self.set_parameters_atomically([Parameter(name, value=value) for name, value in state["limits"].items()])
            self.get_logger().warning(
                f"restored the state from before a crash: max_throttle={self.config.max_throttle:g}, "
                f"{self.state_machine}"
            )


def main(args: list[str] | None = None) -> int:
    return run_nodes([ActuatorNode], args)


if __name__ == "__main__":
    sys.exit(main())
