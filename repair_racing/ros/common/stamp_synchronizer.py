"""Groups the messages that belong to one frame."""

from collections.abc import Callable
from functools import partial
from typing import Any

from std_msgs.msg import Header

from repair_racing.ros.common.messages import get_stamp_ns


class StampSynchronizer:
    """Calls `on_match` with one message per input, all with the same stamp, and drops the messages before them.

    Messages are ordered by arrival, not by stamp, so a clock that is set back or a looping bag blocks nothing.
    """

    def __init__(self, input_count: int, on_match: Callable[..., None], depth: int = 4) -> None:
        self.inputs = [partial(self._add_message, index) for index in range(input_count)]
        self._queues: list[dict[int, Any]] = [{} for _ in range(input_count)]
        self._on_match = on_match
        self._depth = depth

    def _add_message(self, index: int, message: Any) -> None:
        self.add(index, message.header, message)

    def add(self, index: int, header: Header, content: Any) -> None:
        stamp_ns = get_stamp_ns(header)
        queue = self._queues[index]
        queue[stamp_ns] = content
        if len(queue) > self._depth:
            del queue[next(iter(queue))]
        if all(stamp_ns in queue for queue in self._queues):
            matches = [queue[stamp_ns] for queue in self._queues]
            for queue in self._queues:
                while stamp_ns in queue:
                    del queue[next(iter(queue))]
            self._on_match(*matches)
