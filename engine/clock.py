"""The wall clock. The core never reads it."""

import time


def now_ms() -> int:
    return time.time_ns() // 1_000_000
