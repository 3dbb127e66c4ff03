"""A second process that sets neutral when the actuator dies or hangs, since a PCA9685 holds its last pulse.

The actuator starts it, so the car cannot be driven without it. The two share only a socket: no ROS and no clock.
The actuator sends a heartbeat byte after each successful write, and the failsafe echoes it.
"""

import json
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence

from repair_racing.car.pca9685 import BoardPulses, Pca9685, Pulse

HEARTBEAT_TIMEOUT_S = 0.15  # of either side, after which the other sets neutral
RESTART_TIMEOUT_S = 1.0  # without an echo, after which the process is replaced
START_TIMEOUT_S = 10.0  # for the first echo
FINAL_WRITE_TIMEOUT_S = 2.0  # of retries on a failing bus, once the actuator has exited


class FailsafeProcess:
    """The actuator's end of the connection."""

    _has_responded: bool
    _unanswered_since_s: float | None

    def __init__(self, bus: int, neutral: Sequence[BoardPulses]) -> None:
        self._command = [sys.executable, "-m", __name__, json.dumps([bus, neutral])]
        self._start_process()

    def send_heartbeat(self, now_s: float) -> bool:
        """Return whether the failsafe is responding."""
        try:
            self._socket.send(b".")
            responded = bool(self._socket.recv(4096))
        except OSError:  # no echo yet, or the process has exited
            responded = False
        if responded:
            self._has_responded, self._unanswered_since_s = True, None
            return True
        if self._unanswered_since_s is None:
            self._unanswered_since_s = now_s
        unanswered_s = now_s - self._unanswered_since_s
        if unanswered_s > (RESTART_TIMEOUT_S if self._has_responded else START_TIMEOUT_S):
            self._process.kill()
            self.close()
            self._start_process()
        return self._has_responded and unanswered_s <= HEARTBEAT_TIMEOUT_S

    def close(self) -> None:
        self._socket.close()
        try:
            self._process.wait(FINAL_WRITE_TIMEOUT_S + 1)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def _start_process(self) -> None:
        self._socket, child_socket = socket.socketpair()
        self._socket.setblocking(False)
        with child_socket:
            # In its own session, it survives a signal to the actuator's process group.
            self._process = subprocess.Popen(self._command, stdin=child_socket.fileno(), start_new_session=True)
        self._has_responded, self._unanswered_since_s = False, None


def monitor_heartbeat(connection: socket.socket, neutral: Mapping[Pca9685, Sequence[Pulse]]) -> None:
    connection.settimeout(HEARTBEAT_TIMEOUT_S)
    while True:
        try:
            if not connection.recv(4096):
                break
            connection.send(b".")
        except TimeoutError:
            _write_neutral(neutral)  # a failed write is retried after the next timeout
        except ConnectionError:
            break
    deadline_s = time.monotonic() + FINAL_WRITE_TIMEOUT_S
    while failed_boards := _write_neutral(neutral):
        if time.monotonic() > deadline_s:
            sys.exit(f"failsafe: could not set neutral on {' and '.join(failed_boards)}; cut the car's power")
        time.sleep(0.01)


def _write_neutral(neutral: Mapping[Pca9685, Sequence[Pulse]]) -> list[str]:
    """Return the names of the boards that failed. One failure does not skip the other board."""
    failed_boards = []
    for board, pulses in neutral.items():
        try:
            board.write(pulses)
        except OSError:
            failed_boards.append(board.name)
    return failed_boards


def main() -> None:
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, signal.SIG_IGN)  # it exits only after the actuator has
    bus, boards = json.loads(sys.argv[1])
    neutral = {
        Pca9685(bus, address, frequency_hz): [Pulse(*pulse) for pulse in pulses]
        for address, frequency_hz, pulses in boards
    }
    monitor_heartbeat(socket.socket(fileno=sys.stdin.fileno()), neutral)


if __name__ == "__main__":
    main()
