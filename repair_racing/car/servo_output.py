"""The steering servo and the motor: the PCA9685 boards, their calibration and the failsafe process."""

import contextlib
import math

from repair_racing.car.calibration import Calibration
from repair_racing.car.failsafe_process import FailsafeProcess
from repair_racing.car.pca9685 import Pca9685
from repair_racing.core.drive_command import STOP, Command

RESET_CHECK_PERIOD_S = 0.5  # a brown-out resets a board


def find_board(calibration: Calibration) -> str:
    """Return the name of each board once it has responded. This only reads, so it is safe beside a running car."""
    boards = _open_boards(calibration)
    with contextlib.ExitStack() as stack:
        for board in boards:
            stack.enter_context(contextlib.closing(board)).probe()
    return " and ".join(board.name for board in boards)


def _open_boards(calibration: Calibration) -> list[Pca9685]:
    return [Pca9685(calibration.bus, board.address, board.frequency_hz) for board in calibration.compute_pulses(STOP)]


class ServoOutput:
    def __init__(self, calibration: Calibration) -> None:
        self.calibration = calibration
        self.error_message = "the failsafe process is starting"  # why the car may not drive, or empty
        self._neutral = calibration.compute_pulses(STOP)
        self._boards = _open_boards(calibration)
        for board in self._boards:
            board.acquire_lock()
        for board, neutral in zip(self._boards, self._neutral, strict=True):
            board.probe()
            board.start(neutral.pulses)
        self._last_reset_check_s = -math.inf
        self._failsafe = FailsafeProcess(calibration.bus, self._neutral)

    def apply(self, command: Command, now_s: float) -> None:
        """Call at least every 50 ms, or the failsafe sets neutral. While there is an error, every command is a stop."""
        targets = self._neutral if self.error_message else self.calibration.compute_pulses(command)
        check_reset = now_s - self._last_reset_check_s > RESET_CHECK_PERIOD_S
        for board, neutral, target in zip(self._boards, self._neutral, targets, strict=True):
            try:
                if check_reset and not board.is_running():
                    board.start(neutral.pulses)
                board.write(target.pulses)
            except OSError as error:
                # No heartbeat is sent, so the failsafe also retries the bus.
                self.error_message = f"cannot write to {board.name} ({error.strerror})"
                self._last_reset_check_s = -math.inf
                return
        if check_reset:
            self._last_reset_check_s = now_s
        self.error_message = "" if self._failsafe.send_heartbeat(now_s) else "the failsafe process does not respond"

    def close(self) -> None:
        for board, neutral in zip(self._boards, self._neutral, strict=True):
            with contextlib.suppress(OSError):  # the failsafe retries
                board.write(neutral.pulses)
        self._failsafe.close()
        for board in self._boards:
            board.close()
