"""Finds when an action's customers changed their minds.

For each start of a stretch, two accounts compete: the action's level, and the *hold* of the tastes that the last model
knew, stayed about the same; or both jumped there. A jump of -1 in the hold means that those tastes are gone. The
likelihood is taken as Normal, and each account is integrated.
"""

from typing import NamedTuple

import numpy as np

from engine.core.arrays import Floats, Ints, Mask, Singles, sums_by
from engine.core.learning.personal.regression import Regression
from engine.core.learning.prior import normalised

_JUMP_VARIANCES = np.array([0.3, 1.0])
"""Of the level, and of the hold."""
_SLIGHT = 0.03
"""With enough examples, any model is a little wrong. So no change is one with this share of those variances."""
_LOG_ODDS = -7.0
"""Of a change at any one stretch, before the evidence."""
_BEARABLE_JUMP, _LEAST_WEIGHT = 0.4, 0.02
_DOUBT = 4.0


class Changes(NamedTuple):
    """Stretch by action: the chance of a change as the stretch began, and if so, the jump in the hold."""

    chances: Floats
    jumps: Floats
    variances: Floats
    misses: Floats
    """The jump in the hold if the level is not allowed to make up for it."""

    def weights(self, misses: Floats) -> Floats:
        """By stretch and action, how much an example still counts: little, if the hold has jumped far since.

        The predictions must have missed too. Among well-targeted customers a model can lose its hold, since they all
        like the action, and still be right about them.
        """
        lost = self.chances * -np.expm1(-np.minimum(self.jumps**2, misses**2) / _BEARABLE_JUMP**2)
        weights: Floats = np.maximum(1 - lost.sum(axis=0) + np.cumsum(lost, axis=0), _LEAST_WEIGHT)
        return weights

    def doubts(self) -> Floats:
        """By action, the variance to give the hold when drawing.

        If an action goes only to those who liked it, a fall in its rate may be a slump or a change of taste. Only
        offers to other customers can tell, and this brings those about until they have.
        """
        doubts: Floats = _DOUBT * (self.chances * self.variances * np.clip(-self.misses, 0, 1)).sum(axis=0)
        return doubts


def changes_in(
    regression: Regression, stretches: Ints, tastes: Floats, counted: Mask | bool = True
) -> Changes:
    """`tastes` is what the last model adds to each example's log-odds."""
    slopes, curvatures = (own * counted for own in regression.derivatives())
    shape = int(stretches.max()) + 1, len(regression.levels)
    places = stretches * shape[1] + regression.actions

    def since(by_example: Floats | Singles) -> Floats:
        return np.cumsum(sums_by(places, by_example, shape[0] * shape[1]).reshape(shape)[::-1], axis=0)[::-1]

    pulls = np.stack([since(slopes), since(slopes * tastes)], axis=-1)[..., None]
    moments = since(curvatures), since(curvatures * tastes), since(curvatures * tastes * tastes)
    sharpness = np.stack([moments[0], moments[1], moments[1], moments[2]], axis=-1).reshape(*shape, 2, 2)
    # Take away what a change that holds for the whole sample would explain.
    explained = sharpness @ np.linalg.inv(sharpness[0] + np.eye(2))
    pulls, sharpness = pulls - explained @ pulls[0], sharpness - explained @ sharpness

    def account(variances: Floats) -> tuple[Floats, Floats, Floats]:
        """The log of its evidence, and the mean and the variance of the jump in the hold."""
        covariance = np.linalg.inv(sharpness + np.diag(1 / variances)).astype(np.float64)
        jumps = covariance @ pulls
        evidence = (
            (pulls * jumps).sum(axis=(2, 3)) + np.log(np.linalg.det(covariance) / variances.prod())
        ) / 2
        return evidence, jumps[..., 1, 0], covariance[..., 1, 1]

    evidence, jumps, variances = account(_JUMP_VARIANCES)
    logs = evidence - account(_SLIGHT * _JUMP_VARIANCES)[0] + _LOG_ODDS
    logs[0] = jumps[0] = 0  # the first stretch stands for no change
    return Changes(normalised(logs), jumps, variances, pulls[..., 1, 0] / (sharpness[..., 1, 1] + 1))
