"""Measures the graph of repair.launch.py from outside, as a camera driver and a controller see it."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from rclpy.node import Node
from sensor_msgs.msg import Image
from std_msgs.msg import Header

from repair_racing.core.errors import UserError
from repair_racing.core.frames import Frame
from repair_racing.ros.bringup.graph_config import resolve_graph_config
from repair_racing.ros.bringup.node_table import REPAIR_NODES
from repair_racing.ros.common import qos, topics
from repair_racing.ros.common.image_messages import encode_image
from repair_racing.ros.common.wait_set_executor import WaitSetExecutor
from repair_racing.ros.monitoring.race import DEFAULT_TIMEOUT_S, start_graph

WARMUP_COUNT = 30


def measure_repair_latency(
    images: Sequence[Frame], rate_hz: float, seconds: float, parameters: Mapping[str, Any]
) -> dict[str, Any]:
    """Publish `images` in a cycle with the gate off, and time each from its stamp to its repaired image."""
    messages = [encode_image(image, Header()) for image in images]
    latencies_ms: list[float] = []
    with start_graph(resolve_graph_config(REPAIR_NODES, {"gate": False, **parameters})) as (graph, processes, context):
        node = Node("benchmark", namespace=graph.namespace, context=context)

        def on_image(message: Image) -> None:
            stamp = message.header.stamp
            latencies_ms.append((time.time_ns() - stamp.sec * 10**9 - stamp.nanosec) / 1e6)

        publisher = node.create_publisher(Image, topics.IMAGE_RAW, qos.NEWEST)
        node.create_subscription(Image, topics.REPAIRED_IMAGE, on_image, qos.NEWEST)
        executor = WaitSetExecutor([node])

        def publish_images(count: int) -> float:
            latencies_ms.clear()
            started_s = time.monotonic()
            for index in range(count):
                message = messages[index % len(messages)]
                message.header.stamp = node.get_clock().now().to_msg()
                publisher.publish(message)
                while (remaining_s := started_s + (index + 1) / rate_hz - time.monotonic()) > 0:
                    executor.spin_once(remaining_s)
            return time.monotonic() - started_s

        deadline_s = time.monotonic() + DEFAULT_TIMEOUT_S
        while not latencies_ms:
            if any(process.has_finished() for process in processes) or time.monotonic() > deadline_s:
                raise UserError(f"cannot time repair.launch.py: no image within {DEFAULT_TIMEOUT_S:g} s")
            publish_images(WARMUP_COUNT)
        count = round(rate_hz * seconds)
        duration_s = publish_images(count)
        node.destroy_node()
    if not latencies_ms:
        raise UserError(f"cannot time repair.launch.py: no image in seconds={seconds:g}")
    p50, p99 = np.percentile(latencies_ms, [50, 99]).round(2).tolist()
    return {
        "rate_hz": round(len(latencies_ms) / duration_s, 1),
        "dropped": round(max(1 - len(latencies_ms) / count, 0), 4),
        "latency_ms": {"p50": p50, "p99": p99},
    }
