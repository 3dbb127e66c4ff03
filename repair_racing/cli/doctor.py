"""`repair-racing doctor`: checks what car.launch.py requires on this machine, and gives the fix for each failure.

Each check imports its own dependencies, so that a broken library fails that check and not the command.
"""

import importlib
import logging
import platform
from collections.abc import Callable, Mapping
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import Field

from repair_racing.cli.main import EXTRAS
from repair_racing.cli.options import CommandOutput
from repair_racing.core.camera_config import CameraConfig
from repair_racing.core.config_base import Config
from repair_racing.core.errors import UserError
from repair_racing.core.file_io import expand_user_path
from repair_racing.ros.bringup.car_defaults import find_joy_node, get_car_defaults
from repair_racing.ros.bringup.node_table import CAR_NODES
from repair_racing.ros.bringup.parameter_file import merge_values, read_parameter_file
from repair_racing.ros.common.environment import check_middleware, describe_installation
from repair_racing.ros.common.node_config import ControllerConfig, ModelConfig, PerceptionConfig, RepairConfig
from repair_racing.ros.common.parameters import Values, build_config, convert_value

NodeValues = Mapping[str, Values]  # by node name

JETSON_RELEASE_FILE = Path("/etc/nv_tegra_release")
JETSON_INSTALL_HINTS = {
    "cv2": "run `sudo apt install python3-opencv`, and create any venv with --system-site-packages",
    "onnxruntime": "install the onnxruntime-gpu wheel that was built for your JetPack",
}
FIRST_FRAME_TIMEOUT_S = 5.0  # a CSI camera takes a few seconds to start
SOURCE_ROS_HINT = "run `source /opt/ros/humble/setup.bash`, or that of your release"


class DoctorConfig(Config):
    params_file: str | None = Field(
        default=None, description="the car's parameter file (default: the one that `save` wrote)"
    )
    namespace: str | None = Field(
        default=None, description="the car's ROS namespace, which selects the file's sections"
    )
    controller: str | None = Field(default=None, description="your car's controller: an .onnx file or a Donkey pilot")
    repair: str | None = Field(default=None, description="the repairer: a name or an .onnx file")
    models: str | None = Field(default=None, description="directory written by `fit` or `train`")
    reference: str | None = Field(default=None, description="auto, none, a recording or a reference file")
    provider: str | None = Field(default=None, description="auto, cpu, cuda or tensorrt")
    device: str | None = Field(default=None, description="the camera: csi0, csi1 or a path such as /dev/video0")
    myconfig: str | None = Field(default=None, description="your Donkey car's myconfig.py")
    i2c_bus: int | None = Field(default=None, description="I2C bus of the servo board")


def run(config: DoctorConfig) -> CommandOutput:
    logging.getLogger("repair_racing.sources.camera_capture").setLevel(logging.ERROR)  # the check reports its warning
    arguments, defaults = {name: value for name, value in config if value is not None}, get_car_defaults()
    params_file = arguments.get("params_file", defaults["params_file"])
    sections = read_parameter_file(expand_user_path(params_file)) if params_file else {}
    values = merge_values(CAR_NODES, f"/{(config.namespace or '').strip('/')}", defaults, sections, arguments)
    results = {name: _run_check(partial(check, values)) for name, check in CHECKS.items()}
    if all(results[name]["ok"] for name in LAUNCH_CHECKS):
        results["parameters"] = _run_check(partial(_check_parameters, arguments))
    is_ready = all(result["ok"] for result in results.values())
    can_race = all(results[name]["ok"] for name in SIMULATOR_CHECKS)
    lines = [f"{'ok' if result['ok'] else 'FAIL':<5}{name:<11} {result['detail']}" for name, result in results.items()]
    if not is_ready:
        lines += ["", "Ready for the simulator, but not to drive a car." if can_race else "Not ready."]
    return CommandOutput({"ok": is_ready, "can_race": can_race, "checks": results}, "\n".join(lines), int(not is_ready))


def _run_check(check: Callable[[], str]) -> dict[str, Any]:
    try:
        return {"ok": True, "detail": check()}
    except (UserError, OSError) as error:
        detail = str(error)
    except ImportError as error:
        detail = _describe_import_error(error)
    return {"ok": False, "detail": " ".join(detail.split())}


def _describe_import_error(error: ImportError) -> str:
    module = str(error.name).partition(".")[0]
    if not isinstance(error, ModuleNotFoundError) or module not in EXTRAS:
        return (
            f"a library does not load ({error}); if it was built for NumPy 1, as a Jetson's and Humble's are, "
            "run `pip install 'numpy<2'`"
        )
    if JETSON_RELEASE_FILE.exists() and module in JETSON_INSTALL_HINTS:
        return f"no {module}; {JETSON_INSTALL_HINTS[module]}"
    return f"no {module}; in the checkout, run `pip install '.[{EXTRAS[module]}]'`"


def _check_libraries(values: NodeValues) -> str:
    modules = {"NumPy": "numpy", "OpenCV": "cv2", "ONNX Runtime": "onnxruntime"}
    versions = [f"{name} {importlib.import_module(module).__version__}" for name, module in modules.items()]
    return ", ".join([f"Python {platform.python_version()}", *versions])


