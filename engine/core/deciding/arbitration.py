"""From the actions that the rules allow to each request's offers."""

from collections.abc import Iterable, Sequence
from itertools import chain, repeat

import numpy as np

from engine.core.arrays import Floats, Ints, Singles
from engine.core.deciding import rules
from engine.core.deciding.sampling import NO_DRAWS, Draws, best, highest, pairs
from engine.core.deciding.snapshot import Snapshot
from engine.core.learning import policies
from engine.core.learning.personal.values import Customer
from engine.core.learning.policies import UNIFORM, Choices, Policy
from engine.core.messages import CheckedRequest, Offer


class Arbitration:
    """Chooses for some requests of one channel, which are all in the control group or all outside it."""

    def __init__(
        self,
        snapshot: Snapshot,
        requests: Sequence[CheckedRequest],
        screening: rules.Screening,
        predictors: Sequence[Customer] = (),
    ) -> None:
        """With each request's `predictors`, the personal model is used."""
        self._snapshot, self._screening, self._rng = snapshot, screening, snapshot.rng
        self._wanted = self._limits = np.array([request.limit or 1 for request in requests])
        if len(needed := snapshot.best_needed) < len(snapshot.names) and self._wanted.max() > 1:
            self._limits = needed[np.minimum(self._wanted, len(needed)) - 1]
        self._scores = _scores(snapshot, requests)
        self._chances: Floats | None = None
        self._personal = snapshot.personal.draws(predictors) if predictors and snapshot.personal else None

    def winners(self, *, control: bool, explain: bool) -> Draws:
        """Each request's chosen actions with their draws, by request and then in the order offered."""
        policy = UNIFORM if control else self._snapshot.policy
        if not policy.by_priority:
            ranked = self._by_ranking(policy)
        elif self._personal:
            ranked = self._by_every_draw(self._personal.values)
        else:
            ranked = self._by_priority(self._tested() if explain and self._snapshot.any_minimum else None)
        return ranked if self._limits is self._wanted else self._best_of_each_product(ranked)

    def offers(self, winners: Draws) -> list[Offer]:
        snapshot, columns = self._snapshot, winners.columns.tolist()
        if self._personal:
            propensities = self._personal.propensities(winners.rows, winners.columns)
        else:
            propensities = snapshot.propensity[winners.columns]
        scores: Iterable[float | None] = repeat(None)
        if self._scores is not None:
            given = self._scores[winners.rows, winners.columns]
            propensities = np.where(np.isnan(given), propensities, self._corrected(given, winners.columns))
            scores = np.where(np.isnan(given), np.array(None), given).tolist()
        names = map(snapshot.names.__getitem__, columns)
        metadata = map(snapshot.metadata.__getitem__, columns)
        priorities = winners.values * snapshot.worth[winners.columns]
        numbers = propensities.tolist(), winners.values.tolist(), priorities.tolist()
        offers = list(map(Offer, names, *numbers, scores, metadata, strict=False))
        if self._chances is not None:
            firsts = np.flatnonzero(np.diff(winners.rows, prepend=-1))
            for place, chance in zip(
                firsts.tolist(), self._chances[winners.rows[firsts]].tolist(), strict=True
            ):
                offers[place].probability = chance
        return offers

    def explain(self, winners: Draws, offers: list[Offer]) -> None:
        """Give the personal model's reasons, where it gave the propensity."""
        for row, column, offer in zip(winners.rows.tolist(), winners.columns.tolist(), offers, strict=True):
            if self._personal and offer.score is None:
                offer.because = self._personal.reasons(row, column)

    def _best_of_each_product(self, ranked: Draws) -> Draws:
        products = ranked.rows * len(self._snapshot.names) + self._snapshot.products[ranked.columns]
        firsts = ranked.at(np.sort(np.unique(products, return_index=True)[1]))
        places = np.arange(len(firsts.rows)) - firsts.rows.searchsorted(firsts.rows)
        return firsts.at(places < self._wanted[firsts.rows])

    def _by_every_draw(self, draws: Singles) -> Draws:
        """Each customer has propensities of their own, so no draw can be left out."""
        snapshot, values = self._snapshot, draws.astype(np.float64)
        if self._scores is not None:
            scored = pairs(self._screening.allowed & ~np.isnan(self._scores))
            values[scored] = self._drawn(*scored).values
        if snapshot.any_minimum:
            self._screening.apply("min_propensity", values >= snapshot.min_propensity)
        # Among actions that are worth nothing, the draws still decide.
        rows, columns = highest(values * (snapshot.worth + 1e-200), self._screening.allowed, self._limits)
        return Draws(rows, columns, values[rows, columns])

    def _by_priority(self, tested: Draws | None) -> Draws:
        snapshot, undrawn, draws = self._snapshot, self._screening.allowed, NO_DRAWS
        if tested is not None:
            draws, undrawn = tested, undrawn & (snapshot.min_propensity == 0)
        if self._scores is not None:
            scored = undrawn & ~np.isnan(self._scores)
            draws, undrawn = draws.joined(self._drawn(*pairs(scored))), undrawn ^ scored
        draws = snapshot.sampler.contenders(undrawn, self._limits, draws)
        if snapshot.any_minimum:
            draws = draws.at(draws.values >= snapshot.min_propensity[draws.columns])
        priorities = draws.values * snapshot.worth[draws.columns]
        return draws.at(best(draws.rows, priorities, self._limits, self._rng))

    def _by_ranking(self, policy: Policy) -> Draws:
        """The draws choose nothing here, but `min_propensity` tests them and the offers report them."""
        tested = self._tested() if self._snapshot.any_minimum else NO_DRAWS
        snapshot, allowed = self._snapshot, self._screening.allowed
        choices = Choices(allowed, snapshot.alpha, snapshot.beta, snapshot.worth, self._scores)
        if not snapshot.any_minimum:  # or the chance would depend on the draws too
            self._chances = policy.chance_of_first(choices)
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

    def _drawn(self, rows: Ints, columns: Ints) -> Draws:
        """One draw for each pair: around its score if it has one."""
        snapshot = self._snapshot
        if self._scores is None:
            return self._unscored(rows, columns)
        scores, values = self._scores[rows, columns], np.empty(len(rows))
        own = np.isnan(scores)
        values[own] = self._unscored(rows[own], columns[own]).values
        scored = columns[~own]
        values[~own] = policies.scored(
            self._corrected(scores[~own], scored),
            snapshot.alpha[scored],
            snapshot.beta[scored],
            snapshot.settings.sampler,
            self._rng,
        )
        return Draws(rows, columns, values)

    def _unscored(self, rows: Ints, columns: Ints) -> Draws:
        if self._personal:
            return Draws(rows, columns, self._personal.values[rows, columns].astype(np.float64))
        return self._snapshot.sampler.plain(rows, columns)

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
