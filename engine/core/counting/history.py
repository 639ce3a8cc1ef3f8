"""Each action's impressions and positives by time, and its positives by delay, in bounded space.

Time is cut into buckets that double in width with their distance from the latest impression. The edges lie on
powers of two of the epoch, so buckets only ever merge: what is stored depends on the entries, not on their
order, and an entry that takes another back always finds its bucket.
"""

import numpy as np

from engine.core.arrays import NEVER, Arrays, Floats, Ints, Rows, grown
from engine.core.catalogue import Catalogue
from engine.core.counting.events import NEGATIVE, POSITIVE
from engine.core.counting.past import DELAY_EDGES_MS, UPLOAD_MS, Lower, Past, bins_passed

_FINEST_BITS = 3
"""The narrowest bucket is 8 ms."""
_OLD_MS = 60_000
"""An event that is older than this when it arrives is part of an upload."""
_PER_WIDTH = 2
"""The most buckets of one width."""
_BUCKETS = 42 * _PER_WIDTH
_SHOWN, _POSITIVES, _TIMES, _SCORES, _SCORED_POSITIVES, _WITH_PREDICTORS = range(6)
_PLAIN_KINDS, _ALL_KINDS = 3, 6
"""The last three take no room until an impression has a score or predictors."""

_LAST_POSITIONS = np.array([1, 2, 3, 4, 5, 6, 8, 11, 16, 24, 40])
"""Positions are counted in bands, which end at these. Band 0 is the top, and takes those that are not known."""
_BAND_BITS = 4


