"""Joins each impression to its responses and its decision, and drops repeats.

The store holds, each under a key of its own:
- The state of each id that has had an impression or a response.
- The offers that wait for their impression. Under the id's own key, they would start its memory too early.
- Each request's predictors.
"""

from typing import NamedTuple

import msgspec
import numpy as np

from engine.core.arrays import NEVER, Hashes, Ints, Rows, as_bytes, rounded_up
from engine.core.counting import states
from engine.core.counting.entries import entries_of, examples_of
from engine.core.counting.events import NO_PREDICTORS, OFFER, Events
from engine.core.store import KEPT, Changes, Store, Writes

_WAITING = np.array([0, 1], np.uint64)
"""Turns an id into the key of its waiting offer, which is its neighbour in a sorted store."""
_SUMMARY = b"\xfe" * 16


class Summary(msgspec.Struct, array_like=True, frozen=True):
    """What the store holds besides states. While no offer can be waiting, none is looked for."""

    offers_until_ms: int = -1
    predictor_bytes: int = 0
    """The mean size of the latest predictors."""

    @classmethod
    def of(cls, store: Store) -> "Summary":
        [value] = store.get([_SUMMARY])
        return msgspec.msgpack.decode(value, type=cls) if value else cls()


class Posting(NamedTuple):
    entries: Rows
    examples: Rows
    writes: Writes
    repeats: int
    """Impressions and responses of a kind that their id already had."""
    needed_until_ms: int
    """Until then, rebuilding the store needs these events."""


def post(events: Events, store: Store) -> Posting:
    """What a batch of events changes. The caller stores the writes before it posts another batch."""
    rows, summary, changes = events.rows, Summary.of(store), Changes()
    first, owner = _distinct(rows["id"])
    samples, is_offer = rows.take(first), rows["kind"] == OFFER
    ids = np.ascontiguousarray(samples["id"])
    keys = as_bytes(ids)
    old = states.read(store.get(keys), states.UNSEEN)
    new = old.copy()

    undecided = np.zeros(0, np.int64)
    if is_offer.any() or summary.offers_until_ms >= rows["arrival_ms"].min(initial=NEVER):
        undecided = np.flatnonzero(old["decided"]["time_ms"] == NEVER)
        new["decided"][undecided] = states.read(
            store.get(as_bytes(ids[undecided] ^ _WAITING)), states.UNDECIDED
        )
    waited = new["decided"][undecided]
    states.merge(new, rows, owner)

    span_ms = rows["forget_ms"] - rows["arrival_ms"]
    forget_ms = np.zeros((2, len(ids)), np.int64)  # of states, and of offers
    np.maximum.at(forget_ms.reshape(-1), is_offer * len(ids) + owner, rounded_up(rows["forget_ms"], span_ms))
    unshown = new["time_ms"][undecided] == NEVER
    waiting = undecided[unshown & (new["decided"][undecided] != waited)]
    changes.put(ids[waiting] ^ _WAITING, as_bytes(new["decided"][waiting]), forget_ms[1, waiting])
    new["decided"][undecided[unshown]] = states.UNDECIDED

    changed, had = (
        np.flatnonzero(old.view(f"V{old.itemsize}") != new.view(f"V{new.itemsize}")),
        states.kinds(old),
    )
    known, changed_states = had[changed] > 0, new.take(changed)
    changes.put(
        ids.take(changed, axis=0), states.packed(changed_states), np.where(known, KEPT, forget_ms[0, changed])
    )

    # An impression may come as its decision's memory ends, and is then remembered for as long again.
    lasting = np.flatnonzero(is_offer | (rows["predictors"] != NO_PREDICTORS))
    until_ms = rounded_up(rows["forget_ms"][lasting] + span_ms[lasting], span_ms[lasting])
    if len(lasting):
        _keep_predictors(events.at(lasting), until_ms, summary, changes)

    posted = np.concatenate([changed[known], changed])
    both, samples = np.concatenate([old.take(changed[known]), changed_states]), samples.take(posted)
    entries = entries_of(both, samples, np.repeat([-1, 1], [len(posted) - len(changed), len(changed)]))
    repeats = np.count_nonzero(~is_offer) - int(states.kinds(new).sum() - had.sum())
    needed_until_ms = int(max(forget_ms.max(initial=0), until_ms.max(initial=0)))
    return Posting(
        entries, examples_of(both, samples, entries), changes.writes(), int(repeats), needed_until_ms
    )


def with_predictors(examples: Rows, events: Events, store: Store) -> Events:
    """The examples with their predictors, from the events just posted or from the store."""
    keys = np.column_stack([examples["predictors"].ravel(), examples["customer"].repeat(2)])
    keys = keys[keys[:, 0] != NO_PREDICTORS]
    found = zip(keys[:, 0].tolist(), store.get(as_bytes(keys)), strict=True)
    return Events(
        examples, {key: text for key, stored in found if (text := stored or events.predictors.get(key))}
    )


def _keep_predictors(events: Events, until_ms: Ints, summary: Summary, changes: Changes) -> None:
    rows, predictors = events
    longest_first = np.argsort(-until_ms)
    named, first = np.unique(rows["predictors"][longest_first], return_index=True)
    kept = longest_first[first[named != NO_PREDICTORS]]
    texts = [predictors[key] for key in rows["predictors"][kept].tolist()]
    changes.put(np.column_stack([rows["predictors"][kept], rows["customer"][kept]]), texts, until_ms[kept])
    offers_until_ms = int(rows["forget_ms"][rows["kind"] == OFFER].max(initial=summary.offers_until_ms))
    summary = Summary(
        offers_until_ms, sum(map(len, texts)) // len(texts) if texts else summary.predictor_bytes
    )
    changes.add({_SUMMARY: msgspec.msgpack.encode(summary)})


def _distinct(ids: Hashes) -> tuple[Ints, Ints]:
    """One row of each id, in the byte order that RocksDB likes, and each row's place among those."""
    high, low = ids[:, 0].byteswap(), np.ascontiguousarray(ids[:, 1])
    order = np.argsort(high)
    same = np.diff(high[order]) == 0
    if np.any(np.diff(low[order])[same]):  # two ids share their first half
        order = np.lexsort((low, high))
        same &= np.diff(low[order]) == 0
    starts = np.ones(len(ids), bool)
    starts[1:] = ~same
    owner = np.empty(len(ids), np.int64)
    owner[order] = np.cumsum(starts) - 1
    return order[starts], owner
