"""What the model earns over each other group, in money.

Groups are a hash of the customer. So a group's sales, divided by its share, estimate what all customers would have
bought in that group (Horvitz and Thompson 1952). With M and G for the two groups' sales in a period, and m and g for
their shares, the gain if all customers had the model is the sum over the periods of M / m - G / g.

Its variance comes from how buckets of customers differ. A small group can miss the rare large sales, and would then
seem both poor and certain. So the variance is never taken to be less than if the two groups bought alike.
"""

from typing import Literal

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from engine.core.arrays import Floats, sums_by
from engine.core.catalogue import Catalogue
from engine.core.counting.events import GROUP_NAMES, MODEL
from engine.core.counting.sales import BUCKETS, COMPARED, SaleRows, Sales
from engine.core.counting.sums import MILLIONTHS
from engine.core.evaluation import any_time

Verdict = Literal["better", "worse", "unclear", "too_early", "no_value", "no_sales", "shadow", "no_group"]

_MIN_SALES = 10
"""What the smaller group must expect, if both bought alike, before an interval can be trusted."""
_DETAILS: dict[Verdict, str] = {
    "better": "The model earns more than {}.",
    "worse": "The model earns less than {}.",
    "unclear": "Too early to tell which earns more: the interval includes zero.",
    "too_early": "Too early to tell: there are too few sales from the time that both groups ran.",
    "no_value": "No response has stated a `value` while both groups ran, so there is no money to compare.",
    "no_sales": "There is no gain over the holdout until sales arrive without request ids, each with a `value`: "
    "customers who get no offer buy too.",
    "shadow": "The model has no customers: the other groups' shares add up to 1.",
    "no_group": "Nobody has been decided for beside this group: set `{}_share` above 0.",
}


class Gain(Struct, frozen=True):
    """The model against one group. Intervals are for 95%, and hold however often one looks."""

    group: str
    verdict: Verdict
    detail: str
    customers: int
    """About how many were decided for while both groups ran, in all groups together."""
    value: float | None = None
    """How much more each of them buys with the model."""
    low: float | None = None
    high: float | None = None
    total: float | None = None
    """How much more the model's own customers have bought."""
    total_low: float | None = None
    total_high: float | None = None
    with_model: float | None = None
    """What each customer buys with the model. `value` is this less `without_model`."""
    without_model: float | None = None
    shadowed: int = 0
    """For the baseline: its impressions of which the engine's own choice is known."""
    otherwise: float | None = None
    """The share of those in which the engine would have chosen otherwise."""


def gains(sales: Sales, catalogue: Catalogue) -> dict[str, Gain]:
    if sales.derived is None or sales.derived[0] != len(catalogue.periods):
        found = {group: _gain(group, sales, catalogue) for group in COMPARED}
        if shadowed := int(sales.shadows.sum()):
            otherwise = int(sales.shadows[1]) / shadowed
            found["baseline"] = replace(found["baseline"], shadowed=shadowed, otherwise=otherwise)
        sales.derived = len(catalogue.periods), found
    return dict(sales.derived[1])


def _gain(group: str, sales: Sales, catalogue: Catalogue) -> Gain:
    customers = sales.customers(group)

    def said(verdict: Verdict) -> Gain:
        return Gain(group, verdict, _DETAILS[verdict].format(group), customers)

    if not customers:
        now = catalogue.settings.shares
        return said("shadow" if getattr(now, group) and not now.model else "no_group")
    rows = sales.rows(group, catalogue)
    if group == "holdout" and not rows.sums[:, 2].sum():
        return said("no_sales")
    if not rows.sums[:, 1].sum():
        return said("no_value")
    model, other = np.array([(own.model, getattr(own, group)) for own in catalogue.periods])[rows.periods].T
    in_model, in_other = rows.groups == MODEL, rows.groups == GROUP_NAMES.index(group)
    expected = float((rows.sums[:, 1] * (in_model | in_other)) @ (np.minimum(model, other) / (model + other)))
    if expected < _MIN_SALES:
        return said("too_early")

    def compared(scale: Floats | float) -> tuple[float, float, float]:
        """Each group's sales, weighed up to the `scale` share of all customers; and their difference's margin."""
        ours, theirs = _by_bucket(rows, in_model * scale / model), _by_bucket(rows, in_other * scale / other)
        alike = [_by_bucket(rows, own * scale / np.sqrt(model * other)) for own in (in_model, in_other)]
        variance = BUCKETS * max(np.var(ours - theirs, ddof=1), np.var(alike, axis=1, ddof=1).sum())
        return float(ours.sum()), float(theirs.sum()), any_time.deviations(expected) * float(variance) ** 0.5

    with_model, without_model, margin = compared(1 / customers)
    earned, forgone, total_margin = compared(model)
    value, total = with_model - without_model, earned - forgone
    return replace(
        said("better" if value > margin else "worse" if value < -margin else "unclear"),
        value=value,
        low=value - margin,
        high=value + margin,
        total=total,
        total_low=total - total_margin,
        total_high=total + total_margin,
        with_model=with_model,
        without_model=without_model,
    )


def _by_bucket(rows: SaleRows, weights: Floats) -> Floats:
    return sums_by(rows.buckets, rows.sums[:, 0] / MILLIONTHS * weights, BUCKETS)
