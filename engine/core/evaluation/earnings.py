"""What each policy would have earned on a log's traffic.

Observed rates overstate how much actions differ, and a policy would be paid for finding that noise. So each run
first draws true rates from a hierarchical model, in which a test's rates lie around their own mean, with heavy tails
and a spread that is one multiple of that mean in all tests and is learned from the log (Gelman and others, Bayesian
Data Analysis, section 5.4). The policy then plays the same number of impressions against those rates.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from scipy.special import chdtrc, logsumexp, softmax, stdtrit

from engine.core.arrays import Floats, Ints
from engine.core.catalogue.settings import Settings
from engine.core.evaluation.replay import DRAWS_AN_ACTION, replay
from engine.core.messages import limits

_SPREADS = np.geomspace(0.002, 3, 300)
_WIDTHS, _WIDTH_SHARES = np.array([1, 2.5, 7]), np.array([0.8, 0.17, 0.03])
"""Some actions lie much further from the mean. Without them, one that stands out would be taken for luck."""
_MOST_RUNS, _CELLS_A_ROUND = 400, 1_500_000
_RUNS_FOR_PERCENTILES = 40
_FEW_POSITIVES = 5


class Test(NamedTuple):
    """Actions that competed for the same customers."""

    impressions: Ints
    positives: Ints


class Log(NamedTuple):
    tests: list[Test]
    columns: dict[str, str]
    doubts: dict[str, str]
    """Reasons to think that actions were not given at random, by code."""


class Estimate(Struct):
    """A mean and its 95% interval."""

    mean: float
    low: float
    high: float


class Earnings(Struct):
    """Positives, and how many more they are than the log's own split wins at the same true rates."""

    positives: Estimate
    gain: Estimate


class Evaluation(Struct):
    columns: dict[str, str]
    tests: int
    actions: int
    impressions: int
    positives: int
    policies: dict[str, Earnings]
    oracle: Earnings
    """Always the best action, as if it were known from the start."""
    warnings: dict[str, str]


