"""A weekly campaign through the real command, while inbound requests go on."""

import json
import os
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import duckdb
import numpy as np
import psutil
from confluent_kafka import Message

from benchmarks.decide import taught_engine
from benchmarks.harness import ENGINE, Bench, Row, RunningEngine, WrongAnswer
from benchmarks.traffic import catalogue
from engine.clock import now_ms
from engine.kafka.reader import Reader

CUSTOMERS = 3_000_000
ACTIONS = 50
INBOUND_PER_SECOND = (20, 200)
"""Each inbound request gets a transaction of its own at these rates, which the broker pays for."""

_PATIENCE_S = 90
_TIERS = ["bronze", "silver", "gold"]


def campaign(bench: Bench) -> Iterator[Row]:
    """3 million customers, 50 actions, rules and the personal model; and inbound requests meanwhile."""
    for per_second in INBOUND_PER_SECOND:
        yield from _campaign(bench, per_second)


def _campaign(bench: Bench, per_second: int) -> Iterator[Row]:
    count = bench.scaled(CUSTOMERS)
    customers, offers = bench.folder / "customers.csv", bench.folder / "offers.csv"
    _write_customers(customers, count)
    budget = count // 500
    with taught_engine(bench, catalogue(100)) as engine:
        engine.client.configure(contact_limit="1/7d", control_share=0.05, predictors="age,tier,spend")
        engine.client.put_actions(_actions(budget))
        _teach(engine)
        warm = time.monotonic() + 1
        _inbound_waits_s(engine, "warm", per_second, lambda: time.monotonic() < warm)

        flags = ["--channel", "email", "--run-id", "w01", "--out", str(offers), "--json"]
        flags += ["--bootstrap-server", bench.broker.address, "--prefix", engine.cluster.prefix]
        with engine.measured() as worker:
            command = _Command([*bench.command, "campaign", str(customers), *flags])
            command.start()
            meanwhile = _inbound_waits_s(engine, "web", per_second, command.is_alive)
            ended = time.monotonic()
            engine.sync()
            behind_s = time.monotonic() - ended
    if command.failed:
        raise WrongAnswer("the campaign command failed")
    _check(customers, offers, count, budget, json.loads(command.printed))

    work = f"campaign, {count:,} customers, {per_second} inbound a second"
    yield Row(f"{work}, time", ENGINE, command.wall_s, "s")
    yield Row(f"{work}, until learning has caught up", ENGINE, command.wall_s + behind_s, "s")
    yield Row(f"{work}, command CPU", ENGINE, command.cpu_s, "CPU-s")
    yield Row(f"{work}, worker CPU", ENGINE, worker.cpu_s, "CPU-s")
    yield Row(f"{work}, command peak memory", ENGINE, command.rss_mb, "MB")
    yield Row(f"{work}, worker peak memory, all processes", ENGINE, worker.rss_mb, "MB")
    yield Row(f"{work}, inbound p99 meanwhile", ENGINE, 1_000 * np.quantile(meanwhile, 0.99), "ms")


class _Command(threading.Thread):
    def __init__(self, line: list[str]) -> None:
        super().__init__()
        self._line = line

    def run(self) -> None:
        started = time.monotonic()
        self.rss_mb = 0.0
        with psutil.Popen(self._line, stdout=subprocess.PIPE) as process:
            # Sampled, since `ru_maxrss` starts from the peak of the process that forked it.
            while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
                self.rss_mb = max(self.rss_mb, process.memory_info().rss / 1e6)
                time.sleep(0.1)
            self.printed = process.stdout.read()
        _, self.failed, usage = ended
        self.wall_s, self.cpu_s = time.monotonic() - started, usage.ru_utime + usage.ru_stime


