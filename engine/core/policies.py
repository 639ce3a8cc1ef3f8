"""The policies, on arrays whose last axis is the actions: (runs, actions) or (requests, actions).

Each gives every action a number, and the highest wins. `adaptive` is `thompson` on another Beta state.
"""

import numpy as np

from engine.core.arrays import Floats, Mask
from engine.core.settings import Sampler


def random(shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
    """Uniform over the actions."""
    return rng.random(shape)


def epsilon_greedy(
    rates: Floats, shown: Mask, greedy_share: float, rng: np.random.Generator, eligible: Mask | None = None
) -> Floats:
    """With probability `greedy_share` the best observed rate, else uniform.

    Uniform until every eligible action has been shown. Equal rates are ordered at random.
    """
    noise = random(rates.shape, rng)
    ready = (shown if eligible is None else shown | ~eligible).all(axis=-1, keepdims=True)
    greedy = ready & (rng.random((*rates.shape[:-1], 1)) < greedy_share)
    return np.where(greedy, (rates + 1e-200) * (1.0 + 1e-9 * noise), noise)


def thompson(alpha: Floats, beta: Floats, rng: np.random.Generator) -> Floats:
    """One draw per action from Beta(alpha, beta)."""
    return rng.beta(alpha, beta)


def scored(scores: Floats, alpha: Floats, beta: Floats, sampler: Sampler, rng: np.random.Generator) -> Floats:
    """One draw around each model score p, as tight as the action's evidence. All arrays have one shape.

    With s = alpha - 1, f = beta - 1 and E = s + f, `scaled` is Beta(1 + pE, 1 + (1 - p)E). `shifted` is
    p + Beta(s, f) - s/E, clipped to [0, 1], and is `scaled` while s or f is zero.
    """
    successes, failures = np.maximum(alpha - 1.0, 0.0), np.maximum(beta - 1.0, 0.0)
    evidence = successes + failures
    alpha, beta = 1.0 + scores * evidence, 1.0 + (1.0 - scores) * evidence
    if sampler == "scaled":
        return thompson(alpha, beta, rng)
    shifted = (successes > 0) & (failures > 0)
    draws = thompson(np.where(shifted, successes, alpha), np.where(shifted, failures, beta), rng)
    draws[shifted] += scores[shifted] - successes[shifted] / evidence[shifted]
    return np.clip(draws, 0.0, 1.0)