def _check_ros(values: NodeValues) -> str:
    try:
        description = describe_installation()
    except ModuleNotFoundError as error:
        raise UserError(f"no {error.name}; {SOURCE_ROS_HINT}; or in the checkout, `pip install '.[ros]'`") from None
    check_middleware(lan=False)
    return description


def _check_providers(values: NodeValues) -> str:
    from onnxruntime.datasets import get_example

    from repair_racing.inference.provider_cache import Tuning
    from repair_racing.inference.runtime import Runtime, list_installed_providers

    graph = Path(get_example("sigmoid.onnx")).read_bytes()  # its engine builds in seconds
    for provider in (providers := list_installed_providers()):
        Runtime().create_tuned_session(graph, Tuning(provider))
    if providers == ["cpu"] and JETSON_RELEASE_FILE.exists():
        return f"cpu only; for the GPU, run `pip uninstall onnxruntime` and {JETSON_INSTALL_HINTS['onnxruntime']}"
    return ", ".join(providers)


def _check_models(values: NodeValues) -> str:
    from repair_racing.inference import Runtime
    from repair_racing.perception import DetectionStage, RepairStage
    from repair_racing.perception.reference import load_reference

    detector, repair = (build_config(PerceptionConfig, values[name]) for name in ("detector", "repair"))
    method = build_config(RepairConfig, values["repair"]).repair
    model = DetectionStage(detector.models, Runtime(provider=detector.provider)).detector.model
    reference = load_reference(repair.reference, repair.models or None, repair.controller or None)
    stage = RepairStage(method, repair.models, Runtime(provider=repair.provider), reference=reference)
    repairer = method if stage.provider == "none" else f"{method} on {stage.provider}"
    return f"{model.path.name} on {model.provider}, {repairer}, reference {reference.source if reference else 'none'}"


def _check_launch(values: NodeValues) -> str:
    try:
        importlib.import_module("launch_ros.actions")
    except ModuleNotFoundError:
        raise UserError(f"car.launch.py requires an installed ROS 2; {SOURCE_ROS_HINT}") from None
    return "installed"


def _check_controller(values: NodeValues) -> str:
    from repair_racing.control import Controller
    from repair_racing.control.simulator_controllers import reject_simulator_controller
    from repair_racing.inference import Runtime

    config = build_config(ModelConfig, values["controller"])
    name = build_config(ControllerConfig, values["controller"]).resolve_name(config.models)
    myconfig = values["controller"]["myconfig"] or None
    controller = Controller(name, config.models, Runtime(provider=config.provider), myconfig)
    if not convert_value(
        "allow_simulator_controller", bool, values["actuator"].get("allow_simulator_controller", False)
    ):
        reject_simulator_controller(name, config.models)
    return name if controller.plugin else f"{controller.model.path.name} on {controller.provider}"


def _check_camera(values: NodeValues) -> str:
    from repair_racing.perception.camera_monitor import is_featureless
    from repair_racing.pilots.car_profile import load_car_profile
    from repair_racing.sources.camera_capture import CameraCapture

    profile = load_car_profile(values["camera"]["myconfig"])
    if (source := values["camera"]["source"]) != "camera":
        return f"not used, since the source is {source}"
    config = build_config(CameraConfig, values["camera"])
    with closing(CameraCapture(config, profile)) as camera:
        for _ in range(config.capture_hz):  # automatic exposure needs up to a second
            if not is_featureless(camera.read_or_raise(FIRST_FRAME_TIMEOUT_S).frame):
                return f"{config.device} delivers images"
    raise UserError(f"the image of {config.device} is blank; remove the lens cap, or raise exposure_ms")


def _check_i2c(values: NodeValues) -> str:
    if (output := values["actuator"].get("output")) in ("ackermann", "twist"):
        return f"not used, since the output is {output}"

    from repair_racing.car.calibration import Calibration
    from repair_racing.car.servo_output import find_board

    return f"{find_board(build_config(Calibration, values['actuator']).with_myconfig())} responds"


def _check_gamepad(values: NodeValues) -> str:
    from repair_racing.car.gamepad import GamepadConfig

    return find_joy_node() if build_config(GamepadConfig, values["actuator"]).gamepad else "not used"


def _check_parameters(arguments: Values) -> str:
    from repair_racing.ros.bringup.graph_config import resolve_graph_config

    return resolve_graph_config(CAR_NODES, arguments, get_car_defaults()).config.params_file or "the defaults"


CHECKS = {
    "libraries": _check_libraries,
    "ROS": _check_ros,
    "models": _check_models,
    "providers": _check_providers,
    "ros2 launch": _check_launch,
    "controller": _check_controller,
    "camera": _check_camera,
    "I2C": _check_i2c,
    "gamepad": _check_gamepad,
}
SIMULATOR_CHECKS = ("libraries", "ROS", "models")
LAUNCH_CHECKS = (*SIMULATOR_CHECKS, "controller", "I2C", "gamepad")  # the check of the parameters would repeat these
