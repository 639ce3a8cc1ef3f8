"""The page of one action or product."""

from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
from msgspec import Struct

from engine.core.arrays import sums_by
from engine.core.catalogue import Catalogue
from engine.core.catalogue.judge import Entry
from engine.core.counting.daily import Daily
from engine.core.counting.sums import MILLIONTHS
from engine.core.learning.personal.report import ChannelPredictors
from engine.core.messages import CheckedProduct
from engine.core.messages.times import DAY_MS
from engine.web.dashboard.rows import Row
from engine.web.http.problems import Problem

_TREND_DAYS, _LEAST_DAYS = 60, 14
_PICTURED_ACTIONS, _PICTURED_ATTRIBUTES = 6, 6
_WORTH_SHOWING = 0.05


class Subject(Struct, frozen=True):
    kind: Literal["action", "product"]
    name: str

    def found_in(self, catalogue: Catalogue) -> tuple[Entry, list[int]]:
        """Its definition, and the slots of its actions."""
        if self.kind == "action" and self.name in catalogue.slots:
            return catalogue.actions[slot := catalogue.slots[self.name]], [slot]
        if self.kind == "product" and catalogue.has_product(self.name):
            product = catalogue.products.get(self.name) or CheckedProduct(self.name, "active")
            return product, sorted(catalogue.sold.get(self.name, ()))
        raise Problem("not_found", f"there is no {self.kind} {self.name[:300]!r}")


def trend(daily: Daily, slots: list[int], now_ms: int) -> dict[str, Any]:
    """These actions together, by day, up to today; and their money over all time."""
    days, all_slots, _, sums = daily.table()
    own, today = np.isin(all_slots, slots), now_ms // DAY_MS
    recent = own & (days > today - _TREND_DAYS) & (days <= today)
    first = int(days[recent].min(initial=today - _LEAST_DAYS + 1))
    impressions, positives, _ = (
        sums_by(days[recent] - first, column, today - first + 1) for column in sums[recent].T
    )
    value = sums[own, 2].sum() / MILLIONTHS
    return {
        "first_ms": first * DAY_MS,
        "impressions": impressions,
        "positives": positives,
        "value": float(value),
    }


def likes(rows: list[Row], reports: dict[str, ChannelPredictors]) -> Iterator[dict[str, Any]]:
    """For the most shown of these actions: the attributes that move each the most."""
    for row in sorted(rows, key=lambda row: -(row.belief.impressions if row.belief else 0))[
        :_PICTURED_ACTIONS
    ]:
        report = reports.get(row.channel)
        known = {
            name: own.actions.get(row.action_id, [])
            for name, own in (report.attributes.items() if report else ())
        }
        levels = {
            name: own
            for name, own in known.items()
            if any(abs(level.lift - 1) > _WORTH_SHOWING for level in own)
        }
        strongest = sorted(
            levels, key=lambda name: -np.ptp(np.log([max(own.lift, 1e-3) for own in levels[name]]))
        )
        yield {
            "action_id": row.action_id,
            "detail": report and report.detail,
            "attributes": [(name, levels[name]) for name in strongest[:_PICTURED_ATTRIBUTES]],
        }
