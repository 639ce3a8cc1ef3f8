"""The personal model among the rules, and what people can see of it."""

import threading
from collections import Counter

import numpy as np
import pytest
from shop import HOUR_MS, LIKED, OTHER, Shop

from engine import Impression, Response
from engine.core.learning.personal.fitting import Fitting

LIKES_A = {"segment": "a", "age": 40}


@pytest.fixture
def shop():
    return Shop().play()


def firsts(decisions):
    return Counter(
        decision.actions[0].action_id if decision.actions else decision.reason for decision in decisions
    )


def test_rules_values_and_scores_still_hold(shop):
    assert firsts(shop.ask([LIKES_A] * 200)) == {"a": 200}
    assert "a" not in firsts(shop.ask([LIKES_A] * 200, candidates=["b", "c"]))
    [offer, *_] = shop.ask([LIKES_A], scores={"c": 0.9}, limit=2, explain=True)[0].actions
    assert (offer.action_id, offer.score, offer.because) == ("c", 0.9, None)
    shop.put("b", value=50)
    assert firsts(shop.ask([LIKES_A] * 200)) == {"b": 200}
    shop.put("b", value=50, eligibility=[{"attribute": "age", "op": "<", "value": 30}])
    assert firsts(shop.ask([LIKES_A] * 200)) == {"a": 200}


def test_min_propensity_tests_the_customers_own_draw(shop):
    shop.put("a", "b", "c", min_propensity=(LIKED + OTHER) / 2)
    [decision] = shop.ask([LIKES_A], limit=3, explain=True)
    assert [offer.action_id for offer in decision.actions] == ["a"]
    assert decision.excluded == {"b": "min_propensity", "c": "min_propensity"}
    [empty] = shop.ask([LIKES_A], candidates=["b"])
    assert (empty.reason, empty.attributes) == ("min_propensity", None)


def test_a_page_is_ranked_by_priority_and_draws_vary(shop):
    decisions = shop.ask(shop.customers(300), limit=5)
    for decision in decisions:
        priorities = [offer.priority for offer in decision.actions]
        assert len(priorities) == 3 and priorities == sorted(priorities, reverse=True)
    draws = [decision.actions[0].sampled_propensity for decision in shop.ask([LIKES_A] * 300)]
    assert len(set(draws)) > 290 and np.mean(draws) == pytest.approx(LIKED, rel=0.2)


def test_the_control_group_stays_uniform_and_gives_the_lift():
    shop = Shop(control_share=0.3).play(6)
    control = [decision for decision in shop.ask([LIKES_A] * 3_000) if decision.group == "control"]
    assert all(0.28 < count / len(control) < 0.39 for count in firsts(control).values())
    assert shop.engine.lift()["web"].low > 0.5


def test_reach_caps_hold_on_an_outbound_channel():
    shop = Shop(direction="outbound", maturity_threshold=20, maturity_floor=0.5).play()
    assert shop.matched() > 0.9
    shop.put("new", value=1_000, min_reach=0.1)
    assert 0.06 < firsts(shop.ask([LIKES_A] * 1_000))["new"] / 1_000 < 0.14


def test_explain_gives_the_top_reasons(shop):
    liked, other = shop.ask([LIKES_A], limit=2, explain=True)[0].actions
    assert (liked.because[0].attribute, other.because[0].attribute) == ("segment", "segment")
    assert liked.because[0].lift > 1.7 and other.because[0].lift < 0.7
    assert shop.ask([LIKES_A])[0].actions[0].because is None


def test_a_request_without_predictors_gets_the_average_customers_offer(shop):
    [offer] = shop.ask([None], explain=True)[0].actions
    assert (offer.propensity, offer.because) == (shop.engine.beliefs()[offer.action_id].propensity, None)


