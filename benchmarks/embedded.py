"""The cases of decide_python.py, as rows of the common table."""

from collections.abc import Iterator

from benchmarks.harness import ENGINE, Bench, Row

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
