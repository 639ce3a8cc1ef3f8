"""What one attribute adds to the log-odds, by cell, shrunk as far as the evidence asks.

Each row of a table has a Normal prior whose scale is one of a few, the first of them next to zero. How often each
scale occurs is learned from the rows (empirical Bayes), so a useless attribute costs almost nothing.
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import block_diag

from engine.core.arrays import Floats
from engine.core.learning.prior import normalised

_SCALES = np.array([1e-4, 0.12, 0.3, 0.7, 1.8])[:, None, None]
USUAL = np.array([0.8, 0.06, 0.06, 0.05, 0.03])
"""How often each scale is expected before anything is known."""
_USUAL_ROWS = 3
_SMOOTH_SHAPES = 8


class Table:
    """`shapes` is cell by shape, with coefficients that are independent under the prior. `shares` is of customers."""

    def __init__(self, shapes: Floats, shares: Floats, rows: int) -> None:
        self.shapes, self.shares, self.chances = shapes, shares, USUAL
        self.means, self.variances = np.zeros((2, rows, len(shares)))
        """Row by cell, around each row's average example."""
        self.doubts: Floats = np.zeros(rows)
        """By row, the variance of the effect for the average customer."""
        self.evidence = 0.0
        """The log of how much likelier the examples are with this table than without."""

    @property
    def prior_variance(self) -> float:
        """Of a row's coefficients, before its own examples."""
        return float(self.chances @ _SCALES.ravel() ** 2)

    def step(self, slopes: Floats, curvatures: Floats, examples: Floats, usual: Floats) -> Floats:
        """One Newton step for every row, given the likelihood's derivatives at `means`. Returns the change.

        `examples` has the shares of each row's examples by cell.
        """
        slopes = slopes + (curvatures @ self.means[:, :, None])[:, :, 0]
        sharpness, turn = np.linalg.eigh(self.shapes.T @ curvatures @ self.shapes)
        sharpness, shapes = np.maximum(sharpness, 0), self.shapes @ turn
        pulls = (slopes[:, None] @ shapes)[:, 0]
        # From here on, the first axis is the scale.
        variances = 1 / (sharpness + _SCALES**-2)
        evidence = (pulls**2 * variances - np.log1p(sharpness * _SCALES**2)).sum(axis=2) / 2
        self.evidence = float(np.logaddexp.reduce(evidence + np.log(USUAL)[:, None]).sum())
        for _ in range(3):
            chances = normalised(evidence + np.log(self.chances)[:, None])
            self.chances = (chances.sum(axis=1) + _USUAL_ROWS * usual) / (len(slopes) + _USUAL_ROWS)
        shapes = np.concatenate([shapes, self.shares[None] @ shapes], axis=1) - examples[:, None] @ shapes
        means = shapes @ (pulls * variances).transpose(1, 2, 0)
        squares = shapes**2 @ variances.transpose(1, 2, 0) + means**2
        mean, square = (np.einsum("rcs,sr->rc", own, chances) for own in (means, squares))
        variances = np.maximum(square - mean**2, 0)
        self.variances, self.doubts = variances[:, :-1], variances[:, -1]
        change: Floats = mean[:, :-1] - self.means
        change /= np.maximum(np.abs(change).max(axis=1, keepdims=True), 1)
        self.means = self.means + change
        return change


def shapes_for(shares: Floats, ordered: int) -> Floats:
    """Smooth shapes over the first cells, which are ordered, and then one shape for each other cell.

    Over ranks u, the smooth prior is a slope plus a wiggle: a covariance of 4 u v + 1.2 exp(-2 |u - v|).
    """
    sizes = shares[:ordered]
    ranks = (np.cumsum(sizes) - sizes / 2) / max(sizes.sum(), 1e-9) - 0.5
    covariance = 4 * np.outer(ranks, ranks) + 1.2 * np.exp(-2 * np.abs(ranks[:, None] - ranks))
    return block_diag(main_shapes(covariance, _SMOOTH_SHAPES), np.eye(len(shares) - ordered))


def main_shapes(covariance: Floats, most: int) -> Floats:
    """The shapes that, with independent standard coefficients, give the most of this covariance."""
    sizes, shapes = np.linalg.eigh(covariance)
    main: Floats = shapes[:, -most:] * np.sqrt(np.maximum(sizes[-most:], 0))
    return main


def any_effect(tables: Sequence[Table]) -> float:
    """The log of the evidence that any of these has an effect, whether most of them do or few."""
    shares, evidence = np.array([[0.9], [0.3], [0.1], [0.03]]), np.array([table.evidence for table in tables])
    logs = np.logaddexp(np.log1p(-shares), np.log(shares) + evidence).sum(axis=1)
    return float(np.logaddexp.reduce(logs) - np.log(len(logs)))
