"""Impressions and responses, checked and packed into rows for the ledger."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import repeat
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from engine.core.arrays import Hashes, Ints, Mask, Rows, filled, floats, hashes
from engine.core.catalogue import Catalogue
from engine.core.counting import responses
from engine.core.counting.events import (
    BLANK_ROW,
    GROUP_CODES,
    ID_SEED,
    IMPRESSION,
    LOOSE_POSITIVE,
    NO_NUMBER,
    POSITIVE,
    TIMED_IMPRESSION,
    Events,
    fingerprinted,
    identify,
    stamp,
)
from engine.core.messages import GROUPS, OUTCOMES, Id, Impression, Response, codec, limits
from engine.core.messages.refusals import Refusal, Refused
from engine.core.messages.times import USUAL_MS, epoch_ms, event_time_ms
from engine.core.suppression.spells import people

Kind = Literal["impressions", "responses"]
KINDS: tuple[Kind, Kind] = ("impressions", "responses")

SOURCES = (*KINDS, "offers")
"""The topics that the ledger's events come from."""

_GROUP_CODES = np.array([GROUP_CODES[group] for group in (*GROUPS, None)])
_CHUNK = 4_000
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

    rows["time_ms"], timed = _times_ms([message.time for message in messages], arrivals_ms, refused)
    picked = [values[item] for item in decoded.items] if decoded.refusals else values
    loose = _complete(messages, picked, rows, catalogue, refused) if kind == "responses" else []
    rows["slot"] = _slots([message.action_id for message in messages], catalogue, refused)
    if kind == "impressions":
        rows["kind"] = np.where(timed, TIMED_IMPRESSION, IMPRESSION)
        _read_impressions(messages, events, arrivals_ms, catalogue, refused)
    else:
        rows["kind"] = _codes([message.outcome for message in messages], OUTCOMES, "outcome", refused)
        _fill(rows, "value", [message.value for message in messages])
    if loose:
        rows["kind"][loose] += LOOSE_POSITIVE
        old = responses.too_old(
            rows["slot"][loose].tolist(), rows["time_ms"][loose], arrivals_ms[loose], catalogue
        )
        refused |= {loose[place]: cause for place, cause in old.items()}
    customers = _hashes([message.customer_id for message in messages], "customer_id", refused)
    requests = _hashes([message.request_id for message in messages], "request_id", refused)
    if catalogue.columns.followed.any():
        _follow(messages, rows, catalogue, refused)
    if kind == "responses" and any(catalogue.periods):
        _group_sales(messages, rows, arrivals_ms, catalogue)

    refusals = decoded.refusals + [cause.at(int(items[row])) for row, cause in refused.items()]
    if refused:
        good = np.delete(np.arange(len(rows)), list(refused))
        events, items, arrivals_ms = events.at(good), items[good], arrivals_ms[good]
        requests, customers = requests[good], customers[good]
    identify(events.rows, requests, customers, catalogue)
    # A response does not know its impression's window, so it is remembered for the longest that this can be.
    stamp(events.rows, arrivals_ms, catalogue, longest=kind == "responses")
    return Checked(events, items, refusals)


def _complete(
    messages: list[Response],
    values: Sequence[bytes],
    rows: Rows,
    catalogue: Catalogue,
    refused: dict[int, Refused],
) -> list[int]:
    """Give each response three ids and an outcome. Returns the places of the good ones without a request id.

    What identifies such a one takes the place of that id.
    """
    loose = []
    for row, message in enumerate(messages):
        if message.request_id and message.customer_id and message.action_id and message.outcome:
            continue
        try:
            responses.check_complete(message, values[row])
            if message.request_id is None and row not in refused:
                message.action_id, scope = responses.target_of(message, catalogue)
                named = [scope or message.action_id, int(rows["time_ms"][row])]
                message.request_id = codec.encode(
                    named if message.response_id is None else str(message.response_id)
                ).decode()
                message.outcome = "positive" if message.outcome is None else message.outcome
                message.undated = None
                rows["product"][row] = scope
                loose.append(row)
        except Refused as cause:
            refused[row] = cause
        if row in refused:
            messages[row] = Response("-", "-", None, "positive")
    return loose


