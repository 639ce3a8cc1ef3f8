"""A bank's quarter, judged from the messages alone."""

import random
from collections import Counter, defaultdict

from recount import attributed, counts_of, kept_out, recount

from engine import Engine

START, HOUR, DAY = 1_800_000_000_000, 3_600_000, 86_400_000
PRODUCTS, CUSTOMERS, BUDGET = [f"product-{n}" for n in range(15)], [f"c{n}" for n in range(1_200)], 1_000
RULE = {"after_positive": "365d", "after_ignored": {"count": 3, "within": "30d", "pause": "60d"}}
RULE_MS = {"after_positive": 365 * DAY, "count": 3, "within": 30 * DAY, "pause": 60 * DAY}
RUNS = [(0, "email"), (1, "sms"), (3, "email"), (4, "sms")]


def product_of(action_id):
    return action_id.split("/")[0]


def test_no_limit_is_passed_no_offer_is_suppressed_each_budget_is_exact_and_each_sale_counts_once():
    now_ms, chance = START, random.Random(0)
    engine = Engine(seed=0, clock=lambda: now_ms, maturity_floor=1, total_contact_limit="2/7d")
    engine.put_actions(
        {
            "action_id": f"{name}/{channel}/{n}",
            "product_id": name,
            "channel": channel,
            "direction": "outbound",
        }
        | {"value": 30 if name in PRODUCTS[:2] else 1}
        for name in PRODUCTS
        for channel in ("email", "sms")
        for n in range(3)
    )
    engine.put_products(
        {"product_id": name, "suppress": RULE, "budget": {"max": BUDGET} if name in PRODUCTS[:2] else None}
        for name in PRODUCTS
    )
    shown, sales, sent, left = [], [], [], set()
    for week in range(13):
        for day, channel in RUNS:
            now_ms = START + (7 * week + day) * DAY + week * HOUR
            if not day:  # the sales file comes once a week, shuffled, and overlaps the last
                due = [sale for sale in sales if now_ms - 10 * DAY < sale["time"] <= now_ms]
                engine.record_responses(chance.sample(due, len(due)))
                sent += [(sale, now_ms) for sale in due]
                left.update(leavers := chance.sample(CUSTOMERS, 5))
                engine.suppress({"customer_id": name} for name in leavers)
                engine.sync()
            run = f"{week}-{day}"
            decisions = engine.decide(
                {"request_id": run, "customer_id": c, "channel": channel} for c in CUSTOMERS
            )
            offers = [
                {
                    "request_id": run,
                    "customer_id": d.customer_id,
                    "action_id": d.actions[0].action_id,
                    "time": now_ms,
                }
                for d in decisions
                if d.actions
            ]
            blocked = kept_out(shown, sent, lambda *_: 7 * DAY, product_of, RULE_MS, now_ms) if offers else ()
            for offer in offers:
                who, product = offer["customer_id"], product_of(offer["action_id"])
                assert who not in left and (who, product) not in blocked
                if chance.random() < 0.05:
                    time = now_ms + chance.randrange(9 * DAY)
                    sales.append({"customer_id": who, "product_id": product, "time": time, "value": 50})
            engine.record_impressions(offers)
            shown += [(offer, now_ms) for offer in offers]

    contacts = defaultdict(list)
    for offer, time in shown:
        contacts[offer["customer_id"]].append(time)
    assert all(
        b - a >= 7 * DAY for times in contacts.values() for a, b in zip(times, times[2:], strict=False)
    )
    assert len(shown) > 25 * (len(CUSTOMERS) - len(left))
    offered = Counter(product_of(offer["action_id"]) for offer, _ in shown)
    assert [offered[name] for name in PRODUCTS[:2]] == [BUDGET, BUDGET]
    now_ms += 9 * DAY
    answers = attributed(shown, sent, lambda *_: 7 * DAY, product_of)
    assert len(answers) > 500
    assert counts_of(engine.beliefs()) == recount(shown, answers, lambda *_: 7 * DAY, now_ms)
