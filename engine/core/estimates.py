"""What a policy makes of each action's counts and history."""

from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv

from engine.core.adaptive_channels import Channels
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
    hits, misses = 1.0 + counts.positives, 1.0 + counts.negatives + counts.pending
    alpha, beta = hits + columns.prior_positives[slots], misses + columns.prior_negatives[slots]
    trials = (past.shown * ripe.share).sum(axis=0) / ripe.unseen
    ripe_misses = np.clip(1 + trials - counts.positives, 1.0 + counts.negatives, misses)
    return Estimates(
        alpha, beta, alpha / (alpha + beta), np.ones_like(alpha), hits, misses, hits, ripe_misses
    )


def with_intervals(new: Estimates) -> tuple[Floats, Floats, Floats, Floats, Floats]:
    """`alpha`, `beta`, `propensity`, `low` and `high`. Quantiles are slow, so only what is published gets them."""
    low = np.fmin(betaincinv(new.least_alpha, new.least_beta, 0.025), new.propensity)
    high = np.fmax(betaincinv(new.most_alpha, new.most_beta, 0.975), new.propensity)
    return new.alpha, new.beta, new.propensity, low, high
