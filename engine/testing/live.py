"""A running engine that belongs to one test."""

import contextlib
import os
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from confluent_kafka import KafkaException

from engine.client import Client, lag_of
from engine.clock import Patience
from engine.config import Config
from engine.core.counting.intake import KINDS
from engine.kafka import dead_letters, topics
from engine.kafka.cluster import Cluster
from engine.kafka.dead_letters import DeadLetter
from engine.worker.local import LocalWorker

_SMALL = {"partitions": 2, "journal_partitions": 2, "learn_every_ms": 0}


class LiveEngine(Client):
    """A `Client` with its own worker and prefix. Closing it stops the worker and deletes the topics.

    Keywords are the worker's settings. Kafka's client settings come from `ENGINE_KAFKA__*` unless given.
    """

    def __init__(self, bootstrap_server: str, folder: Path, **settings: Any) -> None:
        self.bootstrap_server, self.prefix = bootstrap_server, f"test-{os.urandom(4).hex()}"
        config = Config.load(None, **_SMALL | settings)
        settings = _SMALL | settings | {"kafka": config.kafka}
        self.worker = LocalWorker(bootstrap_server, self.prefix, folder / "worker", **settings).start(
            wait=False
        )
        try:
            # The topics are made while the worker is still importing.
            topics.create_missing(Cluster(bootstrap_server, self.prefix, config.kafka), config.layout)
            super().__init__(bootstrap_server, prefix=self.prefix, kafka=config.kafka, timeout=60)
            self.worker.wait_ready()
        except BaseException:
            self.worker.kill()
            raise

    def topic(self, name: str) -> str:
        """A topic's full name, for the service under test."""
        return self.cluster.name(name)

    def dead_letters(self) -> list[DeadLetter]:
        return list(dead_letters.read(self.cluster))

    def sync(self, timeout: float | None = None) -> None:
        try:
            super().sync(timeout)
        except TimeoutError as error:
            raise TimeoutError(f"{error}\n{self.diagnosis()}") from None

    def wait_for[T](self, condition: Callable[[], T], timeout: float | None = None) -> T:
        """Wait until `condition()` is true, and return it. For what `sync` cannot know, such as a window closing."""
        timeout_s = self.timeout if timeout is None else timeout
        patience = Patience(timeout_s)
        while not (result := condition()):
            if patience.has_run_out():
                raise TimeoutError(f"the condition was still false after {timeout_s:g} s\n{self.diagnosis()}")
            time.sleep(0.05)
        return result

    def diagnosis(self) -> str:
        lines = []
        with contextlib.suppress(KafkaException, TimeoutError):
            ends = self.cluster.offsets(self.cluster.partitions(*KINDS), "stable")
            lines.append(f"lag: {lag_of(self.progress(), ends) or 'none'}")
            causes = Counter(f"{letter.reason}: {letter.detail}" for letter in self.dead_letters())
            lines.append(f"dead letters: {causes.total()}")
            lines += [f"  {count} x {cause}" for cause, count in causes.most_common(5)]
        state = "running" if self.worker.running else "not running"
        return "\n".join([*lines, f"the worker is {state}; its log ends:", self.worker.log_tail()])

    def close(self) -> None:
        self.worker.kill()
        super().close()
        deleted = self.cluster.admin.delete_topics(list(map(self.topic, topics.ALL)), request_timeout=5)
        for future in deleted.values():
            future.exception()  # a shared cluster may forbid it
