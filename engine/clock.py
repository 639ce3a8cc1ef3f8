"""The clocks. The core never reads them."""

import math
import time


def now_ms() -> int:
    return time.time_ns() // 1_000_000


class Patience:
    """Runs out after some seconds in which what is left to wait for has not shrunk."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._least, self._deadline = seconds, math.inf, 0.0

    def has_run_out(self, left: int = 0) -> bool:
        if left < self._least:
            self._least, self._deadline = left, time.monotonic() + self._seconds
        return time.monotonic() > self._deadline
