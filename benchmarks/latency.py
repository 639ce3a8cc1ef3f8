"""How long a caller waits: for a decision, and for a response to show in the decisions."""

import random
import time
from collections.abc import Callable, Iterator
from itertools import chain

import numpy as np
from confluent_kafka import Consumer

from benchmarks.decide import await_answers, check_one_each, read_decision, taught_engine, taught_quix
from benchmarks.harness import ENGINE, PATIENCE_S, Bench, Contender, Row, WrongAnswer
from benchmarks.traffic import catalogue, requests

PER_SECOND = 1_000

_WARM_UP = 8 * PER_SECOND
_QUIX_COMMITS_MS = (2, 10, 40)
_QUANTILES = {"median": 0.5, "p99": 0.99}


def latency(bench: Bench) -> Iterator[Row]:
    """Request to committed decision at 1,000 a second, against Quix Streams."""
    count = bench.scaled(15 * PER_SECOND)
    for _ in range(2):  # the first round warms the broker's Java up for small transactions, for everyone
        with taught_engine(bench, catalogue(100)) as engine:
            ours = _quantiles_ms(engine, count)
    yield from (Row(f"request to decision, {name}", ENGINE, ms, "ms") for name, ms in ours.items())
    if "quix" in bench.peers:
        tries = []
        for commit_ms in _QUIX_COMMITS_MS:
            with taught_quix(bench, commit_ms / 1_000) as quix:
                tries.append(_quantiles_ms(quix, count))
            for name, ms in tries[-1].items():
                yield Row(f"request to decision, {name}", f"quix, {commit_ms} ms commits", ms, "ms")
        for name, ms in ours.items():
            best = min(theirs[name] for theirs in tries)
            yield Row(f"request to decision, {name}", ENGINE, ms, "ms", best, "quix's best")


def freshness(bench: Bench) -> Iterator[Row]:
    """From sending a positive response to getting a decision whose propensity has risen for it."""
    channels, waits_ms, rng = range(bench.scaled(100, least=5)), [], random.Random(0)
    shown = [{"request_id": n, "customer_id": n, "action_id": n} for n in channels]
    with bench.engine() as engine:
        client = engine.client

        def propensity(channel: int) -> float:
            [decision] = client.decide([{"request_id": "r", "customer_id": "c", "channel": channel}])
            return decision.actions[0].propensity

        client.put_actions([{"action_id": n, "channel": n, "direction": "inbound"} for n in channels])
        client.record_impressions(shown)
        engine.sync()
        for channel in channels:
            before = propensity(channel)
            time.sleep(rng.random() / 2)  # or each response would fall just after one of the worker's ticks
            sent = time.monotonic()
            client.record_responses([{**shown[channel], "outcome": "positive"}])
            while propensity(channel) < 1.05 * before:
                if time.monotonic() > sent + 60:
                    raise WrongAnswer("a positive response did not raise its action's propensity")
            waits_ms.append(1_000 * (time.monotonic() - sent))
    for name, share in _QUANTILES.items():
        yield Row(f"response to changed decision, {name}", ENGINE, np.quantile(waits_ms, share), "ms")


def waits_s(
    contender: Contender, numbers: range, per_second: float, meanwhile: Callable[[], object] = lambda: None
) -> np.ndarray:
    """Send these requests at a steady rate, and time each from when it was due until its decision is read.

    `meanwhile` is called once, as the first request leaves, and must not block.
    """
    cluster, producer = contender.cluster, contender.producer({"linger.ms": 0})
    settings = {"group.id": "caller", "isolation.level": "read_committed", "enable.auto.commit": False}
    consumer = cluster.client(Consumer, settings)
    ends = cluster.offsets(cluster.partitions("decisions"), "stable")
    consumer.assign([cluster.at(partition, offset) for partition, offset in ends.items()])
    records, topic = list(chain(*requests(numbers.start, numbers.stop))), cluster.name("requests")
    due = time.monotonic() + 1 + np.arange(len(records)) / per_second  # a second for the consumer to connect
    waits, sent = {}, 0
    try:
        while len(waits) < len(records):
            while sent < len(records) and due[sent] <= time.monotonic():
                if not sent:
                    meanwhile()
                producer.produce(topic, records[sent][2], records[sent][1])
                sent += 1
            pause_s = due[sent] - time.monotonic() if sent < len(records) else 0.1
            if message := consumer.poll(max(pause_s, 0.001)):
                if (place := read_decision(message.value()).number - numbers.start) >= 0:
                    waits[place] = time.monotonic() - due[place]
            elif time.monotonic() > due[-1] + PATIENCE_S / 10:
                raise WrongAnswer(f"{len(records) - len(waits):,} requests got no decision")
            producer.poll(0)
    finally:
        consumer.close()
    return np.array([waits[place] for place in range(len(records))])


def _quantiles_ms(contender: Contender, count: int) -> dict[str, float]:
    contender.send(contender.producer(), requests(0, 100))
    await_answers(contender)
    waits = waits_s(contender, range(100, 100 + _WARM_UP + count), PER_SECOND)[_WARM_UP:]
    check_one_each(contender, 100 + _WARM_UP + count)
    return {name: 1_000 * np.quantile(waits, share) for name, share in _QUANTILES.items()}
