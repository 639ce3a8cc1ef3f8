"""Lists of conditions, arranged by attribute so that a batch of customers is tested in a few steps.

Each list is a *group*, as is each `any` and `all` in it. A group counts its members that pass, and passes with enough.
"""

import math
import sys
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from engine.core.arrays import Ints, Mask
from engine.core.messages import Condition

_TEXT, _NUMBER, _BOOLEAN, _LIST, _MISSING = 1, 2, 4, 8, 16
_KINDS = {str: _TEXT, int: _NUMBER, float: _NUMBER, tuple: _BOOLEAN, frozenset: _LIST, type(None): _MISSING}
_KINDS_BY_OPERATOR = {
    "contains": _TEXT | _LIST,
    "not_contains": _TEXT | _LIST | _MISSING,
    "missing": _MISSING,
    "present": _TEXT | _NUMBER | _BOOLEAN | _LIST,
}
"""Any other operator passes only a value of the same kind as its own."""

_REMEMBERED_BYTES, _ENTRY_BYTES = 1 << 21, 200
"""For each attribute."""

Counts = NDArray[np.uint8]


class Eligibility:
    """Which of these lists a customer with given attributes passes in full."""

    def __init__(self, lists: Sequence[Sequence[Condition]]) -> None:
        self._width, needed = len(lists), list(map(len, lists))
        by_attribute = defaultdict[str, list[tuple[int, Condition]]](list)
        self._nested: list[tuple[slice, Ints, Ints]] = []
        """For each depth: its groups, their parents, and where each parent's groups start among them."""
        members = [(group, condition) for group, own in enumerate(lists) for condition in own]
        while members:
            deeper, first, parents = [], len(needed), []
            for group, condition in members:
                if inner := condition.any or condition.all:
                    deeper += [(len(needed), member) for member in inner]
                    needed.append(1 if condition.any else len(inner))
                    parents.append(group)
                else:
                    by_attribute[condition.attribute or ""].append((group, condition))
            if parents:
                self._nested.append((slice(first, len(needed)), *np.unique(parents, return_index=True)))
            members = deeper
        self._needed = np.array(needed, np.uint8)
        self._tests = {name: _Tests(own, len(needed)) for name, own in by_attribute.items()}
        self._without_attributes = np.zeros((1, len(needed)), np.uint8)
        for tests in self._tests.values():
            self._without_attributes += tests.when_missing

    def __bool__(self) -> bool:
        return bool(self._tests)

    def passed(self, attributes: Sequence[Mapping[str, object]]) -> Mask:
        """One row a customer, one column a list."""
        # Starting from a customer without attributes means that those which nobody sent cost nothing.
        passes = self._without_attributes.repeat(len(attributes), axis=0)
        for name in self._tests.keys() & set[str]().union(*attributes):
            passes += self._tests[name].gains([given.get(name) for given in attributes])
        for groups, parents, starts in reversed(self._nested):
            passed = passes[:, groups] >= self._needed[groups]
            passes[:, parents] += np.add.reduceat(passed, starts, axis=1, dtype=np.uint8)
        eligible: Mask = passes >= self._needed
        return eligible[:, : self._width] if self._nested else eligible


class _Tests:
    """All conditions on one attribute, by group. Each becomes some kinds, a range, and a list to be in or out of."""

    def __init__(self, conditions: Sequence[tuple[int, Condition]], groups: int) -> None:
        self._owners, self._groups = np.array([group for group, _ in conditions]), groups
        self._kinds = np.empty(len(conditions), np.uint8)
        self._low, self._high = np.full(len(conditions), -np.inf), np.full(len(conditions), np.inf)
        self._must_be_listed = np.array([own.op in ("=", "in", "contains") for _, own in conditions])
        self._listed: dict[Hashable, list[int]] = defaultdict(list)
        for place, (_, condition) in enumerate(conditions):
            self._add(place, condition)
        self._edges = sorted({*self._low.tolist(), *np.nextafter(self._high, np.inf).tolist()})
        self._known: dict[Hashable, bytes] = {}
        self.when_missing = self.passes(None)

    def passes(self, value: object) -> Counts:
        """By group: how many of its conditions this value passes."""
        kind, listed = _KINDS[type(value)], np.zeros(len(self._kinds), np.bool_)
        for item in value if isinstance(value, frozenset) else [value]:
            listed[self._listed.get(item, [])] = True
        passed = (self._kinds & kind > 0) & (listed == self._must_be_listed)
        if kind == _NUMBER:
            passed &= (self._low <= _number(value)) & (_number(value) <= self._high)
        return np.bincount(self._owners[passed], minlength=self._groups).astype(np.uint8)

    def gains(self, values: list[object]) -> Counts:
        """For each value, its `passes` less those of a missing one. A loss wraps round, and back."""
        if not {bool, list}.isdisjoint(map(type, values)):
            values = list(map(_key, values))
        rows = {value: self._gain(value) for value in set(values)}
        return np.ndarray((len(values), self._groups), np.uint8, b"".join(map(rows.__getitem__, values)))

    def _gain(self, value: object) -> bytes:
        """Values that no condition tells apart are worked out once."""
        alike: Hashable
        if isinstance(value, frozenset):
            alike = frozenset(filter(self._listed.__contains__, value))
        elif value in self._listed:
            alike = value
        else:
            kind = _KINDS[type(value)]
            alike = kind, bisect_right(self._edges, _number(value)) if kind == _NUMBER else 0
        if alike not in self._known:
            if len(self._known) * (self._groups + _ENTRY_BYTES) > _REMEMBERED_BYTES:
                self._known.clear()
            self._known[alike] = (self.passes(value) - self.when_missing).tobytes()
        return self._known[alike]

    def _add(self, place: int, condition: Condition) -> None:
        op, value = condition.op or "", condition.value
        keys = list(map(_key, value if isinstance(value, list) else [value]))
        self._kinds[place] = _KINDS_BY_OPERATOR.get(op) or _KINDS[type(keys[0])]
        if op in (">", ">="):
            self._low[place] = _number(value) if op == ">=" else math.nextafter(_number(value), math.inf)
        elif op in ("<", "<="):
            self._high[place] = _number(value) if op == "<=" else math.nextafter(_number(value), -math.inf)
        elif value is not None:
            for key in keys:
                self._listed[key].append(place)


def _key(value: object) -> object:
    """Booleans are wrapped, because Python takes True for 1."""
    return (value,) if type(value) is bool else frozenset(value) if type(value) is list else value


def _number(value: object) -> float:
    """Zero for what is not a number, which only the test of its kind can refuse."""
    if type(value) is float:
        return value
    try:
        return float(value) if type(value) is int else 0.0
    except OverflowError:
        return sys.float_info.max if isinstance(value, int) and value > 0 else -sys.float_info.max
