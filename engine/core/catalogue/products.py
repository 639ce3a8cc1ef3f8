"""Products: what is sold. A product's actions are its creatives, and share its rules."""

from functools import lru_cache
from typing import cast

from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from engine.core.catalogue.conditions import checked_conditions
from engine.core.messages import STATUSES, Action, CheckedAction, CheckedProduct, Product, codec, limits
from engine.core.messages.refusals import Refused
from engine.core.messages.times import duration_ms

SCOPE_BITS = 40
"""A *scope* is a number for what a customer took or is kept from. An action's is its slot; others are hashes."""


def normalised_product(product: Product, current_status: str) -> CheckedProduct:
    check_shared_fields(product)
    checked = replace(
        product,
        product_id=codec.id_text(product.product_id, "product_id"),
        status=current_status if product.status is None else codec.word(product.status, STATUSES, "status"),
        eligibility=checked_conditions(product.eligibility),
    )
    return cast(CheckedProduct, checked)


def check_shared_fields(entry: Action | Product) -> None:
    """The durations in the fields that both an action and a product have."""
    durations = {"budget.period": entry.budget.period if entry.budget else None}
    if suppress := entry.suppress:
        durations["suppress.after_positive"] = suppress.after_positive
        if ignored := suppress.after_ignored:
            durations["suppress.after_ignored.within"] = ignored.within
            durations["suppress.after_ignored.pause"] = ignored.pause
    for field, text in durations.items():
        if text is not None and not duration_ms(text, field):
            raise Refused("invalid", f"`{field}` must be longer than zero")


def product_of(action: CheckedAction) -> str:
    return action.product_id or action.action_id


def under(product: CheckedProduct | None, action: CheckedAction) -> CheckedAction:
    """The action with the stricter of the two statuses, and with the conditions of both."""
    if product is None:
        return action
    return replace(
        action,
        status=max(action.status, product.status, key=STATUSES.index),
        eligibility=[*(product.eligibility or ()), *(action.eligibility or ())] or None,
    )


@lru_cache(maxsize=limits.ACTIONS)
def scope_of(*names: str) -> int:
    """The top bit keeps it apart from every slot."""
    return xxh3_64_intdigest(codec.encode(names)) >> 64 - SCOPE_BITS | 1 << SCOPE_BITS - 1
