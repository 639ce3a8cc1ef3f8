"""The typed messages. `schemas/` is generated from them, and `docs/reference/messages.md` explains each field.

Incoming messages allow every spelling that users may send; outgoing ones have text ids and epoch milliseconds.
"""

from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

from msgspec import Meta, Struct, field

from engine.core.messages import limits


def _one_of(*words: str) -> Meta:
    """Schema of an enumeration that ignores letter case. The checks that use the value enforce it."""
    spellings = ("".join(f"[{c.upper()}{c}]" if c.isalpha() else c for c in word) for word in words)
    return Meta(extra_json_schema={"pattern": f"^({'|'.join(spellings)})$"}, examples=list(words))


DIRECTIONS = ("inbound", "outbound")
STATUSES = ("active", "paused", "retired")
OUTCOMES = ("positive", "negative")
Group = Literal["model", "control", "holdout", "baseline"]
GROUPS: tuple[Group, ...] = get_args(Group)
OPERATORS = (
    "=",
    "!=",
    "<",
    "<=",
    ">",
    ">=",
    "in",
    "not_in",
    "contains",
    "not_contains",
    "missing",
    "present",
)

Id = Annotated[str, Meta(min_length=1, max_length=limits.ID_LENGTH)] | int
Time = (
    Annotated[int, Meta(ge=0, le=2**63 - 1)]
    | Annotated[float, Meta(ge=0, le=1e19)]
    | Annotated[datetime, Meta(tz=True)]
)
Duration = Annotated[str, Meta(examples=["90s", "15m", "1h", "7d"])]
Share = Annotated[float, Meta(ge=0, le=1)]
Amount = Annotated[float, Meta(ge=0, le=1e12)]
Scalar = str | int | float | bool
Attribute = Scalar | Annotated[list[str], Meta(max_length=limits.LIST_ITEMS)]
Attributes = Annotated[dict[str, Attribute | None], Meta(max_length=limits.ATTRIBUTES)]


class Prior(Struct, forbid_unknown_fields=True, frozen=True):
    """Evidence from elsewhere. It shapes sampling, but is not reported and does not lift the reach cap."""

    positives: Amount
    negatives: Amount


class Condition(Struct, forbid_unknown_fields=True, frozen=True, omit_defaults=True):
    """A test of one of the request's attributes; or some conditions, of which `any` or `all` must hold."""

    attribute: Annotated[str, Meta(min_length=1, max_length=limits.ID_LENGTH)] | None = None
    op: Annotated[str, _one_of(*OPERATORS)] | None = None
    value: Scalar | list[Scalar] | None = None
    any: list[Condition] | None = None
    all: list[Condition] | None = None


