"""The whole loop through Kafka, with plain decisions and with remembered ones."""

import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from benchmarks.decide import await_answers, read_decision
from benchmarks.harness import ENGINE, Bench, Row, WrongAnswer
from benchmarks.traffic import catalogue
from engine.kafka.reader import read_all

_ATTRIBUTES = {"attributes": {f"attribute_{n}": n * 7 if n % 2 else f"level-{n}" for n in range(20)}}
_LEARNERS_TOPICS = ("offers", "journal", "examples")
CASES = {
    "plain": ({}, {}),
    "a control group": ({"control_share": 0.1}, {}),
    "three offers": ({}, {"limit": 3}),
    "three offers and 20 predictors": ({"predictors": "all"}, {"limit": 3} | _ATTRIBUTES),
}


def remembered(bench: Bench) -> Iterator[Row]:
    """Requests, then an impression of each offer: plain, with a control group, three offers, and predictors."""
    count = bench.scaled(500_000)
    for name, (settings, fields) in CASES.items():
        with bench.engine(**settings) as engine:
            engine.client.put_actions(catalogue(100))
            producer, rest = engine.producer(), {"channel": catalogue(1)[0]["channel"], **fields}
            with engine.measured() as usage:
                engine.send(producer, _chunks("requests", ((n, rest) for n in range(count))))
                await_answers(engine)
                engine.sync()
                decisions = (read_decision(m.value()) for m in read_all(engine.cluster, "decisions"))
                shown = [(d.number, {"action_id": offer.action_id}) for d in decisions for offer in d.actions]
                engine.send(producer, _chunks("impressions", iter(shown)))
                engine.sync()
            grouped = sum(
                lift.model.impressions + lift.control.impressions for lift in engine.client.lift().values()
            )
            if len(shown) != count * fields.get("limit", 1) or grouped != len(shown) * (name != "plain"):
                raise WrongAnswer(
                    f"of {len(shown):,} impressions, {grouped:,} were joined to their decisions"
                )
            engine.worker.stop()
            logs = [f"kafka/{engine.cluster.name(topic)}-*/*.log" for topic in _LEARNERS_TOPICS]
            in_kafka, on_disk = (
                _bytes(bench.broker.data_dir, *logs),
                _bytes(engine.worker.data_dir, "**/*.sst"),
            )
        yield Row(f"decide and count, {name}", ENGINE, count / usage.cpu_s, "requests / CPU-s")
        yield Row(f"decide and count, {name}: Kafka", ENGINE, in_kafka / count, "bytes a request")
        yield Row(f"decide and count, {name}: RocksDB", ENGINE, on_disk / count, "bytes a request")


def _chunks(topic: str, messages: Iterator[tuple[int, dict]]) -> Iterator[list[tuple[str, bytes, bytes]]]:
    ids = ((n, {"request_id": f"request-{n}", "customer_id": f"c{n}"} | rest) for n, rest in messages)
    records = ((topic, b"%d" % n, json.dumps(message).encode()) for n, message in ids)
    return iter(lambda: list(islice(records, 50_000)), [])


def _bytes(folder: Path, *patterns: str) -> int:
    return sum(path.stat().st_size for pattern in patterns for path in folder.glob(pattern))
