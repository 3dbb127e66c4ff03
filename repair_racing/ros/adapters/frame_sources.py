"""The sources of the camera node. A new one is a subclass of `FrameSource` and an entry of `NAMED_SOURCES`."""

import re
import time
from contextlib import ExitStack, suppress
from queue import Empty, Queue
from typing import Any, ClassVar, NamedTuple

from repair_racing.control.watchdog import WatchdogConfig
from repair_racing.core.camera_config import CameraConfig
from repair_racing.core.donkey_config import DEFAULT_HOST, DonkeyConfig
from repair_racing.core.errors import UserError
from repair_racing.core.file_io import expand_user_path
from repair_racing.core.frames import Frame, convert_to_frame
from repair_racing.pilots.car_profile import CarProfile, load_car_profile
from repair_racing.ros.adapters.simulator_visualization import OPTICAL_FRAME
from repair_racing.ros.common import qos, topics
from repair_racing.ros.common.base_node import BaseNode
from repair_racing.ros.common.image_messages import ImageDecoder, ImageMessage, get_image_type
from repair_racing.ros.common.messages import get_stamp_ns
from repair_racing.ros.common.node_config import MyconfigConfig, SourceConfig, WeatherConfig
from repair_racing.sim import SimServer, Simulator
from repair_racing.sim.simulator import MAX_STEP_S
from repair_racing.sources import open_recording
from repair_racing.sources.camera_capture import CameraCapture
from repair_racing.sources.donkey.client import DonkeyClient, Telemetry

TOPIC_PREFIX = "topic:"
TOPIC_PATTERN = re.compile(r"/?[A-Za-z_]\w*(/[A-Za-z_]\w*)*", re.ASCII)


class FrameSourceConfig(MyconfigConfig, CameraConfig, WatchdogConfig, WeatherConfig, SourceConfig):
    """The parameters of the camera node."""


class StampedFrame(NamedTuple):
    frame: Frame
    stamp_ns: int  # in the node's ROS time
    frame_id: str = OPTICAL_FRAME
    telemetry: Telemetry | None = None


class FrameSource:
    """`read` runs on the camera node's reader thread."""

    parameters: ClassVar[tuple[str, ...]] = ()  # those that some other source does not use
    is_relayed = True  # whether the camera node publishes the frames

    def __init__(self, node: BaseNode[Any], config: FrameSourceConfig) -> None:
        self._node = node

    @classmethod
    def validate_config(cls, config: FrameSourceConfig) -> None:
        """Raise UserError if the source cannot work with `config`."""

    @property
    def error_message(self) -> str:
        return ""

    def read(self, timeout_s: float, command_received: bool) -> StampedFrame | None:
        """Return the newest frame, or None after `timeout_s`. Raise EOFError after the last frame."""
        raise NotImplementedError

    def close(self) -> None:
        pass

    def _convert_to_ros_time(self, system_time_ns: int) -> int:
        return self._node.get_time_ns() if self._node.uses_sim_time else system_time_ns


class DonkeySource(FrameSource):
    """A simulator, whose client also sends the commands."""

    parameters: ClassVar[tuple[str, ...]] = tuple(DonkeyConfig.model_fields)

    def __init__(self, node: BaseNode[Any], config: FrameSourceConfig) -> None:
        super().__init__(node, config)
        self.client = DonkeyClient(config.host, config.port, config.scene, config.max_cte_m)

    @property
    def error_message(self) -> str:
        return self.client.error_message

    def read(self, timeout_s: float, command_received: bool) -> StampedFrame | None:
        if (telemetry := self.client.read(timeout_s)) is None:
            return None
        return StampedFrame(telemetry.frame, self._convert_to_ros_time(telemetry.received_ns), telemetry=telemetry)

    def close(self) -> None:
        self.client.close()


class SimulatorSource(DonkeySource):
    """The embedded simulator, through the same client and protocol as Unity."""

    parameters = ("rate_hz", "track", "look", "max_cte_m")

    def __init__(self, node: BaseNode[Any], config: FrameSourceConfig) -> None:
        self._stack = ExitStack()
        server = self._stack.enter_context(SimServer(self._create_simulator(config), rate_hz=config.rate_hz))
        super().__init__(node, config.replace(host=DEFAULT_HOST, port=server.port))

    @classmethod
    def validate_config(cls, config: FrameSourceConfig) -> None:
        if config.rate_hz * MAX_STEP_S < 1:
            raise UserError(
                f"the embedded simulator needs a rate_hz of {1 / MAX_STEP_S:g} or more, not {config.rate_hz:g}"
            )
        cls._create_simulator(config)

    @staticmethod
    def _create_simulator(config: FrameSourceConfig) -> Simulator:
        return Simulator(config.track, config.seed, config.look)

    def close(self) -> None:
        super().close()
        self._stack.close()


