"""A logistic regression on a sample, improved one table at a time (backfitting; Hastie and Tibshirani 1986).

    log-odds = the action's level + for each term, a table that all actions share + a table of the action's own

The sum of the terms that describe the customer levels off, as `ceiling.py` explains.
Levels are free, so a term is judged only by how it tells customers of the same action apart.
"""

from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np
from scipy.special import expit

from engine.core.arrays import Floats, Ints, Mask, Singles, sums_by
from engine.core.learning.personal.ceiling import PRIOR_VARIANCES, Effects
from engine.core.learning.personal.cells import CellNumbers
from engine.core.learning.personal.tables import USUAL, Table

_LEAST_LEVEL_VARIANCE = 0.16
_OWN_SHARE = 0.25
"""About the share of an action's examples that bear on one of its coefficients."""
_CEILING_STEP = 0.2


@dataclass
class Term:
    cells: CellNumbers
    shares: Floats
    """Of all customers, by cell."""
    shared: Table
    own: Table
    """One row for each of the first actions, and a last one that stays without examples."""
    of_customer: bool = True
    """Or else it is of the time or the position."""

    @classmethod
    def empty(cls, cells: CellNumbers, shares: Floats, shapes: Floats, actions: int) -> Term:
        return cls(cells, shares, Table(shapes, shares, 1), Table(shapes, shares, actions + 1))

    @property
    def effects(self) -> Floats:
        return self.shared.means + self.own.means

    def spread(self, table: Floats) -> float:
        """How much a table's values differ between customers: the root of their mean variance over its rows."""
        return float(np.sqrt(((table - (table @ self.shares)[:, None]) ** 2 @ self.shares).mean()))