class Ignored(Struct, forbid_unknown_fields=True, frozen=True):
    """After `count` impressions have turned negative `within` a time, offers stop for the `pause`."""

    count: Annotated[int, Meta(ge=1, le=limits.CUSTOMER_EVENTS // 2)]
    within: Duration
    pause: Duration


class Suppress(Struct, forbid_unknown_fields=True, frozen=True, omit_defaults=True):
    """Stops offers to a customer who has taken them, or who keeps ignoring them."""

    after_positive: Duration | None = None
    after_ignored: Ignored | None = None


class Budget(Struct, forbid_unknown_fields=True, frozen=True, omit_defaults=True):
    """The most times that an action or a product may be offered outbound: ever, or in each fixed period."""

    max: Annotated[int, Meta(ge=0, le=10**15)]
    period: Duration | None = None


class Action(Struct, forbid_unknown_fields=True, omit_defaults=True, frozen=True):
    """Something that can be offered. A put replaces the definition; an omitted status is kept."""

    action_id: Id
    channel: Id
    direction: Annotated[str, _one_of(*DIRECTIONS)]
    status: Annotated[str, _one_of(*STATUSES)] | None = None
    response_window: Duration | None = None
    prior: Prior | None = None
    min_reach: Share | None = None
    value: Amount | None = None
    weight: Amount | None = None
    min_propensity: Share | None = None
    starts_at: Time | None = None
    ends_at: Time | None = None
    eligibility: Annotated[list[Condition], Meta(max_length=limits.CONDITIONS)] | None = None
    budget: Budget | None = None
    metadata: Any = None
    product_id: Id | None = None
    suppress: Suppress | None = None
    attribution: bool | None = None


class ActionChange(Struct, forbid_unknown_fields=True, omit_defaults=True, frozen=True):
    """Sets some fields of an action, and keeps the rest. Only with `revive` does it bring a retired one back."""

    action_id: Id
    set: Annotated[dict[str, Any], Meta(min_length=1)]
    revive: bool | None = None


class Product(Struct, forbid_unknown_fields=True, omit_defaults=True, frozen=True):
    """The rules that all actions with this `product_id` share. A put replaces them; an omitted status is kept."""

    product_id: Id
    status: Annotated[str, _one_of(*STATUSES)] | None = None
    eligibility: Annotated[list[Condition], Meta(max_length=limits.CONDITIONS)] | None = None
    budget: Budget | None = None
    suppress: Suppress | None = None


class ProductChange(Struct, forbid_unknown_fields=True, omit_defaults=True, frozen=True):
    """Sets some fields of a product, and keeps the rest. Only with `revive` does it bring a retired one back."""

    product_id: Id
    set: Annotated[dict[str, Any], Meta(min_length=1)]
    revive: bool | None = None


class Suppression(Struct, forbid_unknown_fields=True, omit_defaults=True, gc=False):
    """A customer's opt-out: from one product, one channel, both, or with neither from everything."""

    customer_id: Id
    product_id: Id | None = None
    channel: Id | None = None
    time: Time | None = None
    until: Time | None = None
    lifted: bool | None = None
    metadata: Any = None


class Request(Struct, forbid_unknown_fields=True, omit_defaults=True, gc=False):
    """Asks which actions to offer one customer on one channel."""

    request_id: Id
    customer_id: Id
    channel: Id
    time: Time | None = None
    expires_at: Time | None = None
    limit: Annotated[int, Meta(ge=1, le=limits.OFFERS)] | None = None
    candidates: Annotated[list[Id], Meta(max_length=limits.CANDIDATES)] | None = None
    scores: Annotated[dict[str, Share | None], Meta(max_length=limits.CANDIDATES)] | None = None
    attributes: Attributes | None = None
    explain: bool | None = None
    metadata: Any = None
    baseline: Id | None = None


# Once checked, ids are text and times are milliseconds. Users get the same objects, so no class changes.
if TYPE_CHECKING:

    class CheckedAction(Action, frozen=True):
        action_id: str
        channel: str
        status: str = "active"
        response_window: str = "1h"
        value: float = 1.0
        weight: float = 1.0
        starts_at: int | None = None
        ends_at: int | None = None
        product_id: str | None = None

    class CheckedProduct(Product, frozen=True):
        product_id: str
        status: str = "active"

    class CheckedRequest(Request):
        request_id: str
        customer_id: str
        channel: str
        time: int = 0
        expires_at: int | None = None
        candidates: list[str] | None = None  # type: ignore[assignment]
        baseline: str | None = None

else:
    CheckedAction, CheckedProduct, CheckedRequest = Action, Product, Request


class Because(Struct, frozen=True, gc=False):
    """What one of the customer's attributes does to the odds of a positive: 2 doubles them."""

    attribute: str
    lift: float


class Offer(Struct, omit_defaults=True, gc=False):
    """One chosen action of a decision."""

    action_id: str
    propensity: float
    sampled_propensity: float
    priority: float
    score: float | None = None
    metadata: Any = None
    probability: float | None = None
    because: list[Because] | None = None


class Decision(Struct, omit_defaults=True, gc=False):
    """The answer to one request: its actions, best first, or the reason why there are none."""

    request_id: str
    customer_id: str
    channel: str
    time: int
    group: Group
    repeat: bool
    actions: list[Offer]
    reason: str | None = None
    detail: str | None = None
    excluded: dict[str, str] | None = None
    metadata: Any = None
    attributes: dict[str, Attribute] | None = None
    catalogue_version: int | None = None
    failed: dict[str, str] | None = None
    shadow: str | None = None

    def reasons(self) -> str:
        """What `explain` found, in words."""
        liked = [
            f"{offer.action_id}: " + ", ".join(f"{own.attribute} x{own.lift:g}" for own in offer.because)
            for offer in self.actions
            if offer.because
        ]
        causes = (self.excluded or {}) | (self.failed or {})
        return "; ".join([*liked, *(f"not {name}: {cause}" for name, cause in causes.items())])


class Impression(Struct, omit_defaults=True, gc=False):
    """Says that a customer was shown an action. What it leaves out is taken from the engine's decision."""

    request_id: Id
    customer_id: Id
    action_id: Id
    time: Time | None = None
    group: Annotated[str, _one_of(*GROUPS)] | None = None
    score: Share | None = None
    attributes: Attributes | None = None
    position: Annotated[int, Meta(ge=1, le=limits.OFFERS)] | None = None
    undated: bool | None = None


class Response(Struct, omit_defaults=True, gc=False):
    """Says how a customer answered an impression: it needs the three ids and an outcome.

    Without `request_id` it needs a customer, an action or a product, and a time. The engine then finds the impression.
    """

    request_id: Id | None = None
    customer_id: Id | None = None
    action_id: Id | None = None
    outcome: Annotated[str, _one_of(*OUTCOMES)] | None = None
    time: Time | None = None
    value: Amount | None = None
    product_id: Id | None = None
    response_id: Id | None = None
    undated: bool | None = None


class Belief(Struct, frozen=True, omit_defaults=True, gc=False):
    """An action's counts, and the Beta distribution that decisions draw from."""

    action_id: str
    impressions: int
    positives: int
    negatives: int
    pending: int
    late: int
    orphans: int
    alpha: float
    beta: float
    propensity: float
    low: float
    high: float
    peak_positives: int
    score_scale: float
    prior: Prior | None = None
    # Format 1 has neither of these. A default from a factory is written like any other value.
    early: int = field(default_factory=int)
    evidence: float = field(default_factory=lambda: 2.0)


class ReachCap(Struct, frozen=True, gc=False):
    """The share of customers that an action may be offered to."""

    action_id: str
    positives: int
    reach: float
    mature: bool
