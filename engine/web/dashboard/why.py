"""A trial decision. It is made in this process, so the customer's id and attributes go nowhere."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from engine.client import Client
from engine.clock import now_ms
from engine.core.catalogue.conditions import comparisons, tested_type
from engine.core.deciding.decider import Decider
from engine.core.learning.personal.report import ChannelPredictors
from engine.core.messages import CheckedAction, CheckedRequest, Condition, Decision
from engine.core.outbound.budgets import is_used_up

_FIELDS = 40
_KINDS: dict[type | None, str] = {float: "number", bool: "boolean", list: "list", str: "text", None: "any"}


def outbound_facts(client: Client, request: CheckedRequest) -> tuple[set[str], bool]:
    """The actions whose budgets are used up, and whether the customer is at a contact limit. It blocks."""
    budgets = client.binding_budgets()
    spent = {name for name, binding in budgets.items() if is_used_up(binding)}
    return spent, client.is_at_contact_limit(request.customer_id, request.channel)


def tried(
    decider: Decider, request: CheckedRequest, spent: Collection[str] = (), at_limit: bool = False
) -> Decision:
    """At a contact limit, it keeps the offers that the customer would otherwise get."""
    request.explain, ignored = True, decider.ignored
    [decision], decider.ignored = decider.decide([request], now_ms(), spent), ignored
    if at_limit and decision.actions:
        decision.reason = "contact_limit"
    return decision


def fields(actions: Iterable[CheckedAction], report: ChannelPredictors | None) -> list[tuple[str, str]]:
    """The attributes that matter on a channel, each with its kind: those that rules test, and then the model's."""
    tested = defaultdict[str, list[Condition]](list)
    for action in actions:
        for condition in comparisons(action.eligibility) if action.status == "active" else ():
            tested[condition.attribute or ""].append(condition)
    kinds = {name: _KINDS[tested_type(own)] for name, own in tested.items()}
    known = set(map(str.casefold, kinds))
    learned = [
        (name, "any") for name in (report.attributes if report else ()) if name.casefold() not in known
    ]
    return [*kinds.items(), *learned][:_FIELDS]
