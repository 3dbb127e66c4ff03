"""The client of the Donkey simulator, Unity's or the embedded one."""

import base64
import contextlib
import logging
import math
import select
import socket
import threading
import time
from dataclasses import dataclass
from typing import NamedTuple

from repair_racing.core.centerline import Centerline
from repair_racing.core.donkey_config import DEFAULT_HOST, DEFAULT_MAX_CTE_M, DEFAULT_PORT, DEFAULT_SCENE
from repair_racing.core.drive_command import STOP, Command, clamp_unit
from repair_racing.core.errors import UserError, check_choice
from repair_racing.core.frames import HEIGHT, WIDTH, Frame, Map, convert_to_frame
from repair_racing.sources.donkey.odometry import CenterlineFetcher, Odometry
from repair_racing.sources.donkey.protocol import (
    CAMERA_MOUNT_FIELDS,
    LineParser,
    Message,
    encode_request,
    parse_number,
    unpack_depth,
)
from repair_racing.sources.image_codec import decode_compressed

log = logging.getLogger(__name__)

RETRY_INTERVAL_S = 0.25
SOCKET_TIMEOUT_S = 1.0  # to connect, or to send
RESPONSE_TIMEOUT_S = 1.0  # the longest that frames are withheld for the centerline or for a reset
SCENE_TIMEOUT_FACTOR = 6  # a scene may take this many times `frame_timeout_s` to load
MAX_DRAIN_BYTES = 32_000_000  # in one call of `_receive_telemetry`
CAR_CONFIG = encode_request(
    "car_config", body_style="donkey", body_r=40, body_g=110, body_b=200, car_name="repair_racing"
)
UNCHANGED_CAMERA_MOUNT = dict.fromkeys(CAMERA_MOUNT_FIELDS, 0.0)


class Telemetry(NamedTuple):
    frame: Frame
    received_ns: int  # time.time_ns(), before decoding
    cte_m: float  # right positive; NaN in a scene with no path
    speed_mps: float  # negative in reverse
    distance_m: float  # along the centerline, since the last `reset`
    crashed: bool  # a collision, or `off_road`; stays set until `reset`
    x_m: float
    y_m: float
    heading_rad: float
    depth_m: Map | None
    off_road: bool = False  # the cross-track error has exceeded `max_cte_m`; stays set until `reset`
    time_s: float = math.nan  # simulated


@dataclass
class PendingReset:
    """Unity resets in a later physics step than it reads `reset_car`, and sends no response."""

    deadline_s: float
    has_respawned: bool
    is_acknowledged: bool = False  # the `get_protocol_version` sent after it has been answered


