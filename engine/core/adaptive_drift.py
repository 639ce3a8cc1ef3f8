"""Each action's present rate, when nobody has said whether or how fast rates move.

Nine accounts of a channel compete, and each is weighted by how well it predicted the channel's history:

- rates *jump* to a new draw from the channel's prior, at four paces (Adams and MacKay 2007);
- rates *wander*, at three paces;
- all rates rise and fall *together*, as by day and night, while each wanders at one of two paces.

A pace is a number of changes over the channel's whole traffic, so no time scale is built in.
"""

from typing import NamedTuple

import numpy as np

from engine.core.adaptive_channels import Channels
from engine.core.adaptive_prior import Gamma, log_likelihood, normalised
from engine.core.arrays import Floats
from engine.core.history import Past

_STEPS = 16
_FAST_POSITIVES, _SLOW_POSITIVES = 200, 1_700
"""A rate lasts for at least this many of its channel's positives. Faster change could not be followed."""
_SLOW_PACE = 2.0
_CALM = 0.04
"""The calmest pace, as a share of the slow one."""
_WANDER = 0.11
"""The relative variance that a wandering rate gains in one change."""
_TOGETHER = 0.11
"""The relative variance of a whole channel's move from one step to the next."""
_OUTLIERS = 0.09
_LOG_PRIOR = np.array([0, -0.5, -2, -3.5, -1.5, -3, -4.5, -4, -4.5])[:, None]
_JUMPING, _MOVING_TOGETHER = 4, slice(-2, None)


class Priors(NamedTuple):
    start: Gamma
    outlier: Gamma
    """How a rate begins if the action is unlike the rest of its channel."""
    fresh: Gamma
    """A rate after a jump."""


class Mixture(NamedTuple):
    """Each action's rate as a mixture of Gammas: tables are component by action."""

    chances: Floats
    rates: Floats
    trials: Floats
    pace: Floats
    """By action, the changes that its rate seems to make over its channel's traffic."""

    @property
    def mean(self) -> Floats:
        mean: Floats = (self.chances * self.rates).sum(axis=0)
        return mean

    @property
    def variance(self) -> Floats:
        each = self.rates / self.trials + (self.rates - self.mean) ** 2
        variance: Floats = (self.chances * each).sum(axis=0)
        return variance


def follow(past: Past, seen: Gamma, priors: Priors, channels: Channels) -> Mixture:
    """`seen` is bucket by action."""
    shown, positives, trials = _in_steps(channels, past, *seen)
    widths = channels.total(shown) / np.maximum(channels.total(shown.sum(axis=0)), 1)
    # From the middle of each step to that of the next, or to now. Nothing ages before it is first shown.
    gaps = widths / 2
    gaps[:-1] += widths[1:] / 2
    gaps[-1] = np.minimum(gaps[-1], 1 - widths[-1])  # one lump of traffic shows no passing of time
    gaps *= np.cumsum(shown, axis=0) > 0
    gathered = channels.total(positives.sum(axis=0)) + 1
    slow, fast = 1 / (1 / _SLOW_PACE + _SLOW_POSITIVES / gathered), gathered / _FAST_POSITIVES
    paces = np.stack([slow * _CALM, slow, np.sqrt(slow * fast), fast])
    wander_paces = paces[[1, 2, 3, 0, 1]]

    steps = Gamma(positives, trials)
    jump_fits, runs, since_jump = _jumps(steps, paces[:, None] * gaps, priors, channels)
    wander_fits, wandered = _wanders(steps, _WANDER * wander_paces[:, None] * gaps, priors, channels)
    accounts = channels.spread(normalised(np.concatenate([jump_fits, wander_fits]) + _LOG_PRIOR))
    chances = np.concatenate([(accounts[:_JUMPING, None] * runs).sum(axis=0), accounts[_JUMPING:]])
    positives, trials = map(np.concatenate, zip(since_jump, wandered, strict=True))
    pace = np.exp((accounts * np.log(np.concatenate([paces, wander_paces]))).sum(axis=0))
    return Mixture(chances, positives / trials, trials, pace)