class CameraSource(FrameSource):
    parameters = tuple(CameraConfig.model_fields)

    def __init__(self, node: BaseNode[Any], config: FrameSourceConfig) -> None:
        super().__init__(node, config)
        self._capture = CameraCapture(config, load_car_profile(config.myconfig))
        # A driver may ignore capture_hz. Publishing all its frames would overload the graph and delay the commands.
        self._min_period_s = 0.5 / config.capture_hz
        self._due_s = 0.0

    @classmethod
    def validate_config(cls, config: FrameSourceConfig) -> None:
        load_car_profile(config.myconfig)

    @property
    def error_message(self) -> str:
        return self._capture.error_message

    def read(self, timeout_s: float, command_received: bool) -> StampedFrame | None:
        delay_s = max(self._due_s - time.monotonic(), 0)
        time.sleep(min(delay_s, timeout_s))
        if delay_s > timeout_s or (captured := self._capture.read(timeout_s - delay_s)) is None:
            return None
        self._due_s = time.monotonic() + self._min_period_s
        return StampedFrame(captured.frame, self._convert_to_ros_time(captured.captured_ns))

    def close(self) -> None:
        self._capture.close()


class ReplaySource(FrameSource):
    """Repeats its first frame until a command arrives, so that no frame is lost during start-up."""

    parameters = ("rate_hz",)

    def __init__(self, node: BaseNode[Any], config: FrameSourceConfig) -> None:
        super().__init__(node, config)
        self._records = iter(open_recording(config.source))
        self._frame = next(self._records).frame
        self._period_s = 1 / config.rate_hz
        self._due_s = 0.0

    @classmethod
    def validate_config(cls, config: FrameSourceConfig) -> None:
        open_recording(config.source)

    def read(self, timeout_s: float, command_received: bool) -> StampedFrame | None:
        time.sleep(max(self._due_s - time.monotonic(), 0))
        self._due_s = max(self._due_s + self._period_s, time.monotonic() + self._period_s / 2)
        if command_received:
            if (record := next(self._records, None)) is None:
                raise EOFError
            self._frame = record.frame
        return StampedFrame(self._frame, self._node.get_time_ns())


class TopicSource(FrameSource):
    """Another node's images, with their stamps and frame ID."""

    def __init__(self, node: BaseNode[Any], config: FrameSourceConfig) -> None:
        super().__init__(node, config)
        topic = config.source.removeprefix(TOPIC_PREFIX)
        self._newest: Queue[ImageMessage] = Queue()
        self._decoder = ImageDecoder(node)
        self._profile = load_car_profile(config.myconfig)
        # The detector subscribes to the graph's camera topic itself, and relaying that topic would form a loop.
        self.is_relayed = node.resolve_topic_name(topic) != node.resolve_topic_name(topics.IMAGE_RAW)
        if self.is_relayed:
            node.create_subscription(get_image_type(node, topic), topic, self._store_message, qos.NEWEST)
        elif _changes_image(self._profile):
            raise UserError(
                f"cannot apply the flips or colors of myconfig={config.myconfig!r}, because the detector reads "
                f"{topic} directly; give the graph a namespace, and the topic its full name"
            )

    @classmethod
    def validate_config(cls, config: FrameSourceConfig) -> None:
        if not TOPIC_PATTERN.fullmatch(config.source.removeprefix(TOPIC_PREFIX)):
            raise UserError(f"source={config.source!r} names no topic; give one such as topic:/usb_cam/image_raw")
        load_car_profile(config.myconfig)

    @property
    def error_message(self) -> str:
        return self._decoder.error_message

    def _store_message(self, message: ImageMessage) -> None:
        with suppress(Empty):
            self._newest.get_nowait()
        self._newest.put(message)

    def read(self, timeout_s: float, command_received: bool) -> StampedFrame | None:
        try:
            message = self._newest.get(timeout=timeout_s)
        except Empty:
            return None
        stamp_ns = get_stamp_ns(message.header) or self._node.get_time_ns()
        if (image := self._decoder.decode(message)) is None:
            return None
        frame = self._profile.transform_frame(convert_to_frame(image))
        return StampedFrame(frame, stamp_ns, message.header.frame_id or OPTICAL_FRAME)


def _changes_image(profile: CarProfile) -> bool:
    return profile.vertical_flip or profile.horizontal_flip or profile.bgr or profile.grayscale


NAMED_SOURCES: dict[str, type[FrameSource]] = {"sim": SimulatorSource, "donkey": DonkeySource, "camera": CameraSource}
SOURCE_PARAMETERS = {name for source_type in NAMED_SOURCES.values() for name in source_type.parameters}


def get_source_type(source: str) -> type[FrameSource]:
    """`source` is a name, else a path, else a topic. A topic without `image` in its name requires the prefix."""
    if source in NAMED_SOURCES:
        return NAMED_SOURCES[source]
    path = expand_user_path(source)
    if source and path.exists():
        return ReplaySource
    is_in_directory = any(directory.exists() for directory in list(path.parents)[:-1])
    is_topic = "image" in source and TOPIC_PATTERN.fullmatch(source) and not is_in_directory
    if source.startswith(TOPIC_PREFIX) or is_topic:
        return TopicSource
    raise UserError(
        f"unknown source {source!r}, and no such file exists; choose from {', '.join(NAMED_SOURCES)}, "
        f"or give the path of a recording, or {TOPIC_PREFIX}NAME"
    )
