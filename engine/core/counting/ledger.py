"""Joins each impression to its responses and its decision, and drops repeats.

The store holds, each under a key of its own:
- The state of each id that has had an impression or a response.
- The offers that wait for their impression. Under the id's own key, they would start its memory too early.
- Each request's predictors.
- Each customer's timeline.
"""

from typing import NamedTuple

import msgspec
import numpy as np

from engine.core.arrays import NEVER, Hashes, Ints, Rows, as_bytes, differ, rounded_up, stacked
from engine.core.catalogue import Catalogue
from engine.core.counting import fatigue, states, timelines
from engine.core.counting.attribution import Attribution, loose_sales
from engine.core.counting.entries import (
    DECIDED_FOR,
    ENTRY,
    EXAMPLE,
    count_credits,
    entries_from,
    entries_of,
    examples_of,
    sales_of,
)
from engine.core.counting.events import CREDIT, LOOSE_POSITIVE, NO_OFFER, NO_PREDICTORS, OFFER, Events
from engine.core.store import KEPT, Changes, Store, Writes
from engine.core.suppression.spells import SPELL

_WAITING = np.array([0, 1], np.uint64)
"""Turns an id into the key of its waiting offer, which is its neighbour in a sorted store."""
_SUMMARY = b"\xfe" * 16


class Summary(msgspec.Struct, array_like=True, frozen=True):
    """What the store holds besides states. While no offer can be waiting, none is looked for."""

    offers_until_ms: int = -1
    predictor_bytes: int = 0
    """The mean size of the latest predictors."""

    @classmethod
    def of(cls, store: Store) -> Summary:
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
    spells: Rows


def post(events: Events, store: Store, catalogue: Catalogue, watermark_ms: int = 0) -> Posting:
    """What a batch of events changes. The caller stores the writes before it posts another batch.

    Only the spells depend on the catalogue, so a store can be rebuilt under any.
    """
    rows, changes, entries = events.rows, Changes(), list[Rows]()
    spells, examples, repeats, needed_until_ms = np.empty(0, SPELL), np.empty(0, EXAMPLE), 0, 0
    if len(decided := rows.take(np.flatnonzero(rows["rarity"]))):
        entries.append(entries_from(decided, DECIDED_FOR, ("time_ms", "period", "customer", "rarity")))
        rows = rows.compress(rows["kind"] != NO_OFFER)
    if len(own := rows.take(np.flatnonzero(rows["person"]))):
        before, after, added = timelines.extended(own, store, changes, watermark_ms)
        old, new = Attribution(before), Attribution(after)
        credits, loose = new.changes_since(old)
        entries += [loose, *loose_sales(before, added)]
        ignored = fatigue.ignored(old, new, catalogue.columns, int(own["arrival_ms"].max()))
        spells, needed_until_ms = stacked([fatigue.taken(added), ignored], SPELL), int(own["forget_ms"].max())
        rows = stacked([rows.compress(rows["kind"] < LOOSE_POSITIVE), credits], rows.dtype)
    if len(rows):  # most journal partitions have none, most of the time, while traffic is light
        joined, examples, repeats, until_ms = _join(Events(rows, events.predictors), store, changes)
        entries, needed_until_ms = [*joined, *entries], max(needed_until_ms, until_ms)
    filled = [part for part in entries if len(part)]
    posted = filled[0] if len(filled) == 1 else stacked(filled, ENTRY)
    return Posting(posted, examples, changes.writes(), repeats, needed_until_ms, spells)


def with_predictors(examples: Rows, events: Events, store: Store) -> Events:
    """The examples with their predictors, from the events just posted or from the store."""
    keys = np.column_stack([examples["predictors"].ravel(), examples["customer"].repeat(2)])
    keys = keys[keys[:, 0] != NO_PREDICTORS]
    keys = keys[np.unique(keys[:, 0], return_index=True)[1]]
    named = keys[:, 0].tolist()
    found = dict(zip(named, map(events.predictors.get, named), strict=True))
    missing = keys.compress([text is None for text in found.values()], axis=0)
    found.update(zip(missing[:, 0].tolist(), store.get(as_bytes(missing)), strict=True))
    return Events(examples, {key: text for key, text in found.items() if text})


