"""A clock for tests."""

from engine.core.messages.times import duration_ms

_START_MS = 1_798_761_600_000  # 2027-01-01, midnight UTC


class Clock:
    """Call it for the time in epoch milliseconds."""

    def __init__(self, now_ms: int = _START_MS) -> None:
        self.now_ms = now_ms

    def __call__(self) -> int:
        return self.now_ms

    def advance(self, duration: str) -> None:
        """Move on by a duration such as `"90s"` or `"7d"`."""
        self.now_ms += duration_ms(duration)
