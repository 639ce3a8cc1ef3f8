"""Where some requests' draws come from: a caller's score, else the personal model, else the action's Beta."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from engine.core.arrays import Floats, Ints, Mask, floats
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
        return np.where(np.isnan(given), own, _corrected(given, self._snapshot.score_scale[columns]))

    def table(self, allowed: Mask) -> Floats:
        """A draw for each request and allowed action."""
        scored = None if self.scores is None else allowed & ~np.isnan(self.scores)
        if self.personal:
            values = self.personal.values.astype(np.float64)
        elif scored is not None and np.array_equal(scored, allowed):
            values = np.zeros(allowed.shape)
        else:
            values = self._snapshot.sampler.rows(len(allowed))
        if scored is not None:
            values[scored] = policies.draws_of(*self._scored(scored), self._snapshot.rng)
        return values

    def drawn(self, rows: Ints, columns: Ints) -> Draws:
        if self.scores is None:
            return self._unscored(rows, columns)
        values, own = np.empty(len(rows)), np.isnan(self.scores[rows, columns])
        values[own] = self._unscored(rows[own], columns[own]).values
        values[~own] = policies.draws_of(*self._scored((rows[~own], columns[~own])), self._snapshot.rng)
        return Draws(rows, columns, values)

    def distributions(self, rows: Ints, columns: Ints) -> Distributions:
        if self.scores is None:
            return self._unscored_distributions(rows, columns)
        own = np.isnan(self.scores[rows, columns])
        scored = self._scored((rows[~own], columns[~own]))
        return (
            Mixed(~own, scored, self._unscored_distributions(rows[own], columns[own]))
            if own.any()
            else scored
        )

    def _scored(self, cells: Mask | tuple[Ints, Ints]) -> Betas:
        assert self.scores is not None
        snapshot, shape = self._snapshot, self.scores.shape
        alpha, beta, scale = (
            np.broadcast_to(own, shape)[cells]
            for own in (snapshot.alpha, snapshot.beta, snapshot.score_scale)
        )
        corrected = _corrected(self.scores[cells], scale)
        return Betas(*policies.around_scores(corrected, alpha, beta, snapshot.settings.sampler))

    def _unscored(self, rows: Ints, columns: Ints) -> Draws:
        if self.personal:
            return Draws(rows, columns, self.personal.values[rows, columns].astype(np.float64))
        return self._snapshot.sampler.plain(rows, columns)

    def _unscored_distributions(self, rows: Ints, columns: Ints) -> Betas | LogitNormals:
        if self.personal:
            return LogitNormals(*(own[rows, columns].astype(np.float64) for own in self.personal.log_odds))
        return Betas(self._snapshot.alpha[columns], self._snapshot.beta[columns], np.zeros(len(columns)))


def _corrected(scores: Floats, scales: Floats) -> Floats:
    return np.minimum(scores * scales, 1.0)


def _scores(snapshot: Snapshot, requests: Sequence[CheckedRequest]) -> Floats | None:
    """The callers' scores by request and action, NaN where there is none."""
    if not any(given := [request.scores or {} for request in requests]):
        return None
    rows, columns = rules.cells(snapshot, given)
    scores = np.full((len(requests), len(snapshot.names) + 1), np.nan)
    scores[rows, columns] = floats(list(chain.from_iterable(map(dict.values, given))))
    return np.ascontiguousarray(scores[:, :-1])