class Regression:
    def __init__(self, actions: Ints, won: Mask, weights: Floats) -> None:
        self.actions, self.won, self.weights = actions, won.astype(np.float32), weights.astype(np.float32)
        rate = (weights @ won + 0.5) / (weights.sum() + 1)
        self.levels: Floats = np.full(actions.max() + 1, np.log(rate / (1 - rate)))
        self.effects = Effects(actions)
        self._baselines = self.levels.astype(np.float32)[actions]
        """Each example's log-odds without its customer's effect."""

    def include(self, terms: list[Term]) -> Floats:
        """Add the effects that these terms have already. Returns what that adds for each example."""
        for term in terms:
            rows = np.minimum(np.arange(len(self.levels)), len(term.own.means) - 1)
            self.effects.add(term.effects[rows], self._places(term.cells, len(term.shares)))
        for _ in range(3):
            self.relevel()
        return self.effects.values.astype(np.float64)

    def derivatives(self) -> tuple[Singles, Singles]:
        """Of each example's log likelihood by its log-odds: the first, and minus the second."""
        chances = expit(self._baselines + self.effects.values)
        weighted = self.weights * chances
        return self.weights * self.won - weighted, weighted * (1 - chances)

    def by_cell(self, cells: CellNumbers, width: int, derivatives: tuple[Singles, Singles]) -> list[Floats]:
        """The sums of each of the derivatives, action by cell."""
        return self._summed(self._places(cells, width), width, derivatives)

    def relevel(self) -> None:
        slopes, curvatures = (sums_by(self.actions, own) for own in self.derivatives())
        self._shift(self._level_step(slopes, curvatures)[:, None], self.actions)

    def reshape(self) -> None:
        """One Newton step for each action's level, centre and ceiling together.

        A lower ceiling calls for steeper tables. So the step allows for a factor on them, which their own steps find.
        """
        effects, (slopes, curvatures) = self.effects, self.derivatives()
        columns = [np.ones_like(effects.slopes), *effects.derivatives()]
        pulls = np.column_stack([sums_by(self.actions, slopes * own) for own in columns])
        sharpness = np.empty((len(pulls), len(columns), len(columns)))
        for i, j in combinations_with_replacement(range(len(columns)), 2):
            sharpness[:, i, j] = sharpness[:, j, i] = sums_by(
                self.actions, curvatures * columns[i] * columns[j]
            )
        variances = np.append(self._level_variance(sharpness[:, 0, 0]), PRIOR_VARIANCES)
        pulls += np.column_stack([self.levels.mean() - self.levels, effects.gaps()]) / variances
        sharpness += np.diag(1 / variances)
        ceilings = np.clip(_solved(sharpness, pulls)[:, 2], -_CEILING_STEP, _CEILING_STEP)
        steps = _solved(sharpness[:, :2, :2], pulls[:, :2] - sharpness[:, :2, 2] * ceilings[:, None])
        levels, centres = (steps / np.maximum(np.abs(steps).max(axis=1, keepdims=True), 1)).T
        self.levels = self.levels + levels
        self._shift(levels, self.actions)
        effects.reshape(effects.centres + centres, effects.ceilings * np.exp(ceilings))

    def improve(self, term: Term, usual: Floats) -> float:
        """One Newton step for a term. Returns about how much that adds to the log likelihood."""
        width, own = len(term.shares), len(term.own.means) - 1
        if width == 1:
            return 0.0
        places = self._places(term.cells, width)
        first, second = self.derivatives()
        if term.of_customer:
            first, second = first * self.effects.slopes, second * self.effects.slopes**2
        slopes, weights = self._summed(places, width, (first, second))
        totals = weights.sum(axis=1, keepdims=True)
        shares = weights / (totals + 1e-9)

        def centred(slopes: Floats) -> Floats:
            free: Floats = slopes - shares * slopes.sum(axis=1, keepdims=True)
            return free

        # An action's own table could explain what its examples show, so however many, they say only so much of all.
        said, owned = np.ones_like(totals), np.zeros_like(slopes)
        said[:own] /= 1 + _OWN_SHARE * term.own.prior_variance * totals[:own]
        owned[:own] = weights[:own] * term.own.means[:own]
        slope = (said * centred(slopes + owned)).sum(axis=0)
        curvature = np.diag((said * weights).sum(axis=0)) - shares.T @ (said * weights)
        change = np.zeros_like(slopes) + term.shared.step(
            slope[None], curvature[None], term.shares[None], USUAL
        )

        left, curvatures = np.zeros((own + 1, width)), np.zeros((own + 1, width, width))
        left[:own] = centred(slopes - weights * change)[:own]
        curvatures[:own] = weights[:own, :, None] * (np.eye(width) - shares[:own, None])
        typical = np.vstack([(weights[:own] + term.shares) / (totals[:own] + 1), term.shares])
        change[:own] += term.own.step(left, curvatures, typical, usual)[:own]

        slopes, curvatures = (slopes - weights * change).sum(axis=1), totals[:, 0]
        if term.of_customer:
            pull, sharpness = self.effects.gaps()[:, 0] / PRIOR_VARIANCES[0], 1 / PRIOR_VARIANCES[0]
            middles = np.clip((slopes + pull) / (curvatures + sharpness), -1, 1)
            self.effects.add(change, places, middles)
        else:
            self._shift(change + (middles := self._level_step(slopes, curvatures))[:, None], places)
        return float((weights * (change + middles[:, None]) ** 2).sum() / 2)

    def _level_variance(self, curvatures: Floats) -> float:
        """Levels are drawn towards their mean, only so that an action without positives has one."""
        return max(float(self.levels.var() + np.mean(1 / (curvatures + 4))), _LEAST_LEVEL_VARIANCE)

    def _level_step(self, slopes: Floats, curvatures: Floats) -> Floats:
        variance = self._level_variance(curvatures)
        pull = (self.levels.mean() - self.levels) / variance
        step: Floats = np.clip((slopes + pull) / (curvatures + 1 / variance), -1, 1)
        self.levels = self.levels + step
        return step

    def _summed(self, places: Ints, width: int, derivatives: tuple[Singles, Singles]) -> list[Floats]:
        return [sums_by(places, own, len(self.levels) * width).reshape(-1, width) for own in derivatives]

    def _places(self, cells: CellNumbers, width: int) -> Ints:
        return self.actions * width + cells

    def _shift(self, table: Floats, places: Ints) -> None:
        self._baselines += table.astype(np.float32).take(places)


def _solved(matrices: Floats, sides: Floats) -> Floats:
    return np.linalg.solve(matrices, sides[:, :, None])[:, :, 0].astype(np.float64)
