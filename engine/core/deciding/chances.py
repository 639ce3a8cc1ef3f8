"""The chance that a request's first offer had of coming first, when the highest priority wins.

Let F be the chance that an action's priority is at most x, or that its draw fails `min_propensity`. The winner's chance
is the integral, over x, of its own dF times the product of the other allowed actions' F. Between two points of a grid,
the product of all F grows by the chance that the best priority lies there, and the winner is given its share of the
growth in the logarithm. That is exact while the actions' hazards keep their ratio, and the chances add up to one.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine.core.arrays import Floats, Ints, Mask, as_bytes
from engine.core.deciding.distributions import Betas, Distributions
from engine.core.deciding.sampling import pairs

_NEVER = 1e-25
"""Stands for a chance of zero, whose logarithm would spoil the sums."""
_EXTREMES = np.array([-3.0, 3.7])
"""An action is left out if a draw this high would still lose to a draw this low of another."""
_SHARED_LEVELS = np.arange(-4.2, 5, 0.6)
_OWN_LEVELS = np.array([-3, -1.8, -0.9, 0, 0.7, 1.4, 2.1, 2.8, 3.7])
_NEAR_ONE = 1 - np.geomspace(1e-9, 0.01, 15)
"""Where a Beta whose second shape is below 1 gathers its draws."""
_LEAST = 1e-6
"""An offer that was made had some chance, however little the integral finds."""
_ROUNDS, _SPLITS = 4, 2
_REMEMBERED_CELLS = 500_000


class SharedChances:
    """For requests that differ only in which actions are allowed. It holds until the beliefs change."""

    def __init__(self, alpha: Floats, beta: Floats, worth: Floats, minimum: Floats) -> None:
        self._betas, self._worth, self._minimum = Betas(alpha, beta, np.zeros(len(alpha))), worth, minimum
        self._lows, self._highs = _extremes(self._betas, worth, minimum)
        self._surest_first = np.argsort(-self._lows)
        self._floor, self._contenders = np.inf, np.empty(0, np.int64)
        self._logs = self._growths = np.empty((0, 0), np.float32)
        self._places = np.zeros(len(alpha), np.int64)
        """Each action's row of `_growths`, whose last row is zeros."""
        self._known: dict[bytes, Floats] = {}
        """For each set of allowed actions, the chance of each row of `_growths`."""

    @cached_property
    def passing(self) -> Floats:
        """Each action's chance of passing its `min_propensity`."""
        return passing(self._betas, self._minimum)

    def of(self, allowed: Mask, winners: Ints) -> list[float]:
        """`allowed` has a row for each of the `winners`."""
        keys, known = as_bytes(np.packbits(allowed, axis=1)), self._known
        if not known.keys() >= set(keys):
            if len(known) * len(self._contenders) > _REMEMBERED_CELLS:
                known.clear()
            self._learn(dict(zip(keys, range(len(keys)), strict=True)), allowed)
        places = self._places[winners].tolist()
        return [known[key].item(place) for key, place in zip(keys, places, strict=True)]

    def _learn(self, rows: dict[bytes, int], allowed: Mask) -> None:
        """`rows` has one of each set."""
        own = allowed.take(list(rows.values()), axis=0)
        surest = self._surest_first[own.take(self._surest_first, axis=1).argmax(axis=1).max()]
        if self._lows[surest] < self._floor:
            self._tabulate(self._lows[surest])
        new = {key: row for key, row in rows.items() if key not in self._known}
        own = allowed.take(list(new.values()), axis=0).take(self._contenders, axis=1)
        chances = _weights(own.astype(np.float32) @ self._logs) @ self._growths.T
        self._known.update(zip(new, rounded(chances.astype(np.float64)), strict=True))

    def _tabulate(self, floor: float) -> None:
        """The logarithm of F for the actions that can pass this priority."""
        own = np.flatnonzero(self._highs > floor)
        betas = Betas(*(part[own] for part in self._betas))
        worth, minimum = self._worth[own], self._minimum[own]
        with np.errstate(divide="ignore"):
            levels = np.log(np.maximum(betas.quantiles(_SHARED_LEVELS), 1e-12) * worth[:, None])
        # Each level moves to a multiple of a power of two below its distance to the next, so actions share points.
        steps = np.exp2(np.floor(np.log2(np.clip(np.gradient(levels, axis=1), 1e-7, 1))))
        near_one = np.outer(np.unique(worth[betas.beta < 1]), _NEAR_ONE).ravel()
        kinks = np.concatenate([minimum * worth, worth[self._highs[own] > 0.99 * worth], near_one])
        grid = np.unique(np.append(np.exp(np.unique(np.rint(levels / steps) * steps)), kinks))
        grid = np.concatenate([[-1, floor], grid[grid > floor], [np.inf]])
        self._logs = _logs(betas, grid / worth[:, None], minimum).astype(np.float32)
        self._growths = np.pad(np.diff(self._logs), ((0, 1), (0, 0)))
        self._floor, self._contenders, self._places[:] = floor, own, -1
        self._known.clear()
        self._places[own] = np.arange(len(own))


