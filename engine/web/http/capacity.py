"""How many calls may wait."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from engine.web.http import limits
from engine.web.http.problems import Problem


class Capacity:
    """Refuses a call at once, where it would otherwise join a growing queue."""

    def __init__(self, stage: str, calls: int = limits.CALLS, size: int = limits.CALL_BYTES) -> None:
        self._stage, self._calls, self._bytes = stage, calls, size

    @contextmanager
    def taken(self, size: int = 0) -> Iterator[Callable[[int], None]]:
        """A place for one call of `size` bytes. Yields a function that takes more bytes."""
        held = 0

        def take(more: int) -> None:
            nonlocal held
            if self._calls < 0 or more > self._bytes:
                raise Problem("overloaded", f"too many calls are {self._stage}; try again shortly")
            held, self._bytes = held + more, self._bytes - more

        self._calls -= 1
        try:
            take(size)
            yield take
        finally:
            self._calls, self._bytes = self._calls + 1, self._bytes + held
