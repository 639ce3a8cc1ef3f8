"""What a channel's actions say about one of them before it has evidence of its own: empirical Bayes."""

from typing import NamedTuple

import numpy as np

from engine.core.arrays import Floats
from engine.core.learning.channels import Channels

_SPREADS = np.geomspace(0.25, 1.6, 6)[:, None]
"""The candidates for how much a channel's rates differ: their standard deviation over their mean."""
_SPREAD_LOG_PRIOR = -2 * np.log(_SPREADS / 0.55) ** 2


class Gamma(NamedTuple):
    """A belief about a rate, worth this many positives in this many trials."""

    positives: Floats
    trials: Floats


def pooled(positives: Floats, trials: Floats, channels: Channels) -> Gamma:
    """By action, the distribution of its channel's rates. With no evidence it is one positive in two trials."""
    mean = (channels.sum(positives) + 1) / (channels.sum(trials) + 2)
    noise = channels.spread(np.maximum(1 - mean, 0.05))
    positives, trials = positives / noise, trials / noise
    for _ in range(3):  # an action with a million trials is still only one action
        weights = 1 / (1 + _SPREADS**2 * trials * channels.spread(mean))
        known = channels.sum(weights * trials)
        mean = (channels.sum(weights * positives) + 0.5) / (known + 1)
    mean_variance = 1 / (known * mean + 1)
    candidates = Gamma(_SPREADS**-2, _SPREADS**-2 / channels.spread(mean))
    fits = channels.sum(log_likelihood(candidates, positives, trials)) + np.log(mean_variance) / 2
    chances = normalised(fits + _SPREAD_LOG_PRIOR)
    relative_variance = (chances * (_SPREADS**2 + mean_variance)).sum(axis=0)
    mean = (chances * mean).sum(axis=0)
    strength = np.maximum((1 - mean) / (relative_variance * mean), np.maximum(2, 0.5 / mean))
    return Gamma(channels.spread(mean * strength), channels.spread(strength))


def vaguer(usual: Gamma, variance: float, odds: float = 1) -> Gamma:
    """The belief with more relative variance, and its odds multiplied. Rates lie further out than one Gamma expects."""
    rate, positives = usual.positives / usual.trials, 1 / (1 / usual.positives + variance)
    return Gamma(positives, positives * (1 + (odds - 1) * rate) / (odds * rate))


def with_own(own: Gamma, pooled: Gamma) -> Gamma:
    """An action's own prior takes the place of its channel's, to the extent that it says anything."""
    borrowed = 1 / (1 + own.positives + own.trials * pooled.positives / pooled.trials)
    positives = np.maximum(own.positives + borrowed * pooled.positives, np.minimum(pooled.positives, 0.5))
    return Gamma(positives, own.trials + borrowed * pooled.trials + 1 - borrowed)


def log_likelihood(belief: Gamma, positives: Floats, trials: Floats) -> Floats:
    """Of Poisson counts under a belief, by Stirling's formula, without the terms that no belief changes."""
    before, after = belief.positives, belief.positives + positives
    logs: Floats = (
        after * np.log(after / (belief.trials + trials))
        - before * np.log(before / belief.trials)
        - np.log(after / before) / 2
    )
    return logs


def normalised(logs: Floats) -> Floats:
    """Chances that sum to one along the first axis."""
    chances: Floats = np.exp(logs - logs.max(axis=0))
    chances /= chances.sum(axis=0)
    return chances
