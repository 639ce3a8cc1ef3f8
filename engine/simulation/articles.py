"""The experiments of "Split Testing for Geniuses" and of Pega's "Thompson Sampling explained".

They call the functions that decide in production, on many runs at once.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from engine.core.arrays import Floats, Ints
from engine.core.catalogue.settings import PolicyName, Settings
from engine.core.learning import policies
from engine.core.learning.maturity import reach_cap
from engine.core.messages import Action

SLOT_RATES = np.array([0.6, 0.4])
SLOT_POLICIES: tuple[PolicyName, ...] = ("random", "epsilon-greedy", "thompson")
PULLS = 1_000
PROPENSITIES = (0.01, 0.05, 0.1)
DENSITIES = ((0.01, 2_000), (0.05, 200), (0.1, 100_000))
"""Pairs of a propensity and an amount of evidence."""


class Pulls(NamedTuple):
    running_average: Floats
    """By pull: dollars a pull so far, averaged over the runs."""
    dollars: Floats
    """By run: dollars a pull."""
    regret: Floats
    """By run: the expected dollars lost to pulls of the worse arm."""


def slot_machine(
    policy: PolicyName, runs: int, rng: np.random.Generator, on_pull: Callable[[], object] = lambda: None
) -> Pulls:
    pulls, wins = np.zeros((2, runs, len(SLOT_RATES)))
    totals, rows, allowed, settings = np.zeros(PULLS), np.arange(runs), pulls == 0, Settings()
    for pull in range(PULLS):
        draws = policies.POLICIES[policy].ranking(
            policies.Choices(allowed, 1 + wins, 1 + pulls - wins), settings, rng
        )
        arms = draws.argmax(axis=1)
        pulls[rows, arms] += 1
        wins[rows, arms] += rng.random(runs) < SLOT_RATES[arms]
        totals[pull] = wins.sum()
        on_pull()
    running_average = totals / runs / np.arange(1, PULLS + 1)
    return Pulls(running_average, wins.sum(axis=1) / PULLS, pulls @ (SLOT_RATES.max() - SLOT_RATES))


def sampled_propensities(
    propensity: float, positives: Floats, draws: int, rng: np.random.Generator
) -> Floats:
    """Draws around a model's propensity, a row for each count of positives, with evidence positives / p."""
    won = np.repeat(positives[:, None], draws, axis=1)
    alpha, beta = 1 + won, 1 + won / propensity - won
    return policies.draws_of(
        *policies.around_scores(np.full_like(won, propensity), alpha, beta, "scaled"), rng
    )


def convergence(
    propensity: float, positives: Floats, draws: int, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """The share of draws below 1.1 p, which is the article's test, and the share within 10% of p."""
    ratios = sampled_propensities(propensity, positives, draws, rng) / propensity
    return np.mean(ratios < 1.1, axis=1), np.mean(np.abs(ratios - 1) < 0.1, axis=1)


def maturity_ramp(positives: Ints) -> Floats:
    action, settings = Action("new", "email", "outbound"), Settings()
    return np.array([reach_cap(action, count, settings).reach for count in positives.tolist()])