def _in_steps(channels: Channels, past: Past, positives: Floats, trials: Floats) -> list[Floats]:
    """The buckets, merged for each channel into a few steps whose traffic shrinks geometrically towards now."""
    shown = past.shown
    since = np.cumsum(channels.sum(shown)[::-1], axis=0)[::-1]
    since[past.burst] = since[past.burst][:1]
    total = np.maximum(since[0], 1)
    finest = total * np.minimum(3 / (channels.sum(positives.sum(axis=0)) + 1e-9), 0.5)
    log_ratio = np.maximum(np.log(total / finest) / (_STEPS - 1), 0.25)
    steps = np.floor(np.log(total / np.maximum(since, finest)) / log_ratio + 1e-6)
    # An empty bucket opens no step, so that other channels' buckets change nothing.
    traffic = channels.sum(shown) > 0
    steps = np.maximum.accumulate(np.where(traffic, steps, -1), axis=0)
    opens = np.diff(steps, axis=0, prepend=-1) > 0
    count, actions = max(int(opens.sum(axis=0).max()), 1), shown.shape[1]
    places = np.maximum(count - 1 - opens.sum(axis=0) + np.cumsum(opens, axis=0), 0)
    cells = (channels.spread(places) * actions + np.arange(actions)).ravel()
    sums = (np.bincount(cells, table.ravel(), count * actions) for table in (shown, positives, trials))
    return [table.reshape(count, actions).astype(float) for table in sums]


def _jumps(steps: Gamma, changes: Floats, priors: Priors, channels: Channels) -> tuple[Floats, Floats, Gamma]:
    """Each pace's fit, its chances that the last jump came before each step, and the beliefs if it did."""
    paces, count, actions = changes.shape
    beliefs = Gamma(*(np.vstack([a, b, np.tile(c, (count, 1))]) for a, b, c in zip(*priors, strict=True)))
    hazards = np.clip(-np.expm1(-changes), 1e-12, 0.999)
    runs, fits = np.zeros((paces, count + 2, actions)), np.zeros((paces, actions))
    runs[:, 0], runs[:, 1] = 1 - _OUTLIERS, _OUTLIERS
    for step, (positives, trials) in enumerate(zip(*steps, strict=True)):
        begun, chances = Gamma(beliefs.positives[: step + 2], beliefs.trials[: step + 2]), runs[:, : step + 2]
        logs = log_likelihood(begun, positives, trials)
        best = logs.max(axis=0)
        chances *= np.exp(logs - best)
        chances += 1e-200  # even what seemed impossible must be able to come back
        total = chances.sum(axis=1)
        fits += best + np.log(total)
        chances *= ((1 - hazards[:, step]) / total)[:, None]
        runs[:, step + 2] = hazards[:, step]
        begun.positives[:] += positives
        begun.trials[:] += trials
    return channels.sum(fits), runs, beliefs


def _wanders(steps: Gamma, growths: Floats, priors: Priors, channels: Channels) -> tuple[Floats, Gamma]:
    """Each pace's fit and last belief, by a filter whose relative variance grows between steps."""
    start, _, fresh = priors
    rates = np.tile(start.positives / start.trials, (len(growths), 1))
    variances = np.tile(1 / start.positives, (len(growths), 1))
    most = np.maximum(1 / fresh.positives, 0.3)
    regained = -np.expm1(-growths / most)
    levels, fits = np.ones_like(rates), np.zeros_like(rates)
    channel_fits, together = channels.sum(fits), _MOVING_TOGETHER
    for step, (positives, trials) in enumerate(zip(*steps, strict=True)):
        expected = trials * levels[together] * rates[together]
        weights = 1 / (1 + expected * variances[together])
        seen = channels.sum(weights * positives) * _TOGETHER
        move = (1 + seen) / (1 + channels.sum(weights * expected) * _TOGETHER)
        channel_fits[together] += (np.log(move) - move + 1) / _TOGETHER - np.log1p(seen) / 2
        levels[together] *= channels.spread(move)

        belief, exposure = Gamma(1 / variances, 1 / (variances * rates)), trials * levels
        fits += log_likelihood(belief, positives, exposure) + positives * np.log(levels)
        variances = 1 / (belief.positives + positives)
        rates = 1 / (variances * (belief.trials + exposure))
        variances += np.maximum(most - variances, 0) * regained[:, step]
    return channel_fits + channels.sum(fits), Gamma(1 / variances, 1 / (variances * rates * levels))
