"""Segments of similar customers, found by k-means on the attributes that matter.

One table for each attribute cannot say "young and urban, but not either alone". A table over segments can, and it is
shrunk like any other. Similar segments are expected to have similar effects.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from engine.core.arrays import Floats, Ints, Singles
from engine.core.learning.personal.cells import summed
from engine.core.learning.personal.regression import Term
from engine.core.learning.personal.tables import main_shapes

_FEWEST, _MOST, _EACH_ROOT_POSITIVE = 8, 64, 1.5
"""How many segments are sought: this many times the root of the positives, within these bounds."""
_LEAST_CUSTOMERS, _ROUNDS = 8, 3
_REACH = 0.15
"""How far a segment's effect carries, as a share of the mean squared distance between segments."""


class Segments(NamedTuple):
    distances: Singles
    """Cell by segment, to be summed over a customer's cells."""
    shapes: Floats
    parents: Ints
    """For each, the last model's segment that most of its customers were in."""


def segments_for(
    terms: Sequence[Term], cells: Ints, before: Ints, positives: int, rng: np.random.Generator
) -> Segments | None:
    """`cells` is customer by attribute. k-means goes on from `before`: their segments in the last model."""
    wanted = min(_MOST, int(_EACH_ROOT_POSITIVE * positives**0.5))
    tastes = np.array([term.spread(term.own.means) for term in terms])
    if wanted < _FEWEST or np.count_nonzero(tastes) < 2:
        return None
    # A customer is a point whose coordinates are the shapes' values in their cells.
    coordinates = block_diag(*map(_scaled, terms, np.sqrt(tastes / tastes.max()), strict=True)).astype(
        np.float32
    )
    points = summed(coordinates, cells)
    centres = _centres(points, before)
    centres = np.vstack([centres, points[rng.integers(len(points), size=max(wanted - len(centres), 0))]])
    for _ in range(_ROUNDS):
        centres = _centres(points, _nearest(points, centres))

    moves, lengths = np.zeros((len(centres), before.max() + 1)), (centres**2).sum(axis=1)
    np.add.at(moves, (_nearest(points, centres), before), 1)
    apart = np.maximum(lengths[:, None] + lengths - 2 * centres @ centres.T, 0).astype(np.float64)
    shapes = main_shapes(np.exp(-apart / (_REACH * apart.mean() + 1e-9)), _MOST)
    return Segments(lengths / len(terms) - 2 * coordinates @ centres.T, shapes, moves.argmax(axis=1))


def _scaled(term: Term, weight: float) -> Floats:
    """The term's shapes, scaled so that customers differ about as much in each attribute, times its weight."""
    shapes = term.own.shapes - term.shares @ term.own.shapes
    scaled: Floats = weight * shapes / np.sqrt(np.maximum(term.shares @ (shapes**2).sum(axis=1), 0.3))
    return scaled


def _nearest(points: Singles, centres: Singles) -> Ints:
    nearest: Ints = ((centres**2).sum(axis=1) - 2 * points @ centres.T).argmin(axis=1)
    return nearest


def _centres(points: Singles, segments: Ints) -> Singles:
    """Of the segments that have enough customers."""
    members = segments == np.flatnonzero(np.bincount(segments) >= _LEAST_CUSTOMERS)[:, None]
    centres: Singles = members @ points / members.sum(axis=1, keepdims=True, dtype=np.float32)
    return centres
