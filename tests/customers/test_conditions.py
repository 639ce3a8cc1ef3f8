"""Nested conditions, lists and missing values."""

import operator

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from engine import Engine

WORDS = st.sampled_from(["gold", "savings", "loan"])
NAMES = st.sampled_from("xyz")
VALUES = st.one_of(WORDS, st.integers(0, 3), st.booleans(), st.none(), st.lists(WORDS, max_size=3))
ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def comparison(ops, **value):
    return st.fixed_dictionaries({"attribute": NAMES, "op": st.sampled_from(ops), **value})


CONDITIONS = st.recursive(
    st.one_of(
        comparison(["=", "!="], value=st.one_of(WORDS, st.integers(0, 3), st.booleans())),
        comparison(list(ORDERS), value=st.integers(0, 3)),
        comparison(["in", "not_in", "contains", "not_contains"], value=st.lists(WORDS, min_size=1)),
        comparison(["contains", "not_contains"], value=WORDS),
        comparison(["missing", "present"]),
    ),
    lambda inner: st.dictionaries(
        st.sampled_from(["any", "all"]), st.lists(inner, min_size=1, max_size=3), min_size=1, max_size=1
    ),
    max_leaves=5,
)


def holds(condition, attributes):
    for word, combine in (("any", any), ("all", all)):
        if word in condition:
            return combine(holds(member, attributes) for member in condition[word])
    op, wanted, seen = condition["op"], condition.get("value"), attributes.get(condition["attribute"])
    wanted = wanted if isinstance(wanted, list) else [wanted]
    if op in ("missing", "present"):
        return (seen is None) == (op == "missing")
    if op.endswith("contains"):
        items = [seen] if isinstance(seen, str) else [] if seen is None else seen
        return isinstance(items, list) and bool(set(items) & set(wanted)) == (op == "contains")
    if type(seen) is not type(wanted[0]):
        return False
    return ORDERS[op](seen, wanted[0]) if op in ORDERS else (seen in wanted) == (op in ("=", "in"))


def engine_with(*lists):
    engine = Engine(seed=0)
    engine.put_actions(
        {"action_id": n, "channel": "web", "direction": "inbound", "eligibility": own}
        for n, own in enumerate(lists)
    )
    return engine


def ask(engine, customers):
    request = {"request_id": "r", "customer_id": "c", "channel": "web", "limit": 9, "explain": True}
    return engine.decide(request | {"attributes": own} for own in customers)


@settings(max_examples=120)
@given(
    st.lists(st.lists(CONDITIONS, max_size=3), min_size=1, max_size=4),
    st.lists(st.dictionaries(NAMES, VALUES), min_size=1, max_size=6),
)
def test_any_conditions_decide_as_a_plain_reading_of_them_does(lists, customers):
    for attributes, decision in zip(customers, ask(engine_with(*lists), customers), strict=True):
        passing = {str(n) for n, own in enumerate(lists) if all(holds(c, attributes) for c in own)}
        assert {offer.action_id for offer in decision.actions} == passing
        assert set(decision.failed or ()) == set(map(str, range(len(lists)))) - passing


def test_explain_names_the_first_condition_that_failed_and_what_it_saw():
    adult = {"attribute": "age", "op": ">=", "value": 18}
    either = {
        "any": [
            {"attribute": "holds", "op": "not_contains", "value": "gold"},
            {"attribute": "vip", "op": "present"},
        ]
    }
    young, holder, newcomer = ask(
        engine_with([adult, either]), [{"age": 17}, {"age": 40, "holds": ["gold"]}, {"age": 40}]
    )
    assert young.failed == {"0": "age >= 18, but age is 17"}
    assert holder.failed == {
        "0": '(holds not_contains "gold" or vip present), but holds is ["gold"] and vip is missing'
    }
    assert (newcomer.failed, len(newcomer.actions)) == (None, 1)


def nested(depth):
    return {"any": [nested(depth - 1)]} if depth else {"attribute": "x", "op": "present"}


@pytest.mark.parametrize(
    ("condition", "cause"),
    [
        (nested(6), "more than 5 levels"),
        ({"any": []}, "needs a list of conditions"),
        (nested(1) | {"attribute": "x"}, "no other field"),
        ({"all": [nested(0)] * 101}, "over 100 conditions"),
        ({"attribute": "x", "op": "missing", "value": 1}, "takes no `value`"),
        ({"attribute": "x", "op": "="}, "needs a `value`"),
        ({"attribute": "x", "op": "contains", "value": 7}, "needs text"),
        ({"op": "missing"}, "needs `attribute`"),
    ],
)
def test_a_bad_condition_is_refused_with_its_cause(condition, cause):
    engine_with([nested(5)])
    with pytest.raises(ValueError, match=cause):
        engine_with([condition])
