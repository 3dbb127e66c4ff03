"""Serves a Simulator over the Donkey protocol. Like Unity it has no lockstep and no command watchdog."""

import contextlib
import copy
import dataclasses
import logging
import select
import socket
import threading
import time

from repair_racing.core.donkey_config import DEFAULT_HOST
from repair_racing.core.errors import UserError
from repair_racing.corruptions import Weather
from repair_racing.sim.server.client_session import ClientSession
from repair_racing.sim.server.protocol import MalformedRequestError, Request, RequestParser, encode_response
from repair_racing.sim.simulator import MAX_STEP_S, Simulator

log = logging.getLogger(__name__)

# Clients require one of Unity's names. Each loads the track that the server was started with.
SCENES = (
    "generated_road", "warehouse", "sparkfun_avc", "generated_track", "roboracingleague_1", "waveshare",
    "mini_monaco", "warren", "circuit_launch", "mountain_track",
)  # fmt: skip
KEEP_ALIVE_S = 3.0
IDLE_TIMEOUT_S = 300.0  # a car that is stationary for this long is disconnected
MAX_CLIENTS = 8
MAX_RATE_HZ = 1000.0
FRAME_DROP_BACKLOG_BYTES = 1 << 16  # a client with this much unsent gets no new frame
MAX_BACKLOG_BYTES = 16_000_000


class ClientConnection:
    def __init__(self, client_socket: socket.socket) -> None:
        client_socket.setblocking(False)
        client_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket = client_socket
        self.parser = RequestParser()
        self.send_buffer = bytearray()
        self.last_activity_s = time.monotonic()
        self.session: ClientSession | None = None


