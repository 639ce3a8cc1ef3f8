"""A *spell* is one reason to keep a customer from some actions for a time. The layout is part of the stored format."""

from collections.abc import Iterable, Iterator
from itertools import repeat

import numpy as np
from xxhash import xxh3_64_intdigest

from engine.core.arrays import Hashes, Ints, Rows, matches, stacked
from engine.core.catalogue.products import SCOPE_BITS

OPTED_OUT, TOOK, IGNORED = range(3)
SPELL = np.dtype([("person", "<u8"), ("scope", "<i8"), ("time_ms", "<i8"), ("end_ms", "<i8"), ("kind", "u1")])
"""
| Kind      | time_ms             | end_ms                                           |
| OPTED_OUT | when they said so   | its `until`; 0 if it is lifted                   |
| TOOK      | 0                   | the positive's time, to which a rule adds its own |
| IGNORED   | when a pause begins | when the last pause begins; 0 if there is none   |
"""

_PERSON_SEED = 7
_HALF = SCOPE_BITS // 2
_LOW = (1 << _HALF) - 1
LAST_MS = (1 << 64 - _HALF) - 1
"""In the year 2527. A time shares its word with half of a scope, so that a spell takes 24 bytes."""
_RECENT_ROWS, _STEP_ROWS = 1 << 16, 1 << 16


def people(customer_ids: Iterable[str]) -> Hashes:
    return np.fromiter(each_person(customer_ids), np.uint64)


def each_person(customer_ids: Iterable[str]) -> Iterator[int]:
    """The hash by which each customer is known to suppression, attribution and contact limits."""
    return map(xxh3_64_intdigest, map(str.encode, customer_ids), repeat(_PERSON_SEED))


class SpellTable:
    """One spell for each customer and scope: the last to be added, or else the one with the latest times.

    New ones gather in a small sorted run, so that the large one is seldom moved.
    """

    def __init__(self, *, last_wins: bool) -> None:
        self._last_wins, self._runs = last_wins, (_Run(), _Run())
        self._waiting: list[Rows] = []
        self._waiting_rows = 0

    def add(self, spells: Rows) -> None:
        if len(spells):
            self._waiting.append(spells)
            self._waiting_rows += len(spells)
        if self._waiting_rows > _RECENT_ROWS:
            self._take_in()

    def of(self, persons: Hashes) -> tuple[Ints, Rows]:
        """These customers' spells, each with its customer's place."""
        self._take_in()
        found = [(run, *matches(persons, run.persons)) for run in self._runs]
        spells = stacked([run.at(places) for run, _, places in found], SPELL)
        return np.concatenate([rows for _, rows, _ in found]), spells

    def _take_in(self) -> None:
        if not self._waiting:
            return
        new, self._waiting, self._waiting_rows = stacked(self._waiting, SPELL), [], 0
        times = () if self._last_wins else (new["end_ms"], new["time_ms"])
        new = new.take(np.lexsort((*times, new["scope"], new["person"])))
        same = (new["person"][1:] == new["person"][:-1]) & (new["scope"][1:] == new["scope"][:-1])
        new = new.compress(np.append(~same, True))
        for run in self._runs:
            new = self._update(run, new)
        large, recent = self._runs
        recent.insert(new)
        if len(recent.persons) > _RECENT_ROWS:
            large.insert(recent.at(np.arange(len(recent.persons))))
            self._runs = large, _Run()

    def _update(self, run: _Run, new: Rows) -> Rows:
        """Returns those of `new` that the run has no spell for."""
        items, places = matches(new["person"], run.persons)
        old = run.at(places)
        known = old["scope"] == new["scope"][items]
        own, old, places = new.take(items[known]), old.compress(known), places[known]
        tie = (own["time_ms"] == old["time_ms"]) & (own["end_ms"] > old["end_ms"])
        wins = self._last_wins | (own["time_ms"] > old["time_ms"]) | tie
        run.put(places[wins], own.compress(wins))
        return np.delete(new, items[known])


class _Run:
    """Spells, sorted by customer. Each is three words: the customer, and then each time with half of the scope."""

    def __init__(self) -> None:
        self._words = np.zeros((0, 3), np.uint64)

    @property
    def persons(self) -> Hashes:
        return self._words[:, 0]

    def at(self, places: Ints) -> Rows:
        spells, (persons, times, ends) = np.zeros(len(places), SPELL), self._words.take(places, axis=0).T
        spells["person"], spells["scope"] = persons, (times & _LOW) << _HALF | ends & _LOW
        spells["time_ms"], spells["end_ms"] = times >> _HALF, ends >> _HALF
        return spells

    def put(self, places: Ints, spells: Rows) -> None:
        scopes, times, ends = (spells[field].astype(np.uint64) for field in ("scope", "time_ms", "end_ms"))
        words = spells["person"], times << _HALF | scopes >> _HALF, ends << _HALF | scopes & _LOW
        self._words[places] = np.column_stack(words)

    def insert(self, spells: Rows) -> None:
        """Sorted spells. It makes room in place, from the end, since a copy would double the memory."""
        before, count = self.persons.searchsorted(spells["person"]), len(self._words)
        self._words.resize((count + len(spells), 3), refcheck=False)
        whole = self._words.view("V24")[:, 0]
        for start in reversed(range(0, count, _STEP_ROWS)):
            stop = min(start + _STEP_ROWS, count)
            first, last = before.searchsorted([start, stop])
            shifts = first + np.bincount(before[first:last] - start, minlength=stop - start).cumsum()
            whole[np.arange(start, stop) + shifts] = whole[start:stop].copy()
        self.put(before + np.arange(len(spells)), spells)
