"""Opens rqt with the shipped perspective, on the topics of this node's namespace and remappings."""

import math
import re
import sys
import time
from collections.abc import Collection
from pathlib import Path
from tempfile import TemporaryDirectory

import rclpy
from rclpy.node import Node

from repair_racing.core.file_io import write_text
from repair_racing.ros.common.environment import CONFIG_DIRECTORY

TOPIC_PATTERN = re.compile(r"(?<=')/([\w/]+?)(?=(?:/data)?')")  # a quoted topic, without the plotted field
DISCOVERY_TIMEOUT_S = 5.0  # after the last new topic. A graph without a simulator never has `cte_m`
POLL_PERIOD_S = 0.1


def resolve_perspective(node: Node) -> tuple[str, set[str]]:
    """Return the perspective's text and its topics. rqt's plug-ins ignore namespaces, so the names are absolute."""
    template = (CONFIG_DIRECTORY / "race.perspective").read_text()
    resolved_names = {name: node.resolve_topic_name(name) for name in TOPIC_PATTERN.findall(template)}
    return TOPIC_PATTERN.sub(lambda match: resolved_names[match[1]], template), set(resolved_names.values())


def wait_for_topics(node: Node, topics: Collection[str], timeout_s: float = DISCOVERY_TIMEOUT_S) -> set[str]:
    """Wait for the first of `topics` indefinitely, and for each further one up to `timeout_s`. Return the missing."""
    missing, deadline_s = set(topics), math.inf
    while missing and time.monotonic() < deadline_s and node.context.ok():
        if discovered := missing.intersection(name for name, _ in node.get_topic_names_and_types()):
            missing -= discovered
            deadline_s = time.monotonic() + timeout_s
        time.sleep(POLL_PERIOD_S)
    return missing


def main() -> int:
    try:
        from rqt_gui.main import Main
    except ModuleNotFoundError as error:
        sys.exit(f"rqt_viewer requires the module {error.name}; install ROS 2's rqt_gui, rqt_image_view and rqt_plot")
    rclpy.init()
    node = Node("rqt_viewer")
    perspective, topics = resolve_perspective(node)
    node.get_logger().info(f"waiting for the graph in the namespace {node.get_namespace()}")
    try:
        missing = wait_for_topics(node, topics)
    except KeyboardInterrupt:
        return 0
    if not rclpy.ok():
        return 0
    if missing:
        node.get_logger().info(f"not published, so not shown: {', '.join(sorted(missing))}")
    # rqt_plot drops each topic that it has not discovered at start-up. In this process it shares the node's context.
    with TemporaryDirectory(prefix="repair_racing_") as directory:
        path = Path(directory, "race.perspective")
        write_text(path, perspective)
        return int(Main().main(["rqt", "--perspective-file", str(path)]))


if __name__ == "__main__":
    sys.exit(main())
