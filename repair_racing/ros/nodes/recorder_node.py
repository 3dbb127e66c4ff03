"""Records a tub. It runs in its own process, so that a slow disk cannot delay steering."""

import itertools
import sys
import time
from pathlib import Path
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray
from pydantic import Field
from sensor_msgs.msg import Image, Joy

from repair_racing.core.errors import UserError
from repair_racing.core.file_io import check_empty_directory, expand_user_path
from repair_racing.perception import DetectionResult
from repair_racing.perception.annotation import get_main_corruption_type
from repair_racing.ros.common import qos, topics
from repair_racing.ros.common.base_node import OK, BaseNode, DiagnosticReport
from repair_racing.ros.common.image_messages import decode_frame
from repair_racing.ros.common.messages import MANUAL_BUTTON, decode_command, decode_records, get_stamp_ns, has_flag
from repair_racing.ros.common.node_config import RecorderConfig
from repair_racing.ros.common.node_main import run_nodes
from repair_racing.ros.common.respawn_state import RespawnState
from repair_racing.ros.common.stamp_synchronizer import StampSynchronizer
from repair_racing.sources import TubWriter

EXTRA_INPUTS = {"blindness/corrupted": "boolean", "blindness/score": "float", "blindness/kind": "str"}


class RecorderNodeConfig(RecorderConfig):
    record_applied: bool = Field(
        default=True, description="record drive/applied; false records drive, as a graph with no car always does"
    )


class RecorderNode(BaseNode[RecorderNodeConfig]):
    """With an empty `record`, the first record creates a tub in the working directory, named by the time."""

    config_type = RecorderNodeConfig

    def __init__(self, **options: Any) -> None:
        super().__init__("recorder", **options)
        respawn_state = RespawnState(self)
        self._directory = self._select_directory(is_respawned=bool(respawn_state.load()))
        self._tub = TubWriter(self._directory, EXTRA_INPUTS) if self.config.record else None
        respawn_state.save({"started": True})
        synchronizer = StampSynchronizer(3, self.write_record, qos.QUEUED.depth)
        command_topic = topics.APPLIED if self.config.record_applied else topics.DRIVE
        self.create_subscription(Image, topics.DETECTOR_IMAGE, synchronizer.inputs[0], qos.QUEUED)
        self.create_subscription(DiagnosticArray, topics.TYPES, synchronizer.inputs[1], qos.QUEUED)
        self.create_subscription(Joy, command_topic, synchronizer.inputs[2], qos.QUEUED)
        self.input_name = self.resolve_topic_name(command_topic)
        self.get_logger().info(f"recorder started, writing to {self._directory}")

    @classmethod
    def validate_config(cls, config: RecorderNodeConfig) -> None:
        check_empty_directory("record", expand_user_path(config.record))

    def _select_directory(self, is_respawned: bool) -> Path:
        """A respawned recorder continues in a new directory beside its first tub."""
        directory = expand_user_path(self.config.record or time.strftime("tub_%Y_%m_%d-%H_%M_%S")).absolute()
        if is_respawned and directory.exists():
            siblings = (directory.with_name(f"{directory.name}_{number}") for number in itertools.count(2))
            return next(sibling for sibling in siblings if not sibling.exists())
        check_empty_directory("record", directory)
        return directory

    def write_record(self, image: Image, status: DiagnosticArray, command: Joy) -> None:
        try:
            frame, (detection,) = decode_frame(image), decode_records(status, DetectionResult)
        except UserError as error:
            self.get_logger().warning(f"dropping a record: {error}", throttle_duration_sec=5.0)
            return
        values = detection.corrupted, detection.score, get_main_corruption_type(detection)
        mode = "user" if has_flag(command, MANUAL_BUTTON) else "local"  # donkeycar's names
        self._tub = self._tub or TubWriter(self._directory, EXTRA_INPUTS)
        extras = dict(zip(EXTRA_INPUTS, values, strict=True))
        self._tub.write(frame, decode_command(command), mode, extras, get_stamp_ns(image.header) / 1e9)
        self.count_input()

    def get_diagnostics(self) -> DiagnosticReport:
        record_count = self._tub.record_count if self._tub else 0
        return DiagnosticReport(OK, f"recording to {self._directory}", {"records": record_count})


def main(args: list[str] | None = None) -> int:
    return run_nodes([RecorderNode], args)


if __name__ == "__main__":
    sys.exit(main())
