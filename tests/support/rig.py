"""Workers under load, and the audit that every fault must pass: the recount's figures, one decision a request."""

import itertools
import json
import os
import random
import sys
import threading
import time
from collections import Counter, defaultdict
from pathlib import Path

import daily
import examples
from outside import action, consume, now_ms, producer
from recount import attributed, counts_of, kept_out, recount, rejoin

from engine import Client
from engine.core.messages.times import duration_ms
from engine.kafka import topics
from engine.worker.local import LocalWorker

ACTIONS = [f"web-{number}" for number in range(8)]
BUDGETS = {"scarce": 150, "plenty": 10**9}
CONTACTS, KINDS, PRODUCTS = 2, ("impressions", "responses"), {"letter": "gold"}
PATIENCE_S = 120
TICK_S = 0.3
"""Traffic comes in bursts, since each costs every agent a transaction."""
RULE = {"after_positive": "1d", "after_ignored": {"count": 3, "within": "10s", "pause": "1d"}}
RULE_MS = {"after_positive": 86_400_000, "count": 3, "within": 10_000, "pause": 86_400_000}


def is_reported(customer):
    """Only every other customer has e-mail impressions. The rest have exactly the contacts that were decided."""
    return int(customer[1:]) % 2


class Rig:
    def __init__(
        self, address, folder, *, window="1h", grace="1d", rate=150, seed=0, sales=False, **settings
    ):
        self.bootstrap_server, self.prefix, self.folder = address, f"rig-{os.urandom(4).hex()}", folder
        self.window_ms, self.grace_ms, self.workers = duration_ms(window), duration_ms(grace), []
        self.settings = {"partitions": 2, "journal_partitions": 2, **settings}
        self.settings |= {"grace": grace, "contact_limit": f"{CONTACTS}/7d", "predictors": "number"}
        self.settings |= {"attribution_grace": grace}
        self.client = Client(address, prefix=self.prefix, timeout=PATIENCE_S, create_topics=False)
        layout = topics.Layout(self.settings["partitions"], self.settings["journal_partitions"])
        topics.create_missing(self.client.cluster, layout)
        self.client.put_actions(
            [action(name, response_window=window) for name in ACTIONS]
            + [
                action(name, "email", min_reach=1, budget={"max": most}, value=1e6 if name == "scarce" else 1)
                | {"response_window": window}
                for name, most in BUDGETS.items()
            ]
        )
        self._sales = sales
        if sales:
            self.client.put_actions([action("letter", "post", product_id="gold", response_window=window)])
            self.client.put_products([{"product_id": "gold", "suppress": RULE}])
        self._random, self._rate, self._numbers = random.Random(seed), rate, itertools.count()
        self._flowing, self._thread = threading.Event(), None

    def topic(self, name):
        return f"{self.prefix}.{name}"

    def worker(self, name, *, crash_at=None, wait=True, **settings):
        """Start a worker on the folder `name`. `crash_at` is one of `crashing.STEPS`."""
        if crash_at:
            settings["command"] = [sys.executable, str(Path(__file__).with_name("crashing.py")), crash_at]
        worker = LocalWorker(
            self.bootstrap_server, self.prefix, self.folder / name, **self.settings | settings
        )
        self.workers.append(worker)
        return worker.start(wait=wait)

    def start_traffic(self):
        self._flowing.set()
        self._thread = threading.Thread(target=self._traffic, daemon=True)
        self._thread.start()

    def stop_traffic(self):
        self._flowing.clear()
        if self._thread:
            self._thread.join()

    def wait_for(self, condition, what):
        deadline = time.monotonic() + PATIENCE_S
        while not (result := condition()):
            assert time.monotonic() < deadline, f"waited in vain for {what}\n{self.logs()}"
            time.sleep(0.1)
        return result

    def keeps_working(self):
        """Wait until a new request of each direction is decided, and all events so far are counted."""
        number = next(self._numbers)
        probes = [
            {"request_id": f"p{number}", "customer_id": f"p{number}", "channel": c} for c in ("web", "email")
        ]
        try:
            assert all(decision.actions for decision in self.client.decide(probes))
            self.client.sync()
        except TimeoutError as error:
            raise AssertionError(f"{error}\n{self.logs()}") from None

    def audit(self):
        self.stop_traffic()
        self.keeps_working()
        self.audit_counts()
        self.audit_decisions()
        if self.grace_ms >= 60_000:  # or an impression may be forgotten while its request waits for a worker
            self.audit_examples()
        if self._sales:
            self.audit_suppression()

    def audit_suppression(self):
        shown, sales = (
            [own for own in self.accepted(topic) if own[0]["customer_id"][0] == "s"] for topic in KINDS
        )
        expected = kept_out(shown, sales, lambda *_: self.window_ms, PRODUCTS.get, RULE_MS, now_ms())
        customers = {message["customer_id"] for message, _ in shown + sales}
        decisions = self.client.decide(
            {"request_id": "audit", "customer_id": c, "channel": "post"} for c in customers
        )
        assert 0 < len(expected) < len(customers)
        assert {(d.customer_id, "gold") for d in decisions if d.reason == "suppressed"} == expected

    def responses(self, impressions):
        return attributed(impressions, self.accepted("responses"), lambda *_: self.window_ms, PRODUCTS.get)

    def accepted(self, topic):
        """A long outage can hold a sale back for more than `attribution_grace`, and then it is a dead letter."""
        return [
            (message, arrival)
            for message, arrival in self.arrivals(topic)
            if "request_id" in message or arrival <= message["time"] + self.grace_ms
        ]

    def arrivals(self, topic):
        return [(json.loads(message.value()), message.timestamp()[1]) for message in consume(self, topic)]

    def audit_examples(self):
        self.client.sync()
        logs = self.arrivals("decisions"), (shown := self.arrivals("impressions")), self.responses(shown)
        rules = {"control_group": self.settings.get("control_share"), "predictors": {"number"}}
        expected = rejoin(*logs, lambda *_: self.window_ms, self.grace_ms, **rules)
        values = [message.value() for message in consume(self, "examples")]
        found = examples.of_records(values, list(self.client.catalogue().slots))
        assert not found - expected and not expected - found, self.logs()
        self.examples = found.total()

    def audit_counts(self):
        answers = self.responses(shown := self.arrivals("impressions"))
        short = self.window_ms <= 60_000
        if short:
            self.wait_for(
                lambda: not any(b.pending for b in self.client.beliefs().values()), "windows to close"
            )
        expected = recount(shown, answers, lambda *_: self.window_ms, float("inf") if short else now_ms())
        assert sum(counts["positives"] for counts in expected.values()) > 0
        self.wait_for(lambda: self.client.progress().watermark_ms, "a watermark")
        found = counts_of(self.client.beliefs())
        assert found == expected, f"counted {found}\nexpected {expected}\n{self.logs()}"
        self.audit_report(shown, answers)

    def audit_report(self, shown, answers):
        """An impression may have several sales, so only those with a request id are recounted by value."""
        expected = daily.recount(shown, answers, lambda *_: self.window_ms)
        found = daily.of_report(self.client.report(["day", "action"]))
        assert {key: row[: 2 if key[1] in PRODUCTS else 3] for key, row in found.items()} == {
            key: row[: 2 if key[1] in PRODUCTS else 3] for key, row in expected.items()
        }

    def audit_decisions(self):
        def identities(messages):
            return Counter((m["request_id"], m["customer_id"], m["channel"]) for m in messages)

        asked = identities(json.loads(m.value()) for m in consume(self, "requests"))

        def all_decided():
            found = [json.loads(m.value()) for m in consume(self, "decisions")]
            return len(found) >= asked.total() and found

        decisions = self.wait_for(all_decided, "every decision")
        assert identities(decisions) == asked, self.logs()

        outbound = defaultdict(list)
        for decision in decisions:
            if decision["channel"] == "email":
                outbound[decision["request_id"], decision["customer_id"]].append(decision)
        used, contacts = Counter(), Counter()
        for (_, customer), given in outbound.items():
            assert sum(not decision["repeat"] for decision in given) == 1
            assert all(decision["actions"] == given[0]["actions"] for decision in given)
            used.update(offer["action_id"] for offer in given[0]["actions"])
            contacts[customer] += bool(given[0]["actions"])
        asked_for = Counter(customer for _, customer in outbound)
        for customer, count in asked_for.items():
            most = min(count, CONTACTS)
            # A reported contact can take a decided one's place, but only for a customer who has enough requests.
            assert contacts[customer] == most or (is_reported(customer) and contacts[customer] < most < count)
        assert used["scarce"] == BUDGETS["scarce"] or (
            used["scarce"] < BUDGETS["scarce"] and used["plenty"] < 3
        )
        assert {name: use.used for name, use in self.client.budgets().items() if use.used} == used

    def logs(self):
        return "\n".join(
            f"--- {w.data_dir.name}, running: {w.running}\n{w.log_tail()}" for w in self.workers[-4:]
        )

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._flowing.clear()
        for worker in self.workers:
            worker.kill()
        self.client.close()
        deleted = self.client.cluster.admin.delete_topics(
            list(map(self.topic, topics.ALL)), request_timeout=5
        )
        for future in deleted.values():
            future.exception()

    def _traffic(self):
        out, chance, later = (
            producer(self, enable_idempotence=True, linger_ms=20, queue_buffering_max_messages=0),
            self._random.random,
            [],
        )

        def send(topic, message):
            out.produce(self.topic(topic), json.dumps(message), key=os.urandom(2))
            if chance() < 0.1:
                later.append((topic, message))

        while self._flowing.is_set():
            due, later = later, []
            for topic, message in due:
                send(topic, message)
            for _ in range(round(self._rate * TICK_S)):
                number = next(self._numbers)
                ids = {
                    "request_id": f"r{number}",
                    "customer_id": f"c{self._random.randrange(number // 3 + 1)}",
                }
                asked = (
                    {"channel": "email"}
                    if chance() < 0.5
                    else {"channel": "web", "limit": 1 + number % 2 * 3}
                )
                asked |= {"attributes": {"number": number, "secret": 1}} if chance() < 0.5 else {}
                send("requests", ids | asked)
                if self._sales and chance() < 0.2:
                    who = {
                        "customer_id": f"s{number // 15}",
                        "time": now_ms() - int(chance() * 1.5 * self.window_ms),
                    }
                    sale = "responses", who | {"product_id": "gold", "value": 5}
                    send(*sale) if chance() < 0.15 else later.append(
                        ("impressions", who | {"request_id": number, "action_id": "letter"})
                    )
                names = (
                    list(BUDGETS)
                    if asked["channel"] == "email" and is_reported(ids["customer_id"])
                    else ACTIONS
                )
                age_ms = 3 * self.window_ms if chance() < 0.2 else 0
                seen = ids | {"action_id": self._random.choice(names), "time": now_ms() - age_ms}
                if chance() < 0.4:
                    answer = {"outcome": "positive" if chance() < 0.7 else "negative", "value": number % 50}
                    answer["time"] = seen["time"] + int(chance() * 1.2 * self.window_ms)
                    answer["time"] -= 365 * 86_400_000 * (chance() < 0.05)
                    later.append(("responses", seen | answer)) if chance() < 0.7 else send(
                        "responses", seen | answer
                    )
                if chance() < 0.97:
                    later.append(("impressions", seen)) if chance() < 0.3 else send("impressions", seen)
            out.poll(0)
            time.sleep(TICK_S)
        out.flush(PATIENCE_S)
