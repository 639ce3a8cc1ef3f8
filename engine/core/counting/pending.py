"""Unanswered impressions whose windows are still open, counted by action and closing time."""

import numpy as np

from engine.core.arrays import Arrays, Ints, grown

_SLOT_BITS = 17
_LOOSE_ROWS = 1 << 16


class Pending:
    """There is no timer for each impression: closing times are rounded up, so they fall together."""

    def __init__(self) -> None:
        self.counts: Ints = np.zeros(0, np.int64)
        self.closed_ms = 0
        self._keys: Ints = np.zeros(0, np.int64)
        self._sizes: Ints = np.zeros(0, np.int64)
        self._loose: list[tuple[Ints, Ints]] = []
        self._loose_rows = 0

    def add(self, slots: Ints, closes_ms: Ints, signs: Ints, actions: int) -> None:
        self.counts = grown(self.counts, actions)
        still_open = closes_ms >= self.closed_ms
        slots, signs = slots[still_open], signs[still_open]
        np.add.at(self.counts, slots, signs)
        self._loose.append((closes_ms[still_open] << _SLOT_BITS | slots, signs))
        self._loose_rows += len(slots) + 16
        if self._loose_rows > max(_LOOSE_ROWS, len(self._keys)):
            self._pack()

    def close(self, now_ms: int) -> None:
        """Close the windows that ended before `now_ms`."""
        if now_ms <= self.closed_ms:
            return
        self.closed_ms, edge = now_ms, now_ms << _SLOT_BITS
        if self._loose:
            keys, sizes = map(np.concatenate, zip(*self._loose, strict=True))
            due = keys < edge
            self._drop(keys[due], sizes[due])
            self._loose = [(keys[~due], sizes[~due])]
        cut = np.searchsorted(self._keys, edge)
        self._drop(self._keys[:cut], self._sizes[:cut])
        self._keys, self._sizes = self._keys[cut:], self._sizes[cut:]

    def dump(self) -> Arrays:
        self._pack()
        closed_ms = np.array(self.closed_ms)
        return {"counts": self.counts, "closed_ms": closed_ms, "keys": self._keys, "sizes": self._sizes}

    def load(self, arrays: Arrays) -> None:
        self.counts, self.closed_ms = arrays["counts"], int(arrays["closed_ms"])
        self._keys, self._sizes = arrays["keys"], arrays["sizes"]

    def _drop(self, keys: Ints, sizes: Ints) -> None:
        np.subtract.at(self.counts, keys & (1 << _SLOT_BITS) - 1, sizes)

    def _pack(self) -> None:
        keys, sizes = map(np.concatenate, zip((self._keys, self._sizes), *self._loose, strict=True))
        keys, owner = np.unique(keys, return_inverse=True)
        totals = np.bincount(owner, sizes, len(keys)).astype(np.int64)
        self._keys, self._sizes = keys[totals != 0], totals[totals != 0]
        self._loose, self._loose_rows = [], 0
