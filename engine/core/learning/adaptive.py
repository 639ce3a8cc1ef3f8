"""The `adaptive` policy: Thompson sampling from a Beta that allows for delay, new actions and drift.

`positions` and `ripeness` turn impressions into trials, `prior` pools a prior over the channel, and `drift`
gives a posterior for each present rate. The Beta to draw from is narrower than that, since plain Thompson sampling
explores more than pays (Chapelle and Li 2011), and is then widened by what there is to gain if the rate is much
better than it seems.
Counts are modelled as Poisson, and divided by 1 - rate so that their variance is the binomial's.
"""

from dataclasses import replace

import numpy as np
from scipy.special import ndtr

from engine.core.arrays import Floats
from engine.core.counting.past import Past
from engine.core.learning.channels import Channels
from engine.core.learning.drift import Mixture, Priors, follow
from engine.core.learning.estimates import Estimates, Observations, bounded, counted
from engine.core.learning.positions import AtTop, at_top
from engine.core.learning.prior import Gamma, pooled, vaguer, with_own
from engine.core.learning.steps import Steps

# Chosen on the tuning worlds of `benchmarks/regret_worlds.py`. None of them carries a unit of time or a response rate.
_WIDTH, _EARLY_SAVING, _EARLY_POSITIVES = 0.63, 0.22, 100
"""The draw's deviation as a share of the posterior's. A young channel may never see much traffic, so it saves more."""
_DOUBT = 0.1
"""How much the disagreement among the posterior's components counts in its standard deviation."""
_HORIZON, _HORIZON_GROWTH = 0.17, 0.7
"""The future for which exploring pays, in positives, is the first times the channel's positives to the second."""
_UPSIDE_SPREAD, _UPSIDE_SHIFT = 0.22, 0.11
"""The shares of the upside that join the draw's standard deviation, and its mean."""
_SCORE_POSITIVES = 4.0
"""The positives that it takes to move a score's scale halfway from what was assumed."""
_EDGE = 1e-9


def estimates(seen: Observations) -> Estimates:
    top = at_top(seen.past, seen.channels)
    seen, past, channels = replace(seen, past=top.past), top.past, seen.channels
    ripe = seen.ripe.given_prior(past, seen.prior, seen.counts.unanswered)
    adapted = _adapted(top, ripe.trials, seen.steps, seen.prior, channels)
    # Until a channel has been shown, there is nothing to adapt to.
    new = Estimates(*np.where(channels.total(past.shown.sum(axis=0)) > 0, adapted, counted(seen)))
    return bounded(new, (past.shown - ripe.trials).sum(axis=0), seen, ripe)


def _adapted(top: AtTop, trials: Floats, steps: Steps, own: Gamma, channels: Channels) -> Estimates:
    """`trials` is bucket by action, and `own` is each action's prior, as put."""
    past = top.past
    positives, ripened, shown = past.positives.sum(axis=0), trials.sum(axis=0), past.shown.sum(axis=0)
    usual = pooled(positives + own.positives, ripened + own.trials, channels)
    start, usual_rate = with_own(own, usual), usual.positives / usual.trials
    plain = (positives + start.positives) / (ripened + start.trials)
    noise = np.maximum(1 - plain, 0.05)
    priors = start, vaguer(usual, 0.2, odds=1.45), vaguer(usual, 0.075)
    blur = noise + top.matters * top.doubt * positives  # counts from an ill-known position are worth less
    seen = Gamma(steps.sum(past.positives) / blur, steps.sum(trials) / blur)
    posterior = follow(
        steps.sum(past.shown), seen, Priors(*(Gamma(*np.divide(p, noise)) for p in priors)), channels
    )
    mean = np.clip(posterior.average(posterior.rates), _EDGE, 1 - 0.5 / (ripened + start.trials))
    gathered = channels.total(shown) / noise * usual_rate
    alpha, beta = _draw(posterior, mean, np.maximum(shown - ripened, 0) / noise, gathered, usual_rate)

    # The plain rate stands until the present one differs from it by more than its own standard deviation.
    moved = 1 - 1 / (1 + ((mean - plain) ** 2 / posterior.average(posterior.errors(mean))) ** 2)
    propensity = np.clip(plain + moved * (mean - plain), _EDGE, 1 - _EDGE)
    evidence = propensity * noise / np.exp(posterior.average(np.log(posterior.errors(propensity))))
    # The interval does not bet that position is harmless, as the draw may.
    evidence = 1 / (1 / evidence + (1 - top.matters) * top.doubt * propensity / noise)
    kept = np.minimum(evidence / (ripened + start.trials), 1)
    counts = kept * (positives + moved * (mean * ripened - positives)), kept * ripened, kept * ripened
    return Estimates(
        alpha, beta, propensity, evidence, _score_scale(past, trials, steps, noise, channels), *counts
    )


