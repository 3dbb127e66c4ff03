import base64
import json
import math
import socket
import time
from contextlib import contextmanager

import numpy as np
import pytest

from repair_racing.core.drive_command import STOP, Command
from repair_racing.core.errors import UserError
from repair_racing.sim import SimServer, Simulator, Track, expert
from repair_racing.sim.server.protocol import RequestParser
from repair_racing.sources.donkey.client import DonkeyClient
from repair_racing.sources.donkey.odometry import trim_lap_overlap
from repair_racing.sources.image_codec import encode_jpeg

CAR_LOADED = b'{"msg_type":"car_loaded"}\n'


def encode_telemetry(level=100, fields='"cte":0'):
    image = base64.b64encode(encode_jpeg(np.full((120, 160, 3), level, np.uint8))).decode()
    return f'{{"msg_type":"telemetry",{fields},"image":"{image}"}}\n'.encode()


class ScriptedServer:
    """A server whose messages the test sends from its own thread."""

    def __init__(self, listener, client):
        self.listener, self.client = listener, client

    def accept(self):
        while self.client.read(0.02) is None:
            try:
                self.connection, _ = self.listener.accept()
            except BlockingIOError:
                continue
            self.connection.settimeout(5)
            self.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return

    def send_and_read(self, data, timeout_s=0.05):
        self.connection.sendall(data)
        return self.client.read(timeout_s)

    def receive_requests(self):
        return [request.fields for request in RequestParser().feed(self.connection.recv(1 << 16))]


@pytest.fixture
def server_stub():
    with socket.create_server(("127.0.0.1", 0)) as listener, DonkeyClient(port=listener.getsockname()[1]) as client:
        listener.setblocking(False)
        server_stub = ScriptedServer(listener, client)
        server_stub.accept()
        yield server_stub
        server_stub.connection.close()


def test_the_handshake_from_the_menu_is_all_strings(server_stub):
    server_stub.send_and_read(b'{"msg_type":"scene_selection_ready","loaded":"1"}\n')
    assert server_stub.receive_requests() == [{"msg_type": "get_scene_names"}]
    server_stub.send_and_read(b'{"msg_type":"scene_names","scene_names":["warren","mini_monaco"]}\n')
    assert server_stub.receive_requests() == [{"msg_type": "load_scene", "scene_name": "mini_monaco"}]
    server_stub.send_and_read(CAR_LOADED)
    car, camera = server_stub.receive_requests()
    assert (car["msg_type"], camera["msg_type"], camera["img_w"]) == ("car_config", "cam_config", "160")
    assert all(isinstance(value, str) for value in (*car.values(), *camera.values()))


def test_an_unknown_scene_lists_the_choices(server_stub):
    with pytest.raises(UserError, match="warren, waveshare"):
        server_stub.send_and_read(b'{"msg_type":"scene_names","scene_names":["warren","waveshare"]}\n', 5)


@pytest.mark.parametrize(
    ("command", "expected"),
    [(Command(np.float32(-3), 0.25), [-1, 0.25, 0]), (STOP, [0, 0, 1]), (Command(math.nan, 0.3), [0, 0, 1])],
)
def test_every_stop_brakes(server_stub, command, expected):
    server_stub.send_and_read(CAR_LOADED)
    server_stub.receive_requests()
    server_stub.client.send(command)
    [control] = server_stub.receive_requests()
    assert [float(control[name]) for name in ("steering", "throttle", "brake")] == expected


def test_read_returns_newest_frame_and_keeps_hit_of_skipped_one(server_stub):
    stream = (
        CAR_LOADED
        + encode_telemetry(50, '"hit":"wall"')
        + b"{}\n"
        + encode_telemetry(200, '"hit":"none","cte":2,0,"speed":1,5E-01')
    )
    newest = server_stub.send_and_read(stream, 5)
    assert (newest.frame.mean(), newest.crashed, newest.cte_m, newest.speed_mps) == (200, True, 0.25, 0.15)


def test_malformed_and_partial_messages_do_not_affect_later_ones(server_stub):
    malformed = b'\xff\x00[1\n[]\n{"msg_type":"ping"}\n{"msg_type":"telemetry","image":"AAAA"}\n'
    assert (
        server_stub.send_and_read(CAR_LOADED + malformed + encode_telemetry()[:200]) is None
        and "cannot be decoded" in server_stub.client.error_message
    )
    assert (
        server_stub.send_and_read(encode_telemetry()[200:], 5).frame.mean() == 100
        and not server_stub.client.error_message
    )


def test_cte_is_computed_from_nodes_and_ignores_stale_field(server_stub):
    assert server_stub.send_and_read(CAR_LOADED + encode_telemetry(fields='"totalNodes":4')) is None
    assert [message["index"] for message in server_stub.receive_requests()[2:]] == ["0", "1", "2", "3"]
    for index, (x, z) in enumerate([(0, 0), (0, 80), (80, 80), (80, 0)]):
        node = {"msg_type": "node_position", "index": index, "pos_x": x, "pos_z": z}
        server_stub.connection.sendall(json.dumps(node).encode() + b"\n")
    server_stub.send_and_read(encode_telemetry(fields='"cte":99,"pos_x":0.3,"pos_z":5,"yaw":0,"vel_z":-1,"speed":1'), 5)
    reversing = server_stub.send_and_read(
        encode_telemetry(fields='"cte":99,"pos_x":0.3,"pos_z":4.5,"yaw":0,"vel_z":-1,"speed":1'), 5
    )
    assert (reversing.cte_m, reversing.distance_m, reversing.speed_mps) == pytest.approx((0.3, -0.5, -1))
    assert reversing.heading_rad == pytest.approx(math.pi / 2)


