"""Thompson draws around the personal model's propensity for each customer and action.

    log-odds of a draw = log-odds of the action's Beta + the customer's effects + optimism x s + Normal noise

s is the deviation of the effects, which levels off with them. The noise's variance is a share of that of the Beta's
log-odds, plus a share of s squared: as under `adaptive`, the full widths would explore more than pays. So an action is
explored where its rate is unsure, and among the customers for whom its effects are. While its tastes may have changed,
the noise also grows with the effects themselves.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import digamma, expit, logit

from engine.core.arrays import Floats, Ints, Singles
from engine.core.learning.personal.ceiling import levelled_off
from engine.core.learning.personal.cells import summed
from engine.core.learning.personal.model import Model
from engine.core.learning.personal.values import Customer
from engine.core.messages import Because, limits

# Chosen on the tuning worlds of `benchmarks/personal_worlds.py`.
_OPTIMISM, _WIDTH, _BETA_WIDTH = 0.4, 0.3, 0.6
_LEAST_EFFECT = 0.02


class PersonalSampler:
    """For one channel's active actions, which have these `slots`."""

    def __init__(self, model: Model, slots: Ints, rng: np.random.Generator) -> None:
        self.model, self._rng, self.columns = model, rng, model.columns_of(slots)
        # Actions without tables of their own share a column, which is summed once.
        used, places = np.unique(self.columns, return_inverse=True)
        self._places = np.append(places, places + len(used))
        self._table = np.hstack(
            [model.effects.take(used, axis=1), _WIDTH**2 * model.variances.take(used, axis=1)]
        )
        self._doubts, self._ceilings, self._offsets = (
            own[self.columns].astype(np.float32)
            for own in (model.taste_doubts, model.ceilings, model.offsets)
        )
        self._table[model.cells.span(0), : len(used)] += model.centres[used]

    def learn(self, alpha: Floats, beta: Floats, propensity: Floats) -> None:
        self._centres = (digamma(alpha) - digamma(beta)).astype(np.float32)
        self._variances = (_BETA_WIDTH**2 * (1 / alpha + 1 / beta)).astype(np.float32)
        self.log_odds = logit(propensity)

    def draws(self, customers: Sequence[Customer]) -> PersonalDraws:
        cells = self.model.cells_of(customers)
        sums = summed(self._table, cells).take(self._places, axis=1)
        effects, slopes = levelled_off(sums[:, : len(self.columns)], self._ceilings)
        effects += self._offsets
        variances = sums[:, len(self.columns) :] * slopes * slopes
        deviations = np.sqrt(variances + self._variances + self._doubts * effects * effects)
        means = np.sqrt(variances) * np.float32(_OPTIMISM / _WIDTH) + effects + self._centres
        draws = expit(means + deviations * self._rng.standard_normal(effects.shape, np.float32))
        return PersonalDraws(self, cells, effects, draws, (means, deviations))


class PersonalDraws(NamedTuple):
    """Tables have one row a customer."""

    sampler: PersonalSampler
    cells: Ints
    effects: Singles
    values: Singles
    log_odds: tuple[Singles, Singles]
    """The means and the deviations that the values were drawn with."""

    def propensities(self, rows: Ints, columns: Ints) -> Floats:
        propensities: Floats = expit(self.sampler.log_odds[columns] + self.effects[rows, columns])
        return propensities

    def reasons(self, row: int, column: int) -> list[Because]:
        """The attributes that move this action's odds the most for this customer, up or down."""
        model = self.sampler.model
        effects = model.reasons[self.cells[row, : len(model.cells.names)], self.sampler.columns[column]]
        return [
            Because(model.cells.names[number], round(float(np.exp(effects[number])), 3))
            for number in np.argsort(-np.abs(effects))[: limits.REASONS].tolist()
            if abs(effects[number]) > _LEAST_EFFECT
        ]