def evaluate(
    log: Log,
    policies: Sequence[str],
    rounds: int,
    seed: int,
    advance: Callable[[int], object] = lambda _: None,
) -> Evaluation:
    """`advance` is told the percentage done."""
    rng, tests = np.random.default_rng(seed), log.tests
    sizes = np.array([len(test.impressions) for test in tests])
    affordable = _CELLS_A_ROUND // (DRAWS_AN_ACTION * (sizes * np.maximum(sizes, 10)).sum())
    runs = int(np.clip(affordable, 2 if len(tests) >= 30 else 10, _MOST_RUNS))
    rates = _true_rates(tests, runs, rng)
    traffic = np.array([test.impressions.sum() for test in tests])
    logged = np.array([drawn @ test.impressions for drawn, test in zip(rates, tests, strict=True)])
    best = np.array([drawn.max(axis=1) for drawn in rates]) * traffic[:, None]

    work, done, earned = len(policies) * rounds * runs * int(sizes.sum()), 0, {}
    for policy in policies:
        settings, won = Settings().changed({"policy": policy}), np.zeros(logged.shape)
        own_rng = np.random.default_rng([seed, 1])
        for part in _parts(sizes.tolist(), runs):
            stacked = np.array([rates[test][run] for test, run in part])
            rows, columns = np.array(part).T

            def on_round(amount: int = stacked.size) -> None:
                nonlocal done
                advance(100 * (done := done + amount) // work)

            shown = replay(stacked, traffic[rows], settings, rounds, own_rng, on_round)
            won[rows, columns] = (shown * stacked).sum(axis=1)
        earned[policy] = Earnings(_total(won), _total(won - logged))
    return Evaluation(
        columns=log.columns,
        tests=len(tests),
        actions=int(sizes.sum()),
        impressions=int(traffic.sum()),
        positives=sum(int(test.positives.sum()) for test in tests),
        policies=earned,
        oracle=Earnings(_total(best), _total(best - logged)),
        warnings=dict(_too_small(tests)) | log.doubts,
    )


def chi_square(counts: Ints | Floats) -> tuple[float, int]:
    """Pearson's statistic for the independence of rows and columns, and its degrees of freedom."""
    counts = counts[counts.any(axis=1)][:, counts.any(axis=0)].astype(np.float64)
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / max(counts.sum(), 1)
    return float(((counts - expected) ** 2 / expected).sum()), (len(counts) - 1) * (counts.shape[1] - 1)


def _true_rates(tests: list[Test], runs: int, rng: np.random.Generator) -> list[Floats]:
    """For each test, rates that could have given its counts: run by action."""

    # The prior is flat and the grid is geometric, so each point's prior weight is proportional to its spread.
    evidence = np.log(_SPREADS)
    for test in tests:
        fit = _Fit(test, _SPREADS[:, None])
        evidence += logsumexp(fit.by_width(), axis=2).sum(axis=1) - np.log(fit.weights.sum(axis=1)) / 2
    spreads, drawn = rng.choice(_SPREADS, runs, p=softmax(evidence))[:, None], []
    for test in tests:
        odds = _Fit(test, spreads).by_width()
        fit = _Fit(test, spreads * _WIDTHS[np.argmax(odds + rng.gumbel(size=odds.shape), axis=2)])
        mean = rng.normal(fit.mean, fit.weights.sum(axis=1, keepdims=True) ** -0.5)
        shrink = np.minimum(fit.noise * fit.weights, 1)
        rates = rng.normal(fit.observed + shrink * (mean - fit.observed), np.sqrt(fit.noise * (1 - shrink)))
        drawn.append(np.clip(rates, 0, 1))
    return drawn


class _Fit:
    """One test, supposing that its rates have these spreads. Its 2-D arrays have a row for each row of `spreads`."""

    def __init__(self, test: Test, spreads: Floats) -> None:
        shown, won = test
        pooled = (won.sum() + 0.5) / (shown.sum() + 1)
        # Halfway, since an action's own rate is too noisy for its variance, and the pooled one too far off.
        typical = ((won + 2 * pooled) / (shown + 2) + pooled) / 2
        self.observed, self.noise = won / shown, typical * (1 - typical) / shown
        self.variances = (spreads * min(pooled, 1 - pooled)) ** 2
        self.weights = 1 / (self.noise + self.variances)
        self.mean = (self.weights @ self.observed / self.weights.sum(axis=1))[:, None]

    def by_width(self) -> Floats:
        """By row, action and width: the logarithm of the chance of that width and of the observed rate."""
        variances = self.noise[:, None] + self.variances[..., None] * _WIDTHS**2
        misfit = (self.observed - self.mean)[..., None] ** 2 / variances
        logs: Floats = np.log(_WIDTH_SHARES) - (np.log(variances) + misfit) / 2
        return logs


def _parts(sizes: list[int], runs: int) -> Iterator[list[tuple[int, int]]]:
    """Pairs of test and run that can be replayed together."""
    by_size: dict[int, list[tuple[int, int]]] = defaultdict(list)
    for test, size in enumerate(sizes):
        by_size[size] += [(test, run) for run in range(runs)]
    for size, pairs in by_size.items():
        step = max(1, _CELLS_A_ROUND // (DRAWS_AN_ACTION * size * max(size, 10)))
        step = min(step, limits.CHANNELS)  # each is a channel
        yield from (pairs[start : start + step] for start in range(0, len(pairs), step))


def _total(values: Floats) -> Estimate:
    """Of the sum over tests; `values` is test by run. With few runs, the tests' own variances add up."""
    totals = values.sum(axis=0)
    if len(totals) >= _RUNS_FOR_PERCENTILES:
        low, high = np.percentile(totals, [2.5, 97.5], method="weibull")  # the usual method covers too little
    else:
        freedom = len(values) * (len(totals) - 1)
        margin = stdtrit(freedom, 0.975) * np.sqrt(values.var(axis=1, ddof=1).sum() * (1 + 1 / len(totals)))
        low, high = totals.mean() - margin, totals.mean() + margin
    return Estimate(*(round(float(value), 1) for value in (totals.mean(), low, high)))


def _too_small(tests: list[Test]) -> Iterator[tuple[str, str]]:
    crossed = [chi_square(np.array([won, shown - won])) for shown, won in tests]
    statistic, freedom = np.sum(crossed, axis=0)
    few = sum(test.positives.sum() - _FEW_POSITIVES * len(test.positives) for test in tests) < 0
    if few or not freedom or chdtrc(freedom, statistic) > 0.05:
        cause = (
            "it has too few positives" if few else "its actions differ no more than chance would make them"
        )
        yield "too_small", f"The log is too small to tell: {cause}. The figures are little more than guesses."
