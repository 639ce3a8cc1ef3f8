"""Losing a worker, losing its disk, and running for long."""

import contextlib
import shutil
import signal
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from benchmarks.count import IDS, check, engine_counts
from benchmarks.decide import check_one_each
from benchmarks.harness import ENGINE, Bench, Row, RunningEngine, WrongAnswer
from benchmarks.latency import waits_s
from benchmarks.traffic import Events, Style, catalogue
from engine.client import Client
from engine.worker.local import LocalWorker

_PER_SECOND = 200
_STEADY_IDS = 100_000
"""New ids a second, while the sizes are watched."""


def failover(bench: Bench) -> Iterator[Row]:
    """The longest wait for a decision when one of two workers ends, and how long stopping takes."""
    with bench.engine() as engine:
        engine.client.put_actions(catalogue(100))
        other, numbers = bench.worker(engine.cluster, engine.worker.data_dir.with_name("other")), range(0)
        for how, end in (
            ("kill -9", partial(other.signal, signal.SIGKILL)),
            ("a hand-over", lambda: other.process.terminate()),
        ):
            with other:
                if not any(
                    entry["role"] == "decide" and entry["partitions"] for entry in other.events("ready")
                ):
                    raise WrongAnswer("the second worker was given no requests to answer")
                numbers = range(numbers.stop, numbers.stop + 5 * _PER_SECOND)
                longest_s = waits_s(engine, numbers, _PER_SECOND, end).max()
            yield Row(f"decisions resume after {how}", ENGINE, longest_s, "s")
        check_one_each(engine, numbers.stop)
        engine.sync()
        yield Row("SIGTERM to exit", ENGINE, _stop_s(engine.worker), "s")
        engine.worker.start()
        bench.broker.kill()
        try:
            time.sleep(2)
            yield Row("SIGTERM to exit, broker away", ENGINE, _stop_s(engine.worker), "s")
        finally:
            bench.broker.start()


def rebuild(bench: Bench) -> Iterator[Row]:
    """Start on an empty disk with 3 million ids to remember, and keep asking for decisions meanwhile."""
    events = Events(bench.scaled(IDS))
    with bench.engine() as engine, ThreadPoolExecutor(1) as thread:
        engine.client.put_actions(catalogue(events.actions))
        engine.send(producer := engine.producer(), events.chunks())
        engine.sync()
        engine.worker.stop()
        shutil.rmtree(engine.worker.data_dir)
        # Repeats for every partition: they are counted only after the rebuild, and wrongly if it missed ids.
        engine.send(producer, events.chunks(0, len(events) // 100))

        started = time.monotonic()
        engine.worker.start(wait=False)
        rebuilt, answered = thread.submit(lambda: (engine.sync(), time.monotonic())), []
        with Client(bench.broker.address, prefix=engine.cluster.prefix, timeout=60) as caller:
            while len(answered) < 2 or not rebuilt.done():
                caller.decide([{"request_id": len(answered), "customer_id": "c", "channel": "web"}])
                answered.append(time.monotonic())
                time.sleep(0.05)
        check(engine_counts(engine, events.actions), events.recount())
    yield Row("rebuild, start-up included", ENGINE, events.ids / (rebuilt.result()[1] - started), "ids / s")
    yield Row("rebuild: start to first decision", ENGINE, answered[0] - started, "s")
    yield Row("rebuild: longest wait after that", ENGINE, np.diff(answered).max() - 0.05, "s")


def growth(bench: Bench) -> Iterator[Row]:
    """Sizes under steady traffic whose ids expire after 10 s: the last third's peak against the middle's."""
    seconds, ids, sizes = bench.scaled(150, least=45), bench.scaled(_STEADY_IDS), []
    with bench.engine(grace="5s") as engine:
        engine.client.put_actions(catalogue(100, response_window="5s"))
        _shrink_segments(engine)
        producer, started = engine.producer(), time.monotonic()
        for second in range(seconds):
            engine.send(producer, Events(ids, style=Style(times=None), seed=second).chunks())
            time.sleep(max(started + second + 1 - time.monotonic(), 0))
            sizes.append(_sizes(bench, engine))
        if (counted := engine_counts(engine, 100)[:, 0].sum()) != seconds * ids:
            raise WrongAnswer(f"counted {counted:,} impressions, not {seconds * ids:,}")
    for what, unit in sizes[0]:
        _, middle, last = (part.max() for part in np.array_split([size[what, unit] for size in sizes], 3))
        yield Row(f"steady traffic: {what}", ENGINE, float(last), unit, float(middle), "the middle third")


def _stop_s(worker: LocalWorker) -> float:
    started = time.monotonic()
    if status := worker.stop():
        raise WrongAnswer(f"SIGTERM ended the worker with status {status}:\n{worker.log_tail()}")
    return time.monotonic() - started


def _shrink_segments(engine: RunningEngine) -> None:
    """Time is scaled down here, so the segments in which Kafka frees its disk are too."""
    entry = ConfigEntry("segment.bytes", str(8 << 20), incremental_operation=AlterConfigOpType.SET)
    for topic in ("journal", "entries"):
        resource = ConfigResource("topic", engine.cluster.name(topic), incremental_configs=[entry])
        engine.cluster.admin.incremental_alter_configs([resource])[resource].result()


def _sizes(bench: Bench, engine: RunningEngine) -> dict[tuple[str, str], float]:
    cluster = engine.cluster
    sizes = {("worker's disk", "MB"): _megabytes(engine.worker.data_dir, "**/*")}
    for topic in ("journal", "entries"):
        starts, ends = (cluster.offsets(cluster.partitions(topic), edge) for edge in ("start", "end"))
        sizes[topic, "records"] = sum(ends.values()) - sum(starts.values())
        sizes[f"{topic} on disk", "MB"] = _megabytes(
            bench.broker.data_dir, f"*/{cluster.name(topic)}-*/*.log"
        )
    return sizes


def _megabytes(folder: Path, pattern: str) -> float:
    total = 0
    for path in folder.glob(pattern):
        with contextlib.suppress(FileNotFoundError):
            total += path.stat().st_size
    return total / 1e6
