"""Two composed cars at once. One gets its frames from a Donkey simulator, and the other from an image topic."""

import array
import base64
import itertools
import json
import random
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path

import cv2
import pytest
from sensor_msgs.msg import Image

from repair_racing.ros.common.image_messages import encode_image
from repair_racing.ros.common.messages import create_header
from repair_racing.sources.image_codec import encode_jpeg
from support.car_harness import render_drive_frames, start_car
from support.graph_harness import wait_until

STREAM_FAULTS = {
    "silence": lambda line: b"",
    "half a message": lambda line: line[: len(line) // 2],
    "garbage": lambda line: random.Random(len(line)).randbytes(len(line)),
}
IMAGE_FAULTS = {"step": 0, "data": array.array("B", bytes(100)), "encoding": "h264"}


def shake_frame(frame):
    """Return a random crop of `frame` at its size. A loop of the same frames would count as a frozen camera."""
    top, bottom, left, right = (random.randrange(1, 12) for _ in range(4))
    return cv2.resize(frame[top:-bottom, left:-right], frame.shape[1::-1], interpolation=cv2.INTER_CUBIC)


class FrameSender(threading.Thread):
    """Sends a moving image. `corrupt` may change each message."""

    def __init__(self):
        super().__init__(daemon=True)
        self._finished = threading.Event()
        self.reset_faults()

    def reset_faults(self):
        self.corrupt, self.rate_hz, self.size = lambda message: message, 20, (160, 120)

    def run(self):
        frames, due_s = itertools.cycle(render_drive_frames()), 0.0
        while not self._finished.wait(due_s - time.monotonic()):
            due_s = time.monotonic() + 1 / self.rate_hz
            self.send_frame(shake_frame(next(frames)))

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self._finished.set()
        self.join()


class FakeUnity(FrameSender):
    """Its port refuses connections until `listener.listen()` is called."""

    def __init__(self, listener):
        super().__init__()
        self.listener, self.connection, self.received = listener, None, b""
        listener.setblocking(False)

    def send_frame(self, frame):
        with suppress(OSError):
            self.connection, self._car_loaded = self.listener.accept()[0], False
        image = base64.b64encode(encode_jpeg(frame)).decode()
        line = json.dumps({"msg_type": "telemetry", "cte": 0, "image": image}).encode() + b"\n"
        if self.connection and (data := self.corrupt(line)):
            with suppress(OSError):
                self.connection.sendall(data if self._car_loaded else b'{"msg_type":"car_loaded"}\n')
                self._car_loaded = True
        with suppress(OSError):
            self.received += self.connection.recv(1 << 16, socket.MSG_DONTWAIT) if self.connection else b""


class FakeImagePublisher(FrameSender):
    def __init__(self, publisher):
        super().__init__()
        self.publisher = publisher

    def send_frame(self, frame):
        image = cv2.resize(frame, self.size, interpolation=cv2.INTER_NEAREST)
        self.publisher.publish(self.corrupt(encode_image(image, create_header(time.time_ns()))))


@pytest.fixture(scope="module")
def cars(real_time_priority, tmp_path_factory):
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        donkey = {"source": "donkey", "port": listener.getsockname()[1], "give_up_s": 0}
        with (
            start_car(tmp_path_factory.mktemp("car"), namespace="car_1", composed=True, **donkey) as first,
            start_car(tmp_path_factory.mktemp("car"), namespace="car_10", composed=True, source="topic:eye") as second,
            FakeUnity(listener) as first.sender,
            FakeImagePublisher(second.node.create_publisher(Image, "eye", 1)) as second.sender,
        ):
            # The simulator starts late, and is silent at first.
            wait_until(lambda: first.diagnostics["camera"].startswith("waiting for the simulator"), timeout_s=30)
            first.sender.corrupt = STREAM_FAULTS["silence"]
            listener.listen()
            wait_until(lambda: first.sender.connection)
            first.early_response = first.trigger("arm")
            first.sender.reset_faults()
            yield first, second


@pytest.fixture
def donkey_source_car(cars):
    yield cars[0]
    cars[0].sender.reset_faults()


@pytest.fixture
def topic_source_car(cars):
    cars[1].respawn_processes()
    yield cars[1]
    cars[1].sender.reset_faults()


def test_late_and_silent_simulator_prevents_arming_until_it_sends_frames(donkey_source_car):
    response = donkey_source_car.early_response
    assert (response.success, response.message) == (False, "no command yet")
    donkey_source_car.start_driving()


@pytest.mark.parametrize("corrupt", STREAM_FAULTS.values(), ids=STREAM_FAULTS)
def test_malformed_telemetry_sets_neutral(donkey_source_car, corrupt):
    unity = donkey_source_car.sender
    with donkey_source_car.assert_stops():
        unity.corrupt = corrupt
    wait_until(lambda: b'"brake":"1.0' in unity.received[-30:], "the brake", 10)
    unity.reset_faults()
    donkey_source_car.assert_resumes()


def test_disconnected_simulator_sets_neutral(donkey_source_car):
    unity = donkey_source_car.sender
    with donkey_source_car.assert_stops():
        unity.corrupt, closed_connection = STREAM_FAULTS["silence"], unity.connection
        closed_connection.close()
    unity.reset_faults()
    donkey_source_car.start_driving()
    assert unity.connection is not closed_connection


@pytest.mark.parametrize("field", IMAGE_FAULTS)
def test_malformed_image_sets_neutral(topic_source_car, field):
    with topic_source_car.assert_stops():
        topic_source_car.sender.corrupt = lambda image: setattr(image, field, IMAGE_FAULTS[field]) or image
    topic_source_car.assert_stays_stopped(0.1)
    topic_source_car.sender.reset_faults()
    topic_source_car.assert_resumes()


@pytest.mark.parametrize(("rate_hz", "size"), [(20, (64, 48)), (20, (1280, 720)), (200, (160, 120))], ids=str)
def test_change_of_image_size_or_rate_adds_no_delay(topic_source_car, rate_hz, size):
    if 3 * size[0] * size[1] > max(int(Path("/proc/sys/net/core/rmem_max").read_text()), 2**16):
        pytest.skip("net.core.rmem_max is too small for this image")
    topic_source_car.start_driving()
    topic_source_car.sender.rate_hz, topic_source_car.sender.size = rate_hz, size
    topic_source_car.assert_keeps_driving(0.7)


def test_cars_in_two_namespaces_do_not_interfere(donkey_source_car, topic_source_car):
    topic_source_car.trigger("disarm")
    donkey_source_car.start_driving()
    topic_source_car.assert_stays_stopped()
    with topic_source_car.assert_stops():
        topic_source_car.kill_process("composed")
    topic_source_car.trigger("emergency_stop")
    try:
        donkey_source_car.assert_keeps_driving(0.5)
        topic_source_car.assert_stays_stopped()
    finally:
        topic_source_car.trigger("release")
