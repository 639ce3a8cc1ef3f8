"""The `probability` of each request's first offer, under any policy."""

from collections.abc import Sequence
from typing import cast

import numpy as np
from xxhash import xxh3_64_intdigest

from engine.core.arrays import Floats, Ints, Mask
from engine.core.deciding import chances
from engine.core.deciding.propensities import Propensities
from engine.core.deciding.sampling import pairs
from engine.core.deciding.snapshot import Snapshot
from engine.core.learning import ties
from engine.core.learning.policies import Choices, Policy
from engine.core.messages import CheckedRequest

_SEED = 8


class Probabilities:
    """For some requests, given what was `allowed` before any draw."""

    def __init__(self, snapshot: Snapshot, propensities: Propensities, allowed: Mask, policy: Policy) -> None:
        self._snapshot, self._propensities = snapshot, propensities
        self._allowed, self._policy = allowed, policy

    def of(self, requests: Sequence[CheckedRequest], rows: Ints, winners: Ints) -> list[float | None]:
        """For these rows' winners. With scores or the personal model, most requests get none."""
        personal, scores = self._propensities.personal, self._propensities.scores
        if personal is None and scores is None:
            return [*self._chances(rows, winners, shared=True)]
        each, known = list(map(requests.__getitem__, rows.tolist())), np.full(len(rows), None)
        last = int(self._snapshot.settings.probability_share * 2.0**64)
        alike = [] if personal else [place for place, request in enumerate(each) if not request.scores]
        sampled = [
            place
            for place, own in enumerate(each)
            if (own.explain or xxh3_64_intdigest((own.request_id + own.customer_id).encode(), _SEED) < last)
            and (personal or own.scores)
        ]
        for shared, places in ((True, alike), (False, sampled)):
            if places:
                known[places] = self._chances(rows[places], winners[places], shared=shared)
        return cast(list[float | None], known.tolist())

    def _chances(self, rows: Ints, winners: Ints, *, shared: bool) -> Sequence[float]:
        snapshot, scores = self._snapshot, self._propensities.scores
        if not self._policy.by_priority:
            passing, given = self._passing(rows, shared), None if scores is None else scores[rows]
            choices = Choices(self._allowed[rows], snapshot.alpha, snapshot.beta, snapshot.worth, given)
            return _rounded(self._policy.chance_of_first(choices, passing, winners, snapshot.settings))
        if not snapshot.any_worthless:
            return self._by_priority(rows, winners, shared)
        # Actions that are worth nothing tie, and win only if no other is in the running.
        found, worthy = np.empty(len(rows)), snapshot.worth[winners] > 0
        found[~worthy] = ties.by_key(snapshot.worth, self._passing(rows[~worthy], shared), winners[~worthy])
        if worthy.any():
            found[worthy] = self._by_priority(rows[worthy], winners[worthy], shared)
        return _rounded(found)

    def _by_priority(self, rows: Ints, winners: Ints, shared: bool) -> list[float]:
        snapshot = self._snapshot
        allowed = self._allowed if len(rows) == len(self._allowed) else self._allowed[rows]
        if shared:
            return snapshot.chances.of(allowed, winners)
        found = chances.own_chances(
            lambda places, columns: self._propensities.distributions(rows[places], columns),
            allowed,
            winners,
            snapshot.worth,
            snapshot.min_propensity,
        )
        return _rounded(found)

    def _passing(self, rows: Ints, shared: bool) -> Floats | Mask:
        """By request and action: the chance of being allowed, `min_propensity` included."""
        snapshot = self._snapshot
        allowed: Mask = self._allowed.take(rows, axis=0)
        if not snapshot.any_minimum:
            return allowed
        if shared:
            return np.asarray(allowed * snapshot.chances.passing)
        passing: Floats = allowed.astype(np.float64)
        places, columns = pairs(allowed & (snapshot.min_propensity > 0))
        tested = self._propensities.distributions(rows[places], columns)
        passing[places, columns] = chances.passing(tested, snapshot.min_propensity[columns])
        return passing


def _rounded(found: Floats) -> list[float]:
    return cast(list[float], chances.rounded(found).tolist())
