"""Joining, de-duplicating and counting events."""

import json
from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np

from benchmarks import peers
from benchmarks.harness import (
    BATCHED,
    ENGINE,
    Bench,
    Contender,
    Record,
    Row,
    RunningEngine,
    Usage,
    WrongAnswer,
)
from benchmarks.traffic import COLUMNS, Events, action_names, catalogue
from engine.kafka.reader import Reader

IDS = 3_000_000
UNIT = "events / CPU-s"

_FAUST_SHARE = 1 / 50


def count(bench: Bench) -> Iterator[Row]:
    """Join, de-duplicate and count 3.7 million events, against Kafka Streams, Quix Streams and Faust."""
    events = Events(bench.scaled(IDS))
    chunks = list(events.chunks(warm_up(events)))
    engine_rate(bench, Events(bench.scaled(IDS // 4)))  # or only the first contender would meet a cold broker
    ours, usage = engine_rate(bench, events, chunks)
    yield Row("count", ENGINE, ours, UNIT)
    yield Row("count: peak memory", ENGINE, usage.pss_mb, "MB PSS")
    for name in bench.peers:
        work = Events(bench.scaled(int(IDS * _FAUST_SHARE))) if name == "faust" else events
        with peers.running(bench, name, "count") as peer:
            theirs, usage = _rate(peer, work, chunks if work is events else None, BATCHED)
        yield Row("count", name, theirs, UNIT)
        yield Row("count: peak memory", name, usage.pss_mb, "MB PSS")
        yield Row("count", ENGINE, ours, UNIT, theirs, name)


def large(bench: Bench) -> Iterator[Row]:
    """The engine alone, with 10,000 actions and with 30 million ids."""
    ids = bench.scaled(IDS)
    works = {"10,000 actions": (ids, 10_000), f"{10 * ids:,} ids": (10 * ids, 100)}
    before, _ = engine_rate(bench, Events(ids))
    measured = {work: engine_rate(bench, Events(*size)) for work, size in works.items()}
    base = (before + engine_rate(bench, Events(ids))[0]) / 2  # a machine's speed drifts over so long a run
    yield Row("count", ENGINE, base, UNIT)
    for work, (rate, usage) in measured.items():
        yield Row(f"count, {work}", ENGINE, rate, UNIT, base, "its base rate")
        yield Row(f"count, {work}: peak memory", ENGINE, usage.rss_mb, "MB RSS")
        yield Row(f"count, {work}: peak memory", ENGINE, usage.pss_mb, "MB PSS")


def engine_rate(
    bench: Bench, events: Events, chunks: Iterable[list[Record]] | None = None, producer: dict = BATCHED
) -> tuple[float, Usage]:
    with bench.engine() as engine:
        engine.client.put_actions(catalogue(events.actions))
        return _rate(engine, events, chunks, producer)


def warm_up(events: Events) -> int:
    """How many events are counted before the measuring starts: enough for Java to compile its hot code."""
    return min(len(events) // 10, 400_000)


def engine_counts(engine: RunningEngine, actions: int) -> np.ndarray:
    engine.sync()
    beliefs = engine.client.beliefs()
    return np.array([[getattr(beliefs[name], c) for c in COLUMNS] for name in action_names(actions)])


def check(counts: np.ndarray, expected: np.ndarray) -> None:
    if not np.array_equal(counts, expected):
        raise WrongAnswer(f"counted {counts.sum(axis=0)}, not {expected.sum(axis=0)}, of {COLUMNS}")


def _rate(
    contender: Contender, events: Events, chunks: Iterable[list[Record]] | None, settings: dict
) -> tuple[float, Usage]:
    ours, first = isinstance(contender, RunningEngine), warm_up(events)
    counts = partial(engine_counts if ours else _peer_counts, contender, events.actions)
    send = partial(contender.send, contender.producer(settings), topic=None if ours else "events")
    send(events.chunks(0, first))
    check(counts(), events.recount(first))
    with contender.measured() as usage:
        send(chunks or events.chunks(first))
        counted = counts()
    check(counted, events.recount())
    return (len(events) - first) / usage.cpu_s, usage


def _peer_counts(peer: Contender, actions: int) -> np.ndarray:
    """A peer publishes an action's counts only when it meets an event with no request id."""
    names, counts = action_names(actions), {}
    asks = [("impressions", name.encode(), json.dumps({"action_id": name}).encode()) for name in names]
    with Reader.of(peer.cluster, "counts", from_start=False) as reader:

        def all_in() -> bool:
            counts.update({message.key().decode(): json.loads(message.value()) for message in reader.poll()})
            return len(counts) == actions

        peer.send(peer.producer(), [asks], "events")
        peer.wait_for(all_in)
    return np.array([counts[name] for name in names])