def test_the_report_says_who_likes_what_with_counts():
    def sent(own):
        return own | {
            "vip": own["age"] % 2 == 0,
            "town": "hamlet" if own["age"] == 18 and own["segment"] == "a" else "city",
        }

    shop = Shop(control_share=0.5).play(sent=sent)
    report = shop.report
    assert next(iter(report.attributes)) == "segment" and report.attributes["segment"].importance > 0.9
    for action, levels in report.attributes["segment"].actions.items():
        assert max(levels, key=lambda level: level.lift).level == action
        belief = shop.engine.beliefs()[action]
        assert (sum(own.impressions for own in levels), sum(own.positives for own in levels)) == (
            belief.impressions,
            belief.positives,
        )
        assert 0.55 < report.actions[action].auc < 0.75
        assert 0.85 < report.actions[action].calibration < 1.15
    shown = {name: [own.level for own in found.actions["a"]] for name, found in report.attributes.items()}
    assert (shown["vip"], shown["town"]) == (["false", "true"], ["city"])  # the hamlet has under 50 customers
    assert shown["age"][0].startswith("up to 2") and shown["age"][-1].startswith("from 7")


def test_accuracy_is_measured_before_learning():
    """On noise, a model does well only on what it has seen."""
    shop = Shop()
    shop.play(
        6,
        customers=lambda count: [
            dict(zip("stuvwxyz", row, strict=True))
            for row in shop.rng.integers(50, size=(count, 8)).astype(str).tolist()
        ],
        rate=lambda *_: 0.2,
        sent=lambda own: {name: f"level-{value}" for name, value in own.items()},
    )
    tested = [own for own in shop.report.actions.values() if own.positives > 200]
    assert tested and all(abs(own.auc - 0.5) < 0.05 for own in tested)


def test_dropping_a_predictor_takes_it_out_of_the_model_and_the_sample(shop):
    shop.engine.configure(predictors="all,-Seg_ment")
    assert shop.matched() < 0.5  # at once
    assert list(shop.report.attributes) == ["age"]
    assert b"segment" not in shop.engine._trainer.dump().replace("-seg_ment".encode("utf-32-le"), b"")
    shop.engine.configure(predictors="all")
    assert list(shop.report.attributes) == ["age"]
    shop.engine.configure(predictors="none")
    assert shop.engine.predictors() == {}


def test_the_sample_is_kept_for_180_days(shop):
    for days, kept in ((179, True), (2, False)):
        shop.now_ms += days * 24 * HOUR_MS
        shop.engine.sync()
        shop.now_ms += 2 * HOUR_MS  # a jump is believed once the clock has gone on from it
        shop.engine.sync()
        assert bool(shop.engine.predictors()) == kept


def test_a_wild_clock_neither_empties_the_sample_nor_doubles_it(shop):
    shop.now_ms += (jump_ms := 3_000 * 24 * HOUR_MS)
    shop.engine.record_responses(shop.show(shop.customers(1_500)))
    shop.engine.sync()
    shop.now_ms -= jump_ms
    assert shop.play(1).report.examples == 9_000
    assert shop.matched() > 0.9


def test_a_seed_and_a_clock_give_the_same_decisions():
    first, second = (shop.ask(shop.customers(50), explain=True) for shop in (Shop().play(), Shop().play()))
    assert first == second


def test_a_fit_does_not_hold_up_another_threads_decision(shop):
    decided, run = [], Fitting.run.__code__

    def decide_during_the_fit(frame, event, _):
        if event == "call" and frame.f_code is run:
            other = threading.Thread(target=lambda: decided.extend(shop.ask([LIKES_A])))
            other.start()
            other.join(30)

    def learn():
        shop.engine.record_impressions(Impression("more", n, "a", attributes=LIKES_A) for n in range(1_000))
        shop.engine.record_responses(Response("more", n, "a", "positive") for n in range(150))

    threading.settrace(decide_during_the_fit)
    (learning := threading.Thread(target=learn)).start()
    threading.settrace(None)
    learning.join()
    assert firsts(decided) == {"a": 1}
