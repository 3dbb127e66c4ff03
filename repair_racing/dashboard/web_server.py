"""The HTTP server of `race --view`. It listens on loopback and serves only its own page's requests."""

import json
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import resources
from typing import Any

from repair_racing.core.errors import UserError
from repair_racing.dashboard.state import DashboardState

LOOPBACK_HOSTS = ("127.0.0.1", "localhost")
STATIC_FILES = {
    "/": ("index.html", "text/html"),
    "/dashboard.css": ("dashboard.css", "text/css"),
    "/dashboard.js": ("dashboard.js", "text/javascript"),
}
MAX_REQUEST_BYTES = 10_000
END_TIMEOUT_S = 20.0
LINGER_S = 0.2  # for the pending responses that carry the reason for the end
CONTENT_SECURITY_POLICY = (
    "default-src 'none'; img-src data:; connect-src 'self'; style-src 'self'; script-src 'self'; "
    "form-action 'none'; base-uri 'none'; frame-ancestors 'none'"
)


class DashboardRequestHandler(BaseHTTPRequestHandler):
    server: "DashboardServer"
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = 10

    def handle(self) -> None:
        with suppress(ConnectionError):  # the tab was closed
            super().handle()

    def do_GET(self) -> None:
        state = self.server.state
        # A link on another site may open the page itself, which holds no data.
        if not (self._is_same_origin() or (self.path == "/" and self._has_loopback_host())):
            self._send_response(HTTPStatus.FORBIDDEN, b"cross-origin requests are not allowed")
        elif self.path in STATIC_FILES:
            file_name, content_type = STATIC_FILES[self.path]
            self._send_response(HTTPStatus.OK, (resources.files(__package__) / file_name).read_bytes(), content_type)
        elif self.path in ("/state", "/end"):
            body = state.wait_for_state() if self.path == "/state" else state.wait_for_end(END_TIMEOUT_S)
            self._send_response(HTTPStatus.OK, json.dumps(body).encode(), "application/json")
        else:
            self._send_response(HTTPStatus.NOT_FOUND, b"not found")

    def do_POST(self) -> None:
        if not self._is_same_origin():
            self._send_response(HTTPStatus.FORBIDDEN, b"cross-origin requests are not allowed")
        elif self.path != "/set":
            self._send_response(HTTPStatus.NOT_FOUND, b"not found")
        else:
            try:
                self.server.state.apply_request(self._read_json())
            except (ValueError, RecursionError) as error:
                self._send_response(HTTPStatus.BAD_REQUEST, str(error).encode(errors="replace"))
            else:
                self._send_response(HTTPStatus.OK, b"")

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def _read_json(self) -> object:
        length = int(self.headers.get("Content-Length", 0))
        # A cross-origin form cannot send this content type, and a script would need a CORS preflight.
        if self.headers.get_content_type() != "application/json" or not 0 < length <= MAX_REQUEST_BYTES:
            raise UserError(f"the request must be application/json, of at most {MAX_REQUEST_BYTES} bytes")
        return json.loads(self.rfile.read(length))

    def _has_loopback_host(self) -> bool:
        """Prevents DNS rebinding. Any port is accepted, for SSH tunnels."""
        return self.headers.get("Host", "").partition(":")[0] in LOOPBACK_HOSTS

    def _is_same_origin(self) -> bool:
        origin = f"http://{self.headers.get('Host')}"
        return (
            self._has_loopback_host()
            and self.headers.get("Sec-Fetch-Site", "none") in ("same-origin", "none")
            and self.headers.get("Origin", origin) == origin
        )

    def _send_response(self, status: HTTPStatus, body: bytes, content_type: str = "text/plain") -> None:
        self.send_response(status)
        self.send_header("Content-Type", f"{content_type}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Content-Security-Policy", CONTENT_SECURITY_POLICY)
        self.send_header("X-Content-Type-Options", "nosniff")
        self.send_header("Cache-Control", "no-store")
        if status != HTTPStatus.OK or self.server.state.end_reason:  # after an error the request body may be unread
            self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(body)


class DashboardServer(ThreadingHTTPServer):
    state: DashboardState


@contextmanager
def serve_dashboard(state: DashboardState, port: int) -> Iterator[str]:
    """Yield the page's URL. Port 0 selects a free port."""
    try:
        server = DashboardServer((LOOPBACK_HOSTS[0], port), DashboardRequestHandler)
    except OSError as error:
        raise UserError(f"cannot listen on --view-port {port} ({error.strerror}); choose another port") from error
    server.state = state
    with server:
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield f"http://{LOOPBACK_HOSTS[0]}:{server.server_port}/"
        finally:
            state.end_race("the command was stopped")
            time.sleep(LINGER_S)
            server.shutdown()
