"""Impressions and positives of the model and control groups: what `lift` compares.

Each channel's counts are kept by *period*, so that like is compared with like when the control share changes,
and by *bucket* of customers, so that a customer who returns is not taken for many independent ones.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine.core.arrays import Arrays, Ints, Rows, grown
from engine.core.catalogue import Catalogue
from engine.core.counting.events import MODEL, NO_GROUP, POSITIVE

BUCKETS = 64
PERIODS = 64
_CUTS = PERIODS // 2
"""How many of the latest changes of settings start a period of their own."""
_CELLS = (2, BUCKETS, 2)


class Periods:
    """One channel's counts by period, group, bucket and outcome (0: not positive, 1: positive).

    Periods are 2**shift ms long, with the smallest shift that leaves at most `PERIODS` of them in use. They
    nest, so merging them as time passes gives what the same entries would give in any other order.
    """

    def __init__(self) -> None:
        self.shift = 0
        self.starts_ms: Ints = np.zeros(0, np.int64)
        self.counts: Ints = np.zeros((0, *_CELLS), np.int64)

    def add(self, times_ms: Ints, cells: NDArray[np.uint16], signs: Ints, cuts_ms: Ints) -> None:
        starts_ms = self._starts_ms(times_ms, cuts_ms)
        rows = np.searchsorted(self.starts_ms, starts_ms)
        unseen = np.append(self.starts_ms, -1)[rows] != starts_ms
        if unseen.any():
            self._make_room(starts_ms[unseen], cuts_ms)
            rows = np.searchsorted(self.starts_ms, self._starts_ms(times_ms, cuts_ms))
        np.add.at(self.counts.reshape(-1), rows * self.counts[0].size + cells, signs)

    def _starts_ms(self, times_ms: Ints, cuts_ms: Ints) -> Ints:
        starts_ms: Ints = times_ms >> self.shift << self.shift
        if len(cuts_ms) > 1:
            starts_ms = np.maximum(starts_ms, cuts_ms[np.searchsorted(cuts_ms, times_ms, side="right") - 1])
        return starts_ms

    def _make_room(self, times_ms: Ints, cuts_ms: Ints) -> None:
        starts_ms = np.concatenate([self.starts_ms, times_ms])
        # Skip the shifts that a sample already rules out: each try sorts all the times.
        while len(set(self._starts_ms(starts_ms[:256], cuts_ms).tolist())) > PERIODS:
            self.shift += 1
        while len(starts_ms := np.unique(self._starts_ms(starts_ms, cuts_ms))) > PERIODS:
            self.shift += 1
        counts = np.zeros((len(starts_ms), *_CELLS), np.int64)
        np.add.at(counts, np.searchsorted(starts_ms, self._starts_ms(self.starts_ms, cuts_ms)), self.counts)
        self.starts_ms, self.counts = starts_ms, counts


class Cohorts:
    def __init__(self) -> None:
        self.channels: dict[int, Periods] = {}
        """By channel number; only channels with an impression that carried a group."""
        self.ungrouped: Ints = np.zeros(0, np.int64)
        """Impressions without a group, by channel number."""
        self.derived: dict[int, Any] = {}
        """What a reader worked out from a channel's counts. It is dropped when they change."""

    def add(self, entries: Rows, catalogue: Catalogue) -> None:
        if (others := entries["group"] < MODEL).any():
            entries = entries.compress(~others)
        channels = catalogue.columns.channel.take(entries["slot"])
        self.ungrouped = grown(self.ungrouped, len(catalogue.channels))
        outcomes = entries["standing"] == POSITIVE
        cells = (
            entries["group"].view(np.uint8) * np.uint16(BUCKETS) + (entries["customer"] & (BUCKETS - 1))
        ) * 2 + outcomes
        times_ms, signs = np.maximum(entries["time_ms"], 0), entries["sign"].astype(np.int64)
        cuts_ms = np.sort([0, *catalogue.configured_ms[-_CUTS:]])

        # One part for each channel's grouped entries, and the next for its ungrouped ones.
        parts = channels * 2 + (entries["group"] == NO_GROUP)
        sizes = np.bincount(parts)
        used, ends = np.flatnonzero(sizes).tolist(), np.cumsum(sizes)
        if len(used) > 1:
            order = np.argsort(parts.astype(np.min_scalar_type(used[-1])), kind="stable")
            times_ms, cells, signs = times_ms[order], cells[order], signs[order]
        for part in used:
            (channel, ungrouped), rows = divmod(part, 2), slice(ends[part] - sizes[part], ends[part])
            self.derived.pop(channel, None)
            if ungrouped:
                self.ungrouped[channel] += signs[rows].sum()
                continue
            if channel not in self.channels:
                self.channels[channel] = Periods()
            self.channels[channel].add(times_ms[rows], cells[rows], signs[rows], cuts_ms)

    def dump(self) -> Arrays:
        kept, empty = self.channels.values(), Periods()
        return {
            "ungrouped": self.ungrouped,
            "channels": np.array([(n, p.shift, len(p.counts)) for n, p in self.channels.items()], np.int64),
            "starts_ms": np.concatenate([periods.starts_ms for periods in (empty, *kept)]),
            "counts": np.concatenate([periods.counts for periods in (empty, *kept)]),
        }

    def load(self, arrays: Arrays) -> None:
        self.ungrouped, self.channels, self.derived = np.array(arrays["ungrouped"]), {}, {}
        row = 0
        for channel, shift, length in arrays["channels"].tolist():
            periods = self.channels[channel] = Periods()
            periods.shift = shift
            periods.starts_ms = arrays["starts_ms"][row : row + length].copy()
            periods.counts = arrays["counts"][row : row + length].copy()
            row += length
