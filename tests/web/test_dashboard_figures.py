"""The dashboard's own arithmetic."""

import numpy as np
import pytest
from scipy import stats

from engine.web.chances import chances_of_best
from engine.web.traffic import Sample, shown_between


@pytest.mark.parametrize("actions", [1, 3, 1_000])
def test_chances_of_best_match_the_integral(actions):
    rng = np.random.default_rng(actions)
    alpha, worth = rng.uniform(5, 30, actions), rng.uniform(0.8, 1.2, actions)
    beta = np.full(actions, 500.0)
    below = stats.beta.cdf(np.linspace(1e-3, 0.2, 1_000)[:, None] / worth, alpha, beta)
    middle = (below[1:] + below[:-1]) / 2
    exact = (np.diff(below, axis=0) * middle.prod(axis=1, keepdims=True) / middle).sum(axis=0)
    assert chances_of_best(alpha, beta, worth) == pytest.approx(exact, abs=0.02)


def test_traffic_allows_for_new_actions_and_counts_that_wrap():
    counts = [[2**32 - 1], [4, 9], [6, 9, 5]]
    samples = [Sample(0, np.array(row, np.uint32)) for row in counts]
    assert shown_between(samples, np.array([0, 2, 3])).tolist() == [[5, 0, 0], [2, 5, 0]]
