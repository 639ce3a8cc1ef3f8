"""One channel as the dashboard shows it. However many actions it has, a page holds only a few."""

import re
import unicodedata
from collections.abc import Callable
from functools import lru_cache
from heapq import nsmallest
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta, Struct

from engine.core.catalogue import Catalogue
from engine.core.counting.traffic import Span, Traffic
from engine.core.messages import limits
from engine.web.dashboard.chances import chances_of_best
from engine.web.dashboard.rows import Row

PAGE_ROWS = 20
_CHARTED = 10
_TOTALS = ("impressions", "positives", "pending", "late", "early", "orphans")

Order = Literal["best", "rate", "share", "impressions", "positives", "pending", "late", "maturity", "name"]
Listed = Literal["current", "offered", "paused", "stopped", "retired"]


class Selection(Struct, frozen=True):
    """What a visitor has chosen to see."""

    channel: str = ""
    search: Annotated[str, Meta(max_length=limits.ID_LENGTH)] = ""
    listed: Listed = "current"
    order: Order = "best"
    page: Annotated[int, Meta(ge=0)] = 0
    span: Span = "5m"
    hold: Annotated[str, Meta(pattern=r"^(\d{1,6}(,\d{1,6}){0,19})?$")] = ""
    """The slots to list first, whatever their order: rows must not move from under a pointer or the focus."""


_ORDERS: dict[Order, Callable[[Row], Any]] = {
    "best": lambda row: (row.best is None, -round(row.best or 0, 2), -_field(row, "propensity") * row.worth),
    "rate": lambda row: -_field(row, "propensity"),
    "share": lambda row: -(row.share or 0),
    "impressions": lambda row: -_field(row, "impressions"),
    "positives": lambda row: -_field(row, "positives"),
    "pending": lambda row: -_field(row, "pending"),
    "late": lambda row: -_field(row, "late"),
    "maturity": lambda row: row.maturity,
    "name": lambda row: row.action_id.casefold(),
}
_STATES: dict[Listed, tuple[str, ...]] = {
    "current": ("offered", "paused", "not_started", "ended", "budget"),
    "offered": ("offered",),
    "paused": ("paused",),
    "stopped": ("not_started", "ended", "budget"),
    "retired": ("retired",),
}


def channel_page(rows: list[Row], traffic: Traffic, chosen: Selection, now_ms: int) -> dict[str, Any]:
    """`rows` are all of the channel's, in order. The totals have the retired ones too."""
    rate_chances(rows)
    times_ms, shown = traffic.shown(chosen.span, now_ms, np.array([row.slot for row in rows]))
    if total := int(shown.sum()):
        for row, share in zip(rows, (shown.sum(axis=0) / total).tolist(), strict=True):
            row.share = share
    series = {row.slot: own for row, own in zip(rows, shown.T, strict=True)}
    current = [row for row in rows if row.state != "retired"]

    wanted, states = _folded(chosen.search.strip()), _STATES[chosen.listed]
    found = [row for row in rows if row.state in states and _matches(wanted, row.action_id, row.product_id)]
    found.sort(key=_ORDERS[chosen.order])
    page = min(chosen.page, max(len(found) - 1, 0) // PAGE_ROWS)
    by_slot = {row.slot: row for row in rows}
    held = [by_slot[slot] for slot in map(int, re.findall(r"\d+", chosen.hold)) if slot in by_slot]
    listed = {row.slot: row for row in held + found[page * PAGE_ROWS : (page + 1) * PAGE_ROWS]}
    return {
        "totals": {name: sum(_field(row, name) for row in rows) for name in _TOTALS},
        "times": times_ms,
        "shown": shown.sum(axis=1),
        "charted": [{"row": row, "shown": series[row.slot]} for row in _charted(current)],
        "actions": len(current),
        "found": len(found),
        "page": page,
        "page_rows": PAGE_ROWS,
        "rows": list(listed.values())[:PAGE_ROWS],
    }


def found_by_channel(catalogue: Catalogue, search: str) -> dict[str, int]:
    """How many actions match a search on each channel that has any."""
    counts: dict[str, int] = {}
    for action in catalogue.actions if (wanted := _folded(search.strip())) else ():
        if action.status != "retired" and _matches(wanted, action.action_id, action.product_id):
            counts[action.channel] = counts.get(action.channel, 0) + 1
    return counts


def rate_chances(rows: list[Row]) -> None:
    """Only an action that somebody can get now is in the contest."""
    offered = [row for row in rows if row.state == "offered"]
    known = [(row.belief.propensity, row.belief.evidence) if row.belief else (0.5, 2.0) for row in offered]
    rate, evidence = np.array(known).reshape(-1, 2).T
    chances = chances_of_best(
        rate * evidence, (1 - rate) * evidence, np.array([row.worth for row in offered])
    )
    for row, chance in zip(offered, chances.tolist(), strict=True):
        row.best = chance


def _charted(rows: list[Row]) -> list[Row]:
    """The busiest and the most promising, in the catalogue's order."""
    busiest = [row for row in nsmallest(_CHARTED // 2, rows, key=_ORDERS["share"]) if row.share]
    chosen = {row.slot: row for row in busiest + nsmallest(_CHARTED, rows, key=_ORDERS["best"])}
    return sorted(list(chosen.values())[:_CHARTED], key=lambda row: row.slot)


def _matches(wanted: str, action_id: str, product_id: str | None) -> bool:
    return wanted in _folded(action_id) or wanted in _folded(product_id or "")


@lru_cache(maxsize=limits.ACTIONS)
def _folded(text: str) -> str:
    """Without letter case and accents, so that `cafe` finds `Café`."""
    return "".join(
        own for own in unicodedata.normalize("NFKD", text.casefold()) if not unicodedata.combining(own)
    )


def _field(row: Row, name: str) -> float:
    return getattr(row.belief, name, 0)
