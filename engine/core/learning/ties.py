"""The chance that an action comes first, when a fixed order decides and ties fall at random.

`passing` is by request and action: the chance that the action is in the running, or simply whether it is.
"""

import numpy as np

from engine.core.arrays import Floats, Ints, Mask

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(6)


def among_equals(passing: Floats | Mask, winners: Ints) -> Floats:
    """It must be in the running, and then has 1 / (1 + the others that are).

    The mean of that is the integral over t, from 0 to 1, of the product of the others' 1 - t x chance.
    """
    own, expected = passing[np.arange(len(winners)), winners], passing.sum(axis=1)
    if passing.dtype == np.bool_:
        return np.asarray(own / np.maximum(expected, 1))
    ends = 8 / np.maximum(expected, 8)  # past this, the product is next to nothing
    integral = sum(
        weight * (1 - passing * t[:, None]).prod(axis=1) / (1 - own * t)
        for weight, t in zip(_WEIGHTS / 2, np.outer((_NODES + 1) / 2, ends), strict=True)
    )
    return np.asarray(own * integral * ends)


def by_key(keys: Floats, passing: Floats | Mask, winners: Ints) -> Floats:
    """The highest key wins, so none that is higher than the winner's may be in the running."""
    keys = np.broadcast_to(keys, passing.shape)
    own = keys[np.arange(len(winners)), winners][:, None]
    return none_of(passing * (keys > own)) * among_equals(passing * (keys == own), winners)


def none_of(passing: Floats | Mask) -> Floats:
    chances = ~passing.any(axis=1) if passing.dtype == np.bool_ else (1 - passing).prod(axis=1)
    return np.asarray(chances, np.float64)
