"""A publisher whose messages are built only while it has subscribers."""

from collections.abc import Callable
from typing import Any

from rclpy.publisher import Publisher


class LazyPublisher:
    def __init__(self, publisher: Publisher) -> None:
        self.publisher = publisher
        self.local_subscribers: list[Callable[[Any], None]] = []  # callbacks of composed nodes, called directly

    @property
    def has_subscribers(self) -> bool:
        return bool(self.local_subscribers or self.publisher.get_subscription_count())

    def publish(self, message: Any) -> None:
        for callback in self.local_subscribers:
            callback(message)
        if not self.local_subscribers or self.publisher.get_subscription_count():
            self.publisher.publish(message)

    def publish_if_subscribed(self, create_message: Callable[[], Any]) -> None:
        if self.has_subscribers:
            self.publish(create_message())