def _follow(messages: Sequence[Any], rows: Rows, catalogue: Catalogue, refused: dict[int, Refused]) -> None:
    """Name the customer in the rows of followed actions, unless nobody knows when the event was."""
    slots: Ints = rows["slot"].astype(np.int64)
    known = np.flatnonzero(slots < len(catalogue.actions))
    followed = known[catalogue.columns.followed[slots[known]]].tolist()
    followed = [row for row in followed if not messages[row].undated and row not in refused]
    rows["person"][followed] = people([str(messages[row].customer_id) for row in followed])
    shown = np.flatnonzero((rows["person"] > 0) & np.isin(rows["kind"], (IMPRESSION, TIMED_IMPRESSION)))
    rows["product"][shown] = catalogue.columns.product[slots[shown]]


def _group_sales(messages: Sequence[Response], rows: Rows, arrivals_ms: Ints, catalogue: Catalogue) -> None:
    """Give each positive with a value its customer's group, under the shares of its time.

    One from a time without groups gets those of its arrival, since the decision before it may be dated back too.
    """
    sold = np.flatnonzero(np.isin(rows["kind"], (POSITIVE, LOOSE_POSITIVE)) & (rows["value"] != NO_NUMBER))
    then = catalogue.periods_at(np.minimum(rows["time_ms"][sold], arrivals_ms[sold]))
    has_groups = np.array(list(map(bool, catalogue.periods)))
    periods = np.where(has_groups[then], then, catalogue.periods_at(arrivals_ms[sold]))
    sold, periods = sold[has_groups[periods]], periods[has_groups[periods]]
    rows["period"][sold] = periods
    rows["group"][sold] = [
        GROUP_CODES[catalogue.periods[period].group_of(str(messages[row].customer_id))]
        for row, period in zip(sold.tolist(), periods.tolist(), strict=True)
    ]


def _read_impressions(
    messages: list[Impression],
    events: Events,
    arrivals_ms: Ints,
    catalogue: Catalogue,
    refused: dict[int, Refused],
) -> None:
    events.rows["group"] = _GROUP_CODES[
        _codes([message.group for message in messages], GROUPS, "group", refused)
    ]
    _fill(events.rows, "score", [message.score for message in messages])
    _fill(events.rows, "position", [message.position for message in messages])
    if catalogue.had_predictors:
        keys = events.rows["predictors"]
        for row, (message, named) in enumerate(
            zip(messages, catalogue.predictors_at(arrivals_ms), strict=True)
        ):
            if message.attributes and (own := named.of(message.attributes)):
                ids = message.request_id, message.customer_id, message.action_id
                key, text = fingerprinted(dict(sorted(own.items())), *ids)  # a repeat may have another order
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


def _slots(action_ids: list[Any], catalogue: Catalogue, refused: dict[int, Refused]) -> Ints:
    slots = np.fromiter(map(catalogue.slots.get, action_ids, repeat(-1)), np.int64, len(action_ids))
    if len(rows := np.flatnonzero(slots < 0)):  # the catalogue has its integer ids as text
        missed = [action_ids[row] for row in rows.tolist()]
        known = {name: catalogue.slots.get(str(name), -1) for name in set(missed) - {None}}
        slots[rows] = np.fromiter(map(known.get, missed, repeat(-1)), np.int64, len(missed))
    for row in np.flatnonzero(slots < 0).tolist():
        cause = f"action {str(action_ids[row])!r} has not been put"
        refused.setdefault(row, Refused("unknown_action", cause))
    return slots


def _times_ms(times: list[Any], arrivals_ms: Ints, refused: dict[int, Refused]) -> tuple[Ints, Mask]:
    """Each event's time, and whether it gave one."""
    if _all_absent(times):
        return arrivals_ms, np.zeros(len(times), np.bool_)
    try:
        given = np.fromiter(times, np.float64, len(times))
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
    for text in {None} if _all_absent(texts) else set(texts):
        try:
            codes[text] = len(words) if text is None else words.index(codec.word(text, words, field))
        except Refused as cause:
            codes[text], causes[text] = 0, cause
    if causes:
        refused.update({row: causes[text] for row, text in enumerate(texts) if text in causes})
    if len(codes) == 1:
        [code] = codes.values()
        return np.full(len(texts), code)
    return np.fromiter(map(codes.__getitem__, texts), np.int64, len(texts))


def _fill(rows: Rows, field: str, numbers: list[float | None]) -> None:
    """Where a number is absent, the field stays blank."""
    if not _all_absent(numbers):
        rows[field] = np.fmin(floats(numbers), rows[field])


def _all_absent(values: list[Any]) -> bool:
    return values == [None] * len(values)
