"""The policies. Each says what an action's Beta is, and how to rank the actions for a request.

Arrays have the actions on their last axis: (runs, actions) or (requests, actions).
"""

from typing import NamedTuple

import numpy as np

from engine.core.arrays import Floats, Mask
from engine.core.catalogue.settings import PolicyName, Sampler, Settings
from engine.core.learning import adaptive, estimates
from engine.core.learning.estimates import Estimates, Observations


class Choices(NamedTuple):
    """What a policy chooses among. The arrays broadcast to the shape of `allowed`."""

    allowed: Mask
    alpha: Floats
    beta: Floats
    worth: Floats | float = 1.0
    scores: Floats | None = None
    """The callers' own, NaN where there is none."""


class Policy:
    """`thompson`, which the others depart from: the highest draw from Beta(1 + positives, 1 + the rest) wins."""

    by_priority = True
    """Whether draw x worth is the ranking. The decider then has a faster way to the same winners."""
    corrects_scores = False

    def estimates(self, seen: Observations) -> Estimates:
        return estimates.plain(seen)

    def ranking(self, choices: Choices, settings: Settings, rng: np.random.Generator) -> Floats:
        """A number above zero for each choice. The highest wins."""
        return rng.beta(choices.alpha, choices.beta, choices.allowed.shape) * choices.worth

    def chance_of_first(self, choices: Choices) -> Floats | None:
        """For each request, the chance that its winner had of winning, if the policy knows it."""
        return None


class Adaptive(Policy):
    corrects_scores = True

    def estimates(self, seen: Observations) -> Estimates:
        return adaptive.estimates(seen)


class Uniform(Policy):
    by_priority = False

    def ranking(self, choices: Choices, settings: Settings, rng: np.random.Generator) -> Floats:
        return rng.random(choices.allowed.shape)

    def chance_of_first(self, choices: Choices) -> Floats:
        chances: Floats = 1 / np.maximum(choices.allowed.sum(axis=-1), 1)
        return chances


class EpsilonGreedy(Policy):
    """With probability `greedy_share` the best observed rate x worth, else uniform.

    Uniform until every allowed action has been shown. A score stands in for the observed rate.
    """

    by_priority = False

    def ranking(self, choices: Choices, settings: Settings, rng: np.random.Generator) -> Floats:
        trials = choices.alpha + choices.beta - 2.0
        shown = trials > 0
        rates = np.maximum(choices.alpha - 1.0, 0.0) / np.where(shown, trials, 1.0)
        if choices.scores is not None:
            scored = ~np.isnan(choices.scores)
            rates, shown = np.where(scored, choices.scores, rates), shown | scored
        noise = rng.random(choices.allowed.shape)
        ready = (shown | ~choices.allowed).all(axis=-1, keepdims=True)
        greedy = ready & (rng.random(ready.shape) < settings.greedy_share)
        # A trace of noise orders equal rates at random, those of zero too.
        return np.where(greedy, (rates * choices.worth + 1e-200) * (1.0 + 1e-9 * noise), noise)


UNIFORM = Uniform()
POLICIES: dict[PolicyName, Policy] = {
    "adaptive": Adaptive(),
    "thompson": Policy(),
    "epsilon-greedy": EpsilonGreedy(),
    "random": UNIFORM,
}


def scored(scores: Floats, alpha: Floats, beta: Floats, sampler: Sampler, rng: np.random.Generator) -> Floats:
    """One draw around each model score p, as tight as the action's evidence. All arrays have one shape.

    With s = alpha - 1, f = beta - 1 and E = s + f, `scaled` is Beta(1 + pE, 1 + (1 - p)E). `shifted` is
    p + Beta(s, f) - s/E, clipped to [0, 1], and is `scaled` while s or f is zero.
    """
    successes, failures = np.maximum(alpha - 1.0, 0.0), np.maximum(beta - 1.0, 0.0)
    evidence = successes + failures
    alpha, beta = 1.0 + scores * evidence, 1.0 + (1.0 - scores) * evidence
    if sampler == "scaled":
        return rng.beta(alpha, beta, scores.shape)
    shifted = (successes > 0) & (failures > 0)
    draws: Floats = rng.beta(np.where(shifted, successes, alpha), np.where(shifted, failures, beta))
    draws[shifted] += scores[shifted] - successes[shifted] / evidence[shifted]
    return np.clip(draws, 0.0, 1.0)
