"""Chooses the attributes that get a table, out of however many there are."""

from collections.abc import Mapping

import numpy as np

from engine.core.arrays import Floats, Ints, Singles
from engine.core.learning.personal.cells import CellNumbers, Cells, firsts_for
from engine.core.learning.personal.regression import Regression
from engine.core.learning.personal.sample import Sample
from engine.core.learning.personal.values import MISSING

MOST_ATTRIBUTES, _MOST_CELLS = 40, 1_200
_KEPT_ATTRIBUTES = 28
"""So many of the last model's most important attributes stay. The other places go to the most promising."""
_EFFECT_VARIANCE = 0.1
_CLOCK_SHARE = 0.8


def chosen_cells(
    sample: Sample, stretches: Ints, regression: Regression, importance: Mapping[str, float]
) -> tuple[Cells, list[CellNumbers]]:
    """The chosen attributes' cells, and for each attribute the examples' cells, counted from its first."""
    sizes = np.bincount(stretches)
    ages = ((np.cumsum(sizes) - sizes / 2) / len(stretches))[stretches]
    firsts, found = {}, {}
    for name, keys in sample.keys.items():
        own = firsts_for(keys)
        cells = Cells([name], own).of(keys[:, None])[:, 0]
        if cells.min() < cells.max() and not _follows_the_clock(cells[given := keys != MISSING], ages[given]):
            firsts[name], found[name] = own, cells.astype(np.uint8)
    names = sorted(found, key=lambda name: -importance.get(name, 0))
    if len(names) > MOST_ATTRIBUTES:
        kept = [name for name in names[:_KEPT_ATTRIBUTES] if name in importance]
        derivatives = regression.derivatives()
        promise = {name: _promise(found[name], regression, derivatives) for name in names[len(kept) :]}
        names = [*kept, *sorted(promise, key=lambda name: -promise[name])][:MOST_ATTRIBUTES]
    names = names[: np.searchsorted(np.cumsum([len(firsts[name]) for name in names]), _MOST_CELLS)]
    return Cells.joined({name: firsts[name] for name in names}), [found[name] for name in names]


def _follows_the_clock(cells: Ints, ages: Floats) -> bool:
    """Whether the cell all but tells when the example was shown, as a timestamp's or a serial number's does."""
    ages = ages - ages.sum() / max(len(ages), 1)
    explained = (np.bincount(cells, ages) ** 2 / np.maximum(np.bincount(cells), 1)).sum()
    return bool(explained > _CLOCK_SHARE * (ages @ ages) + 1e-9)


def _promise(cells: CellNumbers, regression: Regression, derivatives: tuple[Singles, Singles]) -> float:
    """About the log of the evidence for an effect: one that all actions share, or some actions' own."""
    width = int(cells.max()) + 1
    slopes, weights = regression.by_cell(cells, width, derivatives)
    slopes, weights = (np.vstack([table.sum(axis=0), table]) for table in (slopes, weights))
    gains = slopes**2 / (weights + 1 / _EFFECT_VARIANCE) - np.log1p(weights * _EFFECT_VARIANCE)
    return float(np.logaddexp(gains.sum(axis=1) / 2 - 2, 0).sum())
