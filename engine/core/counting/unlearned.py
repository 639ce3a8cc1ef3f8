"""How many of the latest responses taught nothing. Lifetime counts would hide a feed that broke yesterday."""

from typing import NamedTuple

from msgspec import Struct

_STRETCH_MS, _STRETCH_RESPONSES = 86_400_000, 1_000


class Responses(NamedTuple):
    learned: int = 0
    late: int = 0
    early: int = 0
    orphans: int = 0


class LooseResponses(NamedTuple):
    """Those without a request id, over the engine's life."""

    attributed: int = 0
    unprompted: int = 0


class Recent(Struct, array_like=True):
    """The lifetime counts when the last two stretches began. One lasts a day, and at least 1,000 responses."""

    previous: Responses = Responses()
    current: Responses = Responses()
    current_ms: int = 0

    def note(self, lifetime: Responses, now_ms: int) -> Responses:
        """The counts of those two stretches."""
        self.current_ms = self.current_ms or now_ms
        if now_ms > self.current_ms + _STRETCH_MS and sum(lifetime) >= sum(self.current) + _STRETCH_RESPONSES:
            self.previous, self.current, self.current_ms = self.current, lifetime, now_ms
        return Responses(*(max(now - then, 0) for now, then in zip(lifetime, self.previous, strict=True)))
