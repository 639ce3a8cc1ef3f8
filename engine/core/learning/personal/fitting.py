"""Fits a model to a sample, starting from the last one.

Time and position are terms like the attributes, and are then left out of the model. So neither drift, nor responses
that are still to come, nor a place on the page can pass for an attribute's effect.
"""

from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np
from scipy.special import expit, logit

from engine.core.arrays import Arrays, Floats, Ints, Rows, Singles, stacked, sums_by
from engine.core.counting.history import bands_of
from engine.core.learning.personal.ceiling import levelled_off
from engine.core.learning.personal.cells import CellNumbers, Cells, summed
from engine.core.learning.personal.changes import changes_in
from engine.core.learning.personal.model import SHOWN, Model
from engine.core.learning.personal.reasons import reasons_of
from engine.core.learning.personal.regression import Regression, Term
from engine.core.learning.personal.sample import Sample
from engine.core.learning.personal.screening import chosen_cells
from engine.core.learning.personal.segments import segments_for
from engine.core.learning.personal.tables import USUAL, any_effect, shapes_for
from engine.core.learning.personal.values import OTHER_TEXT
from engine.core.messages import limits

OWN_TABLES = 400
"""So many actions, those with the most positives, have tables of their own. The rest have the shared ones."""
_TYPICAL_CUSTOMERS = 4_000
_SWEEPS, _SETTLED = 7, 1.0
"""Sweeps end once one adds less than this to the log likelihood, for each term."""
_USUAL_TERMS = 2
_STAYS_FORGOTTEN = 0.85
"""A model that has just forgotten has no tastes by which to see the change. So weight returns over several fits."""
_SHOWN_ROWS = 100_000


class Fit(NamedTuple):
    """A model, and what else the next fit starts from."""

    model: Model
    shared: Floats
    """By cell, the part of the effects that all actions share."""
    chances: Floats
    """Of each scale, by term: for its shared table, and for the actions' own."""
    importance: Floats
    """By attribute, the root mean square of its effect."""
    evidence: Floats
    """The log of the odds, from even ones, that some attribute has an effect."""

    def dump(self) -> Arrays:
        return self.model.dump() | {field: getattr(self, field) for field in self._fields[1:]}

    @classmethod
    def load(cls, arrays: Arrays) -> Fit:
        return cls(Model.load(arrays), *(arrays[field] for field in cls._fields[1:]))


