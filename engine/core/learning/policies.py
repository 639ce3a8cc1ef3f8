"""The policies. Each says what an action's Beta is, and how to rank the actions for a request.

Arrays have the actions on their last axis: (runs, actions) or (requests, actions).
"""

from typing import NamedTuple

import numpy as np

from engine.core.arrays import Floats, Ints, Mask
from engine.core.catalogue.settings import PolicyName, Sampler, Settings
from engine.core.learning import adaptive, estimates, ties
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

    def chance_of_first(
        self, choices: Choices, passing: Floats | Mask, winners: Ints, settings: Settings
    ) -> Floats:
        """For a policy that does not go by priority: the chance that each request's winner had. See `ties`."""
        return ties.among_equals(passing, winners)


class Adaptive(Policy):
    corrects_scores = True

    def estimates(self, seen: Observations) -> Estimates:
        return adaptive.estimates(seen)


class Uniform(Policy):
    by_priority = False

    def ranking(self, choices: Choices, settings: Settings, rng: np.random.Generator) -> Floats:
        return rng.random(choices.allowed.shape)


class EpsilonGreedy(Policy):
    """With probability `greedy_share` the best observed rate x worth, else uniform.

    Uniform until every allowed action has been shown. A score stands in for the observed rate.
    """

    by_priority = False

    def ranking(self, choices: Choices, settings: Settings, rng: np.random.Generator) -> Floats:
        earnings, shown = self._observed(choices)
        noise = rng.random(choices.allowed.shape)
        ready = (shown | ~choices.allowed).all(axis=-1, keepdims=True)
        greedy = ready & (rng.random(ready.shape) < settings.greedy_share)
        # A trace of noise orders equal rates at random, those of zero too.
        return np.where(greedy, (earnings + 1e-200) * (1.0 + 1e-9 * noise), noise)

    def chance_of_first(
        self, choices: Choices, passing: Floats | Mask, winners: Ints, settings: Settings
    ) -> Floats:
        """The uniform chance; but when it is greedy, the chance of being the best takes that one's place."""
        earnings, shown = self._observed(choices)
        greedy, known = settings.greedy_share * ties.none_of(passing * ~shown), passing * shown
        as_best = ties.by_key(earnings, known, winners) - ties.among_equals(known, winners)
        return ties.among_equals(passing, winners) + greedy * as_best

    def _observed(self, choices: Choices) -> tuple[Floats, Mask]:
        """Each action's observed rate x worth, and whether it has one."""
        trials = choices.alpha + choices.beta - 2.0
        shown = trials > 0
        rates = np.maximum(choices.alpha - 1.0, 0.0) / np.where(shown, trials, 1.0)
        if choices.scores is not None:
            scored = ~np.isnan(choices.scores)
            rates, shown = np.where(scored, choices.scores, rates), shown | scored
        return rates * choices.worth, shown


UNIFORM = Uniform()
POLICIES: dict[PolicyName, Policy] = {
    "adaptive": Adaptive(),
    "thompson": Policy(),
    "epsilon-greedy": EpsilonGreedy(),
    "random": UNIFORM,
}


def around_scores(
    scores: Floats, alpha: Floats, beta: Floats, sampler: Sampler
) -> tuple[Floats, Floats, Floats]:
    """The Beta to draw from for each model score p, as tight as the action's evidence; and what to add to the draw.

    With s = alpha - 1, f = beta - 1 and E = s + f, `scaled` is Beta(1 + pE, 1 + (1 - p)E). `shifted` is
    p + Beta(s, f) - s/E, clipped to [0, 1], and is `scaled` while s or f is zero. All arrays have one shape.
    """
    successes, failures = np.maximum(alpha - 1.0, 0.0), np.maximum(beta - 1.0, 0.0)
    evidence = successes + failures
    alpha, beta, shift = 1.0 + scores * evidence, 1.0 + (1.0 - scores) * evidence, np.zeros(scores.shape)
    if sampler == "shifted":
        own = (successes > 0) & (failures > 0)
        alpha[own], beta[own] = successes[own], failures[own]
        shift[own] = scores[own] - successes[own] / evidence[own]
    return alpha, beta, shift


def draws_of(alpha: Floats, beta: Floats, shift: Floats, rng: np.random.Generator) -> Floats:
    return np.clip(rng.beta(alpha, beta) + shift, 0.0, 1.0)