def test_reconnects_after_disconnect_within_message(server_stub):
    server_stub.send_and_read(CAR_LOADED + encode_telemetry() + encode_telemetry()[:90], 5)
    server_stub.connection.close()
    server_stub.client.send(STOP)
    server_stub.accept()
    assert "lost the simulator" in server_stub.client.error_message
    assert server_stub.send_and_read(CAR_LOADED + encode_telemetry(30), 5).frame.mean() == 30


def test_server_without_first_frame_times_out():
    with socket.create_server(("127.0.0.1", 0)) as listener, pytest.raises(UserError, match="timed out"):
        DonkeyClient(port=listener.getsockname()[1], frame_timeout_s=0.1).read(5)


def test_reconnects_after_frame_timeout(server_stub, monkeypatch):
    server_stub.send_and_read(CAR_LOADED + encode_telemetry(), 5)
    monkeypatch.setattr(time, "monotonic", lambda now=time.monotonic: now() + 6)
    server_stub.accept()
    assert "no frame for 5 s" in server_stub.client.error_message


def test_waits_for_late_simulator_and_logs_once(caplog):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        client = DonkeyClient(port=(port := reserved.getsockname()[1]))
        assert client.read(0.4) is None and caplog.text.count("waiting for the simulator") == 1
    with SimServer(Simulator("oval"), port=port), client:
        assert client.read(10) is not None


def test_remote_telemetry_matches_embedded_observation():
    reference = Simulator()
    with SimServer(Simulator(), rate_hz=100, speed_up=5) as server, DonkeyClient(port=server.port) as client:
        received = client.read(10)
        assert received.depth_m is None and client.centerline.length_m == pytest.approx(
            reference.track.length_m, abs=0.05
        )
        client.request_depth(True)
        while received.distance_m < 3:
            client.send(expert(client.centerline, received.x_m, received.y_m, received.heading_rad, received.speed_mps))
            received = client.read(10)
        s_m, cte_m = reference.track.locate_point(received.x_m, received.y_m)
        observation = reference.place(s_m, cte_m, received.heading_rad - reference.track.get_pose(s_m)[2])
        assert (received.cte_m, received.distance_m) == pytest.approx((cte_m, s_m), abs=0.01)
        assert np.abs(received.frame - observation.frame.astype(int)).mean() < 2  # the sensor's noise
        assert np.median(np.abs(received.depth_m - observation.depth_m)) < 0.001
        client.reset()
        after_reset = client.read(10)
        assert (after_reset.distance_m, after_reset.speed_mps) == (0, 0)


def test_joining_loaded_scene_is_logged(server_stub, caplog):
    server_stub.send_and_read(CAR_LOADED)
    assert "joining the scene" in caplog.text


@contextmanager
def connect_to_track(track, **server_options):
    server = SimServer(Simulator(track), rate_hz=100, speed_up=5, **server_options)
    with server, DonkeyClient(port=server.port) as client:
        yield client


def drive_until(client, command, condition):
    for _ in range(500):
        client.send(command)
        if condition(telemetry := client.read(10)):
            return telemetry
    pytest.fail("the condition was not met in 500 frames")


SQUARE = [(0, 0), (20, 0), (20, 20), (0, 20)]


def test_leaving_unfenced_road_is_a_crash():
    with connect_to_track(Track(SQUARE, fenced=False)) as client:
        crash = drive_until(client, Command(0.3, 0.2), lambda telemetry: telemetry.crashed)
        assert crash.off_road and crash.cte_m > 1
        client.reset()
        assert not client.read(10).crashed


def test_wide_fenced_road_is_not_limited_by_max_cte():
    with connect_to_track(Track(SQUARE, width_m=3)) as client:
        crash = drive_until(client, Command(0.3, 0.2), lambda telemetry: telemetry.crashed)
        assert not crash.off_road and crash.cte_m > 1.5


def test_spawn_outside_max_cte_is_not_a_crash(server_stub):
    crashes = [
        server_stub.send_and_read(CAR_LOADED * (index == 0) + encode_telemetry(fields=f'"cte":{cte}'), 5).crashed
        for index, cte in enumerate((20, 9, 7, -9, 0))
    ]
    assert crashes == [False, False, False, True, True]


@pytest.mark.parametrize("reset_delay_frames", [0, 1, 6])
def test_crash_is_reported_once_across_asynchronous_reset(reset_delay_frames):
    with connect_to_track("oval", reset_delay_frames=reset_delay_frames) as client:
        drive_until(client, Command(0.4, 0.5), lambda telemetry: telemetry.crashed)
        client.reset()
        for telemetry in (client.read(10) for _ in range(10)):
            assert not telemetry.crashed and (telemetry.cte_m, telemetry.distance_m) == pytest.approx((0, 0), abs=0.01)


def test_end_of_open_road_respawns_without_crash_and_keeps_distance():
    with connect_to_track(Track([(x_m / 4, 0) for x_m in range(21)]), reset_delay_frames=1) as client:
        final = drive_until(client, Command(0, 0.3), lambda telemetry: telemetry.crashed or telemetry.distance_m > 7)
        assert not client.centerline.closed and client.centerline.length_m == pytest.approx(5, abs=0.1)
        assert not final.crashed and final.x_m < 5


def test_nodes_past_the_start_of_a_lap_are_trimmed():
    angle_rad = np.arange(0, math.tau + 0.25, 0.1)
    points = 3 * np.column_stack([np.cos(angle_rad), np.sin(angle_rad)])
    assert np.array_equal(trim_lap_overlap(points), points[angle_rad < math.tau])
    assert len(trim_lap_overlap(np.array(SQUARE, float))) == 4
