"""An action as the dashboard lists it."""

from collections.abc import Mapping, Sequence
from typing import Literal

from msgspec import Struct

from engine.core.catalogue import Catalogue
from engine.core.catalogue.conditions import worded
from engine.core.catalogue.products import product_of
from engine.core.learning.maturity import reach_cap
from engine.core.messages import Belief, CheckedAction
from engine.core.outbound.budgets import BindingBudget, is_used_up

State = Literal["offered", "paused", "retired", "not_started", "ended", "budget"]
"""`offered`, or else why nobody can get it now."""


class Row(Struct, gc=False):
    slot: int
    action_id: str
    worth: float
    belief: Belief | None
    """Absent for the moment between a put and its first belief."""
    state: State = "offered"
    status: str = "active"
    """Its own. Its product's may be stricter."""
    channel: str = ""
    product_id: str | None = None
    rules: str = ""
    budgets: Sequence[BindingBudget] = ()
    reach: float = 1
    maturity: float = 1
    best: float | None = None
    share: float | None = None


def rows_of(
    catalogue: Catalogue,
    slots: Sequence[int],
    beliefs: Mapping[str, Belief],
    budgets: Mapping[str, list[BindingBudget]],
    now_ms: int,
) -> list[Row]:
    rows, settings = [], catalogue.settings
    for slot, action in zip(slots, catalogue.in_force(slots), strict=True):
        belief, binding = beliefs.get(action.action_id), budgets.get(action.action_id, [])
        cap, product = reach_cap(action, belief.peak_positives if belief else 0, settings), product_of(action)
        row = Row(
            slot=slot,
            action_id=action.action_id,
            worth=action.value * action.weight,
            belief=belief,
            state=_state(action, binding, now_ms),
            status=catalogue.actions[slot].status,
            channel=action.channel,
            product_id=product if action.product_id or product in catalogue.products else None,
            rules=worded(action.eligibility or ()),
            budgets=binding,
            reach=cap.reach,
            maturity=min(cap.positives / settings.maturity_threshold, 1.0),
        )
        rows.append(row)
    return rows


def _state(action: CheckedAction, budgets: list[BindingBudget], now_ms: int) -> State:
    if action.status != "active":
        return "paused" if action.status == "paused" else "retired"
    if action.starts_at is not None and now_ms < action.starts_at:
        return "not_started"
    if action.ends_at is not None and now_ms >= action.ends_at:
        return "ended"
    return "budget" if is_used_up(budgets) else "offered"
