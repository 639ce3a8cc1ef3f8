"""Starting up after a year of nightly catalogue syncs."""

import subprocess
import time
from collections.abc import Iterator

import numpy as np

from benchmarks.harness import ENGINE, Bench, Row, RunningEngine, WrongAnswer
from benchmarks.traffic import ruled_catalogue

PUTS, ACTIONS = 200_000, 550


def start(bench: Bench) -> Iterator[Row]:
    """The start of a worker and of a command after 200,000 puts, against that after the first night's."""
    actions, nights = ruled_catalogue(ACTIONS), bench.scaled(PUTS) // ACTIONS
    with bench.engine() as engine:
        engine.client.put_actions(actions)
        fresh = _starts(bench, engine)
        for night in range(nights):  # every put changes something
            engine.client.put_actions(action | {"value": 2 + night} for action in actions)
        for (work, unit), value in _starts(bench, engine).items():
            yield Row(f"{work}, fresh", ENGINE, fresh[work, unit], unit)
            yield Row(f"{work}, after a year", ENGINE, value, unit, fresh[work, unit], "fresh")
        request = {
            "request_id": "r",
            "customer_id": "c",
            "channel": "web",
            "attributes": {"age": 70, "region": "a"},
        }
        [offer] = engine.client.decide([request])[0].actions
        if not np.isclose(offer.priority / offer.sampled_propensity, 1 + nights):
            raise WrongAnswer("the worker does not have the last night's values")


def _starts(bench: Bench, engine: RunningEngine) -> dict[tuple[str, str], float]:
    command = [*bench.command, "actions", "list", "--json", "--prefix", engine.cluster.prefix]
    command += ["--bootstrap-server", bench.broker.address]
    tries = []
    engine.sync()
    for _ in range(3):
        engine.worker.stop()
        started = time.monotonic()
        engine.worker.start()
        worker_s, engine.pid = time.monotonic() - started, engine.worker.process.pid
        with engine.measured() as usage:
            time.sleep(1)
        started = time.monotonic()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        tries.append((worker_s, usage.pss_mb, time.monotonic() - started))
    works = ("start of a worker", "s"), ("memory of a worker", "MB PSS"), ("engine actions list", "s")
    return dict(zip(works, np.median(tries, axis=0).tolist(), strict=True))