class SimServer:
    """A context manager that serves on a thread. `port=0` selects a free port, which the attribute `port` holds.

    It sends `rate_hz` frames per wall-clock second, in which `speed_up` simulated seconds pass. `weather` corrupts
    them. `reset_delay_frames` reproduces Unity's asynchronous `reset_car`: the old pose lasts for that many frames,
    and a contact during them is still reported after the reset.
    """

    def __init__(
        self,
        simulator: Simulator,
        host: str = DEFAULT_HOST,
        port: int = 0,
        rate_hz: float = 20,
        speed_up: float = 1,
        weather: Weather | None = None,
        reset_delay_frames: int = 0,
    ) -> None:
        if not (1 <= rate_hz <= MAX_RATE_HZ and 0 < speed_up / rate_hz <= MAX_STEP_S):
            raise UserError(
                f"cannot serve rate_hz={rate_hz:g} with speed_up={speed_up:g}; rate_hz must be from 1 to "
                f"{MAX_RATE_HZ:g}, and at least {1 / MAX_STEP_S:g} times a positive speed_up"
            )
        if not 0 <= port < 65536:
            raise UserError(f"port={port} is invalid; give 1 to 65535, or 0 for any free port")
        try:
            self._listener = socket.create_server((host, port))
        except (OSError, TypeError) as error:
            raise UserError(f"cannot listen on {host}:{port}; choose another port or address ({error})") from None
        self._listener.setblocking(False)
        self.port: int = self._listener.getsockname()[1]
        self._simulator, self._period_s, self._step_s = simulator, 1 / rate_hz, speed_up / rate_hz
        self._weather, self._reset_delay_frames = weather or Weather("none"), reset_delay_frames
        self._clients: list[ClientConnection] = []
        self._in_menu = True
        self._stop_requested = False
        self._error: UserError | None = None
        self._thread = threading.Thread(target=self._run_thread, name="simulator", daemon=True)

    def __enter__(self) -> "SimServer":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_requested = True
        self._thread.join()

    def wait(self) -> None:
        """Block until a client sends `quit_app`. Raise the UserError of a failed corruption."""
        self._thread.join()
        if self._error:
            raise self._error

    def _run_thread(self) -> None:
        try:
            self._serve_clients()
        except UserError as error:
            self._error = error
        finally:
            self._listener.close()
            for client in self._clients:
                client.socket.close()

    def _serve_clients(self) -> None:
        next_frame_s = time.monotonic()
        while not self._stop_requested:
            readers = [self._listener, *(client.socket for client in self._clients)]
            writers = [client.socket for client in self._clients if client.send_buffer]
            readable = select.select(readers, writers, [], max(next_frame_s - time.monotonic(), 0))[0]
            now_s = time.monotonic()
            for client in list(self._clients):
                try:
                    self._serve_client(client, client.socket in readable, now_s >= next_frame_s)
                except OSError as error:
                    log.debug("dropped a client: %s", error)
                    client.socket.close()
                    self._clients.remove(client)
            if now_s >= next_frame_s:
                # Missed steps are not made up, since a burst of them would run under one stale command.
                next_frame_s = max(next_frame_s + self._period_s, now_s + self._period_s / 2)
            if self._listener in readable:
                self._accept_client()

    def _accept_client(self) -> None:
        with contextlib.suppress(OSError):  # the peer has already disconnected
            client_socket, _ = self._listener.accept()
            if len(self._clients) >= MAX_CLIENTS:
                client_socket.close()
                return
            client = ClientConnection(client_socket)
            self._clients.append(client)
            if self._in_menu:
                client.send_buffer += encode_response("scene_selection_ready", {"loaded": "1"})
            else:
                self._start_session(client)

    def _start_session(self, client: ClientConnection) -> None:
        """The first session uses the caller's simulator. Others share its world, and cars do not see each other."""
        simulator, weather = self._simulator, self._weather
        if any(other.session and other.session.simulator is simulator for other in self._clients):
            simulator, weather = copy.copy(simulator), dataclasses.replace(weather)
        client.session = ClientSession(simulator, weather, self._reset_delay_frames)
        client.send_buffer += encode_response("car_loaded")

    def _serve_client(self, client: ClientConnection, is_readable: bool, is_frame_due: bool) -> None:
        now_s = time.monotonic()
        if is_readable:
            data = client.socket.recv(1 << 16)
            if not data:
                raise ConnectionError("end of stream")
            client.last_activity_s = now_s
            for request in client.parser.feed(data):
                with contextlib.suppress(MalformedRequestError):
                    self._handle_request(client, request)
        if is_frame_due and client.session:
            has_backlog = len(client.send_buffer) >= FRAME_DROP_BACKLOG_BYTES
            client.send_buffer += client.session.advance_time(self._step_s)
            if not has_backlog:
                client.send_buffer += client.session.encode_telemetry()
            if client.session.idle_s > IDLE_TIMEOUT_S:
                raise ConnectionError(f"the car was stationary for {IDLE_TIMEOUT_S:g} s")
        if now_s - client.last_activity_s > KEEP_ALIVE_S:
            client.send_buffer += b"{}\n"
            client.last_activity_s = now_s
        if len(client.send_buffer) > MAX_BACKLOG_BYTES:
            raise ConnectionError(f"the send buffer exceeds {MAX_BACKLOG_BYTES} bytes")
        if client.send_buffer:
            with contextlib.suppress(BlockingIOError):
                del client.send_buffer[: client.socket.send(client.send_buffer)]

    def _handle_request(self, client: ClientConnection, request: Request) -> None:
        match request.get_string("msg_type"):
            case "get_protocol_version":
                client.send_buffer += encode_response("protocol_version", {"version": "2"})
            case "quit_app":
                self._stop_requested = True
            case "get_scene_names" if self._in_menu:
                client.send_buffer += encode_response("scene_names", {"scene_names": SCENES})
            case "load_scene" if self._in_menu and request.get_string("scene_name") in SCENES:
                self._in_menu = False
                for connection in self._clients:
                    self._start_session(connection)
            case "exit_scene":
                self._in_menu = True
                for connection in self._clients:
                    connection.session = None
            case _ if client.session:
                client.send_buffer += client.session.handle_request(request)
