"""Watches one role: publishes its lag and readiness, and tells waiting for the broker from being stuck."""

import asyncio
import itertools
import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Hashable

import structlog
from confluent_kafka import KafkaException

from engine.errors import EngineError
from engine.kafka.cluster import Cluster, Partition
from engine.kafka.view import CATALOGUE
from engine.runtime import memory, metrics
from engine.runtime.connection import blocking
from engine.runtime.partitions import PartitionStatus

log = structlog.get_logger()

STUCK_S = 90
_STALLED_FAILURES = 3
_REFETCH_S, _RELEASE_S = 5, 15
_TOPICS_S, _MISSING_CHECKS = 5, 2


class Health:
    """Time is counted in turns of a loop, so a process that was suspended does not find itself stuck."""

    def __init__(
        self, cluster: Cluster, role: str, statuses: Callable[[], list[PartitionStatus] | None]
    ) -> None:
        self._cluster, self._role, self._statuses = cluster, role, statuses
        self._broker_up, self._ready = True, False
        self._turns = self._missing = 0
        self._unchanged: dict[Hashable, tuple[object, int]] = {}
        self._topics: set[str] = set()

    async def run(self) -> None:
        threading.Thread(target=self._watch_loop, daemon=True).start()
        await asyncio.gather(self._publish_readiness(), self._check_every_second(), _release_memory())

    async def _check_every_second(self) -> None:
        for turn in itertools.count():
            await asyncio.sleep(1)
            statuses = self._statuses()
            try:
                if self._missing or turn % _TOPICS_S == 0:
                    await self._check_topics()
                partitions = {CATALOGUE[0], *(status.partition for status in statuses or ())}
                ends = await blocking(self._cluster.offsets, partitions, "stable")
            except KafkaException, TimeoutError:
                self._set_broker_up(False)
                self._unchanged.clear()
                continue
            self._set_broker_up(True)
            if self._lasted("rebalance", "going" if statuses is None else None) > STUCK_S:
                raise EngineError("stuck", f"the {self._role} group has not settled in {STUCK_S} s")
            if statuses is not None:
                self._check([status for status in self._statuses() or () if status.partition in ends], ends)

    async def _check_topics(self) -> None:
        """A broker can be a moment behind on a new topic, so only one that stays missing is deleted."""
        cluster = self._cluster
        found = await blocking(cluster.describe, cluster.pinned)
        cluster.check_pinned(found)
        missing = min(cluster.pinned.keys() - found.keys(), default=None)
        self._missing = self._missing + 1 if missing else 0
        if missing and self._missing > _MISSING_CHECKS:
            raise EngineError(
                "missing_topic", f"{cluster.name(missing)} was deleted while it was in use: restart"
            )

    def _check(self, statuses: list[PartitionStatus], ends: dict[Partition, int]) -> None:
        lag = Counter[str]()
        for status in statuses:
            partition, end = status.partition, ends[status.partition]
            lag[partition.topic] += max(end - status.position, 0) if status.taken_over else 0
            if self._lasted((partition, "batch"), status.step) > STUCK_S:
                raise EngineError("stuck", f"{partition} has been on one batch for {STUCK_S} s")
            starved = status.taken_over and status.step is None and end != status.fetched
            waited = self._lasted((partition, "fetch"), status.fetched if starved else None)
            if waited > STUCK_S:
                raise EngineError("stuck", f"{partition} has records, but none came for {STUCK_S} s")
            if waited and waited % _REFETCH_S == 0:
                status.refetch()
        self._topics.update(lag)
        for topic in self._topics:
            metrics.LAG.labels(topic).set(lag[topic])

    def _lasted(self, what: Hashable, state: object) -> int:
        """For how many checks in a row `what` has been in this state, other than `None`."""
        before, count = self._unchanged.get(what, (None, 0))
        count = count + 1 if state is not None and state == before else 0
        self._unchanged[what] = state, count
        return count

    def _set_broker_up(self, up: bool) -> None:
        if up and not self._broker_up:
            log.info("broker_back")
        elif self._broker_up and not up:
            log.warning("waiting_for_broker", address=self._cluster.address)
        self._broker_up = up

    async def _publish_readiness(self) -> None:
        while True:
            self._turns += 1
            settled = self._statuses()
            statuses = settled or []
            ready = self._broker_up and settled is not None and all(status.taken_over for status in statuses)
            if ready and not self._ready:
                log.info("ready", partitions=sorted(str(status.partition) for status in statuses))
            self._ready = ready
            metrics.READY.labels(self._role).set(ready)
            metrics.BROKER_UP.labels(self._role).set(self._broker_up)
            metrics.STALLED.labels(self._role).set(sum(at.failures >= _STALLED_FAILURES for at in statuses))
            await asyncio.sleep(0.5 if ready else 0.05)

    def _watch_loop(self) -> None:
        seen, still = -1, 0
        while still < STUCK_S:
            time.sleep(1)
            seen, still = self._turns, still + 1 if seen == self._turns else 0
        log.error("stuck", role=self._role, detail=f"the event loop has not turned for {STUCK_S} s")
        os._exit(1)


async def _release_memory() -> None:
    while True:
        await asyncio.sleep(_RELEASE_S)
        memory.release()
