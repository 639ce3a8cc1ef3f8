"""Exact figures for a warehouse. Over any columns, they add up to the beliefs' impressions and positives."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from engine.core.arrays import Ints, sums_by
from engine.core.catalogue import Catalogue
from engine.core.catalogue.products import product_of
from engine.core.counting.daily import UNKNOWN_DAY, Daily
from engine.core.counting.events import GROUP_NAMES
from engine.core.counting.sums import MILLIONTHS
from engine.errors import BadInput

DIMENSIONS = ("day", "action", "product", "channel", "group")
FIGURES = ("impressions", "positives", "value")

ReportRow = dict[str, Any]


def dimensions(by: str | Iterable[str]) -> list[str]:
    """The columns that a user named, as a list or with commas between them."""
    given = by.split(",") if isinstance(by, str) else by
    names = [name for own in given if (name := str(own).strip().lower().removesuffix("_id"))]
    if unknown := [name for name in names if name not in DIMENSIONS]:
        raise BadInput(f"a report cannot be by {unknown[0][:40]!r}; it can be by {', '.join(DIMENSIONS)}")
    return list(dict.fromkeys(names))


def report(daily: Daily, catalogue: Catalogue, by: list[str]) -> list[ReportRow]:
    """A row for each combination that has any figure, in order."""
    table, actions = daily.table(), catalogue.actions
    sources: dict[str, tuple[Ints, Callable[[int], str | None]]] = {
        "day": (table.days, lambda day: None if day == UNKNOWN_DAY else str(np.datetime64(day, "D"))),
        "action": (table.slots, lambda slot: actions[slot].action_id),
        "product": (table.slots, lambda slot: product_of(actions[slot])),
        "channel": (table.slots, lambda slot: actions[slot].channel),
        "group": (table.groups, GROUP_NAMES.__getitem__),
    }
    owner, firsts = np.zeros(len(table.sums), np.int64), np.zeros(min(len(table.sums), 1), np.int64)
    labelled = [_labelled(*sources[name]) for name in by]
    for labels, places in labelled:
        _, firsts, owner = np.unique(owner * len(labels) + places, return_index=True, return_inverse=True)
    impressions, positives, money = (sums_by(owner, column) for column in table.sums.T)
    columns = [labels[places[firsts]] for labels, places in labelled]
    columns += [impressions.astype(np.int64), positives.astype(np.int64), money / MILLIONTHS]
    rows = zip(*(column.tolist() for column in columns), strict=True)
    return [dict(zip((*by, *FIGURES), row, strict=True)) for row in rows]


def _labelled(codes: Ints, label: Callable[[int], str | None]) -> tuple[Any, Ints]:
    """The distinct labels in order, and each code's place among them."""
    distinct, owner = np.unique(codes, return_inverse=True)
    own = list(map(label, distinct.tolist()))
    places = {text: place for place, text in enumerate(sorted(set(own), key=lambda text: text or ""))}
    return np.array(list(places), object), np.array([places[text] for text in own], np.int64)[owner]
