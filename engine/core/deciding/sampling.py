"""Thompson draws for a batch of requests, leaving out the draws that cannot win.

A *bar* is a priority that only a few actions clear. The likely ones are drawn for every request. For the rare
ones, only the draws above the bar are made. A request with enough draws above the bar is settled, since the
rest are lower; any other gets the rest too, conditioned to lie below it. So the winners and their draws are
distributed exactly as with one draw per action, wherever the bar is: its height decides only the cost.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import betaln

from engine.core.arrays import Floats, Ints, Mask

_PILOT_ROWS = 8
"""Plain rows of draws, used only to place the bar."""
_WORTHWHILE_DRAWS = 3_000
"""Below this many, the bar's fixed cost is more than it saves."""
_LIKELY = 0.5


class Draws(NamedTuple):
    """Sampled propensities of some (request, action) pairs."""

    rows: Ints
    columns: Ints
    values: Floats

    def at(self, places: Ints | Mask) -> Draws:
        if places.dtype == np.bool_:
            places = places.nonzero()[0]
        return Draws(self.rows[places], self.columns[places], self.values[places])

    def joined(self, *others: Draws) -> Draws:
        parts = [part for part in (self, *others) if len(part.rows)] or [self]
        return parts[0] if len(parts) == 1 else Draws(*map(np.concatenate, zip(*parts, strict=True)))


NO_DRAWS = Draws(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))


