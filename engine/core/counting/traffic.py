"""Each action's impressions over the last minutes, hour and day, for the dashboard. It is part of the stored format."""

from typing import Literal, NamedTuple

import numpy as np

from engine.core.arrays import Ints, Rows, numbered, sums_by
from engine.core.counting.entries import ORPHAN
from engine.core.counting.sums import CELL_BITS, PagedSums

Span = Literal["5m", "1h", "24h"]


class Steps(NamedTuple):
    length_ms: int
    number: int


SPANS: dict[Span, Steps] = {"5m": Steps(5_000, 60), "1h": Steps(60_000, 60), "24h": Steps(900_000, 96)}
_LENGTHS_MS, _NUMBERS = np.array(list(SPANS.values())).T
_PARTS = 2
"""Pages for one step, since there may be more slots than a page has cells."""


class Traffic(PagedSums):
    """An impression counts at its own time. A step is dropped once it has left its span."""

    def __init__(self) -> None:
        super().__init__(columns=1)

    def count(self, entries: Rows) -> None:
        shown = np.flatnonzero(entries["standing"] < ORPHAN)
        if not len(shown):
            return
        finest, width = entries["time_ms"][shown] // _LENGTHS_MS[0], int(entries["slot"].max()) + 1
        keys, owner = numbered(finest * width + entries["slot"][shown])
        times_ms, slots = keys // width * _LENGTHS_MS[0], keys % width
        counts = sums_by(owner, entries["sign"][shown])
        old = np.array(list(self.pages), np.int64)
        old_steps, old_spans = np.divmod(old // _PARTS, len(SPANS))
        firsts = int((old_steps * _LENGTHS_MS[old_spans]).max(initial=times_ms[-1])) // _LENGTHS_MS - _NUMBERS
        self.drop(old[old_steps < firsts[old_spans]].tolist())
        steps = times_ms[:, None] // _LENGTHS_MS
        places, spans = np.nonzero(steps >= firsts)
        parts, cells = np.divmod(slots[places], 1 << CELL_BITS)
        self.add((steps[places, spans] * len(SPANS) + spans) * _PARTS + parts, cells, [counts[places]])

    def shown(self, span: Span, now_ms: int, slots: Ints) -> tuple[Ints, Ints]:
        """The edges of the span's steps up to now, and a table of step by these ascending slots."""
        (length_ms, number), place = SPANS[span], list(SPANS).index(span)
        steps = np.arange(number + 1) + now_ms // length_ms - number + 1
        wanted = (steps[:-1, None] * len(SPANS) + place) * _PARTS + np.arange(_PARTS)
        pages, cells, sums = self.rows(wanted.ravel().tolist())
        found, table = pages % _PARTS << CELL_BITS | cells, np.zeros((number, len(slots)), np.int64)
        own = np.isin(found, slots)
        table[pages[own] // _PARTS // len(SPANS) - steps[0], slots.searchsorted(found[own])] = sums[own, 0]
        return np.minimum(steps * length_ms, now_ms), np.maximum(table, 0)