class Fitting:
    """One fit, step by step. The rows of the actions' own tables are those of `slots`, and one for any other."""

    def __init__(self, sample: Sample, weights: Floats, last: Fit | None, rng: np.random.Generator) -> None:
        self._sample, self._counts, self._last, self._rng = sample, sample.counts(), last, rng
        self._stretches, self._bands = sample.stretches(), bands_of(sample.rows["position"])
        self._all_slots, actions = _by_positives(sample.rows)
        self._slots = self._all_slots[:OWN_TABLES]
        self._regression = Regression(actions, sample.rows["positive"], weights)
        steps = (np.arange(_TYPICAL_CUSTOMERS) + 0.5) * self._counts.sum() / _TYPICAL_CUSTOMERS
        self._typical = np.cumsum(self._counts).searchsorted(steps)
        """Examples that stand for the channel's customers."""

    def run(self) -> tuple[Fit, Ints] | None:
        """The fit, and each example's cells. There is none while no attribute tells customers apart."""
        regression, last = self._regression, self._last
        regression.relevel()
        importance = dict(zip(last.model.cells.names, last.importance, strict=True)) if last else {}
        cells, found = chosen_cells(self._sample, self._stretches, regression, importance)
        if not found:
            return None
        terms = [self._attribute_term(cells, number, own) for number, own in enumerate(found)]
        # Example by attribute. It takes half the memory of `Ints`, and each attribute's cells lie together.
        everyone = cast(Ints, (np.stack(found) + cells.starts[:-1, None].astype(np.int32)).T)
        distances = self._add_segments(terms, everyone)
        if distances.size:
            everyone = np.vstack([everyone.T, terms[-1].cells + np.int32(len(cells))]).T
        positions, times = self._nuisance(self._bands, 0), self._nuisance(self._stretches, 0)
        taste_doubts = self._follow_changes(terms, positions, times)
        # An action's rate rises when it finds its audience. So tastes get a turn before its own drift does.
        self._sweep(terms, [positions, times])
        nuisances = [positions, times, self._nuisance(self._stretches, len(self._slots))]
        for _ in range(_SWEEPS):
            if self._sweep(terms, nuisances) < _SETTLED:
                break
        return self._finished(cells, distances, terms, everyone, taste_doubts), everyone

    def _attribute_term(self, cells: Cells, number: int, found: CellNumbers) -> Term:
        name, firsts = cells.names[number], cells.firsts[cells.span(number)]
        shares = self._shares(found, len(firsts))
        term = Term.empty(
            found, shares, shapes_for(shares, int(np.sum(firsts < OTHER_TEXT))), len(self._slots)
        )
        if self._last and name in (old := self._last.model.cells).names:
            number = old.names.index(name)
            self._resume(
                term, self._last, number, old.alone(number).of(firsts[:, None])[:, 0] + old.starts[number]
            )
        return term

    def _add_segments(self, terms: list[Term], everyone: Ints) -> Singles:
        """Add a term for segments, if there are enough positives for any. Returns their distances."""
        last = self._last if self._last and self._last.model.distances.size else None
        before = np.zeros(len(self._typical), np.int64)
        if last:
            keys = self._sample.keys_at(last.model.cells.names, self._typical)
            before = last.model.cells_at(keys)[:, -1] - len(last.model.cells)
        positives = int(self._sample.rows["positive"].sum())
        if not (found := segments_for(terms, everyone[self._typical], before, positives, self._rng)):
            return np.zeros((0, 0), np.float32)
        nearest = summed(found.distances, everyone).argmin(axis=1).astype(np.uint8)
        terms.append(
            Term.empty(nearest, self._shares(nearest, len(found.shapes)), found.shapes, len(self._slots))
        )
        if last:
            self._resume(terms[-1], last, -1, found.parents + len(last.model.cells))
        return found.distances

    def _resume(self, term: Term, last: Fit, number: int, cells: Ints) -> None:
        columns = last.model.columns_of(np.append(self._slots, limits.ACTIONS))
        term.shared.means = last.shared[cells][None]
        term.own.means = last.model.effects[cells][:, columns].T - term.shared.means
        term.shared.chances, term.own.chances = last.chances[number]

    def _follow_changes(self, terms: list[Term], positions: Term, times: Term) -> Floats:
        """Weigh down the examples from before a change of taste. Returns each action's doubt of its tastes."""
        regression, stretches, rows = self._regression, self._stretches, self._sample.rows
        offsets = np.zeros(len(self._all_slots))
        if self._last:
            model, columns = self._last.model, self._last.model.columns_of(self._all_slots)
            regression.effects.reshape(model.centres[columns], model.ceilings[columns])
            offsets = model.offsets[columns]
        tastes = regression.include(terms) + offsets[regression.actions]
        regression.improve(positions, USUAL)
        # A fall that all actions share raises doubt too, unless responses may still come or have stopped coming.
        settled = rows["blurred"] & (sums_by(stretches, rows["positive"]) > 0)[stretches]
        doubts = changes_in(regression, stretches, tastes, settled).doubts()
        # But alone it is no reason to forget anything.
        misses = changes_in(regression, stretches, tastes).misses
        for term in (times, positions, times):
            regression.improve(term, USUAL)
        weights = changes_in(regression, stretches, tastes).weights(misses)
        regained: Singles = rows["kept"] ** _STAYS_FORGOTTEN
        rows["kept"] = np.minimum(weights[stretches, regression.actions], regained)
        regression.weights *= rows["kept"]
        return np.append(doubts[: len(self._slots)], 0)

    def _sweep(self, terms: list[Term], nuisances: list[Term]) -> float:
        """Improve each term once. Returns what the attributes added to the log likelihood, on average."""
        regression = self._regression
        for term in nuisances:
            regression.improve(term, USUAL)
        regression.reshape()
        # An attribute is expected to matter as often as the others do.
        usual = (sum(t.own.chances for t in terms) + _USUAL_TERMS * USUAL) / (len(terms) + _USUAL_TERMS)
        return sum(regression.improve(term, usual) for term in reversed(terms)) / len(terms)

    def _nuisance(self, found: Ints, actions: int) -> Term:
        """What actions share may change at any step; their own changes are smooth."""
        shares = self._shares(cells := found.astype(np.uint8), 0)
        shapes = shapes_for(shares, len(shares) if actions else 0)
        return replace(Term.empty(cells, shares, shapes, actions), of_customer=False)

    def _shares(self, found: CellNumbers, width: int) -> Floats:
        shares: Floats = np.bincount(found, self._counts, width) / self._counts.sum()
        return shares

    def _finished(
        self, cells: Cells, distances: Singles, terms: list[Term], everyone: Ints, taste_doubts: Floats
    ) -> Fit:
        def by_cell(tables: list[Floats]) -> Singles:
            return np.hstack(tables).T.astype(np.float32, order="C")

        regression, effects = self._regression, by_cell([term.effects for term in terms])
        levels, centres, ceilings = (
            np.append(own[: len(self._slots)], own.mean())
            for own in (regression.levels, regression.effects.centres, regression.effects.ceilings)
        )
        typical, slopes = levelled_off(centres + summed(effects, everyone[self._typical]), ceilings)
        rates, slopes = np.clip(expit(levels + typical).mean(axis=0), 1e-9, 1 - 1e-6), slopes.mean(axis=0)
        attributes = terms[: len(cells.names)]
        reasons = reasons_of(attributes, self._typical, typical.T, slopes)
        model = Model(
            cells=cells,
            distances=distances,
            slots=self._slots,
            effects=effects,
            variances=by_cell([term.own.variances for term in terms]),
            reasons=by_cell(reasons),
            offsets=levels - logit(rates),
            centres=centres,
            ceilings=ceilings,
            rates=rates,
            taste_doubts=taste_doubts,
            rate_doubts=np.sum([term.own.doubts for term in terms], axis=0) * slopes**2,
            shown=stacked([], SHOWN),
        )
        model.shown = self._shown(model.lifts(everyone, self._sample.rows["slot"].astype(np.int64)))
        return Fit(
            model=model,
            shared=np.hstack([term.shared.means[0] for term in terms]),
            chances=np.array([(term.shared.chances, term.own.chances) for term in terms]),
            importance=np.array([term.spread(own) for term, own in zip(attributes, reasons, strict=True)]),
            evidence=np.array(any_effect([table for term in terms for table in (term.shared, term.own)])),
        )

    def _shown(self, lifts: Floats) -> Rows:
        """From before a change of taste, the lifts that were predicted then are nearer the truth than today's."""
        rows, counts = self._sample.rows, self._counts
        lifts = lifts + (1 - rows["kept"]) * np.nan_to_num(rows["predicted"] - lifts)
        groups = (self._stretches << 32 | rows["slot"]) << 8 | self._bands
        _, first, groups = np.unique(groups, return_index=True, return_inverse=True)
        shown = np.empty(len(first), SHOWN)
        for field in ("time_ms", "slot", "position"):
            shown[field] = rows[field][first]
        shown["count"] = np.bincount(groups, counts)
        shown["lift"] = np.bincount(groups, counts * lifts) / shown["count"]
        return shown[np.argsort(-shown["count"], kind="stable")[:_SHOWN_ROWS]]


def _by_positives(rows: Rows) -> tuple[Ints, Ints]:
    """The slots, with the most positives first, and each row's place among them."""
    slots = rows["slot"].astype(np.int64)
    weights = np.bincount(slots, rows["positive"] + 1e-3)
    order = np.argsort(-weights, kind="stable")
    return order[: np.count_nonzero(weights)], np.argsort(order)[slots]
