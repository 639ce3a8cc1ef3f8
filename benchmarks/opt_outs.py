"""What ten million opt-outs cost, and how soon suppression holds."""

import time
from collections.abc import Iterator
from functools import partial

import numpy as np
import psutil

from benchmarks.decide import rate, taught_engine
from benchmarks.harness import ENGINE, Bench, Contender, Row
from benchmarks.traffic import catalogue
from engine import Engine, Request, Suppression
from engine.clock import now_ms

OPT_OUTS, _STEP = 10_000_000, 20_000


def opt_outs(bench: Bench) -> Iterator[Row]:
    """Decisions with and without ten million opt-outs; a tenth of the requests are for someone who has one."""
    yield from _through_kafka(bench)
    yield from _in_process(bench.scaled(OPT_OUTS))


def suppression(bench: Bench) -> Iterator[Row]:
    """From a sale without a request id to the first decision that leaves its product out."""
    with bench.engine() as engine:
        rule = {"suppress": {"after_positive": "1d"}}
        engine.client.put_actions([{"action_id": "gold", "channel": "web", "direction": "inbound"} | rule])
        waits_s = []
        for customer in range(40):
            start = time.monotonic()
            engine.client.record_responses(
                [{"customer_id": customer, "product_id": "gold", "time": now_ms()}]
            )
            while engine.client.decide([Request(time.time_ns(), customer, "web")])[0].actions:
                pass
            waits_s.append(time.monotonic() - start)
    yield Row("sale to suppression, median", ENGINE, float(np.median(waits_s)), "s")
    yield Row("sale to suppression, longest of 40", ENGINE, max(waits_s), "s")


def _through_kafka(bench: Bench) -> Iterator[Row]:
    actions, rates = catalogue(100), dict[int, float]()
    for count in (0, bench.scaled(OPT_OUTS)):
        with taught_engine(bench, actions) as engine:
            for part in _opt_outs(count, actions):
                engine.client.suppress(part)
            engine.wait_for(partial(_is_idle, engine))  # every role has loaded them
            rates[count] = rate(engine, bench.scaled(1_000_000), len(actions))
    without, loaded = rates.values()
    yield Row("opt-outs, through Kafka", ENGINE, loaded, "decisions / CPU-s", without, "none")


def _is_idle(engine: Contender) -> bool:
    with engine.measured() as usage:
        time.sleep(2)
    return usage.cpu_s < 0.4 * usage.wall_s


def _in_process(count: int) -> Iterator[Row]:
    actions, engines = catalogue(100), (Engine(seed=1), Engine(seed=1))
    channel = actions[0]["channel"]
    for engine in engines:
        engine.put_actions(actions)
    before, start = psutil.Process().memory_info().rss, time.process_time()
    for part in _opt_outs(count, actions):
        engines[1].suppress(part)
    engines[1].decide([Request("r", "c", channel)])
    yield Row("opt-outs, loading", ENGINE, time.process_time() - start, "s")
    yield Row("opt-outs, memory", ENGINE, (psutil.Process().memory_info().rss - before) / 1e6, "MB")
    numbers = np.random.default_rng(0).integers(10 * count, size=100_000).tolist()
    requests = [Request(n, _customer(n), channel) for n in numbers]
    for size, asked in ((2_000, requests), (1, requests[:10_000])):
        passes = [[_decisions_a_second(engine, asked, size) for engine in engines] for _ in range(5)]
        without, loaded = map(max, zip(*passes, strict=True))
        yield Row(f"opt-outs, Engine, {size:,} a call", ENGINE, loaded, "decisions / CPU-s", without, "none")


def _opt_outs(count: int, actions: list[dict]) -> Iterator[list[Suppression]]:
    """Every tenth customer opts out of one product."""
    for start in range(0, count, _STEP):
        numbers = range(start, min(start + _STEP, count))
        yield [Suppression(_customer(10 * n), actions[n % len(actions)]["action_id"]) for n in numbers]


def _customer(number: int) -> str:
    return f"customer-{number}"


def _decisions_a_second(engine: Engine, requests: list[Request], size: int) -> float:
    start = time.process_time()
    for at in range(0, len(requests), size):
        engine.decide(requests[at : at + size])
    return len(requests) / (time.process_time() - start)
