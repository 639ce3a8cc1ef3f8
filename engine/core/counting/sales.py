"""All that each group's customers bought, attributed or not, and how many were decided for: what `gains` compares.

Sales are kept by *period* of unchanged shares, so that each is weighed by the shares of its time; and by *bucket* of
customers, so that a customer who returns is not taken for many independent ones. Nothing is kept for each customer.
"""

from typing import Any, NamedTuple

import numpy as np

from engine.core.arrays import NEVER, Arrays, Floats, Ints, Mask, Rows
from engine.core.catalogue import Catalogue
from engine.core.counting import distinct
from engine.core.counting.entries import DECIDED_FOR, LOOSE_SALE
from engine.core.counting.events import GROUP_NAMES, SHADOW_AGREES, SHADOW_DIFFERS
from engine.core.counting.sums import PagedSums, in_millionths
from engine.core.messages.times import DAY_MS

COMPARED = ("holdout", "baseline", "control")
BUCKETS = 1_024
_DAYS = 1 << 20


class SaleRows(NamedTuple):
    periods: Ints
    groups: Ints
    """Places in `GROUP_NAMES`."""
    buckets: Ints
    sums: Floats
    """Money in millionths, sales, and those of them without a request id."""


class Sales:
    def __init__(self) -> None:
        self._sums = PagedSums(columns=3)
        self._customers = np.zeros((len(COMPARED), distinct.REGISTERS), np.uint8)
        self._first_days = np.full(len(COMPARED), NEVER)
        """With `_customers`: of the decisions made while both the model and each compared group had customers."""
        self.shadows: Ints = np.zeros(2, np.int64)
        """Impressions of a baseline that the engine would have chosen too, and that it would not have."""
        self.derived: Any = None
        """What a reader worked out from all this. It is dropped with each change."""

    def add(self, entries: Rows, catalogue: Catalogue) -> None:
        """Entries of sales, and of customers who were decided for."""
        self.derived, is_decision = None, entries["standing"] == DECIDED_FOR
        decided, sold = entries.compress(is_decision), entries.compress(~is_decision)
        for place, group in enumerate(COMPARED):
            own = decided.compress(both_ran(group, catalogue)[decided["period"]])
            np.maximum.at(self._customers[place], own["customer"], own["rarity"])
            self._first_days[place] = (own["time_ms"] // DAY_MS).min(initial=self._first_days[place])
        if len(sold):
            periods, signs = sold["period"].astype(np.int64), sold["sign"]
            # A day matters only before its period's first, where it may also be before the first decision.
            days = np.minimum(sold["time_ms"] // DAY_MS, catalogue.period_starts_ms()[periods] // DAY_MS)
            cells = (sold["group"].astype(np.int64) % len(GROUP_NAMES)) * BUCKETS + sold["customer"] % BUCKETS
            sums = in_millionths(sold), signs, signs * (sold["standing"] == LOOSE_SALE)
            self._sums.add(periods * _DAYS + days, cells, sums)

    def add_shadows(self, shown: Rows) -> None:
        if shown["shadow"].any():
            self.derived = None
            self.shadows += [
                shown["sign"][shown["shadow"] == own].sum() for own in (SHADOW_AGREES, SHADOW_DIFFERS)
            ]

    def customers(self, group: str) -> int:
        """About how many were decided for while this group was compared with the model."""
        return distinct.estimate(self._customers[COMPARED.index(group)])

    def rows(self, group: str, catalogue: Catalogue) -> SaleRows:
        """The sales of the periods in which this group was compared with the model."""
        pages, cells, sums = self._sums.rows(sorted(self._sums.pages))
        periods, days = np.divmod(pages, _DAYS)
        first_days = np.minimum(
            catalogue.period_starts_ms() // DAY_MS, self._first_days[COMPARED.index(group)]
        )
        kept = both_ran(group, catalogue)[periods] & (days >= first_days[periods])
        return SaleRows(periods[kept], cells[kept] // BUCKETS, cells[kept] % BUCKETS, sums[kept])

    def dump(self) -> Arrays:
        own = {"customers": self._customers, "first_days": self._first_days, "shadows": self.shadows}
        return self._sums.dump() | own

    def load(self, arrays: Arrays) -> None:
        self._sums.load(arrays)
        self._customers, self._first_days = arrays["customers"], arrays["first_days"]
        self.shadows, self.derived = arrays["shadows"], None


def both_ran(group: str, catalogue: Catalogue) -> Mask:
    """By period."""
    return np.array([shares.model > 0 and getattr(shares, group) > 0 for shares in catalogue.periods])
