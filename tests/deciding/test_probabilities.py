"""The `probability` of a first offer is how often it comes first: within 5% of itself, or 0.002."""

from collections import Counter

import numpy as np
import pytest
from deciding_desk import NOW, Desk, read
from hypothesis import given, settings
from hypothesis import strategies as st
from shop import Shop

COUNT, LIKES_A = 20_000, {"segment": "a"}


def assert_as_frequent_as_logged(decisions):
    """All decisions are for alike requests. The frequencies get four standard errors for their own noise."""
    firsts = [decision.actions[0] for decision in decisions if decision.actions]
    counts = Counter(offer.action_id for offer in firsts)
    logged = {(own.action_id, own.probability) for own in firsts if own.probability is not None}
    assert logged or not firsts
    for name, probability in logged:
        noise = 4 * (probability * (1 - probability) / len(decisions)) ** 0.5
        assert abs(counts[name] / len(decisions) - probability) <= max(0.05 * probability, 0.002) + noise, (
            name
        )
    assert all(own.probability is None for decision in decisions for own in decision.actions[1:])


def desk_of(actions, **settings):
    desk = Desk(**settings).put(**{f"a{n}": fields for n, (_, _, fields) in enumerate(actions)})
    for n, (rate, evidence, _) in enumerate(actions):
        desk.believe(f"a{n}", 1 + rate * evidence, 1 + (1 - rate) * evidence)
    return desk


fields = st.fixed_dictionaries(
    {},
    optional={
        "value": st.sampled_from([0, 1, 1.1, 3]),
        "min_propensity": st.sampled_from([0.02, 0.1, 0.5]),
        "product_id": st.just("shared"),
    },
)
action = st.tuples(
    st.sampled_from([0.02, 0.1, 0.11, 0.3, 0.98]), st.sampled_from([0, 3, 60, 2_000, 10**6]), fields
)
chosen_settings = st.fixed_dictionaries(
    {
        "policy": st.sampled_from(["thompson", "thompson", "epsilon-greedy", "random"]),
        "sampler": st.sampled_from(["scaled", "shifted"]),
    }
)
request = st.fixed_dictionaries(
    {},
    optional={
        "limit": st.just(2),
        "candidates": st.just(["a0", "a1", "a3", "a4"]),
        "scores": st.dictionaries(st.sampled_from(["a0", "a1", "a2"]), st.sampled_from([0.03, 0.1, 0.3])),
    },
)


@settings(max_examples=50)
@given(st.lists(action, min_size=2, max_size=7), chosen_settings, request)
def test_under_any_policy_beliefs_and_request(actions, chosen, asked):
    desk = desk_of(actions, **chosen)
    # Alike requests, of which a tenth are among those that get a probability even with scores.
    requests = read([asked | {"request_id": n} for n in range(200)]) * (COUNT // 200)
    assert_as_frequent_as_logged(desk.decider.decide(requests, NOW))


@settings(max_examples=12)
@given(st.lists(action, min_size=5, max_size=7), chosen_settings, st.sampled_from([1, 2]))
def test_lone_requests_take_turns_and_each_gets_the_chances_of_its_own_actions(actions, chosen, limit):
    desk = desk_of(
        [(rate, evidence, own | {"min_propensity": None}) for rate, evidence, own in actions], **chosen
    )
    audiences = ["a0", "a1"], ["a1", "a2", "a3", "a4"]
    requests = read([{"candidates": names, "limit": limit} for names in audiences])
    decisions = [desk.decider.decide([asked], NOW)[0] for asked in requests * 2_500]
    for place, names in enumerate(audiences):
        assert {offer.action_id for own in decisions[place::2] for offer in own.actions} <= set(names)
        assert {len(own.actions) for own in decisions[place::2]} == {
            len(desk.decider.decide([requests[place]] * 2, NOW)[0].actions)
        }
        assert_as_frequent_as_logged(decisions[place::2])


@pytest.mark.parametrize("evidence", [0, 50, 5_000])
def test_among_many_actions_with_rules_that_differ_between_requests(evidence):
    rng = np.random.default_rng(evidence)
    rules = [{"eligibility": [{"attribute": "kind", "op": "!=", "value": n % 3}]} for n in range(150)]
    desk = desk_of([(rng.beta(30, 300), evidence * rng.lognormal(), own) for own in rules])
    decisions = desk.decide([{"attributes": {"kind": n % 3}} for n in range(3 * COUNT)])
    for kind in range(3):
        assert_as_frequent_as_logged(decisions[kind::3])


def test_reach_caps_and_the_control_group_count():
    desk = Desk("outbound", maturity_floor=0.5, control_share=0.3).put(a={}, b={}, c={"min_reach": 1})
    desk.believe("a", 30, 70)
    for customer in range(8):
        assert_as_frequent_as_logged(desk.decider.decide(read([{"customer_id": customer}]) * 5_000, NOW))


def test_with_the_personal_model_a_share_of_requests_get_one_and_all_that_ask_to_explain():
    shop = Shop().play(2)
    for customer in (LIKES_A, {"segment": "never seen"}):
        assert_as_frequent_as_logged(decisions := shop.ask([customer] * COUNT))
        assert np.mean([own.actions[0].probability is not None for own in decisions]) == pytest.approx(
            0.05, abs=0.01
        )
    assert all(own.actions[0].probability for own in shop.ask([LIKES_A] * 50, explain=True))
