"""The launch files under the real `ros2 launch`, where ROS and this package are installed."""

import shutil
import signal
import subprocess
import time

import psutil
import pytest
from diagnostic_msgs.msg import DiagnosticArray
from rcl_interfaces.srv import GetParameters
from sensor_msgs.msg import Image, Joy
from std_srvs.srv import Trigger

from repair_racing.ros.common.image_messages import encode_image
from repair_racing.ros.common.messages import create_header
from repair_racing.sim import Simulator
from support.graph_harness import LoggedProcess, Probe, have_exited, wait_until, write_constant_controller

pytestmark = pytest.mark.skipif(not shutil.which("ros2"), reason="`launch_ros` and `ros2` have no wheels")

PARENT_LAUNCH_FILE = """
from ament_index_python import get_package_share_directory
from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, IncludeLaunchDescription, LogInfo
from launch.launch_description_sources import AnyLaunchDescriptionSource
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import PushRosNamespace, SetParameter, SetRemap

def generate_launch_description():
    source = AnyLaunchDescriptionSource(get_package_share_directory("repair_racing") + "/launch/race.launch.py")
    return LaunchDescription([
        DeclareLaunchArgument("port", default_value="/dev/ttyUSB0"),
        PushRosNamespace("robot"),
        SetRemap("drive", "command"),
        SetParameter("gate", False),
        SetParameter("baud_rate", 9600),
        IncludeLaunchDescription(source, launch_arguments={"repair": "pix2pix", "composed": "true"}.items()),
        DeclareLaunchArgument("host", default_value="of_the_parent"),
        LogInfo(msg=["host is ", LaunchConfiguration("host")]),
    ])
"""


class Launch(LoggedProcess):
    def __init__(self, directory, *arguments, environment=None):
        environment = {"ROS_LOG_DIR": str(directory), "XDG_CONFIG_HOME": str(directory), **(environment or {})}
        environment["PYTHONUNBUFFERED"] = "1"
        super().__init__(["ros2", "launch", *arguments], environment, stderr=subprocess.STDOUT, cwd=directory)

    def stop(self):
        self.process.send_signal(signal.SIGINT)

    def find_process(self, executable):
        children = psutil.Process(self.process.pid).children()
        return next((child for child in children if executable in " ".join(child.cmdline()[:2])), None)


def test_race_drives_respawns_its_recorder_and_ends_on_sigint(tmp_path):
    arguments = ["repair:=pix2pix", "gate:=off", "namespace:=launched", "record:=tub"]
    with Launch(tmp_path, "repair_racing", "race.launch.py", *arguments) as launch, Probe("launched") as probe:
        commands, statuses = probe.subscribe(Joy, "drive"), probe.subscribe(DiagnosticArray, "repair/status")
        wait_until(lambda: commands and statuses and list(tmp_path.glob("tub/images/*")), "a recorded command")
        launch.find_process("recorder_node").kill()
        wait_until(lambda: list(tmp_path.glob("tub_2/images/*")), "the respawned recorder")
        nodes = psutil.Process(launch.process.pid).children()
    assert commands[0].axes[1] > 0
    assert statuses[0].status[0].message == "pix2pix"
    assert len(nodes) == 5
    assert have_exited(nodes)


def test_parent_namespace_remapping_and_parameter_apply(tmp_path):
    (tmp_path / "parent.launch.py").write_text(PARENT_LAUNCH_FILE)
    with Launch(tmp_path, tmp_path / "parent.launch.py", "other:=1") as launch, Probe("robot") as probe:
        commands = probe.subscribe(Joy, "command")
        wait_until(lambda: commands, "a command")
        response = probe.call_service(
            GetParameters, "repair/get_parameters", GetParameters.Request(names=["gate", "repair"])
        )
        assert (response.values[0].bool_value, response.values[1].string_value) == (False, "pix2pix")
        assert probe.node.count_publishers("/drive") == probe.node.count_publishers("drive") == 0
        launch.wait_for_log_line("host is of_the_parent")


def test_repair_serves_another_camera_at_its_size(tmp_path):
    frame = Simulator().reset().frame.repeat(2, axis=0).repeat(2, axis=1)
    with Launch(tmp_path, "repair_racing", "repair.launch.py", "image:=/front/image_raw"), Probe("/") as probe:
        publisher, images = (
            probe.node.create_publisher(Image, "/front/image_raw", 1),
            probe.subscribe(Image, "repair/image"),
        )
        wait_until(lambda: publisher.publish(encode_image(frame, create_header(time.time_ns(), "front"))) or images)
    assert (images[0].header.frame_id, bytes(images[0].data)) == ("front", frame.tobytes())


def test_car_drives_and_respawns_its_actuator_with_the_emergency_stop(tmp_path, hardware):
    pilot = write_constant_controller(tmp_path / "pilot.onnx", 0.0, 0.2)
    arguments = [f"controller:={pilot}", "source:=sim", "i2c_bus:=1", "composed:=true", "max_age_s:=2"]
    launch = Launch(tmp_path, "repair_racing", "car.launch.py", *arguments, environment=hardware.get_environment())
    with launch, Probe("/") as probe:

        def trigger(service):
            return probe.call_service(Trigger, service, Trigger.Request())

        wait_until(lambda: trigger("arm").success and hardware.throttle == 396, "throttle")
        trigger("emergency_stop")
        launch.find_process("actuator_node").kill()
        launch.wait_for_log_line("restored the state")
        assert "latched" in trigger("arm").message


def test_show_args_gives_the_real_defaults(tmp_path):
    with Launch(tmp_path, "repair_racing", "car.launch.py", "--show-args") as launch:
        assert launch.wait_for_exit() == 0
    text = " ".join("".join(launch.lines).split())
    for name, default in {"repair": "cyclegan", "max_throttle": "0.25", "source": "camera", "gate": "true"}.items():
        assert text.partition(f"'{name}':")[2].partition("(default: ")[2].startswith(f"'{default}')")


@pytest.mark.parametrize(
    ("argument", "message"),
    [("repair:=magic", "choose from"), ("repiar:=none", "did you mean repair"), ("xyz:=1", "unknown argument 'xyz'")],
)
def test_invalid_argument_stops_the_launch(tmp_path, argument, message):
    with Launch(tmp_path, "repair_racing", "race.launch.py", argument) as launch:
        launch.wait_for_log_line(message)
        assert launch.wait_for_exit() == 1
