"""The cases of decide_python.py, as rows of the common table."""

import random
import time
from collections.abc import Iterator

from benchmarks.harness import ENGINE, Bench, Row, WrongAnswer
from benchmarks.traffic import action_names, catalogue, response_rates
from engine import Engine

_UNIT = "decisions / CPU-s"


def embedded(bench: Bench) -> Iterator[Row]:
    """`Engine.decide` in one process, against Vowpal Wabbit and MABWiser."""
    from benchmarks import decide_python as python  # the other cases run without its peers

    builders = {ENGINE: python.engine, "vowpal-wabbit": python.vowpal_wabbit, "mabwiser": python.mabwiser}
    for case in python.CASES:
        world, work = python.World(case), f"Engine.decide, {case.name}, {case.actions:,} actions"
        rates = {
            name: 1e6 / python.microseconds(world, contender, bench.scale)
            for name, build in builders.items()
            if (contender := build(world))
        }
        ours, fastest = rates.pop(ENGINE), max(rates, key=rates.get)
        yield from (Row(work, name, rate, _UNIT) for name, rate in rates.items())
        yield Row(work, ENGINE, ours, _UNIT, rates[fastest], fastest)
    yield from _one_at_a_time(bench.scaled(50_000))


def _one_at_a_time(customers: int) -> Iterator[Row]:
    """A simulation's loop: every decision is followed by its impression, and some by a response."""
    engine, chance = Engine(seed=1), random.Random(0).random
    engine.put_actions(catalogue(100))
    rates = dict(zip(action_names(100), response_rates(100), strict=True))
    started = time.process_time()
    for number in range(customers):
        ids = {"request_id": number, "customer_id": number}
        [decision] = engine.decide([ids | {"channel": "web"}])
        engine.record_impressions([shown := ids | {"action_id": decision.actions[0].action_id}])
        if chance() < rates[shown["action_id"]]:
            engine.record_responses([shown | {"outcome": "positive"}])
    cpu_s = time.process_time() - started
    if sum(belief.impressions for belief in engine.beliefs().values()) != customers:
        raise WrongAnswer("not every impression was counted")
    yield Row("Engine: decide and record one customer at a time", ENGINE, customers / cpu_s, _UNIT)
