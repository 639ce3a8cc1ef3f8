"""Responses without a request id, and suppression after a positive or after being ignored."""

from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from engine import Engine

START, DAY = 1_800_000_000_000, 86_400_000
PRODUCTS, WINDOWS = {"a": "gold", "b": "gold", "c": "loan"}, {"a": 2, "b": 5, "c": 3}
RULE = {"after_positive": "6d", "after_ignored": {"count": 2, "within": "4d", "pause": "9d"}}


class Mailer:
    def __init__(self, direction="outbound", **settings):
        self.now_ms = START
        self.engine = Engine(seed=0, clock=lambda: self.now_ms, maturity_floor=1, **settings)
        self.engine.put_actions(
            {
                "action_id": n,
                "product_id": PRODUCTS[n],
                "channel": "mail",
                "direction": direction,
                "response_window": f"{days}d",
            }
            for n, days in WINDOWS.items()
        )

    def positives(self):
        return {name: belief.positives for name, belief in self.engine.beliefs().items()}

    def suppressed(self, customer):
        self.engine.sync()
        request = {"request_id": self.now_ms, "customer_id": customer, "channel": "mail", "explain": True}
        return {
            name for name, code in self.engine.decide([request])[0].excluded.items() if code == "suppressed"
        }


def at(day):
    return START + int((day - 10) * DAY)


CUSTOMERS, DAYS = st.sampled_from("xy"), st.integers(0, 10)
SHOWN = st.lists(
    st.tuples(CUSTOMERS, DAYS, st.sampled_from("abc"), st.sampled_from([None, "positive", "negative"])),
    max_size=8,
    unique_by=lambda own: own[:2],
)
SALES = st.lists(st.tuples(CUSTOMERS, DAYS, st.sampled_from(["a", "b", "c", "gold", "loan"])), max_size=5)


def credited(shown, sales):
    found = set()
    for customer, day, name in sales:
        fitting = [
            own
            for own in shown
            if own[0] == customer
            and name in (own[2], PRODUCTS[own[2]])
            and 0 <= day - own[1] <= WINDOWS[own[2]]
        ]
        found.update(sorted(fitting)[-1:])
    return found | {own for own in shown if own[3] == "positive"}


def kept_from(customer, product, today, shown, sales):
    own = [one for one in shown if one[0] == customer and PRODUCTS[one[2]] == product]
    took = [day for who, day, name in sales if who == customer and PRODUCTS.get(name, name) == product]
    took += [day for _, day, _, outcome in own if outcome == "positive"]
    turned = sorted(
        day + (0 if outcome else WINDOWS[name]) for _, day, name, outcome in set(own) - credited(shown, sales)
    )
    pauses = [second for first, second in pairwise(turned) if second - first <= 4]
    return any(today < day + 6 for day in took) or any(day <= today < day + 9 for day in pauses)


@settings(max_examples=150)
@given(SHOWN, SALES, st.sampled_from(["inbound", "outbound"]), st.randoms(use_true_random=False))
def test_order_repeats_and_batches_change_neither_credit_nor_suppression(shown, sales, direction, random):
    mailer = Mailer(direction, policy="thompson")
    mailer.engine.put_products({"product_id": name, "suppress": RULE} for name in ("gold", "loan"))
    events = []
    for customer, day, name, outcome in shown:
        ids = {"request_id": day, "customer_id": customer, "action_id": name, "time": at(day)}
        events += [("impressions", ids)] + [("responses", ids | {"outcome": outcome})] * bool(outcome)
    for customer, day, name in sales:
        named = "action_id" if name in PRODUCTS else "product_id"
        events.append(("responses", {"customer_id": customer, named: name, "time": at(day), "value": 5}))
    events += random.sample(events, len(events) // 3)
    random.shuffle(events)
    for kind, event in events:
        getattr(mailer.engine, f"record_{kind}")([event])
        mailer.now_ms += random.choice([0, 0, 2_000])

    assert mailer.positives() == {
        name: sum(own[2] == name for own in credited(shown, sales)) for name in PRODUCTS
    }
    assert not any(belief.orphans for belief in mailer.engine.beliefs().values())
    assert sum(mailer.engine._learner.tally.loose_responses()) == len(set(sales))
    for today in (10.5, 13.5, 17.5, 25.5):
        mailer.now_ms = at(today)
        for customer in "xy":
            wanted = {name for name in PRODUCTS if kept_from(customer, PRODUCTS[name], today, shown, sales)}
            assert mailer.suppressed(customer) == wanted


def test_a_weekly_file_may_come_late_and_an_old_one_never_counts_twice():
    mailer, sale = Mailer(), {"customer_id": "x", "product_id": "gold", "time": START + DAY, "response_id": 7}
    mailer.engine.record_impressions([{"request_id": 1, "customer_id": "x", "action_id": "a"}])
    for day in (12, 14):
        mailer.now_ms = START + day * DAY
        mailer.engine.record_responses([sale])
        assert mailer.positives()["a"] == 1
    mailer.now_ms = START + 40 * DAY
    mailer.engine.configure(attribution_grace="90d")
    with pytest.raises(ValueError, match="too old"):
        mailer.engine.record_responses([sale])


def test_a_rule_that_comes_later_knows_who_took_the_product_at_a_cut_over():
    mailer = Mailer()
    mailer.engine.record_responses([{"customer_id": "x", "product_id": "gold", "time": START - 200 * DAY}])
    assert not mailer.suppressed("x")
    mailer.now_ms += 1
    mailer.engine.set_action("a", {"suppress.after_positive": "365d"})
    assert mailer.suppressed("x") == {"a"}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"time": None}, "`time`"),
        ({"req_id": "r1"}, "'req_id' looks like one"),
        ({"reqest_id": "r1"}, "looks like one"),
        ({"product_id": "glod"}, "no action of product 'glod'"),
        ({"product_id": None}, "needs an `action_id`"),
        ({"action_id": "c"}, "is of product 'loan'"),
        ({"product_id": "banner"}, "needs `attribution`"),
        ({"requestId": "r1"}, "`action_id`"),
    ],
)
def test_a_bad_one_is_refused_with_its_cause(fields, cause):
    engine = Mailer().engine
    engine.put_actions([{"action_id": "banner", "channel": "web", "direction": "inbound"}])
    with pytest.raises(ValueError, match=cause):
        engine.record_responses([{"customer_id": "x", "product_id": "gold", "time": START} | fields])
