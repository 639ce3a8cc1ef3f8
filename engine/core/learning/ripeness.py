"""How many trials an action's impressions are worth while their responses may still come.

Three accounts of a channel compete. The *plain* one takes each impression for a whole trial. The *paused* one sets
aside those since the channel's latest positive. The *delayed* one takes an impression for F(t) of a trial, where t
is its age at that positive, and F the share of positives that come within t (Chapelle 2014). A richer account counts
only as far as it predicts the positives over time clearly better. `docs/reference/learning.md` has the equations.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, xlogy

from engine.core.arrays import Floats, Ints, Mask
from engine.core.counting.past import UPLOAD_MS, Past, bins_passed
from engine.core.learning.channels import Channels
from engine.core.learning.delays import delays
from engine.core.learning.prior import Gamma, log_likelihood, normalised
from engine.core.learning.steps import BRIEF, Steps

_CLEARLY = 4.0
"""The log of the odds by which a richer account must predict better before it counts as much as the plain one."""
_OTHERS_MISSED = 2.5
"""The positives that a channel's other actions must lack before they excuse one action's silence."""
_TINY = 1e-12


class Ripeness(NamedTuple):
    """Tables are bucket by action."""

    trials: Floats
    settled: Mask
    """Whether the impressions can be trusted to have had all their responses."""

    def given_prior(self, past: Past, own: Gamma, unanswered: Ints) -> Ripeness:
        """Fewer trials where an action has little but its prior to go by, and its positives fall clearly short."""
        positives, trials = ((table * ~self.settled).sum(axis=0) for table in (past.positives, self.trials))
        prior = Gamma(own.positives + 0.5, own.trials + 1)
        come = (positives + 0.5) / (trials * prior.positives / prior.trials + 0.5)
        come = np.clip(come, (positives + 1) / (positives + unanswered + 1), 1)
        gain = log_likelihood(prior, positives, trials * come) - log_likelihood(prior, positives, trials)
        applies = (own.positives > 0) & (own.trials > (self.trials * self.settled).sum(axis=0))
        share = come ** (~self.settled * applies * expit(gain + positives * np.log(come) - _CLEARLY))
        return Ripeness(np.maximum(self.trials * share, past.positives), self.settled)


def ripeness(
    past: Past, steps: Steps, channels: Channels, window_ms: Ints, grace_ms: int, now_ms: int
) -> Ripeness:
    heard_ms = np.minimum(channels.most(past.answered_ms), now_ms)
    ripe_by_bin, tail_ms = delays(past, channels, window_ms, heard_ms)
    ages_ms = heard_ms - np.stack(
        np.broadcast_arrays(past.last_ms[:, None], past.mean_ms, past.first_ms[:, None])
    )
    floor, ceiling = (
        ripe_by_bin[bins_passed(ages_ms, wholly=w), np.arange(len(heard_ms))] for w in (True, False)
    )
    delayed = _between(floor[0], (floor[1] + ceiling[1]) / 2, ceiling[2], past, channels)
    paused = _between(ages_ms[0] >= 0, (ages_ms >= 0).mean(axis=0), ages_ms[2] >= 0, past, channels)
    accounts = np.stack([np.ones_like(paused), paused, delayed])
    fits = np.stack([_fit(steps.sum(past.positives), steps.sum(past.shown * share)) for share in accounts])
    chances = normalised(channels.total(fits) - _CLEARLY * np.array([[0], [1], [1.5]]))
    trials = past.shown * (chances[:, None] * accounts).sum(axis=0)

    # Responses are taken to have come in up to `known_ms`. During an upload, that is before all that it holds.
    upload_ms = channels.most(past.arrived_ms)
    lag_ms = channels.most(past.lag_ms * (past.arrived_ms > upload_ms - UPLOAD_MS))
    known_ms = np.where(
        now_ms < upload_ms + UPLOAD_MS, upload_ms - lag_ms, now_ms - np.minimum(lag_ms, grace_ms)
    )
    closed = past.mean_ms + window_ms <= known_ms

    # When one action alone has gone quiet, it may be that action and not the feed. Trying the others will tell.
    silent = closed & (past.mean_ms > heard_ms) & (lag_ms <= grace_ms)
    missed = (past.shown * silent).sum(axis=0) * past.positives.sum(axis=0) / (trials.sum(axis=0) + 1)
    actions = channels.total(np.sign(past.shown.sum(axis=0)))
    alone = (channels.total(missed) - missed < _OTHERS_MISSED) & (actions > 1)
    trials = np.where(silent & alone, past.shown, trials)

    outlived = past.mean_ms + np.clip(tail_ms, BRIEF * window_ms, window_ms) <= np.minimum(heard_ms, known_ms)
    answered = closed & (past.mean_ms + (lag_ms > 0) <= heard_ms)
    given_up = np.maximum(past.mean_ms, upload_ms * (lag_ms > grace_ms)) + window_ms + grace_ms <= now_ms
    # If the delayed account holds, the feed was cut off or is behind, and waiting proves nothing.
    settled = outlived | ((answered | given_up) & (chances[2] < 0.5))
    return Ripeness(np.maximum(trials, past.positives), settled)


def _between(
    least: Floats | Mask, middle: Floats, most: Floats | Mask, past: Past, channels: Channels
) -> Floats:
    """Times are stored only to their buckets, which leaves a share between two ends: find where it fits the positives.

    The oldest impressions count whole, since nothing is known of longer delays than theirs.
    """
    oldest = np.cumsum(channels.total(past.shown) > 0, axis=0) <= 1
    least, middle, most = np.where(oldest, 1.0, (least, middle, most))
    weights = np.ones_like(middle)
    for _ in range(2):  # the rates come mostly from the buckets whose ends are close
        rates = (weights * past.positives).sum(axis=0) / ((weights * past.shown * middle).sum(axis=0) + _TINY)
        expected, span = (channels.total(past.shown * rates * share) for share in (middle, most - least))
        weights = (expected + _TINY) / (expected + span**2 / 12 + _TINY)
    move = (channels.total(past.positives) - expected) * (1 - weights) / (span + _TINY)
    share: Floats = np.clip(middle + move * (most - least), least, most)
    return share


def _fit(positives: Floats, trials: Floats) -> Floats:
    """By action, the log likelihood of how its positives are spread over the steps, at any steady rate."""
    shares: Floats = trials / (trials.sum(axis=0) + _TINY)
    return np.asarray(xlogy(positives, shares + _TINY).sum(axis=0), np.float64)