def _join(events: Events, store: Store, changes: Changes) -> tuple[list[Rows], Rows, int, int]:
    """Merge the events into their ids' states. Returns the parts of a `Posting`."""
    rows, summary = events.rows, Summary.of(store)
    first, owner = _distinct(rows["id"])
    ids, is_offer = rows["id"].take(first, axis=0), rows["kind"] == OFFER
    span_ms = rows["forget_ms"] - rows["arrival_ms"]
    forget_ms = np.zeros((2, len(ids)), np.int64)  # of each id's state, and of its waiting offer
    np.maximum.at(forget_ms.reshape(-1), is_offer * len(ids) + owner, rounded_up(rows["forget_ms"], span_ms))

    old = states.read(store.get(as_bytes(ids)), states.UNSEEN)
    new = stacked([old], old.dtype)
    states.merge(new, rows, owner)
    if rows["kind"][-1] >= CREDIT:  # they come last
        states.credit(new, rows, owner)
    if is_offer.any() or summary.offers_until_ms >= rows["arrival_ms"].min():
        _join_offers(new, ids, rows, owner, forget_ms[1], store, changes)

    changed, had = np.flatnonzero(differ(old, new)), states.kinds(old)
    replaced = changed[had[changed] > 0]
    posted = np.empty(len(replaced) + len(changed), old.dtype)
    old.take(replaced, out=posted[: len(replaced)], mode="clip")  # the default mode would copy twice
    changed_states = new.take(changed, out=posted[len(replaced) :], mode="clip")
    forget_ms[0, replaced] = KEPT
    changes.put(ids.take(changed, axis=0), states.packed(changed_states), forget_ms[0, changed])
    needed_until_ms = max(int(forget_ms.max()), _keep_predictors(events, summary, changes))

    samples = rows.take(first[np.append(replaced, changed)])
    signs = np.repeat([-1, 1], [len(replaced), len(changed)])
    sales = sales_of(posted, samples, signs)
    count_credits(posted)
    joined = states.joined(posted)
    entries = entries_of(posted, joined, samples, signs)
    repeats = int(np.count_nonzero(rows["kind"] < OFFER) - states.kinds(new).sum() + had.sum())
    return [entries, sales], examples_of(posted, joined, samples, entries), repeats, needed_until_ms


def _join_offers(
    new: Rows, ids: Hashes, rows: Rows, owner: Ints, forget_ms: Ints, store: Store, changes: Changes
) -> None:
    """Give each state that has been shown its earliest offer. The offers of the others wait."""
    decided, undecided = new["decided"], np.flatnonzero(new["decided"]["time_ms"] == NEVER)
    keys = ids.take(undecided, axis=0) ^ _WAITING
    decided[undecided] = waited = states.read(store.get(as_bytes(keys)), states.UNDECIDED)
    states.merge_offers(decided, rows, owner)
    unshown, found = new["time_ms"][undecided] == NEVER, decided.take(undecided)
    changed = np.flatnonzero(unshown & differ(found, waited))
    changes.put(keys.take(changed, axis=0), as_bytes(found.take(changed)), forget_ms[undecided[changed]])
    decided[undecided[unshown]] = states.UNDECIDED


def _keep_predictors(events: Events, summary: Summary, changes: Changes) -> int:
    """Store them and the summary. Returns until when they, and the offers, may be needed."""
    lasting = np.flatnonzero((events.rows["kind"] == OFFER) | (events.rows["predictors"] != NO_PREDICTORS))
    if not len(lasting):
        return 0
    # An impression may come as its decision's memory ends, and is then remembered for as long again.
    rows = events.rows.take(lasting)
    span_ms = rows["forget_ms"] - rows["arrival_ms"]
    until_ms = rounded_up(rows["forget_ms"] + span_ms, span_ms)
    longest_first = np.argsort(-until_ms)
    named, first = np.unique(rows["predictors"][longest_first], return_index=True)
    kept = longest_first[first[named != NO_PREDICTORS]]
    texts = [events.predictors[key] for key in rows["predictors"][kept].tolist()]
    changes.put(np.column_stack([rows["predictors"][kept], rows["customer"][kept]]), texts, until_ms[kept])
    offers_until_ms = int(rows["forget_ms"][rows["kind"] == OFFER].max(initial=summary.offers_until_ms))
    summary = Summary(
        offers_until_ms, sum(map(len, texts)) // len(texts) if texts else summary.predictor_bytes
    )
    changes.add({_SUMMARY: msgspec.msgpack.encode(summary)})
    return int(until_ms.max())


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
