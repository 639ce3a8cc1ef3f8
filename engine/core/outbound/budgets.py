"""Budgets. Each action's use is stored, and a product's is the sum of its actions'."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct

from engine.core.catalogue import Catalogue
from engine.core.catalogue.products import product_of
from engine.core.messages import Budget, Decision
from engine.core.outbound.records import Use, pack, unpack_use, use_keys
from engine.core.store import Changes, Store


class BudgetUse(Struct, frozen=True):
    """Offers made against a budget: ever, or in its current period."""

    used: int
    max: int


class BindingBudget(BudgetUse, frozen=True):
    period: str | None
    is_shared: bool
    """Whether it is the product's."""


class _Bound(NamedTuple):
    """A budget, the id of its action or product, and the actions that it binds."""

    name: str
    budget: Budget
    actions: list[str]
    is_shared: bool = True

    def used(self, uses: Mapping[str, Use], now_ms: int) -> int:
        return sum(uses[name].used(self.budget, now_ms) for name in self.actions if name in uses)


class Budgets:
    """What is left of the budgets that bind these channels' actions, as offers are charged to them."""

    def __init__(self, store: Store, catalogue: Catalogue, channels: Iterable[str], now_ms: int) -> None:
        self._store, self._now_ms, self._offered = store, now_ms, list[str]()
        self._bounds = _bounds(catalogue, [s for name in channels for s in catalogue.channels[name].slots])
        self._places: dict[str, list[int]] = {}
        for place, bound in enumerate(self._bounds):
            for name in bound.actions:
                self._places.setdefault(name, []).append(place)
        uses = self._uses(self._places)
        self._left = [bound.budget.max - bound.used(uses, now_ms) for bound in self._bounds]
        self.spent = {name for name, own in self._places.items() if any(self._left[p] <= 0 for p in own)}

    def charge(self, action_id: str) -> bool:
        """Count one offer, and say whether that used up a budget."""
        self._offered.append(action_id)
        ran_out = False
        for place in self._places.get(action_id, ()):
            self._left[place] -= 1
            if not self._left[place]:
                self.spent.update(self._bounds[place].actions)
                ran_out = True
        return ran_out

    def record(self, changes: Changes) -> None:
        offered, lasting = Counter(self._offered), {}
        for key, (name, use) in zip(use_keys(offered), self._uses(offered).items(), strict=True):
            budgets = [self._bounds[place].budget for place in self._places.get(name, ())]
            lasting[key] = pack(use.after(offered[name], budgets, self._now_ms))
        changes.add(lasting)

    def _uses(self, names: Collection[str]) -> dict[str, Use]:
        values = self._store.get(use_keys(names)) if names else []
        return {
            name: unpack_use(value) if value else Use() for name, value in zip(names, values, strict=True)
        }


def is_used_up(budgets: Iterable[BudgetUse]) -> bool:
    return any(own.used >= own.max for own in budgets)


def uses_written(decisions: Sequence[Decision], written: Mapping[bytes, bytes]) -> dict[str, bytes]:
    """The stored use of each action that these decisions offered anew."""
    names = list({offer.action_id for d in decisions if not d.repeat for offer in d.actions})
    return {name: written[key] for name, key in zip(names, use_keys(names), strict=True)}


def budget_uses(
    catalogue: Catalogue, stored: Mapping[str, bytes | None], now_ms: int
) -> dict[str, BudgetUse]:
    """For people to see, by action or product. Where both have one id, it shows the action's."""
    return {bound.name: BudgetUse(used, bound.budget.max) for bound, used in _used(catalogue, stored, now_ms)}


def binding_budgets(
    catalogue: Catalogue, stored: Mapping[str, bytes | None], now_ms: int
) -> dict[str, list[BindingBudget]]:
    """By action: its product's budget, and its own."""
    found: dict[str, list[BindingBudget]] = {}
    for bound, used in _used(catalogue, stored, now_ms):
        for name in bound.actions:
            found.setdefault(name, []).append(
                BindingBudget(used, bound.budget.max, bound.budget.period, bound.is_shared)
            )
    return found


def _used(catalogue: Catalogue, stored: Mapping[str, bytes | None], now_ms: int) -> list[tuple[_Bound, int]]:
    uses = {name: unpack_use(value) for name, value in stored.items() if value}
    bounds = _bounds(catalogue, [catalogue.slots[name] for name in catalogue.listed()])
    return [(bound, bound.used(uses, now_ms)) for bound in bounds]


def _bounds(catalogue: Catalogue, slots: Iterable[int]) -> list[_Bound]:
    """The budgets of these actions' products, and then their own."""
    actions = list(map(catalogue.actions.__getitem__, slots))
    products = (
        map(catalogue.products.get, dict.fromkeys(map(product_of, actions))) if catalogue.products else ()
    )
    shared = [
        _Bound(
            own.product_id,
            own.budget,
            [catalogue.actions[s].action_id for s in catalogue.sold[own.product_id]],
        )
        for own in products
        if own and own.budget
    ]
    return shared + [
        _Bound(own.action_id, own.budget, [own.action_id], is_shared=False) for own in actions if own.budget
    ]
