"""What the ledger knows of one id: its impression, its responses and its decision.

Every field but the credit merges by minimum, so neither order nor repeats nor batching can change a state.
The layout is part of the stored format.
"""

from functools import partial
from itertools import compress

import numpy as np

from engine.core.arrays import NEVER, Ints, Mask, Rows, as_bytes, blank, filled
from engine.core.counting.events import (
    CREDIT,
    CREDIT_AND_NEGATIVE,
    IMPRESSION,
    NEGATIVE,
    NO_GROUP,
    NO_NUMBER,
    NO_PERIOD,
    NO_POSITION,
    NO_PREDICTORS,
    OFFER,
    POSITIVE,
    TIMED_IMPRESSION,
)

NO_NEGATIVE, TIMED = np.uint8(1), np.uint8(2)
"""An id's flags: no negative response has come; an impression gave its own time."""
_SAID = {"position": NO_POSITION, "group": NO_GROUP, "score": NO_NUMBER, "predictors": NO_PREDICTORS}
"""What both an impression and a decision can say, with its value if they do not."""

DECIDED = np.dtype(
    [
        ("time_ms", "<i8"),
        ("position", "<u2"),
        ("group", "i1"),
        ("score", "<f4"),
        ("probability", "<f4"),
        ("predictors", "<u8"),
        ("forget_ms", "<i8"),
        ("shadow", "i1"),
    ]
)
"""An offer of the id's action. Of several, the least by these fields, in this order, counts whole."""
UNDECIDED = blank(DECIDED, time_ms=NEVER, probability=NO_NUMBER, forget_ms=NEVER, **_SAID)

_COUNTED = [
    ("time_ms", "<i8"),
    ("arrival_ms", "<i8"),
    ("window_ms", "<i8"),
    ("positive_ms", "<i8"),
    ("score", "<f4"),
    ("group", "i1"),
    ("flags", "u1"),
]
_CREDIT = np.dtype([("time_ms", "<i8"), ("value", "<f8"), ("negative", "?")])
"""The earliest time and the total value of the positives without a request id that belong to the impression."""
STATE = np.dtype(
    [
        *_COUNTED,
        ("position", "<u2"),
        ("value", "<f8"),
        ("period", "<u4"),  # of the positive, if it is a sale while groups are compared
        ("buyer", "i1"),  # the customer's group in that period
        ("predictors", "<u8"),
        ("decided", DECIDED),
        ("credit", _CREDIT),
    ]
)
UNSEEN = blank(
    STATE,
    **dict.fromkeys(("time_ms", "arrival_ms", "window_ms", "positive_ms"), NEVER),
    flags=NO_NEGATIVE,
    value=NO_NUMBER,
    period=NO_PERIOD,
    buyer=NO_GROUP,
    decided=UNDECIDED,
    credit=(NEVER, NO_NUMBER, False),
    **_SAID,
)
_SHORT = np.dtype(_COUNTED).itemsize
_PARTS = np.dtype([("start", f"V{_SHORT}"), ("rest", f"V{STATE.itemsize - _SHORT}")])
_BLANK_REST = UNSEEN.view(_PARTS)["rest"]


def read(values: list[bytes | None], absent: Rows) -> Rows:
    """Stored values as rows. Where one is short or missing, the rest is as in `absent`."""
    rows, whole = filled(absent, len(values)), absent.tobytes()
    if found := [value + whole[len(value) :] for value in filter(None, values)]:
        places, raw = list(compress(range(len(values)), values)), f"V{len(whole)}"
        rows.view(raw)[places] = np.frombuffer(b"".join(found), raw)
    return rows


def packed(states: Rows) -> list[bytes]:
    """A state that has nothing beyond its counts is stored without the rest."""
    parts = states.view(_PARTS)
    values = as_bytes(parts["start"])
    if parts["rest"].tobytes() == _BLANK_REST.tobytes() * len(states):
        return values
    longer = np.flatnonzero(parts["rest"] != _BLANK_REST)
    for place, value in zip(longer.tolist(), as_bytes(states.take(longer)), strict=True):
        values[place] = value
    return values


def merge(states: Rows, rows: Rows, owner: Ints) -> None:
    """Merge each impression and response into the state at its place in `owner`."""
    kind, lower = np.array(rows["kind"]), partial(_lower, states, UNSEEN, rows, owner)
    shown = np.flatnonzero((kind == IMPRESSION) | (kind == TIMED_IMPRESSION))
    lower(shown, time_ms="time_ms")
    # The window is that of the impression that arrived first: a later repeat cannot shorten it.
    lower(shown, arrival_ms="arrival_ms", window_ms="window_ms")
    for field, absent in _SAID.items():
        lower(shown[rows[field][shown] != absent], **{field: field})
    lower(
        np.flatnonzero(kind == POSITIVE), positive_ms="time_ms", value="value", period="period", buyer="group"
    )
    states["flags"][owner[kind == NEGATIVE]] &= ~NO_NEGATIVE
    states["flags"][owner[kind == TIMED_IMPRESSION]] |= TIMED


def credit(states: Rows, rows: Rows, owner: Ints) -> None:
    """Unlike all else, a credit replaces the last. An impression that has been forgotten gets none."""
    which = np.flatnonzero((rows["kind"] >= CREDIT) & (states["time_ms"][owner] != NEVER))
    kept, rows = states["credit"], rows.take(which)
    kept["time_ms"][owner[which]], kept["value"][owner[which]] = rows["time_ms"], rows["value"]
    kept["negative"][owner[which]] = rows["kind"] == CREDIT_AND_NEGATIVE


def merge_offers(decided: Rows, rows: Rows, owner: Ints) -> None:
    fields = {field: field for field in DECIDED.names or ()}
    _lower(decided, UNDECIDED, rows, owner, np.flatnonzero(rows["kind"] == OFFER), **fields)


def kinds(states: Rows) -> Ints:
    """How many of the three kinds of event each id has had."""
    count: Ints = (states["time_ms"] != NEVER).astype(np.int64)
    count += states["positive_ms"] != NEVER
    count += states["flags"] & NO_NEGATIVE == 0
    return count


def joined(states: Rows) -> Mask:
    """Whether the impression arrived while its decision had to be remembered, however long that was in fact."""
    found: Mask = (states["decided"]["time_ms"] != NEVER) & (
        states["arrival_ms"] <= states["decided"]["forget_ms"]
    )
    return found


def said(states: Rows, field: str, is_joined: Mask) -> Rows:
    """What the impression says wins over its decision."""
    if not is_joined.any():
        return states[field]
    return np.where(is_joined & (states[field] == _SAID[field]), states["decided"][field], states[field])


def _lower(kept: Rows, absent: Rows, rows: Rows, owner: Ints, which: Ints, **sources: str) -> None:
    """Keep the least of these fields, taken together: each later one only breaks ties in those before."""
    if not len(which):
        return
    replaced = np.zeros(len(kept), np.bool_)
    for field, source in sources.items():
        column = np.where(replaced, absent[field], kept[field])
        given, owners = rows[source][which], owner[which]
        np.minimum.at(column, owners, given)
        if len(sources) > 1:
            replaced |= column != kept[field]
            which = which[given == column[owners]]
        kept[field] = column
