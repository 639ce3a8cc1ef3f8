import operator
import tracemalloc
from collections import Counter

import numpy as np
import pytest
from deciding_desk import DAY, NOW, Desk, offered, read
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from engine.core.messages import Prior

ADULT = [{"attribute": "age", "op": ">=", "value": 18}]
POLICIES = ["thompson", "adaptive", "random", "epsilon-greedy"]
COMPARE = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "in": lambda given, values: given in values,
    "not_in": lambda given, values: given not in values,
}

numbers = st.sampled_from([-1, 0, 1, 1.0, 1.5, 2, 10**400])
kinds = [numbers, st.sampled_from(["", "1", "a", "A"]), st.booleans()]
tests = st.one_of(
    st.tuples(st.sampled_from(["=", "!="]), st.one_of(kinds)),
    st.tuples(st.sampled_from(["<", "<=", ">", ">="]), numbers.filter(lambda n: n < 10)),
    st.tuples(
        st.sampled_from(["in", "not_in"]), st.one_of([st.lists(k, min_size=1, max_size=3) for k in kinds])
    ),
)
conditions = st.builds(lambda a, t: {"attribute": a, "op": t[0], "value": t[1]}, st.sampled_from("xy"), tests)
attributes = st.none() | st.dictionaries(st.sampled_from("xyz"), st.one_of(*kinds, st.none()))


def holds(condition, attributes):
    given, value = (attributes or {}).get(condition["attribute"]), condition["value"]
    kinds = {
        float if type(v) is int else type(v) for v in (given, value[0] if type(value) is list else value)
    }
    return len(kinds) == 1 and COMPARE[condition["op"]](given, value)


def shares(decisions):
    counts = Counter(name for decision in decisions for name in offered(decision))
    return {name: count / len(decisions) for name, count in counts.items()}


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.lists(st.lists(conditions, max_size=3), min_size=1, max_size=6), st.lists(attributes, max_size=8))
def test_eligibility_matches_testing_each_condition(rules, customers):
    desk = Desk().put(**{f"a{n}": {"eligibility": rule} for n, rule in enumerate(rules)})
    decisions = desk.decide([{"attributes": given, "limit": 10} for given in customers])
    for customer, decision in zip(customers, decisions, strict=True):
        expected = {f"a{n}" for n, rule in enumerate(rules) if all(holds(c, customer) for c in rule)}
        assert set(offered(decision)) == expected
        assert decision.reason == (None if expected else "ineligible")


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("control_share", [0, 1])
def test_explain_names_the_first_rule_and_the_reason_names_the_last(policy, control_share):
    ladder = {
        "not_started": {"starts_at": NOW + 1, "eligibility": ADULT},
        "ended": {"ends_at": NOW, "eligibility": ADULT},
        "ineligible": {"eligibility": ADULT, "min_reach": 0},
        "reach_cap": {"min_reach": 0, "min_propensity": 1},
        "min_propensity": {"min_reach": 1, "min_propensity": 1},
    }
    others = {
        "paused": {"status": "paused"},
        "retired": {"status": "retired"},
        "other_channel": {"channel": "d"},
    }
    desk = Desk("outbound", policy=policy, control_share=control_share).put(**ladder, **others)
    desk.put(
        not_candidate={"ends_at": NOW}, fine={"min_reach": 1, "starts_at": NOW}, gone={"status": "retired"}
    )
    named = [*ladder, *others, "unknown_action"]
    decision = desk.one(candidates=[*named, "fine"], explain=True, limit=20)
    assert (offered(decision), decision.reason) == (["fine"], None)
    assert decision.excluded == {code: code for code in [*named, "not_candidate"]}
    empty = desk.decide([{"candidates": list(ladder)[:count]} for count in range(len(ladder) + 1)])
    assert [(d.reason, d.actions, d.excluded) for d in empty] == [
        (r, [], None) for r in ["no_candidates", *ladder]
    ]


def test_requests_that_reach_no_rule_say_why_and_keep_their_place():
    desk = Desk().put(a={"metadata": {"k": 1}}, b={"channel": "quiet", "status": "paused"})
    asked = [
        {"channel": "typo"},
        {"expires_at": NOW - 1},
        {"expires_at": NOW},
        {"channel": "quiet", "explain": True},
    ]
    decisions = desk.decide([{**request, "metadata": n} for n, request in enumerate(asked)])
    assert [d.reason for d in decisions] == ["unknown_channel", "expired", None, "no_actions"]
    assert [(d.request_id, d.metadata) for d in decisions] == [(str(n), n) for n in range(4)]
    assert decisions[2].actions[0].metadata == {"k": 1}
    assert decisions[3].excluded == {"b": "paused"}


def test_the_schedule_is_read_at_the_time_of_the_request():
    desk = Desk().put(a={"starts_at": NOW - DAY, "ends_at": NOW})
    decisions = desk.decide([{"time": time} for time in (NOW - DAY - 1, NOW - DAY, NOW - 1, NOW)])
    assert [d.reason for d in decisions] == ["not_started", None, None, "ended"]


@pytest.mark.parametrize("policy", POLICIES)
def test_min_propensity_tests_the_draw_that_is_reported(policy):
    decisions = Desk(policy=policy).put(a={"min_propensity": 0.7}).ask(4_000)
    draws = [offer.sampled_propensity for decision in decisions for offer in decision.actions]
    assert len(draws) / 4_000 == pytest.approx(0.3, abs=0.03)
    assert stats.kstest(draws, stats.uniform(0.7, 0.3).cdf).pvalue > 1e-4


