"""What the personal model learns, and what it must not take for a taste."""

import itertools

import numpy as np
import pytest
from shop import ACTIONS, AVERAGE, HOUR_MS, LIKED, OTHER, Shop, by_segment

from engine import Impression, Response

SERIAL = itertools.count()
SPELLINGS = {
    "text": lambda own: own,
    "a number": lambda own: {"code": {"a": -1.5, "b": 0, "c": 1e9}[own["segment"]]},
    "booleans": lambda own: {f"is_{name}": own["segment"] == name for name in "ab"},
    "a list": lambda own: {"holds": [own["segment"], "card"]},
    "missing values": lambda own: {"age": own["age"], "x": {"a": 1, "b": None, "c": "none"}[own["segment"]]},
    "changing types and letter case": lambda own: {
        ("Code", "CODE", "code")[own["age"] % 3]: (int, str, float)[own["age"] % 5 % 3](ord(own["segment"]))
    },
    "among ids and timestamps": lambda own: {
        "segment": own["segment"],
        "email": f"customer-{(n := next(SERIAL))}@example.org",
        "seen_at": 1_800_000_000_000 + 1_000 * n,
        f"session_{n}": 1,
        "visited": [f"page-{n}"],
        "huge": 10**400 if n % 2 else 1e300,
    },
}


@pytest.mark.parametrize("sent", SPELLINGS.values(), ids=SPELLINGS)
def test_each_segment_finds_its_action(sent):
    shop = Shop().play(sent=sent)
    assert shop.matched(sent=sent) > 0.9
    assert {"email", "seen_at"}.isdisjoint(
        n for n, own in shop.report.attributes.items() if own.importance > 0.02
    )


@pytest.mark.parametrize(
    ("policy", "personal"), [("thompson", True), ("epsilon-greedy", False), ("random", False)]
)
def test_only_the_policies_that_draw_use_it(policy, personal):
    assert (Shop(policy=policy).play().matched() > 0.9) == personal


def test_useless_attributes_change_no_decision():
    shops = [
        Shop(predictors=named).play(8, rate=lambda _, action: 0.03 + 0.01 * (action == "b"))
        for named in ("all", "none")
    ]
    assert shops[0].report.state == "learning"
    ours, plain = ([decision.actions for decision in shop.ask(shop.customers(200))] for shop in shops)
    assert ours == plain


def test_an_attribute_and_a_level_that_appear_later_are_learned():
    shop = Shop().play(3, sent=lambda own: {"age": own["age"]}).play(5)
    assert shop.matched() > 0.9

    def with_newcomers(count):
        return [own | {"segment": "new"} if own["age"] % 3 == 0 else own for own in shop.customers(count)]

    shop.play(
        8,
        customers=with_newcomers,
        rate=lambda own, action: by_segment({"segment": "c"} if own["segment"] == "new" else own, action),
    )
    assert shop.matched(lambda _: "c", customers=lambda count: [{"segment": "new", "age": 30}] * count) > 0.9


def test_a_combination_that_no_single_attribute_shows_is_found():
    def customers(count):
        return [{"x": x, "y": y} for x, y in shop.rng.choice(["no", "yes"], (count, 2)).tolist()]

    def wanted(own):
        return "a" if own["x"] == own["y"] else "b"

    shop = Shop()
    shop.play(8, customers=customers, rate=lambda own, action: LIKED if action == wanted(own) else OTHER)
    assert shop.matched(wanted, customers=customers) > 0.9


def test_tastes_that_move_are_followed():
    moved = dict(zip("abc", "bca", strict=True))
    shop = (
        Shop()
        .play(20)
        .play(10, rate=lambda own, action: by_segment({"segment": moved[own["segment"]]}, action))
    )
    assert shop.matched(lambda own: moved[own["segment"]]) > 0.9
    offers = [decision.actions[0] for decision in shop.ask(shop.customers(300))]
    assert np.mean([offer.propensity for offer in offers]) == pytest.approx(LIKED, rel=0.2)


def test_a_new_action_borrows_what_the_channel_knows():
    shop = Shop().play(6, rate=lambda own, action: by_segment(own, action) * (0.4 if own["age"] < 50 else 2))
    shop.put("new")
    shop.engine.sync()
    young, old = (
        d.actions[0] for d in shop.ask([{"segment": "a", "age": n} for n in (25, 70)], candidates=["new"])
    )
    assert 3 < old.propensity / young.propensity < 8
    assert 0.04 < (old.propensity + young.propensity) / 2 < 0.15


@pytest.mark.parametrize("policy", ["adaptive", "thompson"])
def test_beliefs_and_propensities_stay_calibrated_although_offers_are_targeted(policy):
    covered, errors, liked = [], [], []
    for seed in range(6):
        shop = Shop(seed=seed, policy=policy, window="45m").play(8)
        for belief in shop.engine.beliefs().values():
            assert belief.positives / belief.impressions > 1.6 * AVERAGE
            covered.append(belief.low <= AVERAGE <= belief.high)
            errors.append(belief.propensity / AVERAGE - 1)
        liked += [decision.actions[0].propensity for decision in shop.ask(shop.customers(100))]
    assert np.mean(covered) > 0.85
    assert abs(np.mean(errors)) < 0.1
    assert np.mean(liked) == pytest.approx(LIKED, rel=0.05)