def _draw(
    posterior: Mixture, mean: Floats, coming: Floats, gathered: Floats, usual_rate: Floats
) -> tuple[Floats, Floats]:
    """The Beta to draw from. Trials whose outcomes are `coming` already count against exploring further."""
    typical = np.exp(posterior.average(np.log(posterior.rates / posterior.trials)))
    variance = typical + _DOUBT * np.maximum(posterior.average(posterior.errors(mean)) - typical, 0)
    width = _WIDTH * (1 - _EARLY_SAVING / (1 + gathered / _EARLY_POSITIVES))
    upside = _upside(posterior, mean, coming, _HORIZON * gathered**_HORIZON_GROWTH / usual_rate)
    lift = _UPSIDE_SHIFT * upside / (1 - mean)
    centre = np.minimum((mean + lift) / (1 + lift), 1 - _EDGE)
    spread = np.hypot(width * (1 / variance + coming / mean) ** -0.5, _UPSIDE_SPREAD * upside)
    strength = np.maximum(centre * (1 - centre) / spread**2, 2)
    return centre * strength, (1 - centre) * strength


def _upside(posterior: Mixture, mean: Floats, coming: Floats, horizon: Floats) -> Floats:
    """How far above its mean a sure rate must lie before this action is no longer worth finding out about.

    At that rate x, what finding out costs equals what it may win: x - mean = the average over the components of
    horizon / cost x E[max(rate - x, 0)]. The cost is in trials, and grows less than in step with the evidence to be
    overturned. The horizon grows with the traffic and the chance of a jump never vanishes, so no action is written off
    for good. Components are taken as log-normal.
    """
    rates, positives = posterior.rates, posterior.rates * (posterior.trials + coming)
    sigmas, stakes = np.sqrt(np.log1p(1 / positives)), horizon * rates / positives**0.62
    sure = mean + 0.3 * np.sqrt(posterior.average(posterior.errors(mean)))
    for _ in range(6):  # Newton's method
        above = np.log(rates / sure) / sigmas - sigmas / 2
        gain = posterior.average(stakes * rates * ndtr(above + sigmas))
        sure = (mean + gain) / (1 + posterior.average(stakes * ndtr(above)))
    return np.maximum(sure - mean, 0)


def _score_scale(past: Past, trials: Floats, steps: Steps, noise: Floats, channels: Channels) -> Floats:
    """Observed over expected positives, followed like a rate, since callers change their models.

    It is shrunk towards the channel's, and that towards 1: if all scores are too low, so are a new action's.
    """
    if not past.scores.any():
        return np.ones_like(noise)
    scores = past.scores * trials / np.maximum(past.shown, 1)
    seen = Gamma(steps.sum(past.scored_positives) / noise, steps.sum(scores) / noise)
    observed, expected = (channels.total(table.sum(axis=0)) for table in seen)
    strength = np.full_like(observed, _SCORE_POSITIVES)
    usual = Gamma(strength, strength * (expected + strength) / (observed + strength))
    scales = follow(steps.sum(past.shown), seen, Priors(usual, usual, usual), channels)
    return np.where(expected > 0, scales.average(scales.rates), 1.0)
