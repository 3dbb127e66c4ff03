"""A single-threaded executor with less overhead per message than rclpy's. The nodes work under either."""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from rclpy.executors import SingleThreadedExecutor, TimeoutException
from rclpy.impl.implementation_singleton import rclpy_implementation
from rclpy.node import Node

FALLBACK_PERIOD_S = 2.0  # rclpy's executor also runs this often, for QoS events and coroutines that have timed out
ENTITY_ATTRIBUTES = ("subscriptions", "guards", "timers", "clients", "services")  # in the order of WaitSet's arguments


class WaitSetExecutor:
    """rclpy's executor builds a new wait set and a task for each message, and then wakes itself once more.

    This one reuses a wait set, and calls the callbacks of subscriptions, timers and guard conditions directly.
    It delegates services, clients, coroutines and QoS events to rclpy's executor.
    """

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._nodes = nodes
        self._fallback = SingleThreadedExecutor(context=nodes[0].context)
        for node in nodes:
            self._fallback.add_node(node)
        self._fallback_due_s = 0.0
        self._build_wait_set()

    def spin(self) -> None:
        while True:
            self.spin_once()

    def spin_once(self, timeout_s: float = FALLBACK_PERIOD_S) -> bool:
        """Wait for work and execute it. Return whether a message arrived."""
        wait_set = self._wait_set
        wait_set.clear_entities()
        for add_entity, handle in self._additions:
            add_entity(handle)
        wait_set.wait(int(timeout_s * 1e9))
        has_message = False
        for index, subscription in enumerate(self._subscriptions):
            if wait_set.is_ready("subscription", index):
                has_message = True
                if taken := subscription.handle.take_message(subscription.msg_type, False):
                    subscription.callback(taken[0])
        for index, timer in enumerate(self._timers):
            if wait_set.is_ready("timer", index) and timer.is_ready():
                timer.handle.call_timer()
                timer.callback()
        for index, guard in enumerate(self._guards):
            if wait_set.is_ready("guard_condition", index):
                guard.callback()
        has_request = wait_set.get_ready_entities("service") or wait_set.get_ready_entities("client")
        # The periodic run follows a timer where possible, so that it does not compete with the next stage for a core.
        overdue_s = time.monotonic() - self._fallback_due_s
        if has_request or overdue_s > (FALLBACK_PERIOD_S if has_message else 0):
            self._run_fallback()
        return has_message

    def _list_entities(self) -> list[list[Any]]:
        return [[entity for node in self._nodes for entity in getattr(node, name)] for name in ENTITY_ATTRIBUTES]

    def _build_wait_set(self) -> None:
        self._entities = self._list_entities()
        self._subscriptions, self._guards, self._timers, *_ = self._entities
        arguments: list[Any] = [*map(len, self._entities), 0, self._nodes[0].context.handle]
        self._wait_set = wait_set = rclpy_implementation.WaitSet(*arguments)
        adders: list[Any] = [
            wait_set.add_subscription,
            wait_set.add_guard_condition,
            wait_set.add_timer,
            wait_set.add_client,
            wait_set.add_service,
        ]
        self._additions = [
            (add, entity.handle) for add, entities in zip(adders, self._entities, strict=True) for entity in entities
        ]

    def _run_fallback(self) -> None:
        self._fallback_due_s = time.monotonic() + FALLBACK_PERIOD_S
        for _ in range(2):  # the second pass resumes coroutines that awaited a response of the first
            with suppress(TimeoutException):
                while True:
                    handler, *_ = self._fallback.wait_for_ready_callbacks(timeout_sec=0)
                    handler()
                    if error := handler.exception():
                        raise error
        if self._entities != self._list_entities():  # setting `use_sim_time` adds or removes a subscription
            self._build_wait_set()
