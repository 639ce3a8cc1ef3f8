"""One channel as the dashboard shows it. However many actions it has, a page holds only a few."""

import re
from collections.abc import Callable, Mapping
from heapq import nsmallest
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta, Struct

from engine.core.catalogue.products import product_of
from engine.core.learning.maturity import reach_cap
from engine.core.messages import Belief
from engine.web.api.view import WebView
from engine.web.dashboard.chances import chances_of_best
from engine.web.dashboard.traffic import Sample, Span, shown_between

PAGE_ROWS = 20
_CHARTED = 10
_TOTALS = ("impressions", "positives", "pending", "late", "early", "orphans")

Order = Literal["best", "rate", "share", "impressions", "pending", "late", "maturity", "name"]


class Selection(Struct, frozen=True):
    """What a visitor has chosen to see."""

    channel: str = ""
    search: str = ""
    order: Order = "best"
    page: Annotated[int, Meta(ge=0)] = 0
    span: Span = "5m"
    hold: Annotated[str, Meta(pattern=r"^(\d{1,6}(,\d{1,6}){0,19})?$")] = ""
    """The slots to list, whatever their order: rows must not move from under a pointer or the focus."""


class Row(Struct, gc=False):
    slot: int
    action_id: str
    product_id: str
    status: str
    worth: float
    belief: Belief | None
    """Absent for the moment between a put and its first belief."""
    reach: float
    maturity: float
    best: float | None = None
    share: float | None = None


_ORDERS: dict[Order, Callable[[Row], Any]] = {
    "best": lambda row: (row.best is None, -round(row.best or 0, 2), -_field(row, "propensity") * row.worth),
    "rate": lambda row: -_field(row, "propensity"),
    "share": lambda row: -(row.share or 0),
    "impressions": lambda row: -_field(row, "impressions"),
    "pending": lambda row: -_field(row, "pending"),
    "late": lambda row: -_field(row, "late"),
    "maturity": lambda row: row.maturity,
    "name": lambda row: row.action_id.casefold(),
}


class ChannelPage:
    """Making one copies what it needs from the view, so that `page` can run on another thread."""

    def __init__(self, view: WebView, channel: str, samples: list[Sample]) -> None:
        catalogue, beliefs = view.catalogue, view.current_beliefs()
        self._channel, self._settings, self._samples = channel, catalogue.settings, samples
        self._direction = catalogue.channels[channel].direction
        self._slots = np.array(catalogue.channels[channel].slots)
        self._actions = catalogue.in_force()
        self._beliefs: Mapping[str, Belief] = beliefs.copy()

    def page(self, chosen: Selection) -> dict[str, Any]:
        listed = np.array([self._actions[slot].status != "retired" for slot in self._slots.tolist()])
        rows = [self._row(slot) for slot in self._slots[listed].tolist()]
        _rate_chances(rows)
        shown = shown_between(self._samples, self._slots)
        steps, shown = shown.sum(axis=1), shown[:, listed]
        if total := int(steps.sum()):
            for row, share in zip(rows, (shown.sum(axis=0) / total).tolist(), strict=True):
                row.share = share
        by_slot = {row.slot: row for row in rows}
        series = dict(zip(by_slot, shown.T, strict=True))
        held = [
            by_slot[slot]
            for slot in dict.fromkeys(map(int, re.findall(r"\d+", chosen.hold)))
            if slot in by_slot
        ]

        wanted = chosen.search.strip().casefold()
        found = sorted((row for row in rows if wanted in row.action_id.casefold()), key=_ORDERS[chosen.order])
        page = min(chosen.page, max(len(found) - 1, 0) // PAGE_ROWS)
        return {
            "name": self._channel,
            "direction": self._direction,
            "totals": {name: sum(_field(row, name) for row in rows) for name in _TOTALS},
            "times": [sample.time_ms for sample in self._samples],
            "shown": steps,
            "charted": [{"row": row, "shown": series[row.slot]} for row in _charted(rows)],
            "actions": len(rows),
            "found": len(found),
            "page": page,
            "page_rows": PAGE_ROWS,
            "rows": held or found[page * PAGE_ROWS : (page + 1) * PAGE_ROWS],
        }

    def _row(self, slot: int) -> Row:
        action = self._actions[slot]
        belief = self._beliefs.get(action.action_id)
        cap = reach_cap(action, belief.peak_positives if belief else 0, self._settings)
        maturity = min(cap.positives / self._settings.maturity_threshold, 1.0)
        worth = action.value * action.weight
        return Row(
            slot, action.action_id, product_of(action), action.status, worth, belief, cap.reach, maturity
        )


def _charted(rows: list[Row]) -> list[Row]:
    """The busiest and the most promising, in the catalogue's order."""
    busiest = [row for row in nsmallest(_CHARTED // 2, rows, key=_ORDERS["share"]) if row.share]
    chosen = {row.slot: row for row in busiest + nsmallest(_CHARTED, rows, key=_ORDERS["best"])}
    return sorted(list(chosen.values())[:_CHARTED], key=lambda row: row.slot)


def _rate_chances(rows: list[Row]) -> None:
    active = [row for row in rows if row.status == "active"]
    known = [(row.belief.propensity, row.belief.evidence) if row.belief else (0.5, 2.0) for row in active]
    rate, evidence = np.array(known).reshape(-1, 2).T
    chances = chances_of_best(rate * evidence, (1 - rate) * evidence, np.array([row.worth for row in active]))
    for row, chance in zip(active, chances.tolist(), strict=True):
        row.best = chance


def _field(row: Row, name: str) -> float:
    return getattr(row.belief, name, 0)
