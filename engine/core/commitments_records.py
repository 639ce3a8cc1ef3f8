"""What outbound decisions leave in the `Memory`. These layouts and seeds are part of the stored format."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import msgspec
import numpy as np
from msgspec import Struct

from engine.core.arrays import Hashes, as_bytes, hashes
from engine.core.messages import Budget
from engine.core.times import duration_ms

CHANNEL_SEED, USE_SEED, REQUEST_SEED, CUSTOMER_SEED, CONTACT_SEED = 6, 7, 8, 9, 10

_USUAL_PERIODS_MS = tuple(map(duration_ms, ("1h", "1d", "7d", "30d")))

pack = msgspec.msgpack.Encoder().encode


class Commitment(Struct, array_like=True, gc=False):
    """An outbound decision, kept for its repeats."""

    until_ms: int
    control: bool
    offers: list[tuple[int, float, float, float, float | None]]
    """Slot, propensity, sampled propensity, priority and score."""
    reason: str | None
    excluded: dict[str, str] | None


class Use(Struct, array_like=True):
    """How often an action has been offered, with or without a budget, so that one can be added later."""

    total: int = 0
    last_ms: int = 0
    by_period: dict[int, int] = {}
    """For some period lengths: the offers in the period that holds `last_ms`."""

    def left(self, budget: Budget, now_ms: int) -> int:
        used = self.total if budget.period is None else self._in_period(duration_ms(budget.period), now_ms)
        return budget.max - used

    def after(self, offers: int, budget: Budget | None, now_ms: int) -> "Use":
        own = (duration_ms(budget.period),) if budget and budget.period else ()
        by_period = {ms: self._in_period(ms, now_ms) + offers for ms in (*_USUAL_PERIODS_MS, *own)}
        return Use(self.total + offers, now_ms, by_period)

    def _in_period(self, period_ms: int, now_ms: int) -> int:
        """Exact for a length that was counted; else the tightest count that covers the period."""
        start_ms = now_ms - now_ms % period_ms
        if self.last_ms < start_ms:
            return 0
        covering = (
            used for ms, used in self.by_period.items() if self.last_ms - self.last_ms % ms <= start_ms
        )
        return min(covering, default=self.total)


class ChannelState(Struct, array_like=True):
    """A channel's clock, which never steps back, and when each of its generations of keys is forgotten."""

    now_ms: int = 0
    commitments: list[int] = []
    contacts: list[int] = []


class Generations(NamedTuple):
    """The keys of a batch's records in each generation that is still remembered.

    A key's time to be forgotten cannot be moved, so that time is mixed into the key: a record that must live
    longer goes under a new key. A generation takes records for one span and keeps them for another.
    """

    forget_ms: list[int]
    """The generation that takes new records comes first."""
    ids: Hashes
    stored: int
    """The place in `forget_ms` of the first generation that can hold records already."""

    @classmethod
    def of(cls, ids: Hashes, known_ms: Sequence[int], now_ms: int, span_ms: int) -> Self:
        alive = [ms for ms in known_ms if ms > now_ms]
        fitting = [ms for ms in alive if now_ms + span_ms <= ms <= now_ms + 2 * span_ms]
        current = max(fitting, default=now_ms + 2 * span_ms)
        return cls([current, *(ms for ms in alive if ms != current)], ids, 0 if fitting else 1)

    def hashes(self, generation: int = 0) -> Hashes:
        # Only the second half changes, so a record's keys are neighbours in a sorted store.
        return self.ids ^ np.array([0, self.forget_ms[generation]], np.uint64)

    def stored_keys(self) -> list[bytes]:
        """Every record's key in the first stored generation, then in the next, and so on."""
        return [
            key for place in range(self.stored, len(self.forget_ms)) for key in as_bytes(self.hashes(place))
        ]


def lasting_keys(names: Sequence[str], seed: int) -> list[bytes]:
    return as_bytes(hashes(names, seed))


unpack_commitment = msgspec.msgpack.Decoder(Commitment).decode
unpack_use = msgspec.msgpack.Decoder(Use).decode
unpack_channel = msgspec.msgpack.Decoder(ChannelState).decode
