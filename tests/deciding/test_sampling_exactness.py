"""Leaving out draws must change nothing but the cost."""

from collections import Counter

import numpy as np
import pytest
from deciding_desk import Desk, offered
from scipy import stats

from engine.core.deciding.sampling import ThompsonSampler, best
from engine.core.learning import policies

UNLIKELY = 1e-4


def spread(count, evidence, seed=0):
    rng = np.random.default_rng(seed)
    rates, evidence = rng.lognormal(np.log(0.03), 0.3, count), evidence * rng.uniform(0.2, 2, count)
    return 1 + rates * evidence, 1 + (1 - rates) * evidence


WORLDS = {
    "spread": spread(100, 2_000),
    "alike": (np.full(1_000, 21.0), np.full(1_000, 981.0)),
    "new": (np.ones(200), np.ones(200)),
    "newcomers": tuple(np.concatenate([side, [1, 1, 1]]) for side in spread(60, 5_000)),
    "shapes under one": (np.linspace(0.1, 1.5, 80), np.linspace(20, 60, 80)),
    "rates near one": (np.linspace(5, 9, 80), np.linspace(0.8, 6, 80)),
    "vast evidence": (np.linspace(2e7, 2.001e7, 50), np.full(50, 1e9)),
}


def assert_shares(counts, shares):
    """Chi-squared, with the rare outcomes pooled."""
    expected = shares / shares.sum() * counts.sum()
    rare = expected < 10
    observed, expected = (
        np.append(counts[~rare], counts[rare].sum()),
        np.append(expected[~rare], expected[rare].sum()),
    )
    assert (
        stats.chi2.sf(((observed - expected) ** 2 / np.maximum(expected, 1)).sum(), len(observed) - 1)
        > UNLIKELY
    )


@pytest.mark.parametrize("world", WORLDS)
@pytest.mark.parametrize("valued", [False, True])
def test_win_shares_and_winning_draws_match_scipy(world, valued):
    alpha, beta = WORLDS[world]
    rng = np.random.default_rng(3)
    worth = rng.choice([2.0, 2.0002, 1.9], len(alpha)) if valued else np.ones(len(alpha))
    limits = np.ones(40_000, np.int64)
    sampler = ThompsonSampler(alpha, beta, worth, np.zeros(len(alpha)), rng)
    draws = sampler.contenders(np.ones((len(limits), len(alpha)), bool), limits)
    won = draws.at(best(draws.rows, draws.values * worth[draws.columns], limits, rng))
    priorities = won.values * worth[won.columns]

    grid = np.concatenate([[0], np.quantile(priorities, np.linspace(0, 1, 500)), [worth.max()]])
    below = stats.beta.cdf(grid[:, None] / worth, alpha, beta)
    middle = np.maximum((below[1:] + below[:-1]) / 2, 1e-300)
    shares = (np.diff(below, axis=0) * middle.prod(axis=1, keepdims=True) / middle).sum(axis=0)
    assert_shares(np.bincount(won.columns, minlength=len(alpha)), shares)
    assert stats.kstest(priorities, lambda x: np.interp(x, grid, below.prod(axis=1))).pvalue > UNLIKELY
    assert len(draws.rows) < 15 * len(limits)


@pytest.mark.parametrize("world", WORLDS)
def test_a_request_with_few_actions_sees_each_whole_beta(world):
    """Such a request is seldom settled by the bar, so its draws come from both sides of it."""
    alpha, beta = (side[-100:] for side in WORLDS[world])
    rng, count = np.random.default_rng(4), 30_000
    allowed = np.ones((count, len(alpha)), bool)
    lone = np.flatnonzero(rng.random(count) < 0.6)
    allowed[lone] = np.eye(len(alpha), dtype=bool)[rng.integers(len(alpha), size=len(lone))]
    sampler = ThompsonSampler(alpha, beta, np.ones(len(alpha)), np.zeros(len(alpha)), rng)
    draws = sampler.contenders(allowed, rng.integers(1, 3, count))
    assert len(draws.rows) < allowed.sum() / 2
    own = draws.at(np.isin(draws.rows, lone))
    assert sorted(own.rows) == list(lone)
    assert (
        stats.kstest(stats.beta.cdf(own.values, alpha[own.columns], beta[own.columns]), "uniform").pvalue
        > UNLIKELY
    )


