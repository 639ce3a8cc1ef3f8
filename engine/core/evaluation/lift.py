"""Model against control: how many more positives the engine wins than a random eligible action does.

Groups are compared within each period and pooled with Mantel-Haenszel weights, m c / (m + c) for m model and
c control impressions, so a period without a control group weighs nothing. The interval is a jackknife over
buckets of customers, on the log of the ratio, and holds however often one looks. An impression that is still pending
counts as no positive in both groups alike.
"""

from typing import Literal

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from scipy.special import ndtr, stdtrit

from engine.core.arrays import Floats, Ints, grown
from engine.core.catalogue import Catalogue
from engine.core.counting.cohorts import BUCKETS, Cohorts, Periods
from engine.core.evaluation import any_time

Verdict = Literal["better", "worse", "unclear", "too_early", "no_control", "no_group", "no_impressions"]

_MIN_POSITIVES = 10
"""What the smaller group must expect, at the rate of both together, before an interval can be trusted."""
_MIN_BUCKETS = 15
"""How many equally busy buckets of customers each group must be worth."""

_DETAILS: dict[Verdict, str] = {
    "better": "The model wins more positives than control.",
    "worse": "The model wins fewer positives than control.",
    "unclear": "Too early to tell which is better: the interval includes zero.",
    "too_early": "Too early to tell: a group has too few customers or positives in the time that both ran.",
    "no_control": "No impression is in the control group: set `control_share` above 0.",
    "no_group": "No impression has a group: set `control_share` above 0. Those without a decision need `group`.",
    "no_impressions": "No impressions yet.",
}


class Cohort(Struct, frozen=True):
    """One group's lifetime counts. `rate` covers only the time that both groups ran, weighed alike."""

    impressions: int
    positives: int
    rate: float | None = None


class Lift(Struct, frozen=True):
    """One channel. `lift` is model rate / control rate - 1, and `low` to `high` its 95% interval."""

    channel: str
    verdict: Verdict
    detail: str
    model: Cohort
    control: Cohort
    ungrouped: int
    lift: float | None = None
    low: float | None = None
    high: float | None = None


def lifts(cohorts: Cohorts, catalogue: Catalogue) -> dict[str, Lift]:
    ungrouped = grown(cohorts.ungrouped, len(catalogue.channels)).tolist()
    for name, (number, _, _) in catalogue.channels.items():
        if number not in cohorts.derived:
            counts = (cohorts.channels.get(number) or Periods()).counts
            cohorts.derived[number] = _lift(name, np.maximum(counts, 0), max(ungrouped[number], 0))
    return {name: cohorts.derived[channel.number] for name, channel in catalogue.channels.items()}


def _lift(channel: str, counts: Ints, ungrouped: int) -> Lift:
    shown, won = counts.sum(axis=3), counts[..., 1]
    model, control = (Cohort(int(shown[:, group].sum()), int(won[:, group].sum())) for group in (0, 1))

    def said(verdict: Verdict) -> Lift:
        left_out = ungrouped and verdict != "no_group"
        note = f" {ungrouped:,} impressions have no group and are left out." if left_out else ""
        return Lift(channel, verdict, _DETAILS[verdict] + note, model, control, ungrouped)

    if not model.impressions and not control.impressions:
        return said("no_group" if ungrouped else "no_impressions")
    if not control.impressions:
        return said("no_control")
    both_ran = shown.sum(axis=2).all(axis=1)
    if not both_ran.any():
        return said("too_early")
    shown, won = shown[both_ran], won[both_ran]
    all_shown, all_won = shown.sum(axis=2, keepdims=True), won.sum(axis=2, keepdims=True)
    rates = _rates(all_shown, all_won)[:, 0]
    model, control = replace(model, rate=float(rates[0])), replace(control, rate=float(rates[1]))

    sizes, by_bucket = shown.sum(axis=(0, 2)), shown.sum(axis=0).astype(np.float64)
    buckets = float((by_bucket.sum(axis=1) ** 2 / (by_bucket**2).sum(axis=1)).min())
    expected = float(won.sum() / sizes.sum() * sizes.min())
    if expected < _MIN_POSITIVES or buckets < _MIN_BUCKETS:
        return said("too_early")

    # A group without positives is given half of one, which keeps the ratio finite.
    least = 0.5 / sizes
    rates = np.maximum(rates, least)
    without = np.log(np.maximum(_rates(all_shown - shown, all_won - won), least[:, None]))
    clustered = (BUCKETS - 1) * np.var(without[0] - without[1])
    independent = ((1 - rates) / (rates * sizes)).sum()
    # Student's t at the same level, since the variance is only an estimate.
    deviations = stdtrit(buckets - 1, float(ndtr(any_time.deviations(expected))))
    margin = np.exp(deviations * np.sqrt(max(clustered, independent)))
    ratio = rates[0] / rates[1]
    lift, low, high = float(ratio - 1), float(ratio / margin - 1), float(ratio * margin - 1)
    return replace(
        said("better" if low > 0 else "worse" if high < 0 else "unclear"), lift=lift, low=low, high=high
    )


def _rates(shown: Ints, won: Ints) -> Floats:
    """Each group's rate, pooled over periods. The axes are period, group, and any number of samples."""
    weights = shown[:, :1] / np.maximum(shown.sum(axis=1, keepdims=True), 1) * shown[:, 1:]
    rates: Floats = (weights * won / np.maximum(shown, 1)).sum(axis=0) / np.maximum(weights.sum(axis=0), 1e-9)
    return rates
