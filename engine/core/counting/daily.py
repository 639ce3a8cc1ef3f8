"""Impressions, positives and money by day, action and group: what `report` gives."""

from typing import NamedTuple

import numpy as np

from engine.core.arrays import Floats, Ints, Rows
from engine.core.counting.events import GROUP_NAMES, POSITIVE
from engine.core.counting.sums import PagedSums, in_millionths
from engine.core.messages.times import DAY_MS

UNKNOWN_DAY = 0
"""Of what was counted under format 1."""
_PAGE_SLOTS, _PAGES_A_DAY = 256, 512


class DailyRows(NamedTuple):
    days: Ints
    slots: Ints
    groups: Ints
    """Places in `GROUP_NAMES`."""
    sums: Floats
    """Impressions, positives, and money in millionths."""


class Daily(PagedSums):
    """A positive and its money count on the day of their impression, in UTC."""

    def __init__(self) -> None:
        super().__init__(columns=3)

    def count(self, shown: Rows) -> None:
        signs = shown["sign"]
        sums = [signs, signs * (shown["standing"] == POSITIVE), in_millionths(shown)]
        self.add_to(shown["time_ms"] // DAY_MS, shown["slot"].astype(np.int64), shown["group"], sums)

    def add_to(self, days: Ints, slots: Ints, groups: Ints, sums: list[Floats]) -> None:
        cells = slots % _PAGE_SLOTS * len(GROUP_NAMES) + groups % len(GROUP_NAMES)
        self.add(days * _PAGES_A_DAY + slots // _PAGE_SLOTS, cells, sums)

    def table(self) -> DailyRows:
        pages, cells, sums = self.rows()
        (days, parts), (slots, groups) = np.divmod(pages, _PAGES_A_DAY), np.divmod(cells, len(GROUP_NAMES))
        return DailyRows(days, parts * _PAGE_SLOTS + slots, groups, sums)
