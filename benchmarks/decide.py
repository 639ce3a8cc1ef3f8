"""Deciding through Kafka."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain

import msgspec
import numpy as np

from benchmarks import peers
from benchmarks.harness import ENGINE, Bench, Contender, Row, RunningEngine, WrongAnswer
from benchmarks.traffic import action_names, catalogue, requests, response_rates
from engine.clock import now_ms
from engine.kafka.reader import read_all

REQUESTS = 1_000_000
UNIT = "decisions / CPU-s"

_SHOWN = 400
"""Impressions of each action that the beliefs have learned from."""


class Offer(msgspec.Struct, gc=False):
    action_id: str
    propensity: float


class Decision(msgspec.Struct, gc=False):
    request_id: str
    customer_id: str
    actions: list[Offer]

    @property
    def number(self) -> int:
        return int(self.request_id.removeprefix("request-"))


read_decision = msgspec.json.Decoder(Decision).decode


def decide(bench: Bench) -> Iterator[Row]:
    """Answer a million requests among 10, 100 and 1,000 actions, against Quix Streams at 100."""
    ours = {}
    for actions in (10, 1_000, 100):  # the last runs just before its peer
        with taught_engine(bench, catalogue(actions)) as engine:
            ours[actions] = rate(engine, bench.scaled(REQUESTS), actions)
        yield Row(f"decide, {actions:,} actions", ENGINE, ours[actions], UNIT)
    if "quix" in bench.peers:
        with taught_quix(bench, commit_s=1) as quix:
            theirs = rate(quix, bench.scaled(REQUESTS), 100)
        yield Row("decide, 100 actions", "quix", theirs, UNIT)
        yield Row("decide, 100 actions", ENGINE, ours[100], UNIT, theirs, "quix")


@contextmanager
def taught_engine(bench: Bench, actions: list[dict]) -> Iterator[RunningEngine]:
    with bench.engine() as engine:
        engine.client.put_actions(actions)
        for_each = zip(action_names(len(actions)), _positives(len(actions)), strict=True)
        shown_ms = now_ms()
        log = [
            {
                "request_id": n,
                "customer_id": n,
                "action_id": name,
                "time": shown_ms,
                "outcome": ("negative", "positive")[n < liked],
            }
            for name, liked in for_each
            for n in range(_SHOWN)
        ]
        engine.client.record_impressions(log)
        engine.client.record_responses(log)
        engine.sync()
        yield engine


@contextmanager
def taught_quix(bench: Bench, commit_s: float) -> Iterator[Contender]:
    for_each = zip(action_names(100), _positives(100), strict=True)
    beliefs = {name: (1 + liked, 1 + _SHOWN - liked) for name, liked in for_each}
    with peers.running(bench, "quix", "decide", json.dumps(beliefs), str(commit_s)) as quix:
        yield quix


def rate(contender: Contender, count: int, actions: int, extras: list[dict] | None = None) -> float:
    """Decisions a CPU-second, after a tenth as many to warm up."""
    first, producer = count // 10, contender.producer()
    chunks = list(requests(first, first + count, extras))
    contender.send(producer, requests(0, first, extras))
    await_answers(contender)
    with contender.measured() as usage:
        contender.send(producer, chunks)
        await_answers(contender)
    decisions = check_one_each(contender, first + count)
    rates = dict(zip(action_names(actions), response_rates(actions), strict=True))
    chosen = [rates[offer.action_id] for offer in chain.from_iterable(d.actions for d in decisions)]
    if len(chosen) != len(decisions):
        raise WrongAnswer(f"{len(decisions):,} decisions made {len(chosen):,} offers")
    if np.mean(chosen) < np.quantile(list(rates.values()), 0.7):
        raise WrongAnswer(f"the offers' mean response rate is only {np.mean(chosen):.3f}")
    return count / usage.cpu_s


def await_answers(contender: Contender) -> None:
    cluster = contender.cluster
    ends = cluster.offsets(cluster.partitions("requests"), "end")
    contender.wait_for(lambda: cluster.committed("decide", list(ends), stable=False) == ends)


def check_one_each(contender: Contender, count: int) -> list[Decision]:
    cluster = contender.cluster
    written = cluster.partitions("decisions")
    contender.wait_for(lambda: cluster.offsets(written, "stable") == cluster.offsets(written, "end"))
    decisions = [read_decision(message.value()) for message in read_all(cluster, "decisions")]
    if sorted(decision.number for decision in decisions) != list(range(count)):
        raise WrongAnswer(f"{count:,} requests did not get one decision each; {len(decisions):,} came")
    return decisions


def _positives(actions: int) -> list[int]:
    return np.random.default_rng(0).binomial(_SHOWN, response_rates(actions)).tolist()
