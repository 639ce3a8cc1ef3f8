"""From the actions that the rules allow to each request's offers."""

from collections.abc import Iterable, Sequence
from itertools import repeat

import numpy as np

from engine.core.arrays import Mask
from engine.core.deciding import rules
from engine.core.deciding.probability import Probabilities
from engine.core.deciding.propensities import Propensities
from engine.core.deciding.sampling import NO_DRAWS, Draws, best, highest, pairs
from engine.core.deciding.snapshot import Snapshot
from engine.core.learning.personal.values import Customer
from engine.core.learning.policies import Choices, Policy
from engine.core.messages import CheckedRequest, Offer

_FEW_DRAWS = 1_000


class Arbitration:
    """Chooses for some requests of one channel, which are all in one group."""

    def __init__(
        self,
        snapshot: Snapshot,
        requests: Sequence[CheckedRequest],
        screening: rules.Screening,
        predictors: Sequence[Customer] = (),
    ) -> None:
        """With each request's `predictors`, the personal model is used."""
        self._snapshot, self._screening, self._rng = snapshot, screening, snapshot.rng
        self._wanted = self._limits = [request.limit or 1 for request in requests]
        if len(needed := snapshot.best_needed) < len(snapshot.names) and max(self._wanted) > 1:
            self._limits = needed[np.minimum(self._wanted, len(needed)) - 1].tolist()
        self._requests, self._propensities = requests, Propensities(snapshot, requests, predictors)
        self._scores, self._personal = self._propensities.scores, self._propensities.personal
        self._drawn, self._allowed_before_draws = self._propensities.drawn, screening.allowed

    def winners(self, policy: Policy, *, explain: bool) -> Draws:
        """Each request's chosen actions with their draws, by request and then in the order offered."""
        if not policy.by_priority:
            ranked = self._by_ranking(policy)
        elif self._needs_every_draw():
            ranked = self._by_every_draw()
        else:
            ranked = self._by_priority(self._tested() if explain and self._snapshot.any_minimum else None)
        return ranked if self._limits is self._wanted else self._best_of_each_product(ranked)

    def baselines(self, allowed: Mask) -> Draws:
        """Each request's `baseline`, where it is allowed."""
        rows, columns = rules.cells(self._snapshot, [[own.baseline or ""] for own in self._requests])
        given = (columns >= 0) & allowed[rows, columns]
        return self._drawn(rows[given], columns[given])

    def offers(self, winners: Draws, policy: Policy | None) -> list[Offer]:
        """Without a `policy`, the winners were certain."""
        snapshot, (rows, columns, draws) = self._snapshot, winners
        scores: Iterable[float | None] = repeat(None)
        if self._scores is not None:
            given = self._scores[rows, columns]
            scores = np.where(np.isnan(given), np.array(None), given).tolist()
        places = columns.tolist()
        names, metadata = map(snapshot.names.__getitem__, places), map(snapshot.metadata.__getitem__, places)
        expected, priorities = self._propensities.expected(rows, columns), draws * snapshot.worth[columns]
        probabilities = self._probabilities(winners, policy) if policy and len(rows) else repeat(1.0)
        numbers = expected.tolist(), draws.tolist(), priorities.tolist()
        return list(map(Offer, names, *numbers, scores, metadata, probabilities, strict=False))

    def explain(self, winners: Draws, offers: list[Offer]) -> None:
        """Give the personal model's reasons, where it gave the propensity."""
        for row, column, offer in zip(winners.rows.tolist(), winners.columns.tolist(), offers, strict=True):
            if self._personal and offer.score is None:
                offer.because = self._personal.reasons(row, column)

    def _probabilities(self, winners: Draws, policy: Policy) -> list[float | None]:
        """Only a request's first offer has one."""
        probabilities = Probabilities(self._snapshot, self._propensities, self._allowed_before_draws, policy)
        if max(self._wanted) == 1:
            return probabilities.of(self._requests, winners.rows, winners.columns)
        firsts, found = np.flatnonzero(np.diff(winners.rows, prepend=-1)), np.full(len(winners.rows), None)
        found[firsts] = probabilities.of(self._requests, winners.rows[firsts], winners.columns[firsts])
        return list(found)

    def _best_of_each_product(self, ranked: Draws) -> Draws:
        products = ranked.rows * len(self._snapshot.names) + self._snapshot.products[ranked.columns]
        firsts = ranked.at(np.sort(np.unique(products, return_index=True)[1]))
        places = np.arange(len(firsts.rows)) - firsts.rows.searchsorted(firsts.rows)
        return firsts.at(places < np.array(self._wanted)[firsts.rows])

    def _needs_every_draw(self) -> bool:
        """Draws can be left out only where many requests draw from the same Betas."""
        allowed = self._screening.allowed
        if self._personal or allowed.size < _FEW_DRAWS:
            return True
        return self._scores is not None and not (allowed & np.isnan(self._scores)).any()

    def _by_every_draw(self) -> Draws:
        snapshot, values = self._snapshot, self._propensities.table(self._screening.allowed)
        if snapshot.any_minimum:
            self._screening.apply("min_propensity", values >= snapshot.min_propensity)
        priorities = values * snapshot.worth
        if snapshot.may_tie or self._scores is not None:  # ties fall at random
            priorities += (1e-13 * priorities + 1e-200) * self._rng.random(values.shape)
        rows, columns = highest(priorities, self._screening.allowed, self._limits)
        return Draws(rows, columns, values[rows, columns])

    def _by_priority(self, tested: Draws | None) -> Draws:
        snapshot, undrawn, draws = self._snapshot, self._screening.allowed, NO_DRAWS
        limits = np.array(self._limits)
        if tested is not None:
            draws, undrawn = tested, undrawn & (snapshot.min_propensity == 0)
        if self._scores is not None:
            scored = undrawn & ~np.isnan(self._scores)
            draws, undrawn = draws.joined(self._drawn(*pairs(scored))), undrawn ^ scored
        draws = snapshot.sampler.contenders(undrawn, limits, draws)
        if snapshot.any_minimum:
            draws = draws.at(draws.values >= snapshot.min_propensity[draws.columns])
        priorities = draws.values * snapshot.worth[draws.columns]
        return draws.at(best(draws.rows, priorities, limits, self._rng))

    def _by_ranking(self, policy: Policy) -> Draws:
        """The draws choose nothing here, but `min_propensity` tests them and the offers report them."""
        tested = self._tested() if self._snapshot.any_minimum else NO_DRAWS
        snapshot, allowed = self._snapshot, self._screening.allowed
        choices = Choices(allowed, snapshot.alpha, snapshot.beta, snapshot.worth, self._scores)
        keys = policy.ranking(choices, snapshot.settings, self._rng)
        winners = self._drawn(*highest(keys, allowed, self._limits))
        if len(tested.rows):
            keys[tested.rows, tested.columns] = tested.values
            kept = self._snapshot.min_propensity[winners.columns] > 0
            winners.values[kept] = keys[winners.rows[kept], winners.columns[kept]]
        return winners

    def _tested(self) -> Draws:
        """Draw for every allowed action with a `min_propensity`, exclude the failures, return the rest."""
        draws = self._drawn(*pairs(self._screening.allowed & (self._snapshot.min_propensity > 0)))
        enough = draws.values >= self._snapshot.min_propensity[draws.columns]
        passed = np.ones_like(self._screening.allowed)
        passed[draws.rows, draws.columns] = enough
        self._screening.apply("min_propensity", passed)
        return draws.at(enough)
