"""`adaptive` judges actions as if they had stood at the top. The comparison of regret is `benchmarks/positions.py`."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from outside import action, event

from benchmarks.positions import WORLDS, play
from engine import Engine

SCORES = st.sampled_from([None, 0, 1e-9, 0.3, 1])
HOUR = 3_600_000
EFFECTS = np.array([1, 0.5, 0.25])


def learned(hours, *, seed=0, **settings):
    """Each hour is rows of action, position, impressions, rate at the top and score."""
    rng, now = np.random.default_rng(seed), [1_800_000_000_000]
    engine = Engine(clock=lambda: now[0], **settings)
    engine.put_actions([action("a"), action("b"), action("elsewhere", "web-2")])
    for hour, rows in enumerate(hours):
        for row, (name, position, count, rate, score) in enumerate(rows):
            ids = {"request_id": f"{hour}-{row}", "action_id": name, "position": position, "score": score}
            shown = [ids | {"customer_id": f"{hour}-{n}"} for n in range(count)]
            engine.record_impressions(shown)
            won = rng.random(count) < rate * EFFECTS[position - 1]
            engine.record_responses([shown[n] | {"outcome": "positive"} for n in np.flatnonzero(won)])
        now[0] += HOUR
    now[0] += 2 * HOUR
    return engine.beliefs()


def mostly(name, position, rate):
    return [(name, at, 800 if at == position else 100, rate, None) for at in (1, 2, 3)]


def test_the_propensity_is_the_rate_at_the_top_and_only_under_adaptive():
    hours = [[*mostly("a", 1, 0.1), *mostly("b", 3, 0.2), ("elsewhere", 1, 500, 0.1, None)]] * 20
    beliefs, plain = learned(hours), learned(hours, policy="thompson")
    assert [belief.propensity for belief in beliefs.values()] == pytest.approx([0.1, 0.2, 0.1], rel=0.12)
    assert (
        plain["b"].propensity == pytest.approx(0.07, rel=0.1)
        and plain["b"].positives == beliefs["b"].positives
    )


def test_the_interval_allows_for_an_effect_that_is_hardly_known():
    hours = [[("a", 1, 1_000, 0.1, None), ("a", 2, 10, 0.1, None), ("b", 2, 1_000, 0.2, None)]] * 5
    runs = [learned(hours, seed=seed) for seed in range(20)]
    assert sum(beliefs["b"].low < 0.2 < beliefs["b"].high for beliefs in runs) >= 18
    assert all(beliefs["b"].evidence < beliefs["a"].evidence / 10 for beliefs in runs)


def test_a_rate_that_falls_as_its_action_moves_down_is_not_taken_for_the_position():
    def spread(usual, rate):
        return [("a", at, 900 if at == usual else 300, rate, None) for at in (1, 2)]

    beliefs = learned(
        [[*spread(*now), ("b", 2, 1_000, 0.2, None)] for now in [(1, 0.3)] * 12 + [(2, 0.1)] * 12]
    )
    assert beliefs["b"].propensity == pytest.approx(0.2, rel=0.15)


def test_high_scores_at_the_top_are_not_taken_for_the_position():
    hours = [[("a", 1, 500, 0.3, 0.3), ("a", 2, 500, 0.1, 0.1), ("b", 2, 500, 0.2, None)]] * 20
    beliefs = learned(hours)
    assert (beliefs["a"].score_scale, beliefs["b"].propensity) == pytest.approx((1, 0.2), rel=0.12)


@pytest.mark.parametrize("seed", range(4))
def test_a_better_newcomer_takes_the_top(seed):
    _, leads = play(WORLDS["a better newcomer"], seed)
    assert leads


@given(
    st.lists(
        st.tuples(st.sampled_from("ab"), st.integers(1, 1_000), st.booleans(), SCORES, st.integers(0, 3))
    )
)
@settings(max_examples=60)
def test_any_positions_give_usable_beliefs(shown):
    now = [1_800_000_000_000]
    engine = Engine(clock=lambda: now[0])
    engine.put_actions([action("a"), action("b", "web-2")])
    for number, (name, position, won, score, hours) in enumerate(shown):
        seen = event(number, name, position=position, score=score)
        engine.record_impressions([seen])
        engine.record_responses([seen | {"outcome": "positive"}] * won)
        now[0] += hours * HOUR
    for belief in engine.beliefs().values():
        assert 0 <= belief.low <= belief.propensity <= belief.high <= 1
        assert all(
            0 < figure < np.inf for figure in (belief.alpha, belief.beta, belief.evidence, belief.score_scale)
        )