def test_offers_come_best_first_by_draw_times_value_times_weight():
    desk = Desk().put(a={"value": 3, "weight": 2}, b={"value": 5}, c={})
    for decision in desk.ask(50, limit=5):
        worth = [{"a": 6, "b": 5, "c": 1}[name] for name in offered(decision)]
        expected = [offer.sampled_propensity * w for offer, w in zip(decision.actions, worth, strict=True)]
        assert sorted(offered(decision)) == ["a", "b", "c"]
        assert [offer.priority for offer in decision.actions] == sorted(expected, reverse=True)


def test_a_put_or_a_setting_is_in_force_at_the_next_call():
    desk = Desk().put(a={})
    assert shares(desk.ask(20) + [desk.one() for _ in range(20)]) == {"a": 1}
    desk.put(a={"status": "paused"}, b={})
    assert offered(desk.one()) == ["b"]
    desk.configure(control_share=1)
    assert desk.one().group == "control"


def test_a_belief_may_come_before_its_action_and_a_prior_before_its_belief():
    desk = Desk()
    desk.believe("a", 11.0, 91.0, prior=Prior(5, 5))
    assert desk.one().reason == "unknown_channel"
    for prior, propensity in [(Prior(5, 5), 11 / 102), (Prior(105, 5), 111 / 202), (None, 6 / 92)]:
        assert desk.put(a={"prior": prior}).one().actions[0].propensity == pytest.approx(propensity)
    desk.put(b={"prior": Prior(1, 7)})
    assert desk.one(candidates=["b"]).actions[0].propensity == pytest.approx(0.2)


@pytest.mark.parametrize(("policy", "expected"), [("thompson", 0.4), ("adaptive", 0.1)])
def test_only_adaptive_corrects_scores_and_the_offer_echoes_the_raw_one(policy, expected):
    desk = Desk(policy=policy).put(a={}, b={})
    desk.believe("a", 1e6, 1e8, scale=0.25)
    desk.believe("b", 1e6, 1e8, scale=0.25)
    first, second = desk.one(scores={"a": 0.4, "nobody": 1}, limit=2).actions
    assert (first.action_id, first.score, first.propensity) == ("a", 0.4, expected)
    assert first.sampled_propensity == pytest.approx(expected, abs=1e-3)
    assert (second.score, second.propensity) == (None, pytest.approx(1 / 101))


def test_audiences_are_sticky_independent_and_only_grow():
    def audiences(desk):
        decisions = desk.ask(20_000, limit=3)
        return np.array([[name in offered(decision) for name in "abc"] for decision in decisions]).T

    desk = Desk("outbound").put(a={}, b={"min_reach": 0.5}, c={"min_reach": 0.3})
    first = audiences(desk)
    assert first.mean(axis=1) == pytest.approx([0.02, 0.5, 0.3], rel=0.12)
    assert np.abs(np.corrcoef(first) - np.eye(3)).max() < 0.025
    elsewhere = Desk("outbound", seed=2).put(c={"min_reach": 0.3}, b={"min_reach": 0.5}, a={})
    assert (audiences(elsewhere) == first).all()
    desk.earn("a", 100)
    desk.earn("b", 200)
    later = audiences(desk)
    assert later.mean(axis=1) == pytest.approx([0.51, 1, 0.3], abs=0.012)
    assert (later >= first).all()


@pytest.mark.parametrize("actions", [5, 150])
def test_new_actions_together_reach_as_many_as_independent_audiences_would(actions):
    decisions = Desk("outbound").put(**{f"a{n}": {} for n in range(actions)}).ask(30_000)
    assert sum(shares(decisions).values()) == pytest.approx(1 - 0.98**actions, abs=0.005)
    assert {decision.reason for decision in decisions} == {None, "reach_cap"}


def test_the_control_group_is_stable_and_uniform_under_the_same_rules():
    desk = Desk("outbound", control_share=0.3, maturity_floor=1)
    desk.put(a={"value": 1e6}, b={"weight": 0}, c={"min_reach": 0.5}, d={"eligibility": ADULT})
    decisions = desk.ask(20_000)
    control = [decision for decision in decisions if decision.group == "control"]
    assert len(control) / 20_000 == pytest.approx(0.3, abs=0.012)
    assert shares(control) == pytest.approx({"a": 5 / 12, "b": 5 / 12, "c": 1 / 6}, abs=0.02)
    assert shares([decision for decision in decisions if decision.group == "model"])["a"] > 0.999
    desk.configure(control_share=0.4)
    again = desk.decide([{"customer_id": decision.customer_id} for decision in control])
    assert {decision.group for decision in again} == {"control"}


def test_epsilon_greedy_is_uniform_until_every_eligible_action_has_been_shown():
    desk = Desk(policy="epsilon-greedy", greedy_share=0.7).put(a={}, b={}, c={})
    desk.believe("a", 2, 10)
    desk.believe("b", 3, 9)
    assert shares(desk.ask(6_000)) == pytest.approx(dict.fromkeys("abc", 1 / 3), abs=0.025)
    assert shares(desk.ask(6_000, candidates=["a", "b"])) == pytest.approx({"a": 0.15, "b": 0.85}, abs=0.025)
    assert shares(desk.ask(6_000, scores={"c": 0.9}))["c"] == pytest.approx(0.8, abs=0.025)
    desk.believe("c", 1, 2)
    assert shares(desk.ask(6_000, limit=2)) == pytest.approx({"a": 0.9, "b": 0.9, "c": 0.2}, abs=0.025)


def test_memory_does_not_grow_with_requests_times_actions():
    desk = Desk("outbound", maturity_floor=0.5).put(**{f"a{n}": {} for n in range(10_000)})
    requests = read([{}] * 10_000)
    tracemalloc.start()
    decisions = desk.decider.decide(requests, NOW)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert all(decision.actions for decision in decisions)
    assert peak < 60e6