def _inbound_waits_s(
    engine: RunningEngine, name: str, per_second: int, going_on: Callable[[], bool]
) -> list[float]:
    """Each request's wait from when it was due. Like any caller, this reads past the campaign's decisions."""
    producer, topic = engine.producer({"linger.ms": 0}), engine.cluster.name("requests")
    waiting, waits, sent = {}, [], 0
    with Reader.of(engine.cluster, "decisions", from_start=False) as reader:
        reader.poll(0.3)
        started = time.monotonic()
        while (sending := going_on()) or waiting:
            while sending and (due := started + sent / per_second) <= time.monotonic():
                request = {"request_id": f"{name}-{sent}", "customer_id": sent, "channel": "web"}
                producer.produce(topic, json.dumps(request))
                waiting[request["request_id"].encode()], sent = due, sent + 1
            producer.poll(0)
            answered = waiting.keys() & map(Message.key, reader.poll(0.005))
            waits += [time.monotonic() - waiting.pop(key) for key in answered]
            if waiting and time.monotonic() > next(iter(waiting.values())) + _PATIENCE_S:
                raise WrongAnswer(f"an inbound request got no decision in {_PATIENCE_S} s")
    return waits


def _actions(budget: int) -> list[dict]:
    """All have three rules; every fifth has a budget; every seventh is untried, and so capped."""
    return [
        {
            "action_id": f"email-{n}",
            "channel": "email",
            "direction": "outbound",
            "prior": {"positives": 20 + n % 10 + 20 * (n % 5 == 0), "negatives": 2_000},
            "min_reach": None if n % 7 == 6 else 1,
            "budget": {"max": budget} if n % 5 == 0 else None,
            "eligibility": [
                {"attribute": "age", "op": ">=", "value": 18 + n % 25},
                {"attribute": "tier", "op": "not_in", "value": [_TIERS[n % 3]]},
                {"attribute": "opted_in", "op": "=", "value": True},
            ],
        }
        for n in range(ACTIONS)
    ]


def _teach(engine: RunningEngine) -> None:
    """Last month's e-mails, from which the personal model learns that each tier has its own favourites."""
    rng, sent_ms = np.random.default_rng(0), now_ms() - 30 * 86_400_000
    log, won = [], []
    for n, (action, age, tier) in enumerate(rng.integers([ACTIONS, 61, 3], size=(50_000, 3)).tolist()):
        log.append(
            {"request_id": n, "customer_id": f"past-{n}", "action_id": f"email-{action}", "time": sent_ms}
        )
        if rng.random() < (0.06 if tier == (action + 1) % 3 else 0.005) * (1 + 2 * (action % 5 == 0)):
            won.append(log[-1] | {"outcome": "positive"})
        log[-1]["attributes"] = {"age": 18 + age, "tier": _TIERS[tier], "spend": n % 9973 / 4}
    engine.client.record_impressions(log)
    engine.client.record_responses(won)
    engine.sync()
    if engine.client.predictors()["email"].state != "in_use":
        raise WrongAnswer("the personal model is not in use")


def _write_customers(path: Path, count: int) -> None:
    columns = f"""lpad(n::VARCHAR, 10, '0') AS customer_id, 'Customer ' || n AS name, 18 + n % 61 AS age,
        {_TIERS}[1 + n % 3] AS tier, n % 20 > 0 AS opted_in, n % 9973 / 4 AS spend"""
    with duckdb.connect() as db:
        db.sql(f"SELECT {columns} FROM range({count}) AS numbers(n)").to_csv(str(path))


def _check(customers: Path, offers: Path, count: int, budget: int, summary: dict) -> None:
    with duckdb.connect() as db:
        db.read_csv(str(customers), dtype={"customer_id": "VARCHAR"}).create_view("customers")
        db.read_csv(str(offers), all_varchar=True).create_view("offers")
        broken = f"age < 18 + n % 25 OR tier = {_TIERS}[1 + n % 3] OR NOT opted_in"
        found = db.execute(
            f"""SELECT count(*), count(DISTINCT customer_id), count(*) FILTER (n IS NOT NULL AND ({broken}))
            FROM (SELECT customer_id, action_id[7:]::INT AS n FROM offers) JOIN customers USING (customer_id)"""
        ).fetchone()
    if found != (count, count, 0):
        raise WrongAnswer(f"rows, customers and broken rules are {found}, for {count:,} customers")
    if {summary["by_action"].get(f"email-{n}") for n in range(0, ACTIONS, 5) if n % 7 != 6} != {budget}:
        raise WrongAnswer("a budget was not used exactly")
    customers.unlink()
    offers.unlink()
