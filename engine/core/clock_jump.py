"""A jump forward of `Engine`'s clock, which may be a week that has passed or a wild reading.

Nothing tells them apart at the time. So the engine believes the clock, but keeps what it needs to go back: its
state before the jump, and what it has done since. If the clock comes back, that work is recorded again at the
right time.
"""

from collections.abc import Sequence
from copy import deepcopy

import msgspec
import numpy as np

from engine.core.counting.events import ROW, Events
from engine.core.counting.tally import Tally
from engine.core.messages import CheckedRequest, Decision, codec
from engine.core.store import DictStore
from engine.core.suppression import Suppressions

JUMP_MS = 3_600_000
"""A longer step is a jump. It is final once the clock has gone on from there for this long."""
_MOST_MESSAGES = 200_000
"""It is also final after this many events and outbound decisions, which bounds the memory."""

_read_decision = msgspec.json.Decoder(Decision).decode


class ClockJump:
    def __init__(
        self, from_ms: int, to_ms: int, tally: Tally, stores: Sequence[DictStore], suppressions: Suppressions
    ) -> None:
        self.from_ms, self._to_ms = from_ms, to_ms
        self._tally, self._stores = deepcopy(tally), stores
        self._suppressions, self._spells = suppressions, suppressions.learned()
        self._rows, self._predictors = bytearray(), dict[int, bytes]()
        self._requests: list[CheckedRequest] = []
        self._decisions: list[bytes] = []
        self._examples: list[Events] = []
        for store in stores:
            store.begin()

    def was_wild(self, reading_ms: int) -> bool:
        """A reading from long before the jump is wild itself, and proves nothing."""
        return self.from_ms - JUMP_MS <= reading_ms < self._to_ms

    def is_final(self, reading_ms: int) -> bool:
        messages = len(self._rows) // ROW.itemsize + len(self._requests)
        return reading_ms > self._to_ms + JUMP_MS or messages > _MOST_MESSAGES

    def recorded(self, events: Events) -> None:
        self._rows += events.rows.data
        self._predictors |= events.predictors

    def committed(self, requests: Sequence[CheckedRequest], decisions: Sequence[Decision]) -> None:
        self._requests += requests
        self._decisions += codec.encode_each(decisions)  # the caller may edit its own

    def posted(self, examples: Events) -> None:
        self._examples.append(examples)

    def retractions(self) -> list[Events]:
        """What takes back the examples that were posted since the jump."""
        opposites = [Events(rows.copy(), predictors) for rows, predictors in self._examples]
        for opposite in opposites:
            opposite.rows["sign"] *= -1
        return opposites

    def keep(self) -> None:
        for store in self._stores:
            store.commit()

    def undo(self, now_ms: int) -> tuple[Tally, Events, list[CheckedRequest], list[Decision]]:
        """Put the stores back. Returns the tally as it was, and the work since, moved to `now_ms`."""
        for store in self._stores:
            store.roll_back()
        self._suppressions.restore(self._spells)
        rows = np.frombuffer(self._rows, ROW)
        rows["forget_ms"] -= np.maximum(rows["arrival_ms"], rows["time_ms"]) - now_ms
        rows["time_ms"], rows["arrival_ms"] = np.minimum(rows["time_ms"], now_ms), now_ms
        return (
            self._tally,
            Events(rows, self._predictors),
            self._requests,
            list(map(_read_decision, self._decisions)),
        )
