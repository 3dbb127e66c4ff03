import base64
import json
import signal
import socket
import subprocess
import sys

import pytest

from repair_racing.core.errors import UserError
from repair_racing.corruptions import Weather
from repair_racing.sim import SimServer, Simulator
from repair_racing.sim.server import tcp_server
from repair_racing.sim.server.client_session import ClientSession
from repair_racing.sim.server.protocol import Request
from repair_racing.sources.donkey.client import UNCHANGED_CAMERA_MOUNT, DonkeyClient
from repair_racing.sources.donkey.protocol import encode_request
from repair_racing.sources.image_codec import decode_compressed


class RawClient:
    def __init__(self, port):
        self.connection = socket.create_connection(("127.0.0.1", port), 10)
        self.lines = self.connection.makefile("rb")

    def read_message(self, message_type="telemetry"):
        return next(message for message in map(json.loads, self.lines) if message.get("msg_type") == message_type)

    def send_and_read(self, data):
        """Return the first telemetry after the server has read `data`."""
        self.connection.sendall(data + encode_request("get_protocol_version"))
        assert self.read_message("protocol_version")["version"] == "2"
        return self.read_message()


@pytest.fixture
def server():
    with SimServer(Simulator("oval"), rate_hz=100, speed_up=5) as running_server:
        yield running_server


@pytest.fixture
def client(server):
    client = RawClient(server.port)
    client.read_message("scene_selection_ready")
    client.connection.sendall(encode_request("load_scene", scene_name="nowhere") + encode_request("get_scene_names"))
    assert "mini_monaco" in client.read_message("scene_names")["scene_names"]
    client.connection.sendall(encode_request("load_scene", scene_name="mini_monaco"))
    client.read_message("car_loaded")
    with client.connection, client.lines:
        yield client


def test_control_requires_all_fields_as_strings_and_persists(client):
    for fields in ('"throttle":"0.5"', '"throttle":0.5,"brake":"0"', '"throttle":"0,5","brake":"0"'):
        assert client.send_and_read(b'{"msg_type":"control","steering":"0.0",%s}' % fields.encode())["throttle"] == 0
    assert (
        client.send_and_read(encode_request("control", steering=0.0, throttle=0.5, brake=0.0) + b"\n")["throttle"] == 0
    )
    client.send_and_read(encode_request("control", steering=7.0, throttle=0.5, brake=0.0))
    telemetry = [client.read_message() for _ in range(8)][-1]
    assert (telemetry["steering_angle"], telemetry["throttle"]) == (1, 0.5)
    assert telemetry["gyro_y"] > 0 and telemetry["yaw"] > 90 and telemetry["vel_z"] == telemetry["speed"] > 0


def test_hit_is_reported_once_and_reset_returns_to_spawn(client):
    client.connection.sendall(encode_request("control", steering=0.4, throttle=0.5, brake=0.0))
    client.read_message("collision_with_starting_line")
    hit = next(message for message in iter(client.read_message, None) if message["hit"] != "none")
    assert 5.2 < hit["cte"] < 6 and client.read_message()["hit"] == "none"
    telemetry = client.send_and_read(encode_request("reset_car"))
    assert (telemetry["cte"], telemetry["speed"], telemetry["throttle"]) == pytest.approx((0, 0, 0))


def test_positions_are_set_in_unity_units_and_reported_in_meters(client):
    telemetry = client.send_and_read(
        encode_request("set_position", pos_x=52.0, pos_y=0.5, pos_z=-2.0, Qx=0.0, Qy=0.5, Qz=0.0, Qw=0.866)
    )
    assert [telemetry[name] for name in ("pos_x", "pos_z", "yaw")] == pytest.approx([6.5, -0.25, 60], abs=0.01)
    assert telemetry["cte"] == pytest.approx(2.05, abs=0.1)


def test_cam_config_sets_image_format(client):
    assert base64.b64decode(client.read_message()["image"]).startswith(b"\xff\xd8")
    telemetry = client.send_and_read(
        encode_request("cam_config", img_w=64, img_h=48, img_d=1, img_enc="PNG", **UNCHANGED_CAMERA_MOUNT)
    )
    image = decode_compressed(base64.b64decode(telemetry["image"]))
    assert image.shape == (48, 64, 3) and (image[..., 0] == image[..., 2]).all() and "depth" not in telemetry


def test_each_client_has_own_car_and_exit_scene_affects_all(server, client):
    second = RawClient(server.port)
    assert json.loads(second.lines.readline()) == {"msg_type": "car_loaded"}
    assert client.send_and_read(encode_request("control", steering=0.0, throttle=0.3, brake=0.0))["speed"] > 0
    assert second.send_and_read(b"")["speed"] == 0
    second.connection.sendall(encode_request("exit_scene") + encode_request("get_scene_names"))
    second.read_message("scene_names")
    client.connection.sendall(encode_request("get_scene_names"))
    client.read_message("scene_names")


def test_silent_client_gets_keep_alives_and_idle_car_is_disconnected(client, monkeypatch):
    monkeypatch.setattr(tcp_server, "KEEP_ALIVE_S", 0.02)
    monkeypatch.setattr(tcp_server, "IDLE_TIMEOUT_S", 1.5)
    assert b"{}\n" in list(client.lines)


def test_port_in_use_is_refused(server):
    with pytest.raises(UserError, match="another port"):
        SimServer(Simulator("oval"), port=server.port)


def test_command_serves_corrupted_frames_until_sigterm():
    command = [sys.executable, "-m", "repair_racing", "sim", "--port", "0", "--corruption", "dark"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            port = int(process.stdout.readline().split("127.0.0.1:")[1].partition(".")[0])
            with DonkeyClient(port=port) as client:
                assert client.read(10).frame.mean() == pytest.approx(Simulator().reset().frame.mean() / 4, abs=1)
        finally:
            process.send_signal(signal.SIGTERM)
        assert process.stderr.read() == ""


def test_failing_corruption_stops_server_with_its_error():
    weather = Weather(lambda frame, rng, severity: frame[:10])
    with SimServer(Simulator("oval"), weather=weather) as server, DonkeyClient(port=server.port) as client:
        assert client.read(0.3) is None
        with pytest.raises(UserError, match=r"returned a uint8 array of shape \(10, 160, 3\)"):
            server.wait()


def test_delayed_reset_shows_old_pose_and_then_stale_hit():
    session = ClientSession(Simulator("oval"), Weather("none"), reset_delay_frames=1)
    session.handle_request(Request({"msg_type": "set_position", "pos_x": "52", "pos_y": "0", "pos_z": "-5.6"}))
    session.encode_telemetry()
    session.handle_request(Request({"msg_type": "reset_car"}))
    frames = []
    for _ in range(3):
        session.advance_time(0.05)
        frames.append(json.loads(session.encode_telemetry()))
    assert [(frame["hit"], frame["cte"] > 5) for frame in frames] == [
        ("barrier", True),
        ("barrier", False),
        ("none", False),
    ]
