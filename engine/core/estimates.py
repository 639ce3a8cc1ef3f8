"""What a policy makes of each action's counts and history."""

from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv

from engine.core.adaptive import adapted
from engine.core.adaptive_channels import Channels
from engine.core.adaptive_prior import Gamma
from engine.core.arrays import Floats, Ints
from engine.core.catalogue import Catalogue
from engine.core.delays import ripeness
from engine.core.history import History
from engine.core.tally import Counts


class Estimates(NamedTuple):
    """By action: the Beta to draw from, the expected rate, and the Betas that bound the rate."""

    alpha: Floats
    beta: Floats
    propensity: Floats
    score_scale: Floats
    least_alpha: Floats
    least_beta: Floats
    most_alpha: Floats
    most_beta: Floats


def estimates(slots: Ints, counts: Counts, history: History, catalogue: Catalogue, now_ms: int) -> Estimates:
    """Estimates for whole channels. `slots` are sorted by channel, and `counts` are theirs."""
    columns = catalogue.columns
    past, channels = history.of(slots), Channels(columns.channel[slots])
    ripe = ripeness(past, channels, columns.window_ms[slots], counts.pending.astype(float), now_ms)
    hits, misses = 1 + counts.positives.astype(float), 1.0 + counts.negatives + counts.pending
    own_positives, own_negatives = columns.prior_positives[slots], columns.prior_negatives[slots]
    alpha, beta = hits + own_positives, misses + own_negatives
    trials = (past.shown * ripe.share).sum(axis=0) / ripe.unseen
    # The pending may all fail, or as many succeed as the delays seen so far allow.
    fewest_misses = np.clip(1 + trials - counts.positives, 1.0 + counts.negatives, misses)
    ones = np.ones_like(alpha)
    counted = Estimates(alpha, beta, alpha / (alpha + beta), ones, hits, misses, hits, fewest_misses)
    if catalogue.settings.policy != "adaptive":
        return counted

    own = Gamma(own_positives, own_positives + own_negatives)
    new = adapted(past, ripe, own, channels)
    hits, misses = 1 + new.evidence * new.propensity, new.evidence * (1 - new.propensity)
    bounds = hits, 1 + misses, hits, 1 + misses / ripe.unseen
    # Until a channel has been shown, there is nothing to adapt to.
    return Estimates(*np.where(channels.total(past.shown.sum(axis=0)) > 0, (*new[:4], *bounds), counted))


def with_intervals(new: Estimates) -> tuple[Floats, Floats, Floats, Floats, Floats]:
    """`alpha`, `beta`, `propensity`, `low` and `high`. Quantiles are slow, so only what is published gets them."""
    low = np.fmin(betaincinv(new.least_alpha, new.least_beta, 0.025), new.propensity)
    high = np.fmax(betaincinv(new.most_alpha, new.most_beta, 0.975), new.propensity)
    return new.alpha, new.beta, new.propensity, low, high
