"""The last stage: runs the controller, and passes its command through the safety filter."""

from repair_racing.control.controller import Controller
from repair_racing.control.safety import ControlResult, SafetyConfig, SafetyFilter
from repair_racing.core.drive_command import STOP
from repair_racing.core.frames import Frame
from repair_racing.core.plugins import PluginError
from repair_racing.perception import DetectionResult


class ControlStage:
    def __init__(self, controller: Controller, config: SafetyConfig | None = None, safety_stop: bool = True) -> None:
        self.controller = controller
        self.safety = SafetyFilter(config, safety_stop)

    def step(self, image: Frame, detection: DetectionResult) -> ControlResult:
        # A generator can draw a road on a blind frame, so the controller never receives one.
        if detection.blind and self.safety.enabled:
            return self.safety.step(STOP, detection)
        try:
            return self.safety.step(self.controller(image), detection)
        except PluginError as error:
            return self.safety.step(STOP, detection, str(error))

    def reset(self) -> None:
        self.controller.reset()
        self.safety.reset()
