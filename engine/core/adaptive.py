"""The `adaptive` policy: Thompson sampling from a Beta that allows for delay, new actions and drift.

`delays` turns impressions into trials, `adaptive_prior` pools a prior over the channel, and `adaptive_drift`
gives a posterior for each present rate. That posterior is what is reported. The Beta to draw from is narrower,
since plain Thompson sampling explores more than pays (Chapelle and Li 2011), and is then widened by what
there is to gain if the rate is much better than it seems.

Counts are modelled as Poisson, and divided by 1 - rate so that their variance is the binomial's.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from engine.core.adaptive_channels import Channels
from engine.core.adaptive_drift import Mixture, Priors, follow
from engine.core.adaptive_prior import Gamma, outlying, pooled, with_own
from engine.core.arrays import Floats
from engine.core.delays import Ripeness
from engine.core.history import Past

# Chosen on simulated worlds of many kinds. None of them carries a unit of time or a response rate.
_WIDTH = 0.63
"""The draw's standard deviation, as a share of the posterior's."""
_EARLY_SAVING, _EARLY_POSITIVES = 0.4, 150
"""A young channel may never see much traffic, so its draws are narrower by this share, until it has."""
_NARROWING = 0.07
"""Where rates move, mistakes mend themselves, so the width shrinks with this power of the pace."""
_OPTIMISM = 0.2
"""Posterior standard deviations added to the draw's mean."""
_DOUBT = 0.12
"""How much the disagreement among the posterior's components counts in its standard deviation."""
_HORIZON = 0.11
"""The future for which exploring pays is this times the channel's positives to the power 3/4."""
_UPSIDE = 0.27
"""The share of the upside that joins the draw's standard deviation."""
_SCORE_POSITIVES = 4.0
"""The positives that it takes to move a score's scale halfway from what was assumed."""
_EDGE = 1e-9


class Adapted(NamedTuple):
    alpha: Floats
    beta: Floats
    propensity: Floats
    score_scale: Floats
    evidence: Floats
    """The trials that the propensity is worth, and never more than the action's own."""


def adapted(past: Past, ripe: Ripeness, own: Gamma, channels: Channels) -> Adapted:
    """`own` is each action's prior, as put."""
    trials = np.maximum(past.shown * ripe.share, past.positives)
    positives = past.positives.sum(axis=0)
    ripened = trials.sum(axis=0)
    usual = pooled(positives + own.positives, ripened + own.trials, channels)
    usual_rate = usual.positives / usual.trials
    start = with_own(own, usual)

    rate = (positives + start.positives) / (ripened + start.trials)
    noise = np.maximum(1 - rate, 0.05)
    weights = 1 / (noise + ripe.doubt * np.maximum(trials * rate, past.positives))
    seen = Gamma(past.positives * weights, trials * weights)
    priors = [Gamma(*np.divide(prior, noise)) for prior in (start, with_own(own, outlying(usual)), usual)]
    posterior = follow(past, seen, Priors(*priors), channels)
    # A silence proves no change, but it is not nothing: it counts as it would under `thompson`.
    posterior = posterior._replace(rates=posterior.rates / (1 + ripe.silent / (ripened + start.trials)))

    shown = past.shown.sum(axis=0)
    coming = np.maximum(shown - ripened, 0) / noise
    gathered = channels.total(shown) / noise * usual_rate
    horizon = _HORIZON * gathered**0.75 / usual_rate
    early = 1 - _EARLY_SAVING / (1 + gathered / _EARLY_POSITIVES)
    width = _WIDTH * early / (1 + posterior.pace) ** _NARROWING
    propensity = np.clip(posterior.mean, _EDGE, 1 - 0.5 / (ripened + start.trials))
    evidence = np.minimum(propensity * noise / posterior.variance, ripened)
    scale = _score_scale(past, ripe, weights, channels)
    return Adapted(*_draw(posterior, propensity, coming, horizon, width), propensity, scale, evidence)


def _draw(
    posterior: Mixture, mean: Floats, coming: Floats, horizon: Floats, width: Floats
) -> tuple[Floats, Floats]:
    """The Beta to draw from. Trials whose outcomes are `coming` already count against exploring further."""
    typical = np.exp((posterior.chances * np.log(posterior.rates / posterior.trials)).sum(axis=0))
    variance = typical + _DOUBT * np.maximum(posterior.variance - typical, 0)
    deviation = (1 / variance + coming / mean) ** -0.5
    upside = _upside(posterior, coming, horizon)
    lift = _OPTIMISM * deviation
    centre = np.minimum((mean + lift / (1 - mean)) / (1 + lift / (1 - mean)), 1 - _EDGE)
    spread = np.hypot(width * deviation, _UPSIDE * upside)
    strength = np.maximum(centre * (1 - centre) / spread**2, 2)
    return centre * strength, (1 - centre) * strength


def _upside(posterior: Mixture, coming: Floats, horizon: Floats) -> Floats:
    """How far above its mean a sure rate must lie before this action is no longer worth finding out about.

    At that rate x, what finding out costs equals what it may win: x - mean = the sum over the components of
    chance x horizon / trials x E[max(rate - x, 0)]. The horizon grows with the traffic and the chance of a jump
    never vanishes, so no action is written off for good. Components are taken as log-normal.
    """
    chances, rates, mean = posterior.chances, posterior.rates, posterior.mean
    trials = posterior.trials + coming
    sigmas, stakes = np.sqrt(np.log1p(1 / (rates * trials))), chances * horizon / trials
    sure = mean + 0.3 * np.sqrt(posterior.variance)
    for _ in range(6):  # Newton's method
        above = np.log(rates / sure) / sigmas - sigmas / 2
        gain = (stakes * rates * ndtr(above + sigmas)).sum(axis=0)
        sure = (mean + gain) / (1 + (stakes * ndtr(above)).sum(axis=0))
    return np.maximum(sure - mean, 0)


def _score_scale(past: Past, ripe: Ripeness, weights: Floats, channels: Channels) -> Floats:
    """Observed over expected positives, followed like a rate, since callers change their models.

    It is shrunk towards the channel's, and that towards 1: if all scores are too low, so are a new action's.
    """
    if not past.scores.any():
        return np.ones(past.shown.shape[1])
    seen = Gamma(past.scored_positives * weights, past.scores * ripe.share * weights)
    observed, expected = (channels.total(table.sum(axis=0)) for table in seen)
    strength = np.full_like(observed, _SCORE_POSITIVES)
    usual = Gamma(strength, strength * (expected + strength) / (observed + strength))
    return np.where(expected > 0, follow(past, seen, Priors(usual, usual, usual), channels).mean, 1.0)