class History:
    def __init__(self) -> None:
        self._first_ms: Ints = np.full(_BUCKETS, NEVER)
        self._last_ms: Ints = np.full(_BUCKETS, -1)
        self._sums: Floats = np.zeros((_BUCKETS, _PLAIN_KINDS, 0))
        self._pairs: Ints = np.zeros(0, np.int64)
        """Slot and band of each column of `_lower`. Only the pairs that have been seen take room."""
        self._lower: Floats = np.zeros((_BUCKETS, _PLAIN_KINDS, 0))
        self._delays = np.zeros((len(DELAY_EDGES_MS) - 1, 0), np.int32)
        self._answered_ms: Ints = np.zeros(0, np.int64)
        self._uploads: Ints = np.zeros((2, 0), np.int64)
        self.revisions: Ints = np.zeros(0, np.int64)
        """By slot, a number that grows with each entry. It is not stored."""

    @property
    def latest_ms(self) -> int:
        return max(int(self._last_ms.max()), 0)

    def add(self, entries: Rows, catalogue: Catalogue, now_ms: int) -> None:
        """`now_ms` is when the entries arrived. It shapes only what is noted about uploads."""
        times_ms, slots = np.maximum(entries["time_ms"], 0), entries["slot"].astype(np.int64)
        signs, positive = entries["sign"], np.flatnonzero(entries["standing"] == POSITIVE)
        plain = not (np.isfinite(entries["score"]).any() or entries["has_predictors"].any())
        self._reserve(len(catalogue.actions), _PLAIN_KINDS if plain else _ALL_KINDS)
        latest_ms = max(self.latest_ms, int(times_ms.max(initial=0)))
        if latest_ms > self.latest_ms:
            self._coarsen(latest_ms)
        buckets = buckets_of(times_ms, latest_ms)
        np.minimum.at(self._first_ms, buckets, times_ms)
        np.maximum.at(self._last_ms, buckets, times_ms)
        np.add.at(self.revisions, slots, 1)

        _add(self._sums, entries, buckets, slots, times_ms)
        if len(lower := np.flatnonzero(entries["position"] > 1)):
            columns = self._columns(slots[lower] << _BAND_BITS | bands_of(entries["position"][lower]))
            _add(self._lower, entries.take(lower), buckets[lower], columns, times_ms[lower])
        delays_ms = entries["delay_ms"][positive]
        np.maximum.at(self._answered_ms, slots[positive], times_ms[positive] + delays_ms.astype(np.int64))
        bins = bins_passed(delays_ms) - 1
        np.add.at(
            self._delays.reshape(-1),
            bins * self._delays.shape[1] + slots[positive],
            signs[positive].astype(np.int32),
        )
        self._note_uploads(entries, now_ms)

    def of(self, slots: Ints) -> Past:
        self._reserve(int(slots.max()) + 1, _PLAIN_KINDS)
        used = self._used()
        sums = np.maximum(np.stack([self._sums[b].take(slots, axis=1) for b in used or [0]], axis=1), 0)
        held = sums[_SHOWN].any(axis=1)
        held[-1] |= not held.any()
        buckets, sums = np.array(used or [0])[held], sums[:, held]
        shown, positives, times_ms, scores, scored_positives, with_predictors = grown(sums, _ALL_KINDS)
        last_ms = np.maximum(self._last_ms[buckets], 0)
        first_ms = np.minimum(self._first_ms[buckets], last_ms)
        delays = np.maximum(self._delays.take(slots, axis=1), 0.0)
        mean_ms = np.clip(times_ms / np.maximum(shown, 1), first_ms[:, None], last_ms[:, None])
        tables = (
            mean_ms,
            shown,
            np.minimum(positives, shown),
            scores,
            scored_positives,
            with_predictors,
            delays,
        )
        arrived_ms, lag_ms = self._uploads[:, slots]
        return Past(
            first_ms,
            last_ms,
            *tables,
            self._answered_ms[slots],
            arrived_ms,
            lag_ms,
            self._lower_of(slots, buckets),
        )

    def dump(self) -> Arrays:
        used = self._used()
        actions = len(np.trim_zeros(self.revisions, "b"))
        return {
            "first_ms": self._first_ms[used],
            "last_ms": self._last_ms[used],
            "sums": self._sums[used, :, :actions],
            "pairs": self._pairs,
            "lower": self._lower[used, :, : len(self._pairs)],
            "delays": self._delays[:, :actions],
            "answered_ms": self._answered_ms[:actions],
            "uploads": self._uploads[:, :actions],
        }

    def load(self, arrays: Arrays) -> None:
        first_ms, last_ms, sums = arrays["first_ms"], arrays["last_ms"], arrays["sums"]
        buckets = buckets_of(first_ms, int(last_ms.max(initial=0)))
        self._first_ms, self._last_ms = np.full(_BUCKETS, NEVER), np.full(_BUCKETS, -1)
        self._sums = np.zeros((_BUCKETS, *sums.shape[1:]))
        self._first_ms[buckets], self._last_ms[buckets], self._sums[buckets] = first_ms, last_ms, sums
        self._pairs = np.array(arrays["pairs"])
        self._lower = np.zeros((_BUCKETS, *arrays["lower"].shape[1:]))
        self._lower[buckets] = arrays["lower"]
        self._delays = np.array(arrays["delays"], order="C")
        self._answered_ms = np.array(arrays["answered_ms"])
        self._uploads = np.array(arrays["uploads"])
        self.revisions = np.full(sums.shape[2], self.revisions.max(initial=0) + 1)

    def _columns(self, pairs: Ints) -> Ints:
        """Each pair's column of `_lower`, which grows to take new ones."""
        self._pairs = np.append(self._pairs, np.setdiff1d(pairs, self._pairs))
        self._lower = self._enlarged(self._lower, len(self._pairs), self._sums.shape[1])
        order = np.argsort(self._pairs)
        return order[self._pairs.searchsorted(pairs, sorter=order)]

    def _lower_of(self, slots: Ints, buckets: Ints) -> Lower:
        places = np.full(len(self.revisions), -1)
        places[slots] = np.arange(len(slots))
        columns = np.flatnonzero((actions := places[self._pairs >> _BAND_BITS]) >= 0)
        sums = np.maximum(self._lower[:, :, columns][buckets].swapaxes(0, 1), 0)
        shown, positives, _, *scored, _ = grown(sums, _ALL_KINDS)
        return Lower(actions[columns], self._pairs[columns] % (1 << _BAND_BITS), shown, positives, *scored)

    def _note_uploads(self, entries: Rows, now_ms: int) -> None:
        lags_ms = now_ms - entries["time_ms"] - entries["delay_ms"].astype(np.int64)
        new = (entries["sign"] > 0) & (entries["standing"] != NEGATIVE) & (entries["mistimed"] == 0)
        old = np.flatnonzero(new & (lags_ms > _OLD_MS))
        slots, (arrived_ms, lag_ms) = entries["slot"][old], self._uploads
        lag_ms[slots] *= arrived_ms[slots] > now_ms - UPLOAD_MS
        arrived_ms[slots] = now_ms
        np.maximum.at(lag_ms, slots, lags_ms[old])

    def _used(self) -> list[int]:
        """The buckets that hold anything, oldest first."""
        used: list[int] = np.argsort(self._first_ms)[: np.count_nonzero(self._last_ms >= 0)].tolist()
        return used

    def _reserve(self, actions: int, kinds: int) -> None:
        self._sums = self._enlarged(self._sums, actions, kinds)
        if more := self._sums.shape[2] - len(self.revisions):
            self._delays = np.pad(self._delays, ((0, 0), (0, more)))
            self._uploads = np.pad(self._uploads, ((0, 0), (0, more)))
            self._answered_ms = np.pad(self._answered_ms, (0, more))
            self.revisions = np.pad(self.revisions, (0, more))

    def _enlarged(self, old: Floats, columns: int, kinds: int) -> Floats:
        """Only the buckets in use are written, so the others take no memory."""
        _, old_kinds, old_room = old.shape
        if columns <= old_room and kinds <= old_kinds:
            return old
        room = old_room if columns <= old_room else max(columns, old_room * 5 // 4)
        new, used = np.zeros((_BUCKETS, max(kinds, old_kinds), room)), self._used()
        new[used, :old_kinds, :old_room] = old[used]
        return new

    def _coarsen(self, latest_ms: int) -> None:
        # Oldest first, so that a bucket has left its place before a newer one moves in.
        used = self._used()
        for old, new in zip(used, buckets_of(self._first_ms[used], latest_ms).tolist(), strict=True):
            if new != old:
                for sums in (self._sums, self._lower):
                    sums[new], sums[old] = sums[new] + sums[old], 0
                self._first_ms[new] = min(self._first_ms[new], self._first_ms[old])
                self._last_ms[new] = self._last_ms[old]
                self._first_ms[old], self._last_ms[old] = NEVER, -1


def _add(table: Floats, entries: Rows, buckets: Ints, columns: Ints, times_ms: Ints) -> None:
    _, kinds, room = table.shape
    sums, cells = table.reshape(-1), buckets * (kinds * room) + columns
    signs, scores = entries["sign"].astype(np.float64), entries["score"].astype(np.float64)
    positive, scored = np.flatnonzero(entries["standing"] == POSITIVE), np.isfinite(scores)
    np.add.at(sums, cells + _SHOWN * room, signs)
    np.add.at(sums, cells + _TIMES * room, signs * times_ms)
    np.add.at(sums, cells[positive] + _POSITIVES * room, signs[positive])
    if scored.any():
        np.add.at(sums, cells[scored] + _SCORES * room, signs[scored] * scores[scored])
        np.add.at(sums, cells[positive] + _SCORED_POSITIVES * room, signs[positive] * scored[positive])
    if len(described := np.flatnonzero(entries["has_predictors"])):
        np.add.at(sums, cells[described] + _WITH_PREDICTORS * room, signs[described])


def bands_of(positions: Ints) -> Ints:
    return _LAST_POSITIONS.searchsorted(positions)


def buckets_of(times_ms: Ints, latest_ms: int) -> Ints:
    """Each time's bucket: the widest that lies at least `_PER_WIDTH` of its own widths before the latest."""
    times, latest = times_ms >> _FINEST_BITS, np.int64(latest_ms >> _FINEST_BITS)
    bits = np.frexp((latest - times) // _PER_WIDTH)[1].astype(np.int64)
    bits -= (latest >> bits) - (times >> bits) < _PER_WIDTH
    buckets: Ints = (bits + 1) * _PER_WIDTH + (times >> np.maximum(bits, 0)) % _PER_WIDTH
    return buckets
