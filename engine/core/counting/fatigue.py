"""The spells that a timeline gives rise to: for what a customer took, and for what they keep ignoring."""

import numpy as np

from engine.core.arrays import NEVER, Ints, Rows, differ, matches, stacked
from engine.core.catalogue import Columns
from engine.core.counting.attribution import Attribution
from engine.core.counting.events import IMPRESSION, LOOSE_POSITIVE, NEGATIVE, POSITIVE
from engine.core.counting.timelines import Timelines
from engine.core.suppression.spells import IGNORED, SPELL, TOOK


def taken(added: Timelines) -> Rows:
    """Every positive counts, late and unprompted ones too, and whatever the rules are now."""
    won = added.at(np.flatnonzero(np.isin(added.events["kind"], (POSITIVE, LOOSE_POSITIVE))))
    spells, events = np.zeros(len(won.owner), SPELL), won.events
    spells["person"], spells["end_ms"], spells["kind"] = won.persons[won.owner], events["time_ms"], TOOK
    spells["scope"] = np.where(
        (events["kind"] == LOOSE_POSITIVE) & (events["product"] > 0), events["product"], events["slot"]
    )
    return spells


def ignored(before: Attribution, after: Attribution, columns: Columns, now_ms: int) -> Rows:
    """The spells that have changed. One that is gone has no times.

    An unanswered impression will turn negative when its window closes, so its spell is known ahead and needs no timer.
    """
    if not columns.ignored.any():
        return np.empty(0, SPELL)
    old, new = _pauses(before, columns, now_ms), _pauses(after, columns, now_ms)
    items, places = matches(_keys(old), _keys(new))
    gone = np.delete(old, items)
    gone["time_ms"] = gone["end_ms"] = 0
    return stacked([gone, np.delete(new, places[~differ(old.take(items), new.take(places))])], SPELL)


def _pauses(attribution: Attribution, columns: Columns, now_ms: int) -> Rows:
    """One spell for each customer and rule with a pause that is not over, sorted by `_keys`."""
    places, turned_ms = _negatives(attribution)
    timelines = attribution.timelines.at(places)
    slots = timelines.events["slot"].astype(np.int64)
    # Each negative comes twice: under its action's rule, and under its product's.
    spells = np.zeros(2 * len(slots), SPELL)
    spells["person"], spells["kind"] = timelines.persons[timelines.owner].repeat(2), IGNORED
    spells["scope"] = np.column_stack([slots, columns.product[slots]]).ravel()
    spells["time_ms"] = spells["end_ms"] = turned_ms.repeat(2)
    rules = columns.ignored[slots].reshape(-1, 3)
    spells, rules = spells.compress(rules[:, 0] > 0), rules[rules[:, 0] > 0]

    order = np.lexsort((spells["time_ms"], _keys(spells)))
    spells, (counts, within_ms, pause_ms) = spells.take(order), rules[order].T
    keys, times_ms, first = _keys(spells), spells["time_ms"], np.arange(len(spells)) + 1 - counts
    enough = (first >= keys.searchsorted(keys)) & (times_ms - times_ms[np.maximum(first, 0)] <= within_ms)
    pauses = spells.compress(enough & (times_ms + pause_ms > now_ms))
    _, starts, sizes = np.unique(_keys(pauses), return_index=True, return_counts=True)
    merged: Rows = pauses.take(starts)
    merged["end_ms"] = pauses["end_ms"][starts + sizes - 1]
    return merged


def _negatives(attribution: Attribution) -> tuple[Ints, Ints]:
    """The places of the impressions without a positive in their windows, and when each turns negative."""
    events, credited = attribution.timelines.events, attribution.impressions >= 0
    shown, answers = (
        np.flatnonzero(np.isin(events["kind"], own)) for own in (IMPRESSION, (POSITIVE, NEGATIVE))
    )
    shown = shown[np.argsort(events["id"][shown, 0])]
    items, places = matches(events["id"][answers, 0], events["id"][shown, 0])
    owners = np.append(shown[places], attribution.impressions[credited])
    responses = events.take(np.append(answers[items], attribution.responses[credited]))

    turned_ms = events["time_ms"] + events["window_ms"]
    positive = np.isin(responses["kind"], (POSITIVE, LOOSE_POSITIVE))
    won = owners[positive & (responses["time_ms"] <= turned_ms[owners])]
    answered_ms: Ints = np.minimum(responses["time_ms"], responses["arrival_ms"])
    shown_ms: Ints = events["time_ms"][owners]
    said_ms = np.maximum(answered_ms, shown_ms)
    np.minimum.at(turned_ms, owners[~positive], said_ms[~positive])
    turned_ms[won] = NEVER
    shown = shown[turned_ms[shown] != NEVER]
    return shown, turned_ms[shown]


def _keys(spells: Rows) -> Ints:
    """A hash of the customer and the scope."""
    keys: Ints = spells["person"].astype(np.int64) + spells["scope"] * 0x2545F4914F6CDD1D
    return keys
