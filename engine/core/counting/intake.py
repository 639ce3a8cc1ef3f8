"""Impressions and responses, checked and packed into rows for the ledger."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from engine.core.arrays import Hashes, Ints, Mask, Rows, filled, hashes
from engine.core.catalogue import Catalogue
from engine.core.counting.events import (
    BLANK_ROW,
    ID_SEED,
    IMPRESSION,
    TIMED_IMPRESSION,
    Events,
    fingerprinted,
    identify,
    stamp,
)
from engine.core.messages import GROUPS, OUTCOMES, Id, Impression, Response, codec, limits
from engine.core.messages.refusals import Refusal, Refused
from engine.core.messages.times import USUAL_MS, epoch_ms, event_time_ms

Kind = Literal["impressions", "responses"]
KINDS: tuple[Kind, Kind] = ("impressions", "responses")

SOURCES = (*KINDS, "offers")
"""The topics that the ledger's events come from."""

_CHUNK = 2_500
"""Events decoded at a time: few enough to stay in the processor's cache."""


class Checked(NamedTuple):
    """The good events of a batch, each one's place in it, and the refused rest."""

    events: Events
    items: Ints
    refusals: list[Refusal]


def read_events(kind: Kind, values: Sequence[bytes], arrivals_ms: ArrayLike, catalogue: Catalogue) -> Checked:
    """`arrivals_ms` has one time for each value, or one for all."""
    times_ms, starts = np.full(len(values), arrivals_ms, np.int64), range(0, len(values) or 1, _CHUNK)
    parts = [_read(kind, values[at : at + _CHUNK], times_ms[at : at + _CHUNK], catalogue) for at in starts]
    if len(parts) == 1:
        return parts[0]
    placed = list(zip(starts, parts, strict=True))
    return Checked(
        Events.joined([part.events for part in parts]),
        np.concatenate([at + part.items for at, part in placed]),
        [refusal._replace(item=at + refusal.item) for at, part in placed for refusal in part.refusals],
    )


def _read(kind: Kind, values: Sequence[bytes], arrivals_ms: Ints, catalogue: Catalogue) -> Checked:
    decoded: codec.Decoded[Any] = codec.decode(Impression if kind == "impressions" else Response, values)
    messages, refused = decoded.messages, dict[int, Refused]()
    items = np.array(decoded.items, np.int64) if decoded.refusals else np.arange(len(messages))
    arrivals_ms, rows = arrivals_ms[items], filled(BLANK_ROW, len(messages))
    events = Events(rows, {})

    rows["slot"] = _slots([message.action_id for message in messages], catalogue, refused)
    rows["time_ms"], timed = _times_ms([message.time for message in messages], arrivals_ms, refused)
    if kind == "impressions":
        rows["kind"] = np.where(timed, TIMED_IMPRESSION, IMPRESSION)
        _read_impressions(messages, events, arrivals_ms, catalogue, refused)
    else:
        rows["kind"] = _codes([message.outcome for message in messages], OUTCOMES, "outcome", refused)
        _fill(rows, "value", [message.value for message in messages])
    customers = _hashes([message.customer_id for message in messages], "customer_id", refused)
    requests = _hashes([message.request_id for message in messages], "request_id", refused)

    refusals = decoded.refusals + [cause.at(int(items[row])) for row, cause in refused.items()]
    if refused:
        good = np.delete(np.arange(len(rows)), list(refused))
        events, items, arrivals_ms = events.at(good), items[good], arrivals_ms[good]
        requests, customers = requests[good], customers[good]
    identify(events.rows, requests, customers, catalogue)
    # A response does not know its impression's window, so it is remembered for the longest that this can be.
    stamp(events.rows, arrivals_ms, catalogue, longest=kind == "responses")
    return Checked(events, items, refusals)


def _read_impressions(
    messages: list[Impression],
    events: Events,
    arrivals_ms: Ints,
    catalogue: Catalogue,
    refused: dict[int, Refused],
) -> None:
    events.rows["group"] = _codes([message.group for message in messages], GROUPS, "group", refused)
    _fill(events.rows, "score", [message.score for message in messages])
    _fill(events.rows, "position", [message.position for message in messages])
    if catalogue.had_predictors:
        keys = events.rows["predictors"]
        for row, (message, named) in enumerate(
            zip(messages, catalogue.predictors_at(arrivals_ms), strict=True)
        ):
            if message.attributes and (own := named.of(message.attributes)):
                key, text = fingerprinted(own, message.request_id, message.customer_id, message.action_id)
                keys[row], events.predictors[key] = key, text


def _hashes(ids: list[Id], field: str, refused: dict[int, Refused]) -> Hashes:
    # Only an integer can still be too long, and only ids that are integers fail to hash.
    with suppress(TypeError):
        return hashes(ids, ID_SEED)  # type: ignore[arg-type]
    texts = [""] * len(ids)
    for row, name in enumerate(ids):
        try:
            texts[row] = codec.id_text(name, field)
        except Refused as cause:
            refused[row] = cause
    return hashes(texts, ID_SEED)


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


def _fill(rows: Rows, field: str, numbers: Sequence[float | None]) -> None:
    """Where a number is absent, the field stays blank."""
    if numbers.count(None) < len(numbers):
        rows[field] = np.fmin(np.array(numbers, np.float64), rows[field])