class DonkeyClient:
    """One thread calls `read`, `reset` and `close`; any thread may call `send`.

    At the end of an open road the client respawns the car, which is not a crash and keeps `distance_m`.
    """

    def __init__(
        self,
        host: str = DEFAULT_HOST,
        port: int = DEFAULT_PORT,
        scene: str = DEFAULT_SCENE,
        max_cte_m: float = DEFAULT_MAX_CTE_M,
        frame_timeout_s: float = 5.0,
    ) -> None:
        if not 0 < port < 65536:
            raise UserError(f"port={port} is invalid; give 1 to 65535 (the simulator's default is {DEFAULT_PORT})")
        self._host, self._port, self.address = host, port, f"{host}:{port}"
        self._scene, self._frame_timeout_s = scene, frame_timeout_s
        self.error_message = ""  # why there are no frames; empty while they arrive
        self._socket: socket.socket | None = None
        self._send_lock = threading.Lock()
        self._odometry = Odometry(max_cte_m)
        self._pending_reset: PendingReset | None = None
        self._depth_enabled = self._has_car = self._has_received_frame = self._has_loaded_scene = self._closed = False
        self._next_attempt_s = 0.0

    def __enter__(self) -> "DonkeyClient":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def centerline(self) -> Centerline | None:
        """Available from the first frame on, in a scene that has a path."""
        return self._odometry.centerline

    @property
    def is_starting(self) -> bool:
        """Whether the simulator has accepted the connection and the first frame after loading or a reset is due."""
        return self._socket is not None and (not self._has_received_frame or self._pending_reset is not None)

    def read(self, timeout_s: float) -> Telemetry | None:
        """Return the newest unread frame. Connects, loads the scene and reconnects as needed.

        Raises UserError for an unknown host or scene, and for a server that accepts but never sends a first frame.
        """
        deadline_s = time.monotonic() + timeout_s
        while not self._closed:
            if self._socket is None:
                self._connect(deadline_s)
            elif telemetry := self._receive_telemetry(self._socket, deadline_s):
                return telemetry
            if time.monotonic() >= deadline_s:
                break
        return None

    def send(self, command: Command) -> None:
        """A throttle of exactly 0 brakes, and so does a command that is not finite. Dropped while there is no car."""
        finite_command = command if all(map(math.isfinite, command)) else STOP
        steering, throttle = (clamp_unit(float(value)) for value in finite_command)
        self._send_to_car(encode_request("control", steering=steering, throttle=throttle, brake=float(throttle == 0)))

    def reset(self) -> None:
        """Return the car to its spawn. `read` withholds frames until it is there, so one crash is reported once."""
        self._respawn_car()
        self._odometry.distance_m = 0.0

    def request_depth(self, enabled: bool) -> None:
        """Make the embedded simulator send depth with each frame, or stop. Unity sends none."""
        if enabled != self._depth_enabled:
            self._depth_enabled = enabled
            self._send_to_car(self._encode_camera_config())

    def close(self) -> None:
        self.send(STOP)
        self._closed = True
        self._disconnect()

    def _respawn_car(self) -> None:
        self._send_to_car(encode_request("reset_car") + encode_request("get_protocol_version"))
        self._pending_reset = PendingReset(time.monotonic() + RESPONSE_TIMEOUT_S, self._odometry.is_at_spawn)
        self._odometry.reset_episode()

    def _connect(self, deadline_s: float) -> None:
        time.sleep(max(min(self._next_attempt_s, deadline_s) - time.monotonic(), 0))
        if time.monotonic() < self._next_attempt_s:
            return
        self._next_attempt_s = time.monotonic() + RETRY_INTERVAL_S
        try:
            connection = socket.create_connection((self._host, self._port), SOCKET_TIMEOUT_S)
        except (OSError, UnicodeError) as error:
            if isinstance(error, socket.gaierror | UnicodeError) and not self._has_received_frame:
                raise UserError(f"cannot resolve host={self._host!r}; give the simulator's address") from None
            self._set_error(f"waiting for the simulator at {self.address}; start it, or run `repair-racing sim`")
            return
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._parser = LineParser()
        self._fetcher: CenterlineFetcher | None = None
        self._centerline_deadline_s = 0.0
        self._frame_deadline_s = time.monotonic() + self._frame_timeout_s
        self._socket = connection

    def _disconnect(self) -> None:
        with self._send_lock:
            if self._socket:
                self._socket.close()
            self._socket, self._has_car = None, False

    def _set_error(self, message: str) -> None:
        if message and message != self.error_message:
            log.warning(message)
        self.error_message = message

    def _send_bytes(self, data: bytes) -> None:
        with self._send_lock:
            if self._socket and data:
                try:
                    self._socket.sendall(data)
                except OSError:
                    with contextlib.suppress(OSError):
                        self._socket.shutdown(socket.SHUT_RDWR)  # `read` then sees the end of the stream

    def _send_to_car(self, data: bytes) -> None:
        if self._has_car:
            self._send_bytes(data)

    def _encode_camera_config(self) -> bytes:
        extensions = {"lossless": 1, "depth": int(self._depth_enabled)}  # Unity ignores both
        image_format = {"img_w": WIDTH, "img_h": HEIGHT, "img_d": 3}
        return encode_request("cam_config", **image_format, img_enc="JPG", **UNCHANGED_CAMERA_MOUNT, **extensions)

    def _receive_telemetry(self, connection: socket.socket, deadline_s: float) -> Telemetry | None:
        timeout_s = max(min(deadline_s, self._frame_deadline_s) - time.monotonic(), 0)
        newest: tuple[Message, int] | None = None
        byte_count, at_eof = 0, False
        while not at_eof and byte_count < MAX_DRAIN_BYTES and select.select([connection], [], [], timeout_s)[0]:
            try:
                data = connection.recv(1 << 18)
            except OSError:
                data = b""
            received_ns, byte_count, at_eof, timeout_s = time.time_ns(), byte_count + len(data), not data, 0
            for message in self._parser.feed(data):
                if self._handle_message(message):
                    newest = message, received_ns
        telemetry = self._decode_telemetry(*newest) if newest else None
        if telemetry:
            self._has_received_frame, self._frame_deadline_s = True, time.monotonic() + self._frame_timeout_s
            self._set_error("")
            if self._odometry.is_at_road_end:
                log.info("reached the end of the road; returning to its start")
                self._respawn_car()
        if at_eof:
            self._disconnect()
            self._set_error(f"lost the simulator at {self.address}; reconnecting")
        elif time.monotonic() >= self._frame_deadline_s:
            self._disconnect()
            if not self._has_received_frame:
                raise UserError(
                    f"timed out: {self.address} accepted the connection but sent no frame; check that it is the "
                    f"Donkey simulator, and that it has the scene {self._scene!r}"
                )
            self._set_error(
                f"the simulator at {self.address} sent no frame for {self._frame_timeout_s:g} s; reconnecting"
            )
        return telemetry

    def _handle_message(self, message: Message) -> bool:
        """Return whether `message` is a frame for the caller."""
        match message["msg_type"]:
            case "scene_selection_ready":
                self._send_bytes(encode_request("get_scene_names"))
            case "scene_names" if isinstance(message.get("scene_names"), list):
                check_choice("scene", self._scene, [str(name) for name in message["scene_names"]])
                self._send_bytes(encode_request("load_scene", scene_name=self._scene))
                self._frame_deadline_s = time.monotonic() + SCENE_TIMEOUT_FACTOR * self._frame_timeout_s
                self._has_loaded_scene = True
            case "car_loaded":
                if not (self._has_loaded_scene or self._has_received_frame):
                    log.warning(
                        "joining the scene that %s has loaded; to choose one, start from its menu", self.address
                    )
                self._has_car, self._fetcher, self._pending_reset = True, None, None
                self._odometry.reset_scene()
                self._send_bytes(CAR_CONFIG + self._encode_camera_config())
            case "protocol_version" if self._pending_reset:
                self._pending_reset.is_acknowledged = True
            case "node_position" if self._fetcher and not self._fetcher.is_complete:
                self._fetcher.add_node(message)
                self._send_bytes(self._fetcher.create_requests())
                if self._fetcher.is_complete:
                    self._odometry.centerline, self._centerline_deadline_s = self._fetcher.build_centerline(), 0.0
            case "telemetry" if self._has_car:
                return self._handle_telemetry(message)
        return False

    def _handle_telemetry(self, message: Message) -> bool:
        now_s = time.monotonic()
        if self._fetcher is None:
            self._fetcher = CenterlineFetcher(parse_number(message, "totalNodes"))
            self._send_bytes(self._fetcher.create_requests())
            self._centerline_deadline_s = 0.0 if self._fetcher.is_complete else now_s + RESPONSE_TIMEOUT_S
            self._frame_deadline_s += RESPONSE_TIMEOUT_S
        was_teleported = self._odometry.update_pose(message)
        if reset := self._pending_reset:
            reset.has_respawned |= was_teleported
            if not (reset.has_respawned and reset.is_acknowledged) and now_s < reset.deadline_s:
                return False
            self._pending_reset = None
        # Unity's reset does not clear `hit`, so the first frame after it can name a contact from before.
        self._odometry.update_progress(message, ignore_hit=reset is not None)
        return now_s >= self._centerline_deadline_s

    def _decode_telemetry(self, message: Message, received_ns: int) -> Telemetry | None:
        try:
            frame = convert_to_frame(decode_compressed(base64.b64decode(message["image"])))
            depth_m = unpack_depth(message["depth"]) if "depth" in message else None
        except (KeyError, TypeError, ValueError):
            self._set_error(f"the simulator at {self.address} sent an image that cannot be decoded; skipping it")
            return None
        state = self._odometry
        progress = state.cte_m, state.speed_mps, state.distance_m, state.crashed
        pose = state.x_m, state.y_m, state.heading_rad
        return Telemetry(frame, received_ns, *progress, *pose, depth_m, state.off_road, state.time_s)
