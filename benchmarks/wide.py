"""The engine alone, on inputs of other kinds. Each rate is set against the plain input's."""

import subprocess
import sys
import time
from collections.abc import Iterator

import numpy as np

from benchmarks import count, decide
from benchmarks.harness import ENGINE, UNBATCHED, Bench, Row, RunningEngine, WrongAnswer
from benchmarks.latency import waits_s
from benchmarks.traffic import (
    Events,
    Style,
    action_names,
    catalogue,
    response_rates,
    ruled_attributes,
    ruled_catalogue,
)
from engine import Engine
from engine.testing.live import LiveEngine

_STYLES = {
    "ids of 200 characters": Style(request="r" * 184 + "%016x", customer="c" * 190 + "%010d"),
    "non-ASCII ids": Style(request="заявка-%016x", customer="顧客🙂-%d"),
    "RFC 3339 times": Style(times="rfc-3339"),
    "Schema Registry frames": Style(frame=b"\0\0\0\0\7"),
    "one hot customer": Style(customers=1),
}
_BAD = (
    b"not JSON",
    b'{"request_id":"r","action_id":"offer-0"}',
    b'{"request_id":"r","customer_id":"c","action_id":"never-put"}',
    b'{"request_id":"r","customer_id":"c","action_id":"offer-0","time":1700000000}',
)


def events(bench: Bench) -> Iterator[Row]:
    """Counting with long and non-ASCII ids, RFC 3339, frames, a hot customer, no batches, bad messages."""
    ids = bench.scaled(500_000)
    base, _ = count.engine_rate(bench, Events(ids))
    yield Row("count, plain", ENGINE, base, count.UNIT)
    for name, style in _STYLES.items():
        rate, _ = count.engine_rate(bench, Events(ids, style=style))
        yield Row(f"count, {name}", ENGINE, rate, count.UNIT, base, "plain")
    rate, _ = count.engine_rate(bench, Events(ids // 5), producer=UNBATCHED)
    yield Row("count, one event a produce", ENGINE, rate, count.UNIT, base, "plain")
    yield Row("count, only bad messages", ENGINE, _bad_rate(bench, ids // 2), count.UNIT, base, "plain")


def requests(bench: Bench) -> Iterator[Row]:
    """Deciding among 100 actions with rules on every action, and with scores on every request."""
    size, ruled = bench.scaled(500_000), ruled_catalogue(100)
    attributes = [{"attributes": ruled_attributes(n)} for n in range(244)]
    guesses = response_rates(100) * np.random.default_rng(0).uniform(0.5, 1.5, (100, 100))
    scores = [{"scores": dict(zip(action_names(100), row, strict=True))} for row in guesses.round(4).tolist()]
    base = None
    for name, actions, extras, share in (
        ("plain", catalogue(100), None, 1),
        ("rules on every action", ruled, attributes, 1),
        ("100 scores on every request", catalogue(100), scores, 0.4),
    ):
        with decide.taught_engine(bench, actions) as engine:
            rate = decide.rate(engine, int(size * share), 100, extras)
        yield Row(f"decide, {name}", ENGINE, rate, decide.UNIT, base, "plain" if base else "")
        base = base or rate


def lone(bench: Bench) -> Iterator[Row]:
    """`Engine.decide` with one request a call, among 100 actions: plain, with rules, and with no two alike."""
    rng, names = np.random.default_rng(0), action_names(100)
    alike = [
        {"request_id": n, "customer_id": n, "channel": "web", "attributes": ruled_attributes(n)}
        for n in range(bench.scaled(5_000))
    ]
    unlike = [request | {"candidates": rng.choice(names, 90, replace=False).tolist()} for request in alike]
    for name, actions, asked in (
        ("plain", catalogue(100), alike),
        ("with rules", ruled_catalogue(100), alike),
        ("with rules and 90 candidates of its own", ruled_catalogue(100), unlike),
    ):
        engine, passes_us = Engine(seed=1), []
        priors = ({"positives": 400 * rate, "negatives": 400 * (1 - rate)} for rate in response_rates(100))
        engine.put_actions(action | {"prior": prior} for action, prior in zip(actions, priors, strict=True))
        for _ in range(9):
            started = time.process_time()
            offered = sum(len(engine.decide([request])[0].actions) for request in asked)
            passes_us.append((time.process_time() - started) / len(asked) * 1e6)
        if offered != len(asked):
            raise WrongAnswer(f"{len(asked):,} requests got {offered:,} offers")
        yield Row(f"a lone request, {name}", ENGINE, np.median(passes_us), "µs")


def quiet(bench: Bench) -> Iterator[Row]:
    """An idle worker, a trickle of traffic, a test's own engine, `import engine` and `engine --help`."""
    seconds = bench.scaled(20, least=3)
    with decide.taught_engine(bench, catalogue(100)) as engine:
        time.sleep(12)  # until it counts as idle
        with engine.measured() as usage:
            time.sleep(seconds)
        yield Row("idle", ENGINE, 100 * usage.cpu_s / usage.wall_s, "% of a core")
        yield Row("idle: memory", ENGINE, usage.pss_mb, "MB PSS")
        with engine.measured() as usage:
            waits = waits_s(engine, range(10 * seconds), 10)
        yield Row("10 requests a second", ENGINE, 100 * usage.cpu_s / usage.wall_s, "% of a core")
        yield Row("10 requests a second: median wait", ENGINE, 1_000 * np.median(waits), "ms")
        yield Row("10 events a second", ENGINE, _trickle_percent(engine, seconds), "% of a core")
    started = time.monotonic()
    with LiveEngine(bench.broker.address, bench.folder / "live"):
        yield Row("start of a test's own engine", ENGINE, time.monotonic() - started, "s")
    for name, arguments in (
        ("import engine", ["-c", "import engine"]),
        ("from engine import Engine", ["-c", "from engine import Engine"]),
        ("engine --help", ["-m", "engine", "--help"]),
    ):
        yield Row(name, ENGINE, min(_run_ms([sys.executable, *arguments]) for _ in range(3)), "ms")


def _bad_rate(bench: Bench, size: int) -> float:
    with bench.engine() as engine:
        engine.client.put_actions(catalogue(100))
        producer, cluster = engine.producer(), engine.cluster
        with engine.measured() as usage:
            engine.send(producer, [[("impressions", b"%d" % n, _BAD[n % len(_BAD)]) for n in range(size)]])
            engine.sync()
        if (letters := sum(cluster.offsets(cluster.partitions("dead-letters"), "end").values())) != size:
            raise WrongAnswer(f"{size:,} bad messages became {letters:,} dead letters")
    return size / usage.cpu_s


def _trickle_percent(engine: RunningEngine, seconds: int) -> float:
    """The gaps between events are random, as real ones are."""
    before, trickle = count.engine_counts(engine, 100), Events(10 * seconds)
    producer, gaps_s = engine.producer(UNBATCHED), np.random.default_rng(0).exponential(size=len(trickle))
    dues_s = time.monotonic() + np.cumsum(gaps_s / gaps_s.mean() / 10)
    with engine.measured() as usage:
        for record, due_s in zip(next(trickle.chunks()), dues_s, strict=True):
            time.sleep(max(due_s - time.monotonic(), 0))
            engine.send(producer, [[record]])
    count.check(count.engine_counts(engine, 100) - before, trickle.recount())
    return 100 * usage.cpu_s / usage.wall_s


def _run_ms(command: list[str]) -> float:
    started = time.monotonic()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return 1_000 * (time.monotonic() - started)
