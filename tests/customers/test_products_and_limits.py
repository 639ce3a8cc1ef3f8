"""Products, opt-outs and total contact limits, through `Engine`."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine import Engine
from engine.core.catalogue import Catalogue
from engine.core.messages import codec
from engine.core.suppression import spells

START, DAY = 1_800_000_000_000, 86_400_000
CHANNELS = {"email": "outbound", "sms": "outbound", "web": "inbound"}


class Bank:
    """Each of three products has two creatives on each channel."""

    def __init__(self, **settings):
        self.now_ms = START
        self.engine = Engine(seed=0, clock=lambda: self.now_ms, maturity_floor=1, **settings)
        self.engine.put_actions(
            {
                "action_id": f"{product}/{channel}/{n}",
                "product_id": product,
                "channel": channel,
                "direction": way,
            }
            for product in ("gold", "loan", "savings")
            for channel, way in CHANNELS.items()
            for n in range(2)
        )

    def ask(self, channel, customers=("c",), run="r", **fields):
        return self.engine.decide(
            {"request_id": run, "customer_id": c, "channel": channel, **fields} for c in customers
        )

    def offered(self, channel, run="r"):
        return sorted(products(*self.ask(channel, run=run, limit=9)))


def products(decision):
    return [offer.action_id.split("/")[0] for offer in decision.actions]


@pytest.mark.parametrize("more", [{}, {"explain": True}, {"scores": {"gold/web/0": 0.9}}])
@pytest.mark.parametrize("settings", [{}, {"policy": "epsilon-greedy"}, {"control_share": 0.5}])
def test_a_page_has_one_of_each_product_and_is_full(settings, more):
    bank = Bank(**settings)
    for limit in (2, 3, 5):
        for decision in bank.ask("web", range(600), limit=limit, **more):
            assert len(set(products(decision))) == len(decision.actions) == min(limit, 3)


def test_a_products_status_and_conditions_bind_its_actions():
    bank = Bank()
    rich = [{"attribute": "income", "op": ">", "value": 5_000}]
    bank.engine.put_products(
        [{"product_id": "gold", "eligibility": rich}, {"product_id": "loan", "status": "paused"}]
    )
    [decision] = bank.ask("web", limit=9, explain=True)
    assert (products(decision), decision.catalogue_version) == (["savings"], 20)
    assert (decision.excluded["gold/web/0"], decision.excluded["loan/web/1"]) == ("ineligible", "paused")
    bank.engine.set_product("loan", {"status": "active"})
    assert bank.offered("email") == ["loan", "savings"]


def test_a_product_is_paused_resumed_and_retired_by_its_id_with_or_without_a_record():
    bank = Bank()
    bank.engine.pause("gold", "loan/web/0", "loan/web/1")
    assert bank.offered("web") == ["savings"] and bank.offered("sms") == ["loan", "savings"]
    bank.engine.retire("gold")
    bank.engine.pause("gold")
    assert bank.engine.products()["gold"].status == "retired"
    bank.engine.resume("gold")
    assert bank.offered("web") == ["gold", "savings"]
    with pytest.raises(ValueError, match="'silver': it has not been put"):
        bank.engine.pause("silver")


@pytest.mark.parametrize("period", [None, "14d"])
def test_a_products_budget_is_exact_over_its_actions_and_channels(period):
    bank = Bank()
    bank.engine.put_products([{"product_id": "gold", "budget": {"max": 100, "period": period}}])
    mixed = [{"request_id": "r", "customer_id": n, "channel": ("email", "sms")[n % 2]} for n in range(2_000)]
    decisions = bank.engine.decide(mixed[:150]) + bank.engine.decide(mixed[150:])
    assert Counter(products(decision)[0] for decision in decisions)["gold"] == 100
    assert bank.engine.budgets()["gold"].used == 100
    assert "gold" in bank.offered("web")
    bank.now_ms += 14 * DAY
    assert ("gold" in bank.offered("sms", "later")) == bool(period)


def test_the_total_limit_spans_channels_in_request_order():
    bank = Bank(total_contact_limit="2/7d")
    channels = ["email", "sms", "web", "email", "sms"]
    asked = [{"request_id": n, "customer_id": "c", "channel": name} for n, name in enumerate(channels)]
    assert [d.reason for d in bank.engine.decide(asked)] == [
        None,
        None,
        None,
        "contact_limit",
        "contact_limit",
    ]
    bank.now_ms += 7 * DAY
    assert bank.offered("sms")


def test_a_contact_counts_once_whether_it_was_decided_reported_or_both():
    bank = Bank(total_contact_limit="3/7d")
    [decision] = bank.ask("email", limit=2)
    shown = [{"request_id": "r", "customer_id": "c", "action_id": o.action_id} for o in decision.actions]
    old = {"customer_id": "c", "action_id": "gold/sms/0"}
    shown += [old | {"request_id": "old", "time": START - DAY}] * 2
    shown += [
        old | {"request_id": "older", "time": START - 8 * DAY},
        old | {"request_id": "?", "undated": True},
    ]
    bank.engine.record_impressions(shown)
    assert bank.offered("sms", "third") and not bank.offered("email", "fourth")


def test_opt_outs_hold_by_product_and_channel_until_they_end_or_are_lifted():
    bank = Bank()
    gold, sms = {"customer_id": "c", "product_id": "Gold "}, {"customer_id": "c", "channel": "sms"}
    bank.engine.suppress(
        [gold, sms | {"until": START + DAY}, {"customer_id": "c", "product_id": "loan", "channel": "web"}]
    )
    assert [bank.offered(name) for name in CHANNELS] == [["loan", "savings"], [], ["savings"]]
    assert len(bank.ask("web", ["other"], limit=9)[0].actions) == 3
    bank.engine.suppress([gold | {"lifted": True}, gold | {"lifted": True, "time": START - 1}])
    assert "gold" not in bank.offered("web"), "a tie stays suppressed"
    bank.now_ms += DAY
    bank.engine.suppress([gold | {"lifted": True}])
    assert bank.offered("sms", "next") == ["gold", "loan", "savings"]


def test_an_opt_out_and_nothing_else_filters_a_repeat():
    bank = Bank()
    assert len(bank.offered("email")) == 3
    bank.engine.put_products([{"product_id": "loan", "status": "retired"}])
    bank.engine.suppress([{"customer_id": "c", "product_id": "gold"}])
    assert bank.offered("email") == ["loan", "savings"]
    bank.engine.suppress([{"customer_id": "c", "until": "9999-12-31T00:00:00Z"}])
    [repeat] = bank.ask("email")
    assert (repeat.repeat, repeat.actions, repeat.reason) == (True, [], "suppressed")


@pytest.mark.parametrize(
    ("call", "message", "cause"),
    [
        ("suppress", {"customer_id": "c", "chanel": "sms"}, "chanel"),
        ("suppress", {"customer_id": "c", "lifted": True, "until": START}, "does not go with"),
        ("suppress", {"customer_id": "c", "until": START // 1000}, "seconds"),
        ("put_products", {"product_id": "gold", "value": 3}, "value"),
        ("put_products", {"product_id": "gold", "suppress": {"after_positive": "a year"}}, "after_positive"),
        ("put_products", {"product_id": "new", "set": {"status": "paused"}}, "has not been put"),
    ],
)
def test_bad_input_is_refused_with_its_cause(call, message, cause):
    with pytest.raises(ValueError, match=cause):
        getattr(Bank().engine, call)([message])


def test_what_format_1_refused_takes_no_slot():
    known, action = Catalogue(), {"action_id": "a", "channel": "web", "direction": "inbound"}
    known.format_1 = True
    news = [
        {"product_id": None},
        {"suppress": {}},
        {"eligibility": [{"attribute": "x", "op": "contains", "value": "y"}]},
    ]
    puts = [*(action | own for own in news), {"product_id": "p"}, action | {"action_id": "b"}]
    known.put(codec.encode_items("actions", puts), [START] * len(puts))
    assert (known.slots, known.products) == ({"b": 0}, {})


SPELLS = st.tuples(
    *(
        st.sampled_from(own)
        for own in (
            [1, 2, 3, 2**63, 2**64 - 1],
            [0, 5, 2**40 - 1],
            [0, 7, spells.LAST_MS],
            [0, 9, spells.LAST_MS],
            [0],
        )
    )
)


@given(st.lists(st.lists(SPELLS, max_size=6), max_size=8), st.booleans())
def test_the_table_keeps_the_winning_spell_of_each_customer_and_scope(batches, last_wins):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(spells, "_RECENT_ROWS", 3)
        patch.setattr(spells, "_STEP_ROWS", 2)
        table, kept = spells.SpellTable(last_wins=last_wins), {}
        for batch in batches:
            table.add(np.array(batch, spells.SPELL))
            for spell in batch:
                kept[spell[:2]] = spell if last_wins else max(spell, kept.get(spell[:2], spell))
        found = table.of(np.array(sorted({person for person, _ in kept}), np.uint64))[1]
    assert sorted(found.tolist()) == sorted(kept.values())
