"""What the Kafka benchmarks share: the broker, a contender's topics and processes, and how they are measured."""

import contextlib
import itertools
import shutil
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypeVar

import psutil
from confluent_kafka import Producer

from engine.broker import Broker
from engine.client import Client
from engine.kafka import topics
from engine.kafka.cluster import Cluster
from engine.worker.local import LocalWorker

T = TypeVar("T")
Record = tuple[str, bytes, bytes]
"""Topic without the prefix, key and value."""

ENGINE = "engine"
PATIENCE_S = 900
BATCHED = {"linger.ms": 20, "batch.size": 128 << 10, "compression.type": "lz4"}
UNBATCHED = {"linger.ms": 0, "batch.num.messages": 1}


class WrongAnswer(Exception):
    pass


class Row(NamedTuple):
    """One figure. Its ratio is `value / base`, and `base_name` says what the base is."""

    work: str
    who: str
    value: float
    unit: str
    base: float | None = None
    base_name: str = ""


@dataclass
class Usage:
    cpu_s: float = 0
    wall_s: float = 0
    rss_mb: float = 0
    pss_mb: float = 0


@dataclass
class Contender:
    """The engine or a peer, running on topics of its own."""

    cluster: Cluster
    pid: int
    check_alive: Callable[[], None]

    def producer(self, settings: dict[str, object] = BATCHED) -> Producer:
        shared = {"enable.idempotence": True, "queue.buffering.max.messages": 0}
        producer = self.cluster.client(Producer, shared | settings)
        for topic in self.cluster.admin.list_topics(timeout=10).topics:
            if topic.startswith(self.cluster.name("")):  # or the first record waits for its topic's metadata
                producer.list_topics(topic, timeout=10)
        return producer

    def send(self, producer: Producer, chunks: Iterable[list[Record]], topic: str | None = None) -> None:
        """Produce as fast as possible; all to `topic`, if that is given."""
        names = {name: self.cluster.name(topic or name) for name in topics.PUBLIC}
        produce = producer.produce
        for chunk in chunks:
            for name, key, value in chunk:
                produce(names[name], value, key)
            producer.flush()

    def wait_for(self, condition: Callable[[], T]) -> T:
        deadline = time.monotonic() + PATIENCE_S
        while not (result := condition()):
            self.check_alive()
            if time.monotonic() > deadline:
                raise TimeoutError(f"{self.cluster.prefix} had not finished after {PATIENCE_S} s")
            time.sleep(0.05)
        return result

    @contextlib.contextmanager
    def measured(self) -> Iterator[Usage]:
        """CPU time and peak memory while the block runs, summed over all processes and their threads."""
        root, usage, done = psutil.Process(self.pid), Usage(), threading.Event()
        processes = [root, *root.children(recursive=True)]

        def cpu_s() -> float:
            return sum(sum(process.cpu_times()[:2]) for process in processes)

        def watch_memory() -> None:
            with contextlib.suppress(psutil.NoSuchProcess):
                while not done.wait(0.5 if usage.rss_mb else 0):
                    memory = [process.memory_full_info() for process in processes]
                    usage.rss_mb = max(usage.rss_mb, sum(m.rss for m in memory) / 1e6)
                    usage.pss_mb = max(usage.pss_mb, sum(getattr(m, "pss", m.uss) for m in memory) / 1e6)

        threading.Thread(target=watch_memory, daemon=True).start()
        cpu_before, started = cpu_s(), time.monotonic()
        try:
            yield usage
            usage.cpu_s, usage.wall_s = cpu_s() - cpu_before, time.monotonic() - started
        finally:
            done.set()


@dataclass
class RunningEngine(Contender):
    client: Client
    worker: LocalWorker

    def sync(self) -> None:
        def synced() -> bool:
            with contextlib.suppress(TimeoutError):
                self.client.sync(5)
                return True
            return False

        self.wait_for(synced)


@dataclass
class Bench:
    """One run. `command` starts the engine, so a profiler can be put in front of it."""

    broker: Broker
    folder: Path
    scale: float
    peers: list[str]
    command: list[str]
    _numbers: Iterator[int] = field(default_factory=itertools.count)

    def scaled(self, size: int, least: int = 1_000) -> int:
        return max(int(size * self.scale), least)

    @contextlib.contextmanager
    def place(self) -> Iterator[tuple[Cluster, Path]]:
        """A new prefix and folder, both deleted afterwards."""
        cluster = Cluster(self.broker.address, f"run{next(self._numbers)}")
        cluster.patience_s = 30  # new topics have no leader for a moment
        (folder := self.folder / cluster.prefix).mkdir()
        try:
            yield cluster, folder
        finally:
            shutil.rmtree(folder)
        if own := [name for name in cluster.admin.list_topics(timeout=30).topics if name[0] != "_"]:
            for deleted in cluster.admin.delete_topics(own).values():
                deleted.result()

    @contextlib.contextmanager
    def engine(self, **settings: object) -> Iterator[RunningEngine]:
        """One ready worker, as shipped unless `settings` say otherwise."""
        with (
            self.place() as (cluster, folder),
            self.worker(cluster, folder / "worker", **settings) as worker,
            Client(self.broker.address, prefix=cluster.prefix, timeout=120) as client,
        ):

            def check_alive() -> None:
                if not worker.running:
                    raise WrongAnswer("the worker stopped")

            try:
                yield RunningEngine(cluster, worker.process.pid, check_alive, client, worker)
            except (WrongAnswer, TimeoutError, psutil.NoSuchProcess) as error:
                raise WrongAnswer(f"{error}\nThe worker's log ends:\n{worker.log_tail()}") from error

    def worker(self, cluster: Cluster, folder: Path, **settings: object) -> LocalWorker:
        return LocalWorker(self.broker.address, cluster.prefix, folder, command=self.command, **settings)
