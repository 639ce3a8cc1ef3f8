"""How draws are distributed. Each class holds some distributions, and its tables have a row for each."""

from typing import NamedTuple

import numpy as np
from scipy.special import betainc, expit, logit, ndtr

from engine.core.arrays import Floats, Mask

_EXACT_BELOW = 4
"""With both shapes above this, Paulson's normal approximation is close enough, and much quicker."""


class Betas(NamedTuple):
    """A draw is Beta(alpha, beta) + shift, clipped to [0, 1]."""

    alpha: Floats
    beta: Floats
    shift: Floats

    def quantiles(self, deviations: Floats) -> Floats:
        """Roughly the draws that are as rare as these normal deviations, by the cube roots of two Gamma draws."""
        alpha, beta = np.maximum(self.alpha, 1)[:, None], np.maximum(self.beta, 1)[:, None]
        scaled = deviations / (3 * np.sqrt(alpha + beta))
        won = np.maximum(1 - 1 / (9 * alpha) + scaled * np.sqrt(beta / alpha), 0)
        lost = np.maximum(1 - 1 / (9 * beta) - scaled * np.sqrt(alpha / beta), 0)
        won, lost = alpha * won * won * won, beta * lost * lost * lost
        draws: Floats = np.clip(won / (won + lost) + self.shift[:, None], 0, 1)
        return draws

    def below(self, draws: Floats) -> Floats:
        """The chance of a draw of at most each of these."""
        alpha, beta = self.alpha[:, None], self.beta[:, None]
        plain = np.clip(draws - self.shift[:, None], 0, 1 - 1e-15)
        root: Floats = np.cbrt(plain / (1 - plain) * (beta / alpha))
        won: Floats = 1 / (9 * alpha)
        lost: Floats = 1 / (9 * beta)
        excess: Floats = (1 - lost) * root - (1 - won)
        chances: Floats = ndtr(excess / np.sqrt(root * root * lost + won))
        if len(small := np.flatnonzero(np.minimum(self.alpha, self.beta) < _EXACT_BELOW)):
            chances[small] = betainc(alpha[small], beta[small], plain[small])
        chances[draws >= 1] = 1
        return chances


class LogitNormals(NamedTuple):
    """The log-odds of a draw are Normal."""

    mean: Floats
    deviation: Floats

    def quantiles(self, deviations: Floats) -> Floats:
        draws: Floats = expit(self.mean[:, None] + self.deviation[:, None] * deviations)
        return draws

    def below(self, draws: Floats) -> Floats:
        chances: Floats = ndtr((logit(np.minimum(draws, 1)) - self.mean[:, None]) / self.deviation[:, None])
        return chances


class Mixed(NamedTuple):
    """Some rows are `scored`, and the rest `unscored`."""

    is_scored: Mask
    scored: Betas
    unscored: Betas | LogitNormals

    def quantiles(self, deviations: Floats) -> Floats:
        return self._joined(self.scored.quantiles(deviations), self.unscored.quantiles(deviations))

    def below(self, draws: Floats) -> Floats:
        return self._joined(
            self.scored.below(draws[self.is_scored]), self.unscored.below(draws[~self.is_scored])
        )

    def _joined(self, scored: Floats, unscored: Floats) -> Floats:
        table = np.empty((len(self.is_scored), scored.shape[1]))
        table[self.is_scored], table[~self.is_scored] = scored, unscored
        return table


Distributions = Betas | LogitNormals | Mixed
