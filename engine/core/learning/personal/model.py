"""One channel's personal model: plain arrays, which a decider swaps in whole.

    log-odds of a positive = log-odds of the action's rate + offset + the customer's effect

That effect is the sum of those of the customer's cells, levelled off under the action's ceiling.
The rate is the belief's, over all of the channel's customers. The offset makes the lifts average 1 over them.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from engine.core.arrays import Arrays, Floats, Ints, Rows, Singles
from engine.core.learning.personal.ceiling import levelled_off
from engine.core.learning.personal.cells import Cells, summed
from engine.core.learning.personal.values import Customer, Keys, flattened, keys_of

SHOWN = np.dtype(
    [("time_ms", "<i8"), ("slot", "<u4"), ("position", "<u2"), ("count", "<f4"), ("lift", "<f4")]
)
"""The mean lift of the customers who were shown an action, in one stretch of time and one band of positions."""

_HALVED = ("effects", "variances", "reasons")
"""Three digits are enough for these, and the largest model then fits in one record."""


@dataclass
class Model:
    """Tables are cell by action: one column for each of `slots`, and a last one for any other action.

    The attributes' cells are followed by one for each segment.
    """

    cells: Cells
    distances: Singles
    """Cell by segment. A customer belongs to the segment with the least sum."""
    slots: Ints
    effects: Singles
    variances: Singles
    reasons: Singles
    """The attributes' effects, with the segments' shared out among them, around those of the average customer."""
    centres: Floats
    ceilings: Floats
    offsets: Floats
    rates: Floats
    """As they were in the sample."""
    taste_doubts: Floats
    """The variance of a factor on the effects, while tastes may have changed."""
    rate_doubts: Floats
    """The variance of the log of the mean lift among those who were shown the action."""
    shown: Rows

    def columns_of(self, slots: Ints) -> Ints:
        columns: Ints = np.full(max(slots.max(initial=0), self.slots.max()) + 1, len(self.slots))
        columns[self.slots] = np.arange(len(self.slots))
        return columns[slots]

    def cells_of(self, customers: Sequence[Customer]) -> Ints:
        return self.cells_at(keys_of(flattened(customers), self.cells.names))

    def cells_at(self, keys: Keys) -> Ints:
        """Each customer's cells: one for each attribute, and one for the segment if there are any."""
        return with_segment(self.cells.of(keys), self.distances)

    def lifts(self, cells: Ints, slots: Ints) -> Floats:
        """For each customer, the rate of one action over that action's average."""
        columns, width = self.columns_of(slots), self.effects.shape[1]
        sums = sum((self.effects.take(own * width + columns) for own in cells.T), self.centres[columns])
        shifts = self.offsets[columns] + levelled_off(sums, self.ceilings[columns])[0]
        lifts: Floats = expit(logit(self.rates)[columns] + shifts) / self.rates[columns]
        return lifts

    def dump(self) -> Arrays:
        own = {field: getattr(self, field) for field in self.__dataclass_fields__ if field != "cells"}
        return self.cells.dump() | own | {field: own[field].astype(np.float16) for field in _HALVED}

    @classmethod
    def load(cls, arrays: Arrays) -> Model:
        own = {field: arrays[field] for field in cls.__dataclass_fields__ if field != "cells"}
        own.update({field: own[field].astype(np.float32) for field in _HALVED})
        return cls(Cells.load(arrays), **own)


def with_segment(cells: Ints, distances: Singles) -> Ints:
    """The customers' cells, followed by that of their segment if there are any."""
    if not distances.size:
        return cells
    nearest = summed(distances, cells).argmin(axis=1, keepdims=True)
    return np.concatenate([cells, nearest + len(distances)], axis=1)
