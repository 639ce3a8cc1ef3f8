"""What the counts say of each action's rate, and how sure that is."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv

from engine.core.arrays import Floats, Ints
from engine.core.catalogue import Catalogue
from engine.core.counting.past import Past
from engine.core.counting.tally import Counts
from engine.core.learning.channels import Channels
from engine.core.learning.prior import Gamma
from engine.core.learning.ripeness import Ripeness, ripeness
from engine.core.learning.steps import Steps


@dataclass
class Observations:
    """What a policy learns from: whole channels' actions, sorted by channel."""

    slots: Ints
    counts: Counts
    past: Past
    catalogue: Catalogue
    now_ms: int

    def __post_init__(self) -> None:
        columns = self.catalogue.columns
        self.channels, self._window_ms = Channels(columns.channel[self.slots]), columns.window_ms[self.slots]
        positives = columns.prior_positives[self.slots]
        self.prior = Gamma(positives, positives + columns.prior_negatives[self.slots])
        """Each action's own, as it was put."""

    @cached_property
    def steps(self) -> Steps:
        return Steps(self.past, self.channels, self._window_ms, self.now_ms)

    @cached_property
    def ripe(self) -> Ripeness:
        grace_ms = self.catalogue.settings.grace_ms
        return ripeness(self.past, self.steps, self.channels, self._window_ms, grace_ms, self.now_ms)


class Estimates(NamedTuple):
    """By action: the Beta to draw from, the expected rate, and the counts that bound the rate."""

    alpha: Floats
    beta: Floats
    propensity: Floats
    evidence: Floats
    """The trials that the propensity is worth, priors included."""
    score_scale: Floats
    positives: Floats
    """As much of the action's own counts as bears on its present rate."""
    most_trials: Floats
    """With `positives`, the lowest that the rate may be: nothing more comes."""
    least_trials: Floats
    """With `positives`, the highest. Until `bounded`, both are the ripe trials."""


def plain(seen: Observations) -> Estimates:
    new = counted(seen)
    return bounded(new, seen.counts.impressions - new.least_trials, seen, seen.ripe)


def counted(seen: Observations) -> Estimates:
    """Beta(1 + positives, 1 + the other impressions), with the action's own prior added."""
    counts, prior = seen.counts, seen.prior
    alpha, evidence = 1 + counts.positives + prior.positives, 2 + counts.impressions + prior.trials
    ripe_share = (seen.ripe.trials.sum(axis=0) + 1e-9) / (seen.past.shown.sum(axis=0) + 1e-9)
    own = counts.positives.astype(float), *[counts.impressions * ripe_share] * 2
    return Estimates(alpha, evidence - alpha, alpha / evidence, evidence, np.ones_like(alpha), *own)


def bounded(new: Estimates, set_aside: Floats, seen: Observations, ripe: Ripeness) -> Estimates:
    """`set_aside` are the impressions that do not count as trials yet."""
    most_trials = new.least_trials + set_aside
    # Only unanswered impressions can still turn positive.
    complete = (new.positives + 1) / (new.positives + seen.counts.unanswered + 1)
    least_trials = np.maximum(new.least_trials * _sure_share(new, seen.past, ripe), most_trials * complete)
    return new._replace(most_trials=most_trials, least_trials=least_trials)


def widened(new: Estimates, doubts: Floats) -> Estimates:
    """With these variances added to the logs of the rates. The Beta to draw from stays as it is."""
    kept = 1 / (1 + doubts * new.positives)
    counts = {field: getattr(new, field) * kept for field in ("positives", "most_trials", "least_trials")}
    return new._replace(evidence=new.evidence * kept, **counts)


def intervals(new: Estimates) -> tuple[Floats, Floats]:
    """`low` and `high`, by Clopper and Pearson. Quantiles are slow, so only what is published gets them."""
    low = np.nan_to_num(betaincinv(new.positives, new.most_trials - new.positives + 1, 0.025), nan=0)
    high = np.nan_to_num(betaincinv(new.positives + 1, new.least_trials - new.positives, 0.975), nan=1)
    return np.minimum(low, new.propensity), np.maximum(high, new.propensity)


def _sure_share(new: Estimates, past: Past, ripe: Ripeness) -> Floats:
    """The share of the trials that is left if the unsettled ones end at the highest rate that the settled allow."""
    settled = Gamma((past.positives * ripe.settled).sum(axis=0) + 1, (ripe.trials * ripe.settled).sum(axis=0))
    unsettled = np.minimum(2 * (ripe.trials * ~ripe.settled).sum(axis=0) / (new.least_trials + 1e-9), 1)
    expected = settled.trials * (new.positives + 1) / (new.least_trials + 1)
    share: Floats = 1 - unsettled * np.maximum(1 - expected / (np.sqrt(settled.positives) + 0.8) ** 2, 0)
    return share
