"""From the actions that the rules allow to each request's offers."""

from collections.abc import Sequence
from itertools import chain, repeat
from typing import Any

import numpy as np

from engine.core import policies, rules
from engine.core.arrays import Floats, Ints, Mask
from engine.core.messages import Offer, Request
from engine.core.sampling import NO_DRAWS, Draws, best, pairs
from engine.core.snapshot import Snapshot


class Arbitration:
    """Chooses for some requests of one channel, which are all in the control group or all outside it."""

    def __init__(self, snapshot: Snapshot, requests: Sequence[Request], screening: rules.Screening) -> None:
        self._snapshot, self._screening, self._rng = snapshot, screening, snapshot.rng
        self._limits = np.array([request.limit or 1 for request in requests])
        self._scores = _scores(snapshot, requests)

    def winners(self, *, control: bool, explain: bool) -> Draws:
        """Each request's chosen actions with their draws, by request and then in the order offered."""
        if self._snapshot.samples and not control:
            return self._by_priority(self._tested() if explain and self._snapshot.has_least else None)
        return self._by_policy(uniform=control or self._snapshot.settings.policy == "random")

    def offers(self, winners: Draws) -> list[Offer]:
        snapshot, columns = self._snapshot, winners.columns.tolist()
        propensities = snapshot.propensity[winners.columns]
        scores: Any = repeat(None)
        if self._scores is not None:
            given = self._scores[winners.rows, winners.columns]
            propensities = np.where(np.isnan(given), propensities, self._corrected(given, winners.columns))
            scores = np.where(np.isnan(given), np.array(None), given).tolist()
        names, metadata = (
            map(snapshot.names.__getitem__, columns),
            map(snapshot.metadata.__getitem__, columns),
        )
        priorities = winners.values * snapshot.worth[winners.columns]
        numbers = propensities.tolist(), winners.values.tolist(), priorities.tolist()
        return list(map(Offer, names, *numbers, scores, metadata))

    def _by_priority(self, tested: Draws | None) -> Draws:
        snapshot, undrawn, draws = self._snapshot, self._screening.allowed, NO_DRAWS
        if tested is not None:
            draws, undrawn = tested, undrawn & (snapshot.least == 0)
        if self._scores is not None:
            scored = undrawn & ~np.isnan(self._scores)
            draws, undrawn = draws.joined(self._drawn(*pairs(scored))), undrawn ^ scored
        draws = snapshot.race.contenders(undrawn, self._limits, draws)
        if snapshot.has_least:
            draws = draws.at(draws.values >= snapshot.least[draws.columns])
        priorities = draws.values * snapshot.worth[draws.columns]
        return draws.at(best(draws.rows, priorities, self._limits, self._rng))

    def _by_policy(self, *, uniform: bool) -> Draws:
        """The draws choose nothing here, but `min_propensity` tests them and the offers report them."""
        tested = self._tested() if self._snapshot.has_least else NO_DRAWS
        allowed = self._screening.allowed
        keys = policies.random(allowed.shape, self._rng) if uniform else self._greedy_keys(allowed)
        keys *= allowed
        most = int(self._limits.max())
        if most == 1:
            allowed = allowed & (keys == keys.max(axis=1, keepdims=True))
        elif most < allowed.shape[1]:
            allowed = allowed & (keys >= np.partition(keys, -most, axis=1)[:, -most, None])
        rows, columns = pairs(allowed)
        chosen = best(rows, keys[rows, columns], self._limits, self._rng)
        winners = self._drawn(rows[chosen], columns[chosen])
        if len(tested.rows):
            keys[tested.rows, tested.columns] = tested.values
            kept = self._snapshot.least[winners.columns] > 0
            winners.values[kept] = keys[winners.rows[kept], winners.columns[kept]]
        return winners

    def _greedy_keys(self, allowed: Mask) -> Floats:
        snapshot = self._snapshot
        evidence = snapshot.alpha + snapshot.beta - 2.0
        shown = evidence > 0
        rates = np.maximum(snapshot.alpha - 1.0, 0.0) / np.where(shown, evidence, 1.0)
        rates, shown = np.broadcast_to(rates, allowed.shape), np.broadcast_to(shown, allowed.shape)
        if self._scores is not None:
            scored = ~np.isnan(self._scores)
            rates, shown = np.where(scored, self._scores, rates), shown | scored
        worthy = rates * snapshot.worth
        return policies.epsilon_greedy(worthy, shown, snapshot.settings.greedy_share, self._rng, allowed)

    def _tested(self) -> Draws:
        """Draw for every allowed action with a `min_propensity`, exclude the failures, return the rest."""
        draws = self._drawn(*pairs(self._screening.allowed & (self._snapshot.least > 0)))
        enough = draws.values >= self._snapshot.least[draws.columns]
        passed = np.ones_like(self._screening.allowed)
        passed[draws.rows, draws.columns] = enough
        self._screening.apply("min_propensity", passed)
        return draws.at(enough)

    def _drawn(self, rows: Ints, columns: Ints) -> Draws:
        """One draw for each pair: around its score if it has one, else from the action's own Beta."""
        snapshot = self._snapshot
        if self._scores is None:
            return snapshot.race.plain(rows, columns)
        scores, values = self._scores[rows, columns], np.empty(len(rows))
        own = np.isnan(scores)
        values[own] = snapshot.race.plain(rows[own], columns[own]).values
        scored = columns[~own]
        values[~own] = policies.scored(
            self._corrected(scores[~own], scored),
            snapshot.alpha[scored],
            snapshot.beta[scored],
            snapshot.settings.sampler,
            self._rng,
        )
        return Draws(rows, columns, values)

    def _corrected(self, scores: Floats, columns: Ints) -> Floats:
        corrected: Floats = np.minimum(scores * self._snapshot.score_scale[columns], 1.0)
        return corrected


def _scores(snapshot: Snapshot, requests: Sequence[Request]) -> Floats | None:
    """The callers' scores by request and action, NaN where there is none."""
    given = [request.scores or {} for request in requests]
    if not any(given):
        return None
    rows, columns = rules.cells(snapshot, given)
    scores = np.full((len(requests), len(snapshot.names) + 1), np.nan)
    scores[rows, columns] = np.fromiter(chain.from_iterable(map(dict.values, given)), np.float64, len(rows))
    return scores[:, :-1]
