"""Groups, money, reports and dry runs, through `Engine`."""

import random
from collections import Counter
from datetime import UTC, datetime

import daily
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from engine import Engine

START, HOUR, DAY = 1_800_000_000_000, 3_600_000, 86_400_000
ADULT = [{"attribute": "age", "op": ">=", "value": 18}]


class Bank:
    def __init__(self, **settings):
        self.now_ms = START
        self.engine = Engine(seed=0, clock=lambda: self.now_ms, **settings)
        self.put("card", value=100, min_reach=1)
        self.put("loan", value=10, min_reach=1)

    def put(self, name, **fields):
        self.engine.put_actions([{"action_id": name, "channel": "email", "direction": "outbound", **fields}])

    def requests(self, count, run="r", **fields):
        return [
            {"request_id": run, "customer_id": f"c{n}", "channel": "email", **fields} for n in range(count)
        ]

    def ask(self, count, run="r", **fields):
        return self.engine.decide(self.requests(count, run, **fields))

    def week(self, count, buys, **fields):
        """`buys` gives the product that a customer buys after their offer, if any."""
        decisions = self.ask(count, str(self.now_ms), **fields)
        offered = {d.customer_id: d.actions[0].action_id if d.actions else None for d in decisions}
        self.engine.record_impressions(
            {"request_id": str(self.now_ms), "customer_id": c, "action_id": own}
            for c, own in offered.items()
            if own
        )
        self.now_ms += HOUR
        self.sales = [
            {"customer_id": c, "product_id": product, "time": self.now_ms, "value": 100}
            for c, own in offered.items()
            if (product := buys(own))
        ]
        self.engine.record_responses(self.sales)
        self.now_ms += 7 * DAY
        return decisions


def test_groups_never_overlap_control_stays_and_a_larger_share_only_adds():
    bank = Bank(control_share=0.1)

    def groups(run, **shares):
        bank.engine.configure(**shares)
        return [decision.group for decision in bank.ask(10_000, run)]

    first, second = groups("1"), groups("2", holdout_share=0.2, baseline_share=0.3)
    assert [own == "control" for own in first] == [own == "control" for own in second]
    assert [second.count(own) for own in ("control", "holdout", "baseline", "model")] == pytest.approx(
        [1_000, 2_000, 3_000, 4_000], rel=0.08
    )
    third = groups("3", baseline_share=0.7)
    assert {pair for pair in zip(second, third, strict=True) if pair[0] != pair[1]} == {("model", "baseline")}
    assert "model" not in third
    with pytest.raises(ValueError, match=r"add up to 1 at most: .*holdout_share=0\.21"):
        bank.engine.configure(holdout_share=0.21)


def test_the_holdout_gets_nothing_and_uses_nothing():
    bank = Bank(holdout_share=1, contact_limit="1/7d")
    bank.put("card", min_reach=1, budget={"max": 5})
    assert {(d.group, d.reason, len(d.actions)) for d in bank.ask(20)} == {("holdout", "holdout", 0)}
    bank.engine.configure(holdout_share=0)
    assert all(d.repeat and d.group == "holdout" for d in bank.ask(20))
    assert bank.engine.budgets()["card"].used == 0 and all(d.actions for d in bank.ask(20, "next"))


def test_the_baseline_is_bound_by_rules_suppression_and_budgets_but_not_by_caps_or_draws():
    bank = Bank(baseline_share=1)
    bank.put("old", min_reach=0, min_propensity=1, eligibility=ADULT, budget={"max": 5})
    bank.engine.suppress([{"customer_id": "c0", "product_id": "old"}])
    decisions = bank.ask(8, baseline="old", attributes={"age": 30}, limit=2)
    assert [[own.action_id for own in d.actions] for d in decisions] == [[]] + [["old"]] * 5 + [[]] * 2
    assert {d.shadow for d in decisions} <= {"card", "loan"} and decisions[1].actions[0].probability == 1
    assert [d.shadow for d in bank.ask(8)] == [d.shadow for d in decisions]
    bank.engine.set_action("old", {"budget": None})
    for run, fields in enumerate([{}, {"baseline": "gone"}, {"baseline": "old", "attributes": {"age": 9}}]):
        decision = bank.ask(2, run, explain=True, **fields)[1]
        assert (decision.reason, decision.excluded["old"]) == ("no_baseline", "ineligible")


def test_in_shadow_the_engine_learns_and_says_how_often_it_would_differ():
    bank, chance = Bank(baseline_share=1), random.Random(1).random
    decisions = []
    for baseline in ("card", "loan", "loan"):
        decisions += bank.week(1_000, lambda own: chance() < 0.1 and own, baseline=baseline)
    gain = bank.engine.gains()["baseline"]
    assert (gain.verdict, gain.shadowed, bank.engine.beliefs()["loan"].impressions) == (
        "shadow",
        3_000,
        2_000,
    )
    assert gain.otherwise == sum(d.shadow != d.actions[0].action_id for d in decisions) / 3_000 > 0.6