@pytest.mark.parametrize("sampler", ["scaled", "shifted"])
@pytest.mark.parametrize("explain", [False, True])
def test_decisions_match_the_plain_sampler_under_every_rule(sampler, explain):
    count, width = 24_000 // (1 + 2 * explain), 80
    rng = np.random.default_rng(5)
    alpha, beta = spread(width, 1_000)
    names, worth = [f"a{n}" for n in range(width)], rng.choice([1.0, 1.2, 0.8], width)
    least, ages = rng.choice([0, 0.03, 0.05], width), rng.integers(0, 40, width)
    desk = Desk("outbound", sampler=sampler)
    for n, name in enumerate(names):
        rule = {"attribute": "age", "op": ">=", "value": ages[n]}
        desk.put(**{name: {"value": worth[n], "min_reach": 0.7 if n % 2 else 1, "eligibility": [rule]}})
    requests, scores = [], np.full((count, width), np.nan)
    for row in range(count):
        request = {"customer_id": row % 50, "attributes": {"age": 10 + row % 50}, "limit": 1 + row % 3}
        if row % 5 == 0:
            request["candidates"] = names[row % 50 : row % 50 + 4]
        if row % 2 == 0:
            scores[row, [row % 50, 70]] = 0.05, 0.01
            request["scores"] = {names[row % 50]: 0.05, names[70]: 0.01, names[71]: None}
        requests.append(request)
    everything = desk.decide([{**request, "limit": width} for request in requests[:50]])
    allowed = np.array([np.isin(names, offered(decision)) for decision in everything] * (count // 50))
    for n, name in enumerate(names):
        action = desk.catalogue.get(name)
        fields = {field: getattr(action, field) for field in ("value", "min_reach", "eligibility")}
        desk.put(**{name: {**fields, "min_propensity": least[n]}})
        desk.believe(name, alpha[n], beta[n])

    evidence, p = alpha + beta - 2, np.nan_to_num(scores)
    if sampler == "scaled":
        around = rng.beta(1 + p * evidence, 1 + (1 - p) * evidence)
    else:
        around = np.clip(p + rng.beta(alpha - 1, beta - 1, p.shape) - (alpha - 1) / evidence, 0, 1)
    plain = np.where(np.isnan(scores), rng.beta(alpha, beta, p.shape), around)
    priority = np.where(allowed & (plain >= least), plain * worth, -1)
    order = np.argsort(-priority, axis=1)
    decisions = desk.decide([{**request, "explain": explain} for request in requests])
    for place in range(3):
        for rows in (range(0, count, 5), [row for row in range(count) if row % 5]):
            rows = [row for row in rows if row % 3 >= place]
            ours = [decisions[row].actions[place] for row in rows if len(decisions[row].actions) > place]
            theirs = [(row, order[row, place]) for row in rows if priority[row, order[row, place]] >= 0]
            counts = Counter(offer.action_id for offer in ours), Counter(names[n] for _, n in theirs)
            table = np.array([[c[name] for name in names] + [len(rows) - c.total()] for c in counts])
            assert stats.chi2_contingency(table[:, table.sum(axis=0) >= 10]).pvalue > UNLIKELY
            sampled = [offer.sampled_propensity for offer in ours]
            assert stats.ks_2samp(sampled, [plain[cell] for cell in theirs]).pvalue > UNLIKELY


@pytest.mark.parametrize("limit", [1, 3])
def test_single_calls_are_independent_draws_that_follow_new_beliefs(limit):
    desk = Desk().put(**{f"a{n}": {} for n in range(40)})
    draws = np.array([desk.one(limit=limit).actions[-1].sampled_propensity for _ in range(3_000)])
    assert len(set(draws)) == len(draws)
    assert stats.kstest(draws, stats.beta(41 - limit, limit).cdf).pvalue > UNLIKELY
    assert stats.pearsonr(draws[1:], draws[:-1]).pvalue > UNLIKELY
    desk.believe("a7", 1e9, 1)
    assert offered(desk.one(limit=limit))[0] == "a7"


def test_batches_follow_new_beliefs():
    desk = Desk().put(**{f"a{n}": {} for n in range(50)})
    for alpha, beta in [(30, 10), (5, 200), (2, 2)]:
        for n in range(50):
            desk.believe(f"a{n}", alpha, beta)
        draws = [decision.actions[0].sampled_propensity for decision in desk.ask(3_000)]
        assert stats.kstest(stats.beta.cdf(draws, alpha, beta) ** 50, "uniform").pvalue > UNLIKELY


@pytest.mark.parametrize("policy", ["thompson", "random", "epsilon-greedy"])
@pytest.mark.parametrize("limit", [1, 2])
def test_ties_do_not_favour_catalogue_order(policy, limit):
    desk = Desk(policy=policy).put(**{f"a{n}": {"weight": 0} for n in range(30)})
    for n in range(30):
        desk.believe(f"a{n}", 5, 50)
    counts = Counter(offered(decision)[-1] for decision in desk.ask(6_000, limit=limit))
    assert len(counts) == 30
    assert stats.chisquare(list(counts.values())).pvalue > UNLIKELY


def test_scored_draws_follow_the_two_formulas():
    rng, ones = np.random.default_rng(6), np.ones(20_000)
    for sampler, alpha, beta, exact in [
        ("scaled", 11, 191, stats.beta(1 + 0.3 * 200, 1 + 0.7 * 200)),
        ("scaled", 1, 1, stats.uniform()),
        ("shifted", 11, 191, stats.beta(10, 190, loc=0.3 - 10 / 200)),
        ("shifted", 1, 201, stats.beta(1 + 0.3 * 200, 1 + 0.7 * 200)),
        ("shifted", 0.5, 0.5, stats.uniform()),
    ]:
        draws = policies.draws_of(
            *policies.around_scores(0.3 * ones, alpha * ones, beta * ones, sampler), rng
        )
        assert stats.kstest(draws, exact.cdf).pvalue > UNLIKELY
    assert (
        policies.draws_of(*policies.around_scores(0 * ones, 11 * ones, 191 * ones, "shifted"), rng).min() == 0
    )


def test_lone_requests_with_rules_get_fresh_draws_from_the_latest_beliefs():
    adult = {"eligibility": [{"attribute": "age", "op": ">=", "value": 18}]}
    desk = Desk().put(a={}, b={}, c=adult)
    for shapes in ({"a": (2, 9), "b": (3, 8), "c": (90, 9)}, {"a": (9, 9), "b": (3, 8), "c": (90, 9)}):
        for name, (alpha, beta) in shapes.items():
            desk.believe(name, alpha, beta)
        offers = [desk.one(attributes={"age": 17}).actions[0] for _ in range(1_500)]
        a, b = stats.beta(*shapes["a"]), stats.beta(*shapes["b"])
        share = a.expect(b.cdf)
        assert_shares(np.bincount([offer.action_id == "b" for offer in offers]), np.array([share, 1 - share]))
        draws = [offer.sampled_propensity for offer in offers]
        assert len(set(draws)) == len(draws)
        assert stats.kstest(draws, lambda x, a=a, b=b: a.cdf(x) * b.cdf(x)).pvalue > UNLIKELY


@pytest.mark.parametrize("fields", [{"candidates": ["a", "b"]}, {"scores": {"a": 1, "b": 1}}])
def test_draws_that_tie_at_one_fall_at_random(fields):
    desk = Desk(sampler="shifted").put(a={}, b={})
    for name in "ab":
        desk.believe(name, *((50, 50) if "scores" in fields else (1e6, 1e-3)))
    won = [offered(desk.one(**fields)) == ["a"] for _ in range(600)]
    assert_shares(np.bincount(won), np.array([0.5, 0.5]))
