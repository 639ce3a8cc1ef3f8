"""A channel's `eligibility` conditions, arranged by attribute so that a batch is tested in a few steps."""

import math
import sys
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from engine.core.arrays import Mask
from engine.core.messages import CheckedAction, Condition

_TEXT, _NUMBER, _BOOLEAN, _MISSING, _CONTRADICTORY = range(5)
_KINDS = {str: _TEXT, int: _NUMBER, float: _NUMBER, tuple: _BOOLEAN, type(None): _MISSING}


class Eligibility:
    """Which of these actions a customer with given attributes may be offered."""

    def __init__(self, actions: Sequence[CheckedAction]) -> None:
        conditions: dict[str, dict[int, list[Condition]]] = defaultdict(lambda: defaultdict(list))
        for column, action in enumerate(actions):
            for condition in action.eligibility or ():
                conditions[condition.attribute][column].append(condition)
        self._tests = {name: _Tests(by_column) for name, by_column in conditions.items()}
        self._needed = np.array([len({c.attribute for c in a.eligibility or ()}) for a in actions], np.uint8)

    def __bool__(self) -> bool:
        return bool(self._tests)

    def passed(self, attributes: Sequence[Mapping[str, object]]) -> Mask:
        """One row a customer, one column an action."""
        # Counting passes means that attributes which nobody sent cost nothing.
        passes = np.zeros((len(attributes), len(self._needed)), np.uint8)
        for name in self._tests.keys() & set[str]().union(*attributes):
            values = [given.get(name) for given in attributes]
            if not {bool, list}.isdisjoint(map(type, values)):
                values = list(map(_key, values))
            places = {value: place for place, value in enumerate(set(values))}
            rows = np.fromiter(map(places.__getitem__, values), np.int64, len(values))
            tests = self._tests[name]
            by_value = np.zeros((len(places), len(self._needed)), np.uint8)
            by_value[:, tests.columns] = tests.passed(places)
            passes += by_value.take(rows, axis=0)
        eligible: Mask = passes == self._needed
        return eligible


class _Tests:
    """All conditions on one attribute. An action's become a kind, a range and a list to be in or out of."""

    def __init__(self, by_column: Mapping[int, list[Condition]]) -> None:
        self.columns = np.array(list(by_column))
        self._kind = np.empty(len(by_column), np.int8)
        self._low, self._high = np.full(len(by_column), -np.inf), np.full(len(by_column), np.inf)
        self._must_be_listed = np.zeros(len(by_column), np.bool_)
        self._listed: dict[Hashable, list[int]] = defaultdict(list)
        for place, conditions in enumerate(by_column.values()):
            self._add(place, conditions)

    def passed(self, values: Mapping[Hashable, int]) -> Mask:
        """One row for each distinct value, given with its row; one column for each of `columns`."""
        kinds = np.fromiter(map(_KINDS.__getitem__, map(type, values)), np.int8, len(values))
        listed = np.zeros((len(values), len(self.columns)), np.bool_)
        for value in self._listed.keys() & values.keys():
            listed[values[value], self._listed[value]] = True
        passed: Mask = (kinds[:, None] == self._kind) & (listed == self._must_be_listed)
        if (kinds == _NUMBER).any():
            numbers = np.array(list(map(_number, values)))[:, None]
            passed &= (self._low <= numbers) & (numbers <= self._high)
        return passed

    def _add(self, place: int, conditions: list[Condition]) -> None:
        kinds: set[int] = set()
        wanted: list[set[Hashable]] = []
        unwanted: set[Hashable] = set()
        for condition in conditions:
            op, value = condition.op, condition.value
            keys = set(map(_key, value if isinstance(value, list) else [value]))
            kinds.update(_KINDS[type(key)] for key in keys)
            if op in ("=", "in"):
                wanted.append(keys)
            elif op in ("!=", "not_in"):
                unwanted |= keys
            elif op in (">", ">="):
                low = _number(value) if op == ">=" else math.nextafter(_number(value), math.inf)
                self._low[place] = max(self._low[place], low)
            else:
                high = _number(value) if op == "<=" else math.nextafter(_number(value), -math.inf)
                self._high[place] = min(self._high[place], high)
        self._kind[place] = kinds.pop() if len(kinds) == 1 else _CONTRADICTORY
        self._must_be_listed[place] = bool(wanted)
        for key in set.intersection(*wanted) - unwanted if wanted else unwanted:
            self._listed[key].append(place)


def _key(value: object) -> object:
    """Booleans are wrapped, because Python takes True for 1. A list passes no condition, like a missing value."""
    return (value,) if type(value) is bool else None if type(value) is list else value


def _number(value: object) -> float:
    """Zero for what is not a number, which only the test of its kind can refuse."""
    if type(value) is float:
        return value
    try:
        return float(value) if type(value) is int else 0.0
    except OverflowError:
        return sys.float_info.max if isinstance(value, int) and value > 0 else -sys.float_info.max