def test_an_offer_that_only_moves_sales_shows_no_gain_and_one_that_adds_them_does():
    chance = random.Random(2).random
    moving, adding = (Bank(holdout_share=0.2, baseline_share=0.2) for _ in range(2))
    for _ in range(2):
        moving.week(10_000, lambda own: chance() < 0.1 and (own or "loan"), baseline="loan")
        adding.week(10_000, lambda own: chance() < 0.1 + 0.1 * (own == "card") and "card", baseline="loan")
    assert [gain.verdict for gain in moving.engine.gains().values()] == ["unclear", "unclear", "no_group"]
    cards = sum(row["impressions"] for row in adding.engine.report(["action"]) if row["action"] == "card")
    for gain in map(adding.engine.gains().get, ("holdout", "baseline")):
        assert gain.verdict == "better" and gain.total_low < cards * 10 < gain.total_high
        assert gain.low < cards * 10 / 6_000 < gain.high and gain.customers == pytest.approx(10_000, rel=0.01)
    before = adding.engine.gains()
    adding.engine.record_responses(adding.sales)
    assert adding.engine.gains() == before


def test_it_says_why_there_is_no_gain():
    bank = Bank(holdout_share=0.3, control_share=0.3)
    shown = [
        {"request_id": "r", "customer_id": d.customer_id, "action_id": d.actions[0].action_id}
        for d in bank.ask(300)
        if d.actions
    ]
    bank.engine.record_impressions(shown)
    bank.engine.record_responses(own | {"outcome": "positive"} for own in shown[:100])
    assert [own.verdict for own in bank.engine.gains().values()] == ["no_sales", "no_group", "no_value"]
    bank.engine.record_responses(own | {"outcome": "positive", "value": 5} for own in shown[100:])
    bank.engine.record_responses(
        [{"customer_id": "c1", "product_id": "card", "time": START - 90 * DAY, "value": 9}]
    )
    found = bank.engine.gains()
    assert found["holdout"].value is None and "without request ids" in found["holdout"].detail
    assert found["control"].verdict == "unclear"


ids = st.fixed_dictionaries(
    {
        "request_id": st.sampled_from("12"),
        "customer_id": st.sampled_from([f"c{n}" for n in range(4)]),
        "action_id": st.sampled_from(["card", "loan"]),
        "time": st.sampled_from([START - days * DAY - HOUR for days in (0, 1, 2, 9)]),
    }
)
impressions = st.builds(dict.__or__, ids, st.sampled_from([{}, {"group": "control"}, {"group": "baseline"}]))
answers = st.sampled_from(
    [{"outcome": "negative"}] + [{"outcome": "positive", "value": v} for v in (None, 0.1, 19.99)]
)


@settings(max_examples=60)
@given(
    st.lists(impressions, max_size=25),
    st.lists(st.builds(dict.__or__, ids, answers), max_size=25),
    st.randoms(),
)
def test_the_report_is_a_recount_and_adds_up_to_the_beliefs_in_any_order(shown, responses, order):
    engine = Bank(holdout_share=0.2).engine
    events = [(engine.record_impressions, own) for own in shown] + [
        (engine.record_responses, own) for own in responses
    ]
    events += order.sample(events, len(events) // 3)
    order.shuffle(events)
    for record, event in events:
        record([event])
        if order.random() < 0.3:
            engine.sync()
    logs = ([(own, START) for own in log] for log in (shown, responses))
    assert daily.of_report(engine.report(daily.BY)) == daily.recount(*logs, lambda *_: 7 * DAY)
    counted = {
        name: (own.impressions, own.positives) for name, own in engine.beliefs().items() if own.impressions
    }
    assert {
        row["product"]: (row["impressions"], row["positives"]) for row in engine.report("product")
    } == counted


def test_a_click_and_the_sales_that_follow_it_are_one_positive_with_all_their_value():
    engine, who = Bank().engine, {"customer_id": "c", "action_id": "card"}
    engine.record_impressions([who | {"request_id": "r", "time": START - HOUR}])
    engine.record_responses([who | {"request_id": "r", "outcome": "positive", "time": START - HOUR}])
    engine.record_responses(who | {"time": START - n, "value": 0.1} for n in range(3))
    assert engine.report([]) == [{"impressions": 1, "positives": 1, "value": 0.3}]
    with pytest.raises(ValueError, match="cannot be by 'week'; it can be by day"):
        engine.report(["week"])


def test_a_dry_run_sees_the_draft_and_the_date_and_changes_nothing():
    bank, chance = Bank(contact_limit="1/7d"), random.Random(3).random
    bank.week(2_000, lambda own: chance() < 0.05 and own)
    bank.ask(2_000, "this week")
    requests, version = bank.requests(2_000, "next week"), bank.engine.catalogue().puts
    assert {d.reason for d in bank.engine.dry_run(requests)} == {"contact_limit"}
    new = {"action_id": "new", "channel": "email", "direction": "outbound", "value": 1e5, "min_reach": 1}
    draft = [
        new | {"budget": {"max": 300}, "starts_at": bank.now_ms + DAY},
        {"action_id": "card", "set": {"value": 0}},
    ]
    at = datetime.fromtimestamp(bank.now_ms / 1000 + 7 * 86_400, UTC)
    offers = [d.actions[0] for d in bank.engine.dry_run(requests, draft, at)]
    assert Counter(own.action_id for own in offers) == {"new": 300, "loan": 1_700}
    assert all(0.02 < own.propensity < 0.1 for own in offers if own.action_id == "new")
    assert bank.engine.catalogue().puts == version and not any(d.repeat for d in bank.engine.decide(requests))
    with pytest.raises(ValueError, match="in the past"):
        bank.engine.dry_run(requests, at=START)