def own_chances(
    distributions: Callable[[Ints, Ints], Distributions],
    allowed: Mask,
    winners: Ints,
    worth: Floats,
    minimum: Floats,
) -> Floats:
    """For requests whose draws differ. Each has its own grid, which is made finer where the integral is least sure."""
    rows, columns = pairs(allowed & (worth > 0))
    each = np.arange(len(winners))
    lows, highs = _extremes(distributions(rows, columns), worth[columns], minimum[columns])
    kept = (highs > np.maximum.reduceat(lows, rows.searchsorted(each))[rows]) | (columns == winners[rows])
    rows, columns = rows[kept], columns[kept]
    contenders, starts, own = distributions(rows, columns), rows.searchsorted(each), columns == winners[rows]
    ratios, least = (worth[winners[rows]] / worth[columns])[:, None], minimum[winners, None]

    def table_at(draws: Floats) -> Floats:
        """By request and point: the winner's draw, the logarithm of its F, and the sum of everyone's."""
        logs = _logs(contenders, draws[rows] * ratios, minimum[columns])
        return np.stack([draws, logs[own], np.add.reduceat(logs, starts)])

    levels = np.maximum(distributions(each, winners).quantiles(_OWN_LEVELS), least)
    table = table_at(np.hstack([np.full_like(least, -1), least, levels, np.ones_like(least)]))
    for _ in range(_ROUNDS):
        draws, winner, everyone = table[:, :, 1:]
        doubts = np.diff(np.exp(winner)) * np.diff(np.exp(everyone - winner))
        split = np.argpartition(doubts, -_SPLITS, axis=1)[:, -_SPLITS:]
        middles = (draws[each[:, None], split] + draws[each[:, None], split + 1]) / 2
        table = np.concatenate([table, table_at(middles)], axis=2)
        table = table[:, each[:, None], np.argsort(table[0], axis=1)]
    chances: Floats = np.vecdot(_weights(table[2]), np.diff(table[1]))
    return chances


def rounded(chances: Floats) -> Floats:
    return np.rint(np.minimum(np.maximum(chances, _LEAST), 1) * 1e6) / 1e6


def passing(distributions: Distributions, minimum: Floats) -> Floats:
    return np.where(minimum > 0, 1 - distributions.below(minimum[:, None])[:, 0], 1)


def _extremes(distributions: Distributions, worth: Floats, minimum: Floats) -> tuple[Floats, Floats]:
    """The priority that each action nearly always reaches, and that which it hardly ever passes."""
    lows, highs = distributions.quantiles(_EXTREMES).T
    return lows * worth * (lows > minimum), highs * worth


def _logs(distributions: Distributions, draws: Floats, minimum: Floats) -> Floats:
    """Of F. Below a draw of zero, only the draws that fail are left."""
    chances = distributions.below(np.maximum(draws, minimum[:, None]))
    chances[(draws < 0) & (minimum == 0)[:, None]] = 0
    return np.log(np.maximum(chances, _NEVER))


def _weights(everyone: NDArray[Any]) -> NDArray[Any]:
    """From the sums of the logarithms: for each step of the grid, the growth of the product over that of the sum."""
    growth = np.maximum(everyone[:, 1:] - everyone[:, :-1], 1e-6)
    weights: NDArray[Any] = np.exp(everyone[:, 1:]) * -np.expm1(-growth) / growth
    return weights
