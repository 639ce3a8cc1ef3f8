"""Each action's chance of being the best, estimated with the sampler that decides."""

import numpy as np

from engine.core.arrays import Floats
from engine.core.deciding.sampling import ThompsonSampler, best

_CELLS = 4_000_000
_LEAST_ROUNDS, _MOST_ROUNDS = 100, 10_000


def chances_of_best(alpha: Floats, beta: Floats, worth: Floats) -> Floats:
    """The share of rounds in which an action's rate x worth is the highest, if each rate is Beta(alpha, beta).

    The seed is fixed, so that the figures move only when the beliefs do.
    """
    if not len(alpha):
        return np.empty(0)
    rounds, rng = min(max(_CELLS // len(alpha), _LEAST_ROUNDS), _MOST_ROUNDS), np.random.default_rng(0)
    limits = np.ones(rounds, np.int64)
    sampler = ThompsonSampler(alpha, beta, worth, np.zeros(len(alpha)), rng)
    draws = sampler.contenders(np.ones((rounds, len(alpha)), np.bool_), limits)
    winners = best(draws.rows, draws.values * worth[draws.columns], limits, rng)
    return np.bincount(draws.columns[winners], minlength=len(alpha)) / rounds