def test_a_history_that_an_old_system_targeted_is_a_warm_start():
    shop = Shop()
    customers, day_ms = shop.customers(12_000), shop.now_ms - 48 * HOUR_MS
    chosen = [
        own["segment"] if shop.rng.random() < 0.7 else shop.rng.choice(ACTIONS).item() for own in customers
    ]
    rows = list(enumerate(zip(customers, chosen, strict=True)))
    shop.engine.record_impressions(
        Impression("old", n, action, day_ms, attributes=own) for n, (own, action) in rows
    )
    shop.engine.sync()  # the positives come after every window has closed
    won = [(n, action) for n, (own, action) in rows if shop.rng.random() < by_segment(own, action)]
    shop.engine.record_responses(Response("old", n, action, "positive", day_ms) for n, action in won)

    assert (shop.report.examples, shop.report.positives) == (len(rows), len(won))
    assert shop.matched() > 0.95
    for belief in shop.engine.beliefs().values():
        assert belief.propensity == pytest.approx(AVERAGE, rel=0.15)


def largest_lift(shop, attribute):
    levels = shop.report.attributes[attribute].actions.values()
    return max(max(level.lift, 1 / level.lift) for own in levels for level in own)


@pytest.mark.parametrize("cause", ["drift", "delay"])
def test_time_is_not_mistaken_for_taste(cause):
    """The later customers are mostly from the south, and seem to respond a third as often."""
    shop, waiting = Shop(window="1d"), []
    for hour in range(12):
        later = hour >= 6
        regions = shop.rng.choice(["north", "south"], 2_000, p=(0.2, 0.8) if later else (0.8, 0.2)).tolist()
        won = shop.show([{"region": region} for region in regions], rate=lambda *_: 0.12)
        waiting += won[len(won) // 3 :] if later and cause == "delay" else []
        shop.now_ms += HOUR_MS
        shop.engine.record_responses(won[: len(won) // 3] if later else won)
    assert len(waiting) > 500 or cause == "drift"
    assert largest_lift(shop, "region") < 1.05


def test_position_is_not_mistaken_for_taste():
    """A rule keeps the favourite from the young, so they alone see the others at the top."""
    shop = Shop()
    shop.put("a", value=10, eligibility=[{"attribute": "age", "op": ">=", "value": 50}])
    shop.play(8, rate=lambda *_: 0.1, effects=(1, 0.3))
    assert largest_lift(shop, "age") < 1.1


def test_taste_is_not_mistaken_for_position():
    shop = Shop().play(8, effects=(1, 1))
    for belief in shop.engine.beliefs().values():
        assert belief.propensity == pytest.approx(AVERAGE, rel=0.15)


def test_one_customer_cannot_steer_it():
    shop = Shop().play()
    ids = [(n, "crawler", "b") for n in range(5_000)]
    shop.engine.record_impressions(Impression(*own, attributes={"segment": "a", "age": 30}) for own in ids)
    shop.engine.record_responses(Response(*own, "positive") for own in ids)
    shop.engine.sync()
    assert shop.matched() > 0.9


def test_a_model_that_predicts_worse_than_none_is_set_aside_until_it_does_better():
    def keen(old):
        return lambda own, _: 0.2 if (own["age"] >= 50) == old else 0.02

    shop = Shop().play(10, rate=keen(True)).play(2, 400, rate=keen(False))
    assert shop.report.state == "worse"
    young, old = shop.ask([{"segment": "a", "age": 20}, {"segment": "a", "age": 70}], candidates=["a"])
    assert young.actions[0].propensity == old.actions[0].propensity
    assert shop.play(12, rate=keen(False)).report.state == "in_use"


def test_a_model_stays_in_use_when_it_targets_so_well_that_all_who_see_an_action_are_alike():
    shop = Shop()
    for _ in range(12):
        shop.play(1, 6_000, rate=lambda own, action: 0.9 if own["segment"] == action else 0.02)
        assert shop.report.state == "in_use"


def test_two_reasons_to_like_an_action_need_not_count_twice():
    def customers(count):
        return [dict(zip("xyz", own, strict=True)) for own in (shop.rng.random((count, 3)) < 0.3).tolist()]

    shop = Shop(policy="thompson")
    shop.play(6, 4_000, customers, rate=lambda own, _: 0.2 if any(own.values()) else 0.02)
    asking = [{"x": True, "y": more, "z": more} for more in (False, True)]
    one, three = (decision.actions[0].propensity for decision in shop.ask(asking, candidates=["a"]))
    assert (one, three) == pytest.approx((0.2, 0.2), rel=0.25)


def test_hundreds_of_attributes_and_thousands_of_actions():
    shop = Shop()
    shop.put(*(f"more-{n}" for n in range(2_497)))

    def customers(count):
        noise = shop.rng.integers(5, size=(count, 698)).tolist()
        return [dict(enumerate(row)) | own for row, own in zip(noise, shop.customers(count), strict=True)]

    shop.play(
        3,
        1_000,
        customers,
        rate=lambda own, _: 0.3 if own["segment"] == "a" else 0.02,
        sent=lambda own: {str(k): v for k, v in own.items()},
    )
    assert (shop.report.state, next(iter(shop.report.attributes))) == ("in_use", "segment")
