"""The sum of the ledger's entries: all that the engine has learned."""

from typing import NamedTuple

import numpy as np

from engine.core.arrays import Arrays, Ints, Rows, grown, packed, stacked, unpacked
from engine.core.catalogue import Catalogue
from engine.core.counting.cohorts import Cohorts
from engine.core.counting.daily import Daily
from engine.core.counting.entries import (
    ATTRIBUTED,
    DECIDED_FOR,
    EARLY,
    LATE,
    ORPHAN,
    SALE,
    UNANSWERED,
    UNPROMPTED,
)
from engine.core.counting.events import NEGATIVE, POSITIVE
from engine.core.counting.history import History
from engine.core.counting.loud_customers import LoudCustomers
from engine.core.counting.pending import Pending
from engine.core.counting.sales import Sales
from engine.core.counting.unlearned import LooseResponses, Responses

_STANDINGS = 4
_LATE, _PEAK, _EARLY = range(_STANDINGS, _STANDINGS + 3)
_COLUMNS = DECIDED_FOR + 1
"""Each standing is its own column."""


class Counts(NamedTuple):
    """Lifetime counts by slot."""

    impressions: Ints
    positives: Ints
    negatives: Ints
    pending: Ints
    late: Ints
    orphans: Ints
    peak_positives: Ints
    early: Ints
    unanswered: Ints
    """Pending, or negative only because their windows have closed."""


class Tally:
    def __init__(self) -> None:
        self._sums: Ints = np.zeros((0, _COLUMNS), np.int64)
        self._pending = Pending()
        self._loud = LoudCustomers()
        self.history = History()
        self.cohorts = Cohorts()
        self.daily = Daily()
        self.sales = Sales()

    @property
    def now_ms(self) -> int:
        """The watermark: every event that arrived before this has been counted."""
        return self._pending.closed_ms

    def add(self, postings: list[Rows], catalogue: Catalogue) -> None:
        """Add the entries of several postings. The peak is taken after each, so batching cannot move it."""
        actions = len(catalogue.actions)
        self._sums = sums = grown(self._sums, actions)
        for entries in postings:
            slots, signs = entries["slot"].astype(np.int64), entries["sign"].astype(np.int64)
            np.add.at(sums.reshape(-1), slots * sums.shape[1] + entries["standing"], signs)
            for column, how in ((_LATE, LATE), (_EARLY, EARLY)):
                mistimed = np.flatnonzero(entries["mistimed"] == how)
                np.add.at(sums[:, column], slots[mistimed], signs[mistimed])
            np.maximum(sums[:, _PEAK], sums[:, POSITIVE], out=sums[:, _PEAK])
            waiting = entries["standing"] == UNANSWERED
            self._pending.add(slots[waiting], entries["closes_ms"][waiting], signs[waiting], actions)
        if postings:
            entries = stacked(postings, postings[0].dtype)
            shown = entries.compress(entries["standing"] < ORPHAN)
            if len(shown):
                self.history.add(self._loud.without(shown, catalogue), catalogue, self.now_ms)
                self.cohorts.add(shown, catalogue)
                self.daily.count(shown)
                self.sales.add_shadows(shown)
            if len(compared := entries.compress(entries["standing"] >= SALE)):
                self.sales.add(compared, catalogue)

    def advance(self, now_ms: int) -> None:
        self._pending.close(now_ms)

    def counts(self, actions: int) -> Counts:
        # Only events sent again after their id was forgotten, and across a rebuild, could go below zero.
        sums = np.maximum(grown(self._sums, actions), 0).T
        pending = np.clip(grown(self._pending.counts, actions), 0, sums[UNANSWERED])
        negatives = sums[NEGATIVE] + sums[UNANSWERED] - pending
        impressions = sums[POSITIVE] + negatives + pending
        return Counts(
            impressions, sums[POSITIVE], negatives, pending, *sums[[_LATE, ORPHAN, _PEAK, _EARLY, UNANSWERED]]
        )

    def responses(self) -> Responses:
        totals = self._sums.sum(axis=0).tolist()
        return Responses(totals[POSITIVE] + totals[NEGATIVE], totals[_LATE], totals[_EARLY], totals[ORPHAN])

    def loose_responses(self) -> LooseResponses:
        return LooseResponses(*self._sums[:, [ATTRIBUTED, UNPROMPTED]].sum(axis=0).tolist())

    def dump(self) -> bytes:
        arrays: Arrays = {"sums": self._sums}
        for name, part in self._parts().items():
            arrays |= {f"{name}.{key}": array for key, array in part.dump().items()}
        return packed(arrays)

    def load(self, dumped: bytes) -> None:
        arrays = unpacked(dumped)
        self._sums = grown(arrays["sums"].T, _COLUMNS).T.copy()  # an older one has fewer columns
        for name, part in self._parts().items():
            part.load(
                {key[len(name) + 1 :]: own for key, own in arrays.items() if key.startswith(f"{name}.")}
            )

    def _parts(self) -> dict[str, Pending | History | Cohorts | LoudCustomers | Daily | Sales]:
        return {
            "pending": self._pending,
            "history": self.history,
            "cohorts": self.cohorts,
            "loud": self._loud,
            "daily": self.daily,
            "sales": self.sales,
        }