class ThompsonSampler:
    """One channel's Betas. Priority is draw x `worth`, and a draw under `min_propensity` does not count."""

    def __init__(
        self, alpha: Floats, beta: Floats, worth: Floats, min_propensity: Floats, rng: np.random.Generator
    ) -> None:
        self.alpha, self.beta, self.worth = alpha, beta, worth
        self.min_propensity, self.rng = min_propensity, rng
        self._rows_seen = 0
        self._pilot = np.full((_PILOT_ROWS, len(alpha)), np.nan)
        self._ranked: tuple[Ints, Floats] | None = None
        self._bars: dict[int, _Bar] = {}
        self._ahead = np.empty((0, len(alpha)))

    def changed(self, columns: list[int]) -> None:
        """Must be called when these columns of `alpha` or `beta` have been changed in place."""
        self._pilot[:, columns] = np.nan
        self._rows_seen, self._ranked, self._bars = 0, None, {}
        self._ahead = self._ahead[:0]

    def rows(self, count: int) -> Floats:
        """Rows of one draw for each action. Some are drawn ahead, in step with the demand; each is used once."""
        self._rows_seen += count
        if len(self._ahead) < count:
            rows = max(count, min(self._rows_seen, _WORTHWHILE_DRAWS // len(self.alpha)))
            self._ahead = self.rng.beta(self.alpha, self.beta, (rows, len(self.alpha)))
        taken, self._ahead = self._ahead[:count], self._ahead[count:]
        return taken

    def contenders(self, allowed: Mask, limits: Ints, given: Draws = NO_DRAWS) -> Draws:
        """`given`, and draws for the allowed pairs: at least all that are among their row's best `limits`."""
        bar = self._bar_for(allowed, limits)
        if bar is None:
            return given.joined(self.plain(*pairs(allowed)))
        rows, places = pairs(allowed[:, bar.likely])
        above = bar.draws_above(allowed)
        draws = given.joined(self.plain(rows, bar.likely[places]), above)
        clear = draws.values > bar.cutoff[draws.columns]
        unsettled = np.bincount(draws.rows[clear], minlength=len(limits)) < limits
        if not unsettled.any():
            return draws
        undrawn = allowed[unsettled] & bar.counts_below
        drawn = above.at(unsettled[above.rows])
        undrawn[np.cumsum(unsettled)[drawn.rows] - 1, drawn.columns] = False
        places, columns = pairs(undrawn)
        return draws.joined(bar.draws_below(unsettled.nonzero()[0][places], columns))

    def plain(self, rows: Ints, columns: Ints) -> Draws:
        return Draws(rows, columns, self.rng.beta(self.alpha[columns], self.beta[columns]))

    def _bar_for(self, allowed: Mask, limits: Ints) -> _Bar | None:
        """The bar that leaves about one request in `actions` unsettled; none if plain draws cost less."""
        self._rows_seen += len(allowed)
        if allowed.size < _WORTHWHILE_DRAWS or self._rows_seen < 2 * _PILOT_ROWS:
            return None
        sample = allowed[:: 1 + len(allowed) // 32]
        shares = sample.sum(axis=0, dtype=np.uint8) / len(sample)
        actions, more = float(shares.sum()), float(limits.mean()) - 1.0
        margin = math.log(max(actions, 2.0))
        wanted = more + margin + 1.2 * math.sqrt(more * margin)
        if actions < 2 * wanted or actions * len(allowed) < _WORTHWHILE_DRAWS:
            return None
        columns, priorities = self._piloted()
        # The bar is nearly always near the top of the pilot, so the rest is seldom worth adding up.
        top = columns[: int(4 * _PILOT_ROWS * wanted * len(shares) / actions)]
        rank = int(np.searchsorted(np.cumsum(shares[top]), wanted * _PILOT_ROWS))
        # Few distinct ranks, so that batches share their bars.
        rank = min(round(1.25 ** round(math.log(rank + 1, 1.25))), len(columns) - 1)
        if rank / _PILOT_ROWS > 2 * actions:
            return None
        if rank not in self._bars:
            self._bars[rank] = _Bar(self, float(priorities[rank]))
        return self._bars[rank]

    def _piloted(self) -> tuple[Ints, Floats]:
        """The columns and priorities of a few plain rows, highest first."""
        if self._ranked is None:
            rows, columns, values = self.plain(*pairs(np.isnan(self._pilot)))
            self._pilot[rows, columns] = (
                values * self.worth[columns] * (values >= self.min_propensity[columns])
            )
            order = np.argsort(-self._pilot, axis=None)
            self._ranked = order % len(self.alpha), self._pilot.ravel()[order]
        return self._ranked


def best(rows: Ints, keys: Floats, limits: Ints, rng: np.random.Generator) -> Ints:
    """The places of each row's `limits` highest keys, by row and then best first. Ties fall at random."""
    if limits.max() == 1:
        highest = np.full(len(limits), -np.inf)
        np.maximum.at(highest, rows, keys)
        leaders = rng.permutation((keys == highest[rows]).nonzero()[0])
        winners: Ints = np.full(len(limits), -1)
        winners[rows[leaders]] = leaders
        return winners[winners >= 0]
    order = rng.permutation(len(keys))
    order = order[np.argsort(-keys[order])]
    order = order[np.argsort(rows[order].astype(np.min_scalar_type(len(limits))), kind="stable")]
    counts = np.bincount(rows, minlength=len(limits))
    kept: Ints = order[np.arange(len(keys)) < np.repeat(np.cumsum(counts) - counts + limits, counts)]
    return kept


def highest(keys: Floats, allowed: Mask, limits: Sequence[int]) -> tuple[Ints, Ints]:
    """Like `best`, for a whole table of keys that are not negative and do not tie: the rows and the columns."""
    keys, most = np.where(allowed, keys, -1.0), min(max(limits), keys.shape[1])
    if most == 1:
        rows = np.logical_or.reduce(allowed, axis=1).nonzero()[0]
        return rows, keys.argmax(axis=1)[rows]
    rows, top = np.arange(len(keys)), np.argpartition(keys, -most, axis=1)[:, -most:]
    top = top[rows[:, None], np.argsort(-keys[rows[:, None], top], axis=1)]
    rows, ranks = pairs((keys[rows[:, None], top] >= 0) & (np.arange(most) < np.array(limits)[:, None]))
    return rows, top[rows, ranks]


def pairs(mask: Mask) -> tuple[Ints, Ints]:
    """`np.nonzero`, which is several times slower on two dimensions than on one."""
    return _unravelled(mask.ravel().nonzero()[0], mask.shape[1])


def _unravelled(cells: Ints, width: int) -> tuple[Ints, Ints]:
    rows = cells // max(width, 1)
    return rows, cells - rows * width


class _Bar:
    """Draws on either side of one priority, which an action clears with a draw above its `cutoff` c.

    In z = -log(1 - x), a Beta's density is x^(a-1) e^(-bz) / B(a, b). As log x is concave in z, its tangent
    at c bounds the tail by an exponential of rate b - slope, with slope = max(a - 1, 0)(1 - c)/c. Proposing
    with the chance of that envelope's mass, and accepting in the ratio of density to envelope, yields each
    tail value with exactly its density. No tail probability has to be computed.
    """

    def __init__(self, sampler: ThompsonSampler, priority: float) -> None:
        self._sampler = sampler
        alpha, beta = sampler.alpha, sampler.beta
        with np.errstate(all="ignore"):
            # A worthless action, or one that would need a draw above 1, never clears the bar.
            self.cutoff: Floats = np.fmin(np.maximum(priority / sampler.worth, sampler.min_propensity), 1.0)
            self._log_cutoff, self._start = np.log(self.cutoff), -np.log1p(-self.cutoff)
            self._slope = np.maximum(alpha - 1.0, 0.0) * (1.0 - self.cutoff) / self.cutoff
            self._rate = beta - self._slope
            height = np.exp((alpha - 1.0) * self._log_cutoff - beta * self._start - betaln(alpha, beta))
            mass = height / self._rate
        self.rare: Mask = (self._rate > 0) & (mass < _LIKELY)
        self.likely: Ints = (~self.rare).nonzero()[0]
        self.counts_below: Mask = self.rare & (self.cutoff > sampler.min_propensity)
        self._possible = (self.rare & (mass > 0)).nonzero()[0]
        self._intensity = -np.log1p(-mass[self._possible])

    def draws_above(self, allowed: Mask) -> Draws:
        """The draws of rare actions that clear the bar."""
        rng, (height, width) = self._sampler.rng, allowed.shape
        # A cell gets at least one of these Poisson points with exactly the chance of its envelope's mass.
        columns = np.repeat(self._possible, rng.poisson(self._intensity * height))
        cells = rng.integers(height, size=len(columns)) * width + columns
        cells = np.sort(cells[allowed.ravel()[cells]])
        rows, columns = _unravelled(cells[np.diff(cells, prepend=-1) > 0], width)
        excess = rng.standard_exponential(len(rows)) / self._rate[columns]
        values = -np.expm1(-self._start[columns] - excess)
        growth = (self._sampler.alpha[columns] - 1.0) * (np.log(values) - self._log_cutoff[columns])
        accepted = rng.standard_exponential(len(rows)) >= self._slope[columns] * excess - growth
        return Draws(rows, columns, values).at(accepted)

    def draws_below(self, rows: Ints, columns: Ints) -> Draws:
        """Draws of rare actions, given that they do not clear the bar."""
        draws = self._sampler.plain(rows, columns)
        again = (draws.values > self.cutoff[columns]).nonzero()[0]
        while len(again):
            draws.values[again] = self._sampler.plain(rows[again], columns[again]).values
            again = again[draws.values[again] > self.cutoff[columns[again]]]
        return draws
