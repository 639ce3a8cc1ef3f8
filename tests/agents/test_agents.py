"""The agents together, without a broker: any order of batches, and crashes around any commit."""

import json
import random
from collections import Counter
from types import SimpleNamespace

import examples
import pytest
from driver import Driver
from outside import action, event, request
from recount import counts_of, recount, rejoin

HOUR, DAY = 3_600_000, 86_400_000
ACTIONS = [action(name) for name in "abcd"] + [
    action(n, "email", min_reach=1, response_window="1h") for n in "ef"
]


def window_ms(*_):
    return HOUR


def beliefs(driver):
    return {belief["action_id"]: SimpleNamespace(**belief) for belief, _ in driver.read("beliefs")}


def examples_of(driver):
    return examples.of_records(
        [record.value for record in driver.logs["examples"]], list(driver.catalogue.slots)
    )


def traffic(chance):
    number = chance.randrange(60)
    attributes = {"age": number, "Town": f"t{number % 3}", "gender": "x"}
    asked = request(number, chance.choice(["web", "web", "email"]), limit=chance.choice([1, 1, 3]))
    asked |= {"attributes": attributes} if number % 4 else {}
    asked |= {"scores": {"a": 0.25, "e": 0.5}} if number % 5 == 0 else {}
    seen = event(number, chance.choice("abcdef"))
    said = chance.choice(
        [{}, {}, {}, {"position": 4}, {"group": "control"}, {"attributes": {"age": -1, "x": 1}}]
    )
    answer = {
        "outcome": chance.choice(["positive", "positive", "negative"]),
        "value": chance.choice([None, 5, 7.5]),
    }
    return chance.choice([("requests", asked), ("impressions", seen | said), ("responses", seen | answer)])


@pytest.mark.parametrize("seed", range(12))
def test_counts_and_examples_are_exact_whatever_the_order_and_the_crashes(seed, tmp_path):
    chance, share = random.Random(seed), seed % 2 * 0.3
    with Driver(tmp_path, ACTIONS, predictors="age,town", control_share=share) as driver:
        for _ in range(600):
            topic, message = traffic(chance)
            driver.now_ms += chance.randrange(1, 20_000)
            driver.produce(topic, [message])
            if chance.random() < 0.25:
                topic = chance.choice(["requests", "offers", "impressions", "responses", "journal"])
                driver.step(topic, chance.randrange(1, 40), chance.choice([None] * 6 + ["before", "after"]))
                driver.step("outbound")
            if chance.random() < 0.01:
                driver.stop("journal", lose_disk=True)
        driver.settle()

        decisions, shown, answers = map(driver.read, ("decisions", "impressions", "responses"))
        assert len(decisions) == len(driver.logs["requests"])
        assert "gender" not in str(decisions) and not any(
            b"gender" in r.value for r in driver.logs["journal"]
        )
        expected = rejoin(
            decisions, shown, answers, window_ms, 4 * DAY, control_group=share, predictors={"age"}
        )
        assert examples_of(driver) == expected and expected.total() > 30
        counted, recounted = counts_of(beliefs(driver)), recount(shown, answers, window_ms, 0)
        for name, counts in recounted.items():  # whether windows have closed depends on the marks
            counts["pending"], counts["negatives"] = (
                counted[name]["pending"],
                counts["negatives"] + counts["pending"],
            )
            counted[name]["negatives"] += counted[name]["pending"]
        assert counted == recounted
        caps = {cap["action_id"]: cap["positives"] for cap, _ in driver.read("reach-caps")}
        assert caps == {name: belief.peak_positives for name, belief in beliefs(driver).items()}


def test_a_ledger_rebuilt_from_a_trimmed_journal_still_has_every_join(tmp_path, monkeypatch):
    """Each impression comes as late as its decision allows, and each response as late as its impression does."""
    monkeypatch.setattr("engine.agents.ledger._TRIM_S", 0)
    with Driver(tmp_path, ACTIONS, predictors="age", grace="1h") as driver:
        for step in range(30):
            driver.produce("requests", [request(step, limit=4, attributes={"age": step})])
            driver.produce("impressions", [event(step - 4)])
            driver.produce(
                "responses", [event(step - 8, outcome="positive", time=driver.now_ms - 2 * HOUR)] * (step > 7)
            )
            for topic in ("requests", "offers", "impressions", "responses", "journal"):
                driver.step(topic)
            driver.stop("journal", lose_disk=step % 3 == 0)
            driver.now_ms += HOUR // 2
        logs = map(driver.read, ("decisions", "impressions", "responses"))
        expected = rejoin(*logs, window_ms, HOUR, control_group=False, predictors={"age"})
        assert examples_of(driver) == expected and expected.total() == 26 and driver.journal_start > 40


def test_plain_decisions_leave_nothing_for_the_ledger(tmp_path):
    with Driver(tmp_path, ACTIONS) as driver:
        driver.produce(
            "requests", [request(n, c, attributes={"age": n}) for n in range(20) for c in ("web", "email")]
        )
        driver.produce("impressions", [event(n, attributes={"age": n}) for n in range(20)])
        driver.settle()
        assert (
            len(driver.logs["decisions"]) == 40 and not driver.logs["offers"] and not driver.logs["examples"]
        )
        assert not any(
            b"age" in record.value for topic in ("decisions", "journal") for record in driver.logs[topic]
        )


def test_a_bad_request_gets_a_dead_letter_and_an_empty_decision_in_the_same_commit(tmp_path):
    with Driver(tmp_path, ACTIONS) as driver:
        driver.produce("requests", [request(1), b"{", request(2, limit=0), request(3, "email")])
        driver.step("requests", crash="after")
        assert [(d["request_id"], d.get("reason")) for d, _ in driver.read("decisions")] == [
            ("r1", None),
            ("r2", "invalid"),
        ]
        assert (
            len(driver.logs["dead-letters"]),
            len(driver.logs["outbound"]),
            driver.committed["requests"],
        ) == (2, 1, 4)


def test_large_predictors_are_stored_once_a_request_and_fit_their_records(tmp_path):
    with Driver(tmp_path, ACTIONS, predictors="all") as driver:
        driver.produce(
            "requests", [request(n, limit=4, attributes={"text": f"{n}" * 450_000}) for n in range(10, 30)]
        )
        driver.produce("impressions", [event(n, name) for n in range(10, 30) for name in "abcd"])
        driver.settle()
        sizes = {topic: sum(len(record.value) for record in log) for topic, log in driver.logs.items()}
        assert sizes["entries"] < 20_000 and sizes["journal"] < 2.1 * sizes["requests"] > sizes["examples"]
        driver.produce("responses", [event(n, "a", outcome="positive", value=n) for n in range(10, 30)])
        driver.settle()
        assert driver.step("journal").batch_bytes < 10_000
        found = Counter((json.loads(one[0])["text"][:2], one[-1]) for one in examples_of(driver).elements())
        assert all(found[str(n), n] == 1 and found[str(n), 0] == 3 for n in range(10, 30))
