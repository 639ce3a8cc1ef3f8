"""What each customer is kept from: by opting out, by having taken an offer, or by ignoring one."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from copy import deepcopy
from itertools import product

import numpy as np

from engine.core.arrays import Hashes, Ints, Mask, Rows, matches
from engine.core.catalogue import Catalogue
from engine.core.catalogue.products import product_of, scope_of
from engine.core.messages.times import duration_ms
from engine.core.suppression.opt_outs import opt_out_scope
from engine.core.suppression.spells import IGNORED, OPTED_OUT, TOOK, SpellTable, each_person, people

KINDS = (OPTED_OUT, TOOK, IGNORED)
_FILTER_BYTES = 1 << 24
_MARKS = bytes(1 << (n & 7) | 1 << (n >> 3 & 7) | 1 << (n >> 6) for n in range(512))


class Suppressions:
    """Every customer's spells of each kind."""

    def __init__(self) -> None:
        self._tables = {kind: SpellTable(last_wins=kind == IGNORED) for kind in KINDS}
        self._filter = np.zeros(0, np.uint8)
        """A Bloom filter, so that most customers need no search.

        A hash's top 24 bits pick a byte. Its low 9 bits pick one of `_MARKS`: up to three bits to set in that byte.
        """

    def __bool__(self) -> bool:
        return bool(len(self._filter))

    def add(self, spells: Rows) -> None:
        if not len(spells):
            return
        if not self:
            self._filter = np.zeros(_FILTER_BYTES, np.uint8)
        marks = np.frombuffer(_MARKS, np.uint8)[spells["person"] & 511]
        np.bitwise_or.at(self._filter, spells["person"] >> 40, marks)
        for kind, table in self._tables.items():
            table.add(spells.compress(spells["kind"] == kind))

    def may_concern(self, customer_ids: Iterable[str]) -> list[bool]:
        """For each customer, false if they surely have no spell."""
        bits = self._filter.data
        return [not _MARKS[own & 511] & ~bits[own >> 40] for own in each_person(customer_ids)]

    def blocked(
        self, scopes: Scopes, customer_ids: Sequence[str], now_ms: int, kinds: Iterable[int] = KINDS
    ) -> Mask:
        """By customer and action."""
        blocked = np.zeros((len(customer_ids), scopes.width), np.bool_)
        persons = people(customer_ids)
        for kind in kinds:
            if len(scopes.by_kind[kind]):
                rows, columns, _ = self.in_force(kind, scopes, persons, now_ms)
                blocked[rows, columns] = True
        return blocked

    def in_force(self, kind: int, scopes: Scopes, persons: Hashes, now_ms: int) -> tuple[Ints, Ints, Ints]:
        """For each spell that keeps a customer from an action now: the places of those two, and until when."""
        rows, spells = self._tables[kind].of(persons)
        scope, columns, lengths_ms = scopes.by_kind[kind].T
        found, places = matches(spells["scope"], scope)
        until_ms = spells["end_ms"][found] + lengths_ms[places]
        begun = spells["time_ms"][found] <= now_ms if kind == IGNORED else True
        current = begun & (now_ms < until_ms)
        return rows[found[current]], columns[places[current]], until_ms[current]

    def opted_out(self, catalogue: Catalogue, offers: Sequence[tuple[str, int]], now_ms: int) -> list[bool]:
        """For each pair of a customer and a slot. The action need not be active."""
        slots, columns = np.unique(np.array([slot for _, slot in offers], np.int64), return_inverse=True)
        blocked = self.blocked(
            Scopes(catalogue, slots.tolist()), [own for own, _ in offers], now_ms, [OPTED_OUT]
        )
        found: list[bool] = blocked[np.arange(len(offers)), columns].tolist()
        return found

    def learned(self) -> dict[int, SpellTable]:
        """A copy of all but the opt-outs, for `restore`."""
        return {kind: deepcopy(self._tables[kind]) for kind in (TOOK, IGNORED)}

    def restore(self, learned: dict[int, SpellTable]) -> None:
        self._tables |= learned


class Scopes:
    """Which spells keep a customer from each of these actions, and for how long after the spell's `end_ms`."""

    def __init__(self, catalogue: Catalogue, slots: Sequence[int]) -> None:
        self.width, found = len(slots), defaultdict[int, list[tuple[int, int, int]]](list)
        for column, slot in enumerate(slots):
            action = catalogue.actions[slot]
            name = product_of(action)
            for named in product({None, name, action.action_id}, (None, action.channel)):
                found[OPTED_OUT].append((opt_out_scope(*named), column, 0))
            record = catalogue.products.get(name)
            for rule, scope, taken in (
                (action.suppress, slot, [slot]),
                (record and record.suppress, scope_of(name), catalogue.sold.get(name, [])),
            ):
                if rule and rule.after_positive:
                    length_ms = duration_ms(rule.after_positive)
                    found[TOOK] += [(each, column, length_ms) for each in (scope_of(name), *taken)]
                if rule and rule.after_ignored:
                    found[IGNORED].append((scope, column, duration_ms(rule.after_ignored.pause)))
        self.by_kind = {kind: np.array(sorted(found[kind]), np.int64).reshape(-1, 3) for kind in KINDS}
