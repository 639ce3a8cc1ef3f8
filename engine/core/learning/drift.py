"""Each action's present rate, when nobody has said whether or how fast rates move.

Accounts of a channel compete, each at several paces, and are weighted by how well they predicted its history: rates
*jump* to a new draw from the channel's prior (Adams and MacKay 2007), *wander* around it, *wear out*, or rise and fall
*together*, as by day and night. A pace is a number of changes over the channel's traffic, so no time scale is built in.
"""

from typing import NamedTuple

import numpy as np

from engine.core.arrays import Floats
from engine.core.learning.channels import Channels
from engine.core.learning.prior import Gamma, log_likelihood, normalised

_SLOW_PACE, _SLOW_POSITIVES, _FAST_POSITIVES = 3.5, 4_500, 330
"""A rate lasts for at least this many of its channel's positives. Faster change could not be followed."""
_CALM_CHANGES = 2.1
"""The calmest pace, as a share of the slow one, summed over a channel: more actions do not mean more to watch."""
_WANDER, _MOST_WANDER, _TOGETHER = 0.26, 0.35, 0.18
"""Relative variances: that a wandering rate gains in one change, its limit, and that of a whole channel's step."""
_WEAR = 5.5
_OUTLIERS = 0.065
_CALM, _SLOW, _QUICK, _FAST = range(4)
_SMOOTH_PACES = [_SLOW, _QUICK, _FAST, _SLOW, _QUICK, _CALM, _SLOW]
_WANDERING, _WEARING_OUT, _MOVING_TOGETHER = slice(0, 3), slice(3, 5), slice(5, 7)
_LOG_PRIOR = np.log([1, 1.25, 0.08, 0.005, 0.5, 0.11, 0.025, 0.04, 0.008, 0.5, 0.02])[:, None]
"""Of jumps at each pace, and then of the smooth accounts."""


class Priors(NamedTuple):
    start: Gamma
    outlier: Gamma
    """How a rate begins if the action is unlike the rest of its channel, or its own prior is wrong."""
    fresh: Gamma
    """A rate after a jump."""


class Mixture(NamedTuple):
    """Each action's rate as a mixture of Gammas: tables are component by action."""

    chances: Floats
    rates: Floats
    trials: Floats

    def average(self, by_component: Floats) -> Floats:
        average: Floats = (self.chances * by_component).sum(axis=0)
        return average

    def errors(self, estimate: Floats) -> Floats:
        """The expected square of an estimate's error, under each component."""
        return self.rates / self.trials + (self.rates - estimate) ** 2


def follow(shown: Floats, steps: Gamma, priors: Priors, channels: Channels) -> Mixture:
    """`shown` and `steps` are step by action."""
    widths = channels.total(shown) / np.maximum(channels.total(shown.sum(axis=0)), 1)
    # From the middle of each step to that of the next, or to now. Nothing ages before it is first shown.
    gaps = widths / 2
    gaps[:-1] += widths[1:] / 2
    gaps[-1] = np.minimum(gaps[-1], 1 - widths[-1])  # one lump of traffic shows no passing of time
    gaps *= np.cumsum(shown, axis=0) > 0
    gathered = channels.total(steps.positives.sum(axis=0)) + 1
    actions = channels.total(np.sign(shown.sum(axis=0)))
    slow, fast = 1 / (1 / _SLOW_PACE + _SLOW_POSITIVES / gathered), gathered / _FAST_POSITIVES
    paces = np.stack([slow * _CALM_CHANGES / np.maximum(actions, 4), slow, np.cbrt(slow**2 * fast), fast])
    changes = paces[:, None] * gaps
    jump_fits, runs, since_jump = _jumps(steps, changes, priors, channels)
    smooth_fits, smoothed = _smooth(steps, _WANDER * changes[_SMOOTH_PACES], priors, channels)
    accounts = channels.spread(normalised(np.concatenate([jump_fits, smooth_fits]) + _LOG_PRIOR))
    chances = np.concatenate([(accounts[: len(runs), None] * runs).sum(axis=0), accounts[len(runs) :]])
    positives, trials = map(np.concatenate, zip(since_jump, smoothed, strict=True))
    return Mixture(chances, positives / trials, trials)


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


def _smooth(steps: Gamma, growths: Floats, priors: Priors, channels: Channels) -> tuple[Floats, Gamma]:
    """Each smooth account's fit and last belief, by a filter whose relative variance grows between steps."""
    start, _, fresh = priors
    home = start.positives / start.trials
    rates, variances = (np.tile(first, (len(growths), 1)) for first in (home, 1 / start.positives))
    most = np.maximum(1 / fresh.positives, _MOST_WANDER)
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
        rates[_WANDERING] *= (home / rates[_WANDERING]) ** regained[_WANDERING, step]
        rates[_WEARING_OUT] *= np.exp(-_WEAR * regained[_WEARING_OUT, step] * most)
        variances += np.maximum(most - variances, 0) * regained[:, step]
    return channel_fits + channels.sum(fits), Gamma(1 / variances, 1 / (variances * rates * levels))
