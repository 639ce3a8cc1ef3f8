"""Where some requests' draws come from: a caller's score, else the personal model, else the action's Beta."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from engine.core.arrays import Floats, Ints
from engine.core.deciding import rules
from engine.core.deciding.distributions import Betas, Distributions, LogitNormals, Mixed
from engine.core.deciding.sampling import Draws
from engine.core.deciding.snapshot import Snapshot
from engine.core.learning import policies
from engine.core.learning.personal.values import Customer
from engine.core.messages import CheckedRequest


class Propensities:
    """Its methods take pairs of a request's row and an action's column."""

    def __init__(
        self, snapshot: Snapshot, requests: Sequence[CheckedRequest], predictors: Sequence[Customer]
    ) -> None:
        """With each request's `predictors`, the personal model is used."""
        self._snapshot, self.scores = snapshot, _scores(snapshot, requests)
        self.personal = snapshot.personal.draws(predictors) if predictors and snapshot.personal else None

    def expected(self, rows: Ints, columns: Ints) -> Floats:
        own = (
            self.personal.propensities(rows, columns) if self.personal else self._snapshot.propensity[columns]
        )
        if self.scores is None:
            return own
        given = self.scores[rows, columns]
        return np.where(np.isnan(given), own, self._corrected(given, columns))

    def drawn(self, rows: Ints, columns: Ints) -> Draws:
        if self.scores is None:
            return self._unscored(rows, columns)
        values, own = np.empty(len(rows)), np.isnan(self.scores[rows, columns])
        values[own] = self._unscored(rows[own], columns[own]).values
        values[~own] = policies.draws_of(
            *self._scored(self.scores, rows[~own], columns[~own]), self._snapshot.rng
        )
        return Draws(rows, columns, values)

    def distributions(self, rows: Ints, columns: Ints) -> Distributions:
        if self.scores is None:
            return self._unscored_distributions(rows, columns)
        own = np.isnan(self.scores[rows, columns])
        scored = self._scored(self.scores, rows[~own], columns[~own])
        return Mixed(~own, scored, self._unscored_distributions(rows[own], columns[own]))

    def _scored(self, scores: Floats, rows: Ints, columns: Ints) -> Betas:
        snapshot, corrected = self._snapshot, self._corrected(scores[rows, columns], columns)
        alpha, beta = snapshot.alpha[columns], snapshot.beta[columns]
        return Betas(*policies.around_scores(corrected, alpha, beta, snapshot.settings.sampler))

    def _unscored(self, rows: Ints, columns: Ints) -> Draws:
        if self.personal:
            return Draws(rows, columns, self.personal.values[rows, columns].astype(np.float64))
        return self._snapshot.sampler.plain(rows, columns)

    def _unscored_distributions(self, rows: Ints, columns: Ints) -> Betas | LogitNormals:
        if self.personal:
            return LogitNormals(*(own[rows, columns].astype(np.float64) for own in self.personal.log_odds))
        return Betas(self._snapshot.alpha[columns], self._snapshot.beta[columns], np.zeros(len(columns)))

    def _corrected(self, scores: Floats, columns: Ints) -> Floats:
        corrected: Floats = np.minimum(scores * self._snapshot.score_scale[columns], 1.0)
        return corrected


def _scores(snapshot: Snapshot, requests: Sequence[CheckedRequest]) -> Floats | None:
    """The callers' scores by request and action, NaN where there is none."""
    given = [request.scores or {} for request in requests]
    if not any(given):
        return None
    rows, columns = rules.cells(snapshot, given)
    scores = np.full((len(requests), len(snapshot.names) + 1), np.nan)
    scores[rows, columns] = np.fromiter(chain.from_iterable(map(dict.values, given)), np.float64, len(rows))
    return scores[:, :-1]
