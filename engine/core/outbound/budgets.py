"""How much of each budget has been used, for people to see. The owner's store enforces it."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from engine.core.catalogue import Catalogue
from engine.core.messages import Decision
from engine.core.outbound.records import unpack_use, use_keys


class BudgetUse(Struct, frozen=True):
    """Offers made against an action's budget: ever, or in its current period."""

    used: int
    max: int


def uses_written(decisions: Sequence[Decision], written: Mapping[bytes, bytes]) -> dict[str, bytes]:
    """The stored use of each action that these decisions offered anew."""
    names = list({offer.action_id for d in decisions if not d.repeat for offer in d.actions})
    return {name: written[key] for name, key in zip(names, use_keys(names), strict=True)}


def budget_uses(
    catalogue: Catalogue, stored: Mapping[str, bytes | None], now_ms: int
) -> dict[str, BudgetUse]:
    uses = {}
    for name, action in catalogue.listed().items():
        if budget := action.budget:
            value = stored.get(name)
            uses[name] = BudgetUse(
                budget.max - unpack_use(value).left(budget, now_ms) if value else 0, budget.max
            )
    return uses
