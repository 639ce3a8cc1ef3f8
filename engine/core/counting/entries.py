"""What the ledger posts for a state: an *entry* for the tally, and an *example* if there is more to learn from.

Each has a sign, so a change is the old one taken back and the new one added. The layouts are part of the stored format.
"""

from typing import Any

import numpy as np

from engine.core.arrays import NEVER, Floats, Ints, Mask, Rows, rounded_up
from engine.core.counting import states
from engine.core.counting.events import NEGATIVE, NO_NUMBER, NO_PERIOD, NO_POSITION, NO_PREDICTORS, POSITIVE
from engine.core.messages.times import DAY_MS

UNANSWERED, ORPHAN = 2, 3
"""With `POSITIVE` and `NEGATIVE`, the values of an entry's `standing`."""
ATTRIBUTED, UNPROMPTED = 7, 8
"""The `standing` of an entry for a response without a request id, of which only the slot and the sign mean anything."""
SALE, LOOSE_SALE, DECIDED_FOR = 9, 10, 11
"""The `standing` of an entry for comparing groups: money that a customer spent, or a decision for one."""

LATE, EARLY = 1, 2
"""The values of an entry's `mistimed`: its positive came after the window, or long before the impression."""
EARLY_MS = 2 * DAY_MS
"""A wrong time zone, or a date without a time, can put a real positive up to this long before its impression."""

_ENTRY_FIELDS = [
    ("time_ms", "<i8"),  # of the impression, and never after its arrival
    ("closes_ms", "<i8"),  # the window's end, rounded up
    ("delay_ms", "<f4"),  # from the impression to its positive; 0 in any other standing
    ("score", "<f4"),
    ("slot", "<u4"),
    ("customer", "<u2"),
    ("group", "i1"),
    ("standing", "u1"),  # an orphan has no impression: only its slot and sign mean anything
    ("mistimed", "u1"),
    ("sign", "i1"),
    ("position", "<u2"),  # 0 if nothing says
    ("has_predictors", "?"),
    ("value", "<f8"),  # what a sale, or the positives that count, were said to be worth
    ("period", "<u4"),
    ("rarity", "u1"),
    ("shadow", "i1"),
]
ENTRY = np.dtype(_ENTRY_FIELDS)
EXAMPLE = np.dtype(
    [
        *_ENTRY_FIELDS,
        ("id", "<u8", 2),
        ("probability", "<f4"),
        ("predictors", "<u8", 2),  # the decision's, and the impression's own, which win name by name
    ]
)


def mistimed(delay_ms: Any, window_ms: Any) -> tuple[Any, Any]:
    """Whether a positive is early, and whether it is late: for arrays, and for an import's SQL expressions."""
    return (delay_ms < -window_ms) & (delay_ms < -EARLY_MS), delay_ms > window_ms


def count_credits(known: Rows) -> None:
    """Make each of these copies of a state say what its credit does, as if that had come with the request id."""
    credit = known["credit"]
    known["flags"][credit["negative"]] &= ~states.NO_NEGATIVE
    credited = np.flatnonzero(credit["time_ms"] != NEVER)
    own = known.take(credited)
    early, late = mistimed(own["positive_ms"] - own["time_ms"], own["window_ms"])
    known["positive_ms"][credited] = np.minimum(
        np.where(early, NEVER, own["positive_ms"]), own["credit"]["time_ms"]
    )
    known["value"][credited] = _stated(own["value"]) * ~(early | late) + _stated(own["credit"]["value"])


def sales_of(known: Rows, samples: Rows, signs: Ints) -> Rows:
    """For the positives with a request id, late ones too. An orphan may be the repeat of a forgotten one."""
    sold = np.flatnonzero(known["period"] != NO_PERIOD)
    sold = sold[known["time_ms"][sold] != NEVER]
    own = known.take(sold)
    fields = {"time_ms": own["positive_ms"], "group": own["buyer"], "customer": samples["customer"][sold]}
    return entries_from(own, SALE, ("value", "period"), sign=signs[sold], **fields)


def entries_from(rows: Rows, standing: int, same: tuple[str, ...], **others: Any) -> Rows:
    """An entry for each row, with the row's values in the `same` fields."""
    entries = np.zeros(len(rows), ENTRY)
    for field, values in ({name: rows[name] for name in same} | others | {"standing": standing}).items():
        entries[field] = values
    return entries


def entries_of(known: Rows, joined: Mask, samples: Rows, signs: Ints) -> Rows:
    """One for each state. `samples` has a row of each state's id."""
    entries, shown = np.zeros(len(known), ENTRY), known["time_ms"] != NEVER
    time_ms, window_ms = known["time_ms"] * shown, known["window_ms"] * shown
    delay_ms = known["positive_ms"] - time_ms
    early, late = mistimed(delay_ms, window_ms)
    early &= known["flags"] & states.TIMED > 0
    positive = shown & ~late & ~early
    standing = np.where(known["flags"] & states.NO_NEGATIVE, UNANSWERED, NEGATIVE)
    standing[positive] = POSITIVE
    standing[~shown] = ORPHAN
    entries["time_ms"] = np.minimum(time_ms, known["arrival_ms"])
    entries["closes_ms"] = rounded_up(time_ms + window_ms, window_ms)
    entries["delay_ms"] = np.maximum(delay_ms, 0) * positive
    entries["standing"] = standing
    entries["mistimed"] = (shown & ~positive & (known["positive_ms"] != NEVER)) * np.where(early, EARLY, LATE)
    for field in ("score", "group", "position"):
        entries[field] = states.said(known, field, joined)
    entries["position"] *= entries["position"] != NO_POSITION
    entries["has_predictors"] = shown & (states.said(known, "predictors", joined) != NO_PREDICTORS)
    entries["value"] = np.where(positive, _stated(known["value"]), 0)
    entries["shadow"] = known["decided"]["shadow"] * joined
    entries["slot"], entries["customer"], entries["sign"] = samples["slot"], samples["customer"], signs
    return entries


def examples_of(known: Rows, joined: Mask, samples: Rows, entries: Rows) -> Rows:
    """For the impressions that are joined to a decision, or have predictors of their own; sorted by those."""
    chosen = np.flatnonzero(joined | (known["predictors"] != NO_PREDICTORS))
    if not len(examples := np.empty(len(chosen), EXAMPLE)):
        return examples
    known, joined = known.take(chosen), joined[chosen]
    examples[list(ENTRY.names or ())], examples["id"] = entries.take(chosen), samples["id"][chosen]
    examples["probability"] = np.where(joined, known["decided"]["probability"], NO_NUMBER)
    examples["predictors"][:, 0] = np.where(joined, known["decided"]["predictors"], NO_PREDICTORS)
    examples["predictors"][:, 1] = known["predictors"]
    ordered: Rows = examples.take(np.lexsort(examples["predictors"].T[::-1]))
    return ordered


def _stated(values: Floats) -> Floats:
    return np.where(values == NO_NUMBER, 0, values)
