"""Lists of conditions, arranged by attribute so that a batch of customers is tested in a few steps.

Each list is a *group*, as is each `any` and `all` in it. A group counts its members that pass, and passes with enough.
"""

import math
import sys
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from engine.core.arrays import Mask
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

Counts = NDArray[np.uint8]


class Eligibility:
    """Which of these lists a customer with given attributes passes in full."""

    def __init__(self, lists: Sequence[Sequence[Condition]]) -> None:
        self._width, needed = len(lists), list(map(len, lists))
        by_attribute = defaultdict[str, list[tuple[int, Condition]]](list)
        self._nested: list[tuple[slice, list[int]]] = []
        """For each depth, its groups and their parents."""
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
            self._nested += [(slice(first, len(needed)), parents)] if parents else []
            members = deeper
        self._needed = np.array(needed, np.uint8)
        self._tests = {name: _Tests(own) for name, own in by_attribute.items()}
        self._without_attributes = np.zeros(len(needed), np.uint8)
        for tests in self._tests.values():
            self._without_attributes[tests.groups] += tests.when_missing

    def __bool__(self) -> bool:
        return bool(self._tests)

    def passed(self, attributes: Sequence[Mapping[str, object]]) -> Mask:
        """One row a customer, one column a list."""
        # Starting from a customer without attributes means that those which nobody sent cost nothing.
        passes = self._without_attributes[None].repeat(len(attributes), axis=0)
        for name in self._tests.keys() & set[str]().union(*attributes):
            values = [given.get(name) for given in attributes]
            if not {bool, list}.isdisjoint(map(type, values)):
                values = list(map(_key, values))
            places = {value: place for place, value in enumerate(set(values))}
            rows = np.fromiter(map(places.__getitem__, values), np.int64, len(values))
            tests = self._tests[name]
            gained = np.zeros((len(places), len(self._needed)), np.uint8)
            gained[:, tests.groups] = (
                tests.passes(places) - tests.when_missing
            )  # a loss wraps round, and back
            passes += gained.take(rows, axis=0)
        for groups, parents in reversed(self._nested):
            np.add.at(passes.T, parents, (passes[:, groups] >= self._needed[groups]).T)
        eligible: Mask = passes[:, : self._width] >= self._needed[: self._width]
        return eligible


class _Tests:
    """All conditions on one attribute, by group. Each becomes some kinds, a range, and a list to be in or out of."""

    def __init__(self, conditions: Sequence[tuple[int, Condition]]) -> None:
        self.groups, self._starts = np.unique([group for group, _ in conditions], return_index=True)
        self._kinds = np.empty(len(conditions), np.uint8)
        self._low, self._high = np.full(len(conditions), -np.inf), np.full(len(conditions), np.inf)
        self._must_be_listed = np.array([own.op in ("=", "in", "contains") for _, own in conditions])
        self._listed: dict[Hashable, list[int]] = defaultdict(list)
        for place, (_, condition) in enumerate(conditions):
            self._add(place, condition)
        self.when_missing = self.passes({None: 0})[0]

    def passes(self, values: Mapping[Hashable, int]) -> Counts:
        """One row for each distinct value, given with its row; one column for each of `groups`."""
        kinds = list(map(_KINDS.__getitem__, map(type, values)))
        listed = np.zeros((len(values), len(self._kinds)), np.bool_)
        for value in self._listed.keys() & values.keys():
            listed[values[value], self._listed[value]] = True
        for items, row in values.items() if _LIST in kinds else ():
            for item in self._listed.keys() & items if isinstance(items, frozenset) else ():
                listed[row, self._listed[item]] = True
        passed = (np.array(kinds, np.uint8)[:, None] & self._kinds > 0) & (listed == self._must_be_listed)
        if _NUMBER in kinds:
            numbers = np.array(list(map(_number, values)))[:, None]
            passed &= (self._low <= numbers) & (numbers <= self._high)
        counts: Counts = passed.view(np.uint8)
        if len(self.groups) < len(self._kinds):
            counts = np.add.reduceat(counts, self._starts, axis=1, dtype=np.uint8)
        return counts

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
