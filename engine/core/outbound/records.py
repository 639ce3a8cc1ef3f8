"""What outbound decisions leave in the `Store`. These layouts and keys are part of the stored format."""

from collections.abc import Collection, Iterable, Sequence
from itertools import compress

import msgspec
import numpy as np
from msgspec import Struct

from engine.core.arrays import Hashes, as_bytes, hashes, paired
from engine.core.messages import Because, Budget, CheckedRequest, Group
from engine.core.messages.times import duration_ms
from engine.core.store import Store, key_order

_SEED = 6
_USUAL_PERIODS_MS = tuple(map(duration_ms, ("1h", "1d", "7d", "30d")))
ALL_CHANNELS = ""
"""In place of a channel's name, for the state that they share."""


class Commitment(Struct, array_like=True, omit_defaults=True, gc=False):
    """An outbound decision, kept for its repeats."""

    until_ms: int
    group: Group | bool
    """In format 1, whether it was control."""
    offers: list[tuple[int, float, float, float, float | None]]
    """Slot, propensity, sampled propensity, priority and score."""
    reason: str | None
    excluded: dict[str, str] | None
    probability: float | None = None
    catalogue_version: int | None = None
    failed: dict[str, str] | None = None
    because: list[list[Because] | None] | None = None
    shadow: str | None = None


class Use(Struct, array_like=True):
    """How often an action has been offered, with or without a budget, so that one can be added later."""

    total: int = 0
    last_ms: int = 0
    by_period: dict[int, int] = {}
    """For some period lengths: the offers in the period that holds `last_ms`."""

    def used(self, budget: Budget, now_ms: int) -> int:
        return self.total if budget.period is None else self._in_period(duration_ms(budget.period), now_ms)

    def after(self, offers: int, budgets: Iterable[Budget], now_ms: int) -> Use:
        own = [duration_ms(budget.period) for budget in budgets if budget.period]
        by_period = {ms: self._in_period(ms, now_ms) + offers for ms in (*_USUAL_PERIODS_MS, *own)}
        return Use(self.total + offers, now_ms, by_period)

    def _in_period(self, period_ms: int, now_ms: int) -> int:
        """Exact for a length that was counted; else the tightest count that covers the period."""
        start_ms, last_ms = now_ms - now_ms % period_ms, self.last_ms
        if last_ms < start_ms:
            return 0
        covering = (used for ms, used in self.by_period.items() if last_ms - last_ms % ms <= start_ms)
        return min(covering, default=self.total)


class ChannelState(Struct, array_like=True):
    """A channel's clock, which never steps back, and when each of its generations of keys is forgotten."""

    now_ms: int = 0
    commitments: list[int] = []
    contacts: list[int] = []
    """Under a channel's own name, those that format 1 left."""


pack = msgspec.msgpack.Encoder().encode
unpack_commitment = msgspec.msgpack.Decoder(Commitment).decode
unpack_use = msgspec.msgpack.Decoder(Use).decode
unpack_channel = msgspec.msgpack.Decoder(ChannelState).decode


def channel_key(channel: str) -> bytes:
    return hashes([f"channel {channel}"], _SEED).tobytes()


def use_keys(action_ids: Iterable[str]) -> list[bytes]:
    return as_bytes(hashes([f"use {name}" for name in action_ids], _SEED))


def channel_states(store: Store, channels: Collection[str]) -> dict[str, ChannelState]:
    values = store.get(list(map(channel_key, channels)))
    return {
        n: unpack_channel(own) if own else ChannelState() for n, own in zip(channels, values, strict=True)
    }


def request_ids(channel_number: int, requests: Sequence[CheckedRequest]) -> Hashes:
    """What each request's commitment is kept under."""
    customers = hashes([request.customer_id for request in requests], _SEED)
    own = hashes([request.request_id for request in requests], _SEED)
    return paired(own, customers) + hashes([f"asked {channel_number}"], _SEED)


def format_1_contact_ids(channel_number: int, customer_ids: Sequence[str]) -> Hashes:
    return hashes(customer_ids, _SEED) + hashes([f"contacted {channel_number}"], _SEED)


class Generations:
    """One kind of record for a batch's ids, to be kept for at least `span_ms`.

    A key's time to be forgotten cannot be moved, so that time is mixed into the key: a record that must live
    longer goes under a new key. A generation takes records for one span and keeps them for another.
    """

    def __init__(self, ids: Hashes, known_ms: Sequence[int], now_ms: int, span_ms: int) -> None:
        self._ids = ids
        self._stored_ms = [ms for ms in known_ms if ms > now_ms]
        fitting = (ms for ms in self._stored_ms if now_ms + span_ms <= ms <= now_ms + 2 * span_ms)
        self.forget_ms = max(fitting, default=now_ms + 2 * span_ms)
        """When the generation that takes new records is forgotten."""
        self.alive_ms = sorted({*self._stored_ms, self.forget_ms})
        self.keys = as_bytes(self._hashes(ids, self.forget_ms))
        """Each id's key in that generation."""

    def recall(self, store: Store) -> dict[int, dict[bytes, bytes]]:
        """By generation, the stored values, each under its id's entry in `keys`."""
        if not self._stored_ms:
            return {}
        order = key_order(self._ids)
        ids, count = self._ids.take(order, axis=0), len(self._stored_ms)
        values = store.get(
            as_bytes(np.hstack([self._hashes(ids, ms) for ms in self._stored_ms]).reshape(-1, 2))
        )
        found: dict[int, dict[bytes, bytes]] = {ms: {} for ms in self._stored_ms}
        items = order.tolist()
        for place in compress(range(len(values)), values):
            found[self._stored_ms[place % count]][self.keys[items[place // count]]] = values[place] or b""
        return found

    @staticmethod
    def _hashes(ids: Hashes, forget_ms: int) -> Hashes:
        # Only the second half changes, so an id's keys are neighbours in a sorted store.
        return ids ^ np.array([0, forget_ms], np.uint64)
