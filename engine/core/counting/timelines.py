"""Each customer's recent events on *followed* actions, kept together in the ledger's store.

Attribution and `after_ignored` are functions of a timeline, so order, repeats and batches cannot change them. A key's
time to be forgotten cannot be moved, so a timeline that must live longer goes under the key of a later *generation*.
"""

from typing import NamedTuple

import msgspec
import numpy as np

from engine.core.arrays import Hashes, Ints, Rows, as_bytes, stacked
from engine.core.counting.events import IMPRESSION, TIMED_IMPRESSION
from engine.core.messages import limits
from engine.core.store import Changes, Store

EVENT = np.dtype(
    [
        ("id", "<u8", 2),
        *((field, "<i8") for field in ("time_ms", "arrival_ms", "window_ms", "forget_ms", "product")),
        ("value", "<f8"),
        ("slot", "<u4"),
        ("kind", "u1"),
        ("period", "<u4"),
        ("group", "i1"),
    ]
)
"""The fields of a row that a timeline keeps. The layout is part of the stored format."""
_GENERATIONS = b"\xfd" * 16
_decode = msgspec.msgpack.Decoder(list[int]).decode


class Timelines(NamedTuple):
    """Some customers' events, sorted by `owner`, which is each one's place in `persons`."""

    persons: Hashes
    customers: Ints
    """Each person's `customer` bits."""
    owner: Ints
    events: Rows

    def at(self, places: Ints) -> Timelines:
        return self._replace(owner=self.owner[places], events=self.events.take(places))


class Extended(NamedTuple):
    before: Timelines
    after: Timelines
    added: Timelines
    """The events that are no repeats."""


def extended(rows: Rows, store: Store, changes: Changes, watermark_ms: int) -> Extended:
    """Add the rows to their customers' timelines, and store those that change."""
    persons, first, owner = np.unique(rows["person"], return_index=True, return_inverse=True)
    [stored] = store.get([_GENERATIONS])
    generations = [
        forget_ms for forget_ms in (_decode(stored) if stored else ()) if forget_ms >= watermark_ms
    ]
    before = Timelines(persons, rows["customer"][first], *_loaded(persons, store, generations))
    before = before.at(np.flatnonzero(before.events["forget_ms"] >= watermark_ms))

    events = np.empty(len(rows), EVENT)
    events[:] = rows[list(EVENT.names or ())]
    events["kind"][events["kind"] == TIMED_IMPRESSION] = IMPRESSION
    both = before._replace(
        owner=np.append(before.owner, owner), events=stacked([before.events, events], EVENT)
    )
    after, sources = _without_repeats(both)

    needed_ms, now_ms = int(rows["forget_ms"].max()), int(rows["arrival_ms"].max())
    if not generations or generations[-1] < needed_ms:
        generations.append(2 * needed_ms - now_ms)
        changes.add({_GENERATIONS: msgspec.msgpack.encode(generations)})
    data, size = after.events.tobytes(), EVENT.itemsize
    ends = (np.bincount(after.owner).cumsum() * size).tolist()
    values = [
        data[max(a, b - limits.CUSTOMER_EVENTS * size) : b] for a, b in zip([0, *ends], ends, strict=False)
    ]
    changes.put(_keys(persons, generations[-1]), values, np.full(len(persons), generations[-1]))
    return Extended(before, after, after.at(np.flatnonzero(sources >= len(before.owner))))


def _loaded(persons: Hashes, store: Store, generations: list[int]) -> tuple[Ints, Rows]:
    """From the latest generation that has each customer."""
    values = [b""] * len(persons)
    for forget_ms in generations:
        found = store.get(as_bytes(_keys(persons, forget_ms)))
        values = [new or old for new, old in zip(found, values, strict=True)]
    counts = np.fromiter(map(len, values), np.int64) // EVENT.itemsize
    return np.arange(len(persons)).repeat(counts), np.frombuffer(b"".join(values), EVENT)


def _without_repeats(timelines: Timelines) -> tuple[Timelines, Ints]:
    """In the order of time, with where each came from. As in an id's state, the least time and first window count."""
    events = timelines.events
    same = events["id"][:, 0] + events["kind"]
    order = np.lexsort([*(events[field] for field in ("slot", "product", "value", "time_ms")), same])
    starts = np.flatnonzero(np.append(True, np.diff(same[order]) != 0))
    kept, first = order[starts], np.lexsort((events["window_ms"], events["arrival_ms"], same))[starts]
    by_time = np.lexsort((events["time_ms"][kept], timelines.owner[kept]))
    distinct = timelines.at(kept[by_time])
    for field in ("arrival_ms", "window_ms", "forget_ms"):
        distinct.events[field] = events[field][first[by_time]]
    return distinct, kept[by_time]


def _keys(persons: Hashes, generation_ms: int) -> Hashes:
    return np.column_stack([persons, np.full(len(persons), generation_ms, np.uint64)])
