"""Impressions and responses, checked and packed into rows for the ledger."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from engine.core.arrays import Floats, Hashes, Ints, Mask, Rows, hashes, paired
from engine.core.catalogue import Catalogue
from engine.core.messages import GROUPS, OUTCOMES, Id, Impression, Response, codec, limits
from engine.core.messages.refusals import Refusal, Refused
from engine.core.messages.times import USUAL_MS, epoch_ms, event_time_ms

Kind = Literal["impressions", "responses"]
KINDS: tuple[Kind, Kind] = ("impressions", "responses")

POSITIVE, NEGATIVE, IMPRESSION, TIMED_IMPRESSION = 0, 1, 2, 3
"""The kinds of row. An impression is timed if it has a `time` of its own, and not that of its arrival."""
MODEL, CONTROL, NO_GROUP = 0, 1, 2
NO_SCORE = np.inf

ROW = np.dtype(
    [
        ("id", "<u8", 2),
        ("time_ms", "<i8"),
        ("arrival_ms", "<i8"),
        ("window_ms", "<i8"),
        ("forget_ms", "<i8"),
        ("slot", "<u4"),
        ("score", "<f4"),
        ("customer", "<u2"),  # 16 bits of the customer's hash
        ("kind", "u1"),
        ("group", "u1"),
    ]
)

_CHUNK = 2_500
"""Events decoded at a time: few enough to stay in the processor's cache."""
_SEED = 2


class Events(NamedTuple):
    """The good events of a batch, each one's place in it, and the refused rest."""

    rows: Rows
    items: Ints
    refusals: list[Refusal]


def read_events(kind: Kind, values: Sequence[bytes], arrivals_ms: ArrayLike, catalogue: Catalogue) -> Events:
    """`arrivals_ms` has one time for each value, or one for all."""
    times_ms = np.broadcast_to(np.asarray(arrivals_ms, np.int64), len(values))
    starts = range(0, len(values) or 1, _CHUNK)
    parts = [_read(kind, values[at : at + _CHUNK], times_ms[at : at + _CHUNK], catalogue) for at in starts]
    if len(parts) == 1:
        return parts[0]
    placed = list(zip(starts, parts, strict=True))
    return Events(
        np.frombuffer(b"".join([part.rows.data for part in parts]), ROW),
        np.concatenate([at + part.items for at, part in placed]),
        [refusal._replace(item=at + refusal.item) for at, part in placed for refusal in part.refusals],
    )


def _read(kind: Kind, values: Sequence[bytes], arrivals_ms: Ints, catalogue: Catalogue) -> Events:
    decoded: codec.Decoded[Any] = codec.decode(Impression if kind == "impressions" else Response, values)
    events, refused = decoded.messages, dict[int, Refused]()
    items = np.array(decoded.items, np.int64) if decoded.refusals else np.arange(len(events))
    arrivals_ms = arrivals_ms[items]

    rows = np.empty(len(events), ROW)
    slots = _slots([event.action_id for event in events], catalogue, refused)
    rows["time_ms"], timed = _times_ms([event.time for event in events], arrivals_ms, refused)
    rows["arrival_ms"] = arrivals_ms
    if kind == "impressions":
        rows["kind"] = np.where(timed, TIMED_IMPRESSION, IMPRESSION)
        rows["group"] = _codes([event.group for event in events], GROUPS, "group", refused)
        rows["score"] = _scores([event.score for event in events])
    else:
        rows["kind"] = _codes([event.outcome for event in events], OUTCOMES, "outcome", refused)
        rows["group"], rows["score"] = NO_GROUP, NO_SCORE
    customers = _hashes([event.customer_id for event in events], "customer_id", refused)
    rows["customer"] = customers[:, 0] >> np.uint64(48)
    ids = paired(_hashes([event.request_id for event in events], "request_id", refused), customers)

    refusals = decoded.refusals + [cause.at(int(items[row])) for row, cause in refused.items()]
    if refused:
        good = np.delete(np.arange(len(rows)), list(refused))
        rows, ids = rows[good], ids[good]
        items, slots, arrivals_ms = items[good], slots[good], arrivals_ms[good]
    rows["slot"] = slots
    rows["id"] = ids + catalogue.columns.hash.take(slots, axis=0)
    # A response does not know its impression's window, so it is remembered for the longest that this can be.
    rows["window_ms"] = windows_ms = catalogue.windows_ms(slots, arrivals_ms, longest=kind == "responses")
    rows["forget_ms"] = (
        np.maximum(arrivals_ms, rows["time_ms"]) + windows_ms + catalogue.graces_ms(arrivals_ms)
    )
    return Events(rows, items, refusals)


def _hashes(ids: list[Id], field: str, refused: dict[int, Refused]) -> Hashes:
    # Only an integer can still be too long, and only ids that are integers fail to hash.
    with suppress(TypeError):
        return hashes(ids, _SEED)  # type: ignore[arg-type]
    texts = [""] * len(ids)
    for row, name in enumerate(ids):
        try:
            texts[row] = codec.id_text(name, field)
        except Refused as cause:
            refused[row] = cause
    return hashes(texts, _SEED)


def _slots(action_ids: list[Id], catalogue: Catalogue, refused: dict[int, Refused]) -> Ints:
    known = {name: catalogue.slots.get(str(name), -1) for name in set(action_ids)}
    slots = np.fromiter(map(known.__getitem__, action_ids), np.int64, len(action_ids))
    for row in np.flatnonzero(slots < 0).tolist():
        refused[row] = Refused("unknown_action", f"action {str(action_ids[row])!r} has not been put")
    return slots


def _times_ms(times: list[Any], arrivals_ms: Ints, refused: dict[int, Refused]) -> tuple[Ints, Mask]:
    """Each event's time, and whether it gave one."""
    if times.count(None) == len(times):
        return arrivals_ms, np.zeros(len(times), np.bool_)
    try:
        given = np.array(times, np.float64)
    except TypeError:
        given = np.array([None if time is None else epoch_ms(time) for time in times], np.float64)
    times_ms = np.where(np.isnan(given), arrivals_ms, np.minimum(given, 2.0**62)).astype(np.int64)
    for row in np.flatnonzero((given < USUAL_MS.start) | (given > arrivals_ms + limits.AHEAD_MS)).tolist():
        try:
            event_time_ms(times[row], int(arrivals_ms[row]))
        except Refused as cause:
            refused[row] = cause
    return times_ms, ~np.isnan(given)


def _codes(texts: list[str | None], words: tuple[str, ...], field: str, refused: dict[int, Refused]) -> Ints:
    """Each word's place in `words`; one past the end where the field is absent."""
    codes: dict[str | None, int] = {}
    causes: dict[str | None, Refused] = {}
    for text in set(texts):
        try:
            codes[text] = len(words) if text is None else words.index(codec.word(text, words, field))
        except Refused as cause:
            codes[text], causes[text] = 0, cause
    if causes:
        refused.update({row: causes[text] for row, text in enumerate(texts) if text in causes})
    if len(codes) == 1:
        return np.full(len(texts), codes[texts[0]])
    return np.fromiter(map(codes.__getitem__, texts), np.int64, len(texts))


def _scores(scores: list[float | None]) -> Floats | float:
    if scores.count(None) == len(scores):
        return NO_SCORE
    return np.fmin(np.array(scores, np.float64), NO_SCORE)
