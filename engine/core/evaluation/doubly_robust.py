"""What a policy would have earned on a log whose probabilities are known (Dudik, Langford and Li 2011).

For each row, a model of the rewards guesses what the policy's choice earns. Where the policy might have chosen as the
log did, the guess is corrected by the model's error on that row, times the *weight*: the policy's chance of that action
over the log's. So a poor model widens the interval, and never moves the estimate on average.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from scipy.special import stdtrit

from engine.core.arrays import Floats, Ints, Mask
from engine.core.evaluation.earnings import Estimate

_MIN_ROWS, _MIN_POSITIVES = 100, 10
"""The least effective rows and positives. With fewer, an interval misses far more often than it says."""


class LoggedRows(NamedTuple):
    """In the order in which a policy may learn from them."""

    action_ids: list[str]
    actions: Ints
    positives: Mask
    rewards: Floats
    """Money, or else 1 for a positive."""
    probabilities: Floats
    attributes: list[bytes] | None
    """As JSON objects."""


class Play(NamedTuple):
    """A policy's play, by row. All three were fixed before the policy saw that row's outcome."""

    chances: Floats
    """Of the action that was logged."""
    logged_guesses: Floats
    """What the reward model expects of that action."""
    own_guesses: Floats
    """What it expects of the policy's choice."""


class Judgement(Struct):
    """One policy. It has `doubts`, by code, and no figures, if the log cannot answer."""

    effective_rows: int
    """How many rows of the policy's own traffic the log is worth."""
    total: Estimate | None = None
    gain: Estimate | None = None
    """Over what the log earned."""
    doubts: dict[str, str] = {}


def judge(log: LoggedRows, play: Play, *, randomised: bool = True) -> Judgement:
    weights = play.chances / log.probabilities
    unknown = {} if randomised else {"not_randomised": "the chances that its actions had are not known"}
    if doubts := unknown | dict(_doubts(weights, log.rewards)):
        return Judgement(round(_effective(weights)), doubts=doubts)
    earned = play.own_guesses + weights * (log.rewards - play.logged_guesses)
    return Judgement(round(_effective(weights)), _total(earned), _total(earned - log.rewards))


def _doubts(weights: Floats, rewards: Floats) -> Iterator[tuple[str, str]]:
    if (rows := _effective(weights)) < _MIN_ROWS:
        yield "few_rows", f"the log seldom did what it would do, and is worth only {rows:,.0f} of its rows"
    elif (positives := _effective(weights * rewards)) < _MIN_POSITIVES:
        yield "few_positives", f"the estimate would rest on about {positives:,.0f} positives"
    # With true probabilities, and a chance for all that the policy does, the weights average 1.
    if abs(weights.mean() - 1) > max(0.1, 4 * weights.std() / len(weights) ** 0.5):
        cause = "it takes actions that the log could not, or the probabilities are wrong"
        yield "no_overlap", f"the weights average {weights.mean():.2f} and not 1: {cause}"


def _effective(weights: Floats) -> float:
    return float(weights.sum() ** 2 / max(float(weights @ weights), 1e-300))


def _total(terms: Floats) -> Estimate:
    """Rare large terms skew the sum, so the interval reaches further on that side (Hall 1992)."""
    centred, total = terms - terms.mean(), terms.sum()
    error = float(np.sqrt(centred @ centred))
    skew = float((centred**3).sum()) / max(6 * error**3, 1e-300) or 1e-9
    # A few terms may make up most of the error.
    deviations = float(stdtrit(max(_effective(centred**2), 2), 0.975))
    high, low = (
        -(np.cbrt(1 + 6 * skew * (end - skew)) - 1) / (2 * skew) for end in (-deviations, deviations)
    )
    ends = total + error * min(low, -deviations), total + error * max(high, deviations)
    return Estimate(*(round(float(value), 2) for value in (total, *ends)))
