"""Joins responses to impressions and drops repeats.

An id's state merges by minimum, so neither order nor repeats nor batching can change it. For each id that
changed, the ledger posts *entries*: one that takes back the old state and one that adds the new.
"""

from typing import Any, NamedTuple

import numpy as np

from engine.core.arrays import NEVER, Hashes, Ints, Rows, as_bytes, rounded_up
from engine.core.counting.intake import IMPRESSION, NEGATIVE, NO_GROUP, NO_SCORE, POSITIVE, TIMED_IMPRESSION
from engine.core.store import Store, Writes

STATE = np.dtype(
    [
        ("time_ms", "<i8"),
        ("arrival_ms", "<i8"),
        ("window_ms", "<i8"),
        ("positive_ms", "<i8"),
        ("score", "<f4"),
        ("group", "u1"),
        ("flags", "u1"),
    ]
)
_NO_NEGATIVE, _TIMED = np.uint8(1), np.uint8(2)
"""An id's flags: no negative response has come; an impression gave its own time."""
_UNSEEN = np.array([(NEVER, NEVER, NEVER, NEVER, NO_SCORE, NO_GROUP, _NO_NEGATIVE)], STATE).tobytes()

UNANSWERED, ORPHAN = 2, 3
"""With `POSITIVE` and `NEGATIVE`, the values of an entry's `standing`."""
LATE, EARLY = 1, 2
"""The values of an entry's `mistimed`: its positive came after the window, or long before the impression."""
EARLY_MS = 2 * 86_400_000
"""A wrong time zone, or a date without a time, can put a real positive up to this long before its impression."""

ENTRY = np.dtype(
    [
        ("time_ms", "<i8"),  # of the impression, and never after its arrival
        ("closes_ms", "<i8"),  # the window's end, rounded up
        ("delay_ms", "<f4"),  # from the impression to its positive; 0 in any other standing
        ("score", "<f4"),  # `NO_SCORE` if the impression had none
        ("slot", "<u4"),
        ("customer", "<u2"),
        ("group", "u1"),
        ("standing", "u1"),  # an orphan has no impression: only its slot and sign mean anything
        ("mistimed", "u1"),
        ("sign", "i1"),
    ]
)


class Posting(NamedTuple):
    entries: Rows
    writes: Writes
    repeats: int
    """Rows of a kind that their id already had."""


def post(rows: Rows, store: Store) -> Posting:
    """What a batch of rows changes. The caller stores the writes before it posts another batch."""
    first, owner = _distinct(rows["id"])
    samples = rows.take(first)
    ids = np.ascontiguousarray(samples["id"])
    keys = as_bytes(ids)
    old = np.frombuffer(b"".join([value or _UNSEEN for value in store.get(keys)]), STATE)
    new = _merged(old, rows, owner)

    changed = np.flatnonzero(old.view(f"V{STATE.itemsize}") != new.view(f"V{STATE.itemsize}"))
    had = _kinds(old)
    known = had > 0
    replaced, fresh = changed[known[changed]], np.flatnonzero(~known)
    changed_states = new.take(changed)
    entries = np.empty(len(replaced) + len(changed), ENTRY)
    _fill(entries[: len(replaced)], old.take(replaced), samples.take(replaced), -1)
    _fill(entries[len(replaced) :], changed_states, samples.take(changed), 1)

    forget_ms = np.zeros(len(ids), np.int64)
    np.maximum.at(forget_ms, owner, rounded_up(rows["forget_ms"], rows["forget_ms"] - rows["arrival_ms"]))
    if len(changed) < len(keys):
        keys = as_bytes(ids.take(changed, axis=0))
    writes = Writes(keys, as_bytes(changed_states), ids.take(fresh, axis=0), forget_ms[fresh])
    return Posting(entries, writes, len(rows) - int(_kinds(new).sum() - had.sum()))


def mistimed(delay_ms: Any, window_ms: Any) -> tuple[Any, Any]:
    """Whether a positive is early, and whether it is late: for arrays, and for an import's SQL expressions."""
    return (delay_ms < -window_ms) & (delay_ms < -EARLY_MS), delay_ms > window_ms


def _kinds(states: Rows) -> Ints:
    """How many of the three kinds of event each id has had."""
    kinds: Ints = (states["time_ms"] != NEVER).astype(np.int64)
    kinds += states["positive_ms"] != NEVER
    kinds += states["flags"] & _NO_NEGATIVE == 0
    return kinds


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


def _merged(old: Rows, rows: Rows, owner: Ints) -> Rows:
    new = old.copy()

    def lower(field: str, which: Ints, source: str) -> None:
        column = np.array(new[field])
        np.minimum.at(column, owner[which], rows[source][which])
        new[field] = column

    kind = np.array(rows["kind"])
    shown = np.flatnonzero(kind >= IMPRESSION)
    for field in ("time_ms", "arrival_ms", "score", "group"):
        lower(field, shown, field)
    # The window is that of the impression that arrived first: a later repeat cannot shorten it.
    new["window_ms"][new["arrival_ms"] != old["arrival_ms"]] = NEVER
    lower("window_ms", shown[rows["arrival_ms"][shown] == new["arrival_ms"][owner[shown]]], "window_ms")
    lower("positive_ms", np.flatnonzero(kind == POSITIVE), "time_ms")
    new["flags"][owner[kind == NEGATIVE]] &= ~_NO_NEGATIVE
    new["flags"][owner[kind == TIMED_IMPRESSION]] |= _TIMED
    return new


def _fill(entries: Rows, states: Rows, samples: Rows, sign: int) -> None:
    shown = states["time_ms"] != NEVER
    time_ms, window_ms = states["time_ms"] * shown, states["window_ms"] * shown
    delay_ms = states["positive_ms"] - time_ms
    early, late = mistimed(delay_ms, window_ms)
    early &= states["flags"] & _TIMED > 0
    positive = shown & ~late & ~early
    standing = np.where(states["flags"] & _NO_NEGATIVE, UNANSWERED, NEGATIVE)
    standing[positive] = POSITIVE
    standing[~shown] = ORPHAN
    entries["time_ms"] = np.minimum(time_ms, states["arrival_ms"])
    entries["closes_ms"] = rounded_up(time_ms + window_ms, window_ms)
    entries["delay_ms"] = np.maximum(delay_ms, 0) * positive
    entries["standing"] = standing
    entries["mistimed"] = (shown & ~positive & (states["positive_ms"] != NEVER)) * np.where(
        early, EARLY, LATE
    )
    entries["score"], entries["group"] = states["score"], states["group"]
    entries["slot"], entries["customer"] = samples["slot"], samples["customer"]
    entries["sign"] = sign
