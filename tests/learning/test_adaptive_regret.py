"""`adaptive` through the real engine, in small worlds. The full comparison is `benchmarks/regret.py`."""

import numpy as np
import pytest

from engine import Engine
from engine.simulation.comparison import compare
from engine.simulation.scenario import checked


def outcomes(*actions, **fields):
    named = [{"action_id": f"a{number}"} | action for number, action in enumerate(actions)]
    return compare(checked({"actions": named, "policies": ["adaptive"], "runs": 1} | fields), seed=0)


def final_share(outcome, action):
    return outcome.first_shown[-10:, action].sum() / outcome.first_shown[-10:].sum()


def test_it_loses_far_less_than_thompson_under_delay_and_churn():
    lost = outcomes(
        {"count": 17, "rate": 0.05, "spread": 0.5, "starts": -25, "every": 5, "lasts": 30},
        steps=60,
        requests=400,
        response_window="12h",
        delay={"median": "150m"},
        policies=["adaptive", "thompson"],
        runs=12,
    )
    assert lost["adaptive"].lost.sum() < 0.6 * lost["thompson"].lost.sum()


def test_an_action_that_was_unlucky_early_is_found():
    unlucky = {"rate": 0.1, "history": {"impressions": 80, "positives": 0}}
    found = outcomes(unlucky, {"rate": 0.05, "count": 2}, steps=100, requests=1_000)
    assert final_share(found["adaptive"], 0) > 0.8


def test_an_action_that_becomes_the_best_late_is_found():
    sleeper = {"rate": 0.05, "changes": [{"step": 80, "rate": 0.3}]}
    found = outcomes(sleeper, {"rate": 0.15}, {"rate": 0.1}, steps=160, requests=600)
    assert found["adaptive"].first_shown[40:80, 0].mean() < 30
    assert final_share(found["adaptive"], 0) > 0.8


def test_a_channel_with_rare_responses_works():
    found = outcomes({"rate": 0.001}, {"rate": 0.0003, "count": 3}, steps=30, requests=5_000)
    assert final_share(found["adaptive"], 0) > 0.7


@pytest.mark.parametrize(("policy", "winner"), [("thompson", "flattered"), ("adaptive", "modest")])
def test_scores_that_are_off_are_corrected(policy, winner):
    engine, rng = Engine(policy=policy, seed=0, clock=lambda: 1_767_225_600_000), np.random.default_rng(0)
    rates, scores = {"flattered": 0.05, "modest": 0.1}, {"flattered": 0.3, "modest": 0.1}
    engine.put_actions({"action_id": name, "channel": "web", "direction": "inbound"} for name in rates)
    for name, rate in rates.items():
        shown = [
            {"request_id": n, "customer_id": n, "action_id": name, "score": scores[name]}
            for n in range(2_000)
        ]
        engine.record_impressions(shown)
        engine.record_responses(one | {"outcome": "positive"} for one in shown if rng.random() < rate)
    asked = [{"request_id": n, "customer_id": n, "channel": "web", "scores": scores} for n in range(200)]
    assert [decision.actions[0].action_id for decision in engine.decide(asked)].count(winner) > 190
