"""How much a place further down the page takes from an action's rate, for each channel.

    rate of an action at position p = its rate at the top x effect of p

Only an action that stood in several positions *in one bucket of time* says anything. Given its positives in that
bucket, they fall on the positions in proportion to impressions x effect, whatever its rate was then. So neither a
better action on top, nor drift, nor responses still to come can pass for an effect (conditional Poisson regression).
Where impressions have scores, the scores stand in for the impressions, since a high score also earns a high position.

Two accounts compete: position does not matter, or each step down changes the log of the effect by a Normal amount.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from engine.core.arrays import Floats, Ints
from engine.core.counting.past import Past
from engine.core.learning.channels import Channels

_STEP, _STEP_SPREAD = -0.3, 0.45
"""What one step down is expected to do to the log of the effect, and the standard deviation of that."""
_FLAT_LOG_ODDS = 1.5
"""By how much an effect must predict better before it counts as much as none."""


class AtTop(NamedTuple):
    past: Past
    """With each impression, and each score, counted as what it would be worth at the top."""
    doubt: Floats
    """By action, the variance that the effects' own uncertainty adds to the log of its rate, if position matters."""
    matters: Floats
    """By action, the chance that it does."""


def at_top(past: Past, channels: Channels) -> AtTop:
    lower, (doubt, matters) = past.lower, np.zeros((2, past.shown.shape[1]))
    if not len(lower.action):
        return AtTop(past, doubt, matters)
    actions, row = np.unique(lower.action, return_inverse=True)
    numbers, channel = np.unique(channels.numbers[actions], return_inverse=True)

    def by_band(total: Floats, below: Floats) -> Floats:
        """Action by bucket by band."""
        table = np.zeros((len(actions), len(total), lower.band.max() + 1))
        table[row, :, lower.band] = below.T
        table[:, :, 0] = np.maximum(total[:, actions].T - table.sum(axis=2), 0)
        return table

    shown, scores = by_band(past.shown, lower.shown), by_band(past.scores, lower.scores)
    exposure, positives = shown, by_band(past.positives, lower.positives)
    if scores.any():
        scored = ((scores > 1e-6) == (shown > 0)).all(axis=2, keepdims=True)
        exposure = np.where(scored, scores * (shown > 0), shown)
        positives = np.where(scored, by_band(past.scored_positives, lower.scored_positives), positives)
    telling = (np.count_nonzero(exposure, axis=2) > 1) & positives.any(axis=2)
    positives, rows_channel = (positives * (exposure > 0))[telling], channel[telling.nonzero()[0]]
    logs, covariance, chances = _fit(exposure[telling], positives, rows_channel, len(numbers))

    effects, new_shown, new_scores = np.exp(logs)[channel, None], past.shown.copy(), past.scores.copy()
    new_shown[:, actions] = (shown * effects).sum(axis=2).T
    new_scores[:, actions] = (scores * effects).sum(axis=2).T
    shares = (shown * effects).sum(axis=1) / np.maximum(new_shown[:, actions].sum(axis=0), 1e-9)[:, None]
    doubt[actions] = np.einsum("ap,apq,aq->a", shares, covariance[channel], shares)
    matters[actions] = chances[channel]
    return AtTop(past._replace(shown=new_shown, scores=new_scores), doubt, matters)


def _fit(exposure: Floats, positives: Floats, channel: Ints, channels: int) -> tuple[Floats, Floats, Floats]:
    """Each channel's log effects by band, their covariance, and the chance that position matters.

    A row of the tables is one action in one bucket, and they are sorted by channel.
    """
    bands, totals = exposure.shape[1], positives.sum(axis=1, keepdims=True)
    from_steps = np.tri(bands, bands - 1, -1)  # log effects are the sums of the steps above them
    present, starts = np.unique(channel, return_index=True)

    def summed(by_row: Floats) -> Floats:
        sums = np.zeros((channels, *by_row.shape[1:]))
        sums[present] = np.add.reduceat(by_row, starts)
        return sums

    def shares(steps: Floats) -> Floats:
        expected: Floats = exposure * np.exp(steps @ from_steps.T)[channel]
        expected /= expected.sum(axis=1, keepdims=True)
        return expected

    def log_likelihood(steps: Floats) -> Floats:
        return summed((positives * np.log(shares(steps) + 1e-300)).sum(axis=1))

    steps = np.full((channels, bands - 1), _STEP)
    for _ in range(12):  # Newton's method
        share = shares(steps)
        expected = totals * share
        slope = summed(positives - expected) @ from_steps - (steps - _STEP) / _STEP_SPREAD**2
        shared = np.stack([summed(expected * share[:, [band]]) for band in range(bands)], axis=1)
        spread = summed(expected)[:, None] * np.eye(bands) - shared
        curvature = from_steps.T @ spread @ from_steps + np.eye(bands - 1) / _STEP_SPREAD**2
        move = np.linalg.solve(curvature, slope[..., None])[..., 0]
        steps += move / np.maximum(np.abs(move).max(axis=1, keepdims=True), 1)
        if np.abs(move).max() < 1e-3:
            break

    # The odds of the two accounts, by Laplace's approximation.
    _, narrowing = np.linalg.slogdet(curvature * _STEP_SPREAD**2)
    penalty = (((steps - _STEP) / _STEP_SPREAD) ** 2).sum(axis=1) + narrowing
    matters = expit(log_likelihood(steps) - penalty / 2 - log_likelihood(0 * steps) - _FLAT_LOG_ODDS)[:, None]
    logs, covariance = steps @ from_steps.T, from_steps @ np.linalg.inv(curvature) @ from_steps.T
    disagreement = (1 - matters)[..., None] * logs[:, None] * logs[:, :, None]
    return matters * logs, covariance + disagreement, matters[:, 0]
