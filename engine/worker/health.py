"""Watches one role: publishes its lag and readiness, and tells waiting for the broker from being stuck."""

import asyncio
import os
import threading
import time
from collections import Counter
from collections.abc import Hashable

import structlog
from confluent_kafka import KafkaException

from engine.errors import EngineError
from engine.kafka.mirror import CATALOGUE
from engine.streaming.agent import blocking
from engine.streaming.app import App
from engine.streaming.lane import Lane
from engine.worker import metrics

log = structlog.get_logger()

STUCK_S = 90
_STALLED_FAILURES = 3
_REFETCH_S = 5


class Health:
    """Time is counted in turns of a loop, so a process that was suspended does not find itself stuck."""

    def __init__(self, app: App, role: str) -> None:
        self._app, self._role = app, role
        self._broker_up, self._ready = True, False
        self._turns = 0
        self._unchanged: dict[Hashable, tuple[object, int]] = {}
        self._topics: set[str] = set()

    async def run(self) -> None:
        threading.Thread(target=self._watch_loop, daemon=True).start()
        self._app.spawn(self._publish_readiness())
        while True:
            await asyncio.sleep(1)
            lanes = list(self._app.lanes.values())
            try:
                partitions = [CATALOGUE[0], *(lane.partition for lane in lanes)]
                ends = await blocking(self._app.cluster.offsets, set(partitions), "stable")
            except (KafkaException, TimeoutError):
                self._set_broker_up(False)
                self._unchanged.clear()
                continue
            self._set_broker_up(True)
            self._check(lanes, [ends[lane.partition] for lane in lanes])

    def _check(self, lanes: list[Lane], ends: list[int]) -> None:
        if self._lasted("rebalance", None if self._app.settled.is_set() else "going") > STUCK_S:
            raise EngineError("stuck", f"the {self._role} group has not settled in {STUCK_S} s")
        lag = Counter[str]()
        for lane, end in zip(lanes, ends, strict=True):
            lag[lane.partition.topic] += max(end - lane.position, 0) if lane.agent else 0
            if self._lasted((lane.tp, "batch"), lane.steps if lane.busy else None) > STUCK_S:
                raise EngineError("stuck", f"{lane.partition} has been on one batch for {STUCK_S} s")
            starved = lane.agent and not lane.busy and end != lane.fetched
            waited = self._lasted((lane.tp, "fetch"), lane.fetched if starved else None)
            if waited > STUCK_S:
                raise EngineError("stuck", f"{lane.partition} has records, but none came for {STUCK_S} s")
            if waited and waited % _REFETCH_S == 0:
                lane.refetch()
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
            log.warning("waiting_for_broker", address=self._app.cluster.address)
        self._broker_up = up

    async def _publish_readiness(self) -> None:
        while True:
            self._turns += 1
            lanes = self._app.lanes.values()
            ready = self._broker_up and self._app.settled.is_set() and all(lane.agent for lane in lanes)
            if ready and not self._ready:
                log.info("ready", partitions=sorted(str(lane.partition) for lane in lanes))
            self._ready = ready
            metrics.READY.labels(self._role).set(ready)
            metrics.BROKER_UP.labels(self._role).set(self._broker_up)
            metrics.STALLED.labels(self._role).set(sum(lane.failures >= _STALLED_FAILURES for lane in lanes))
            await asyncio.sleep(0.5 if ready else 0.05)

    def _watch_loop(self) -> None:
        seen, still = -1, 0
        while still < STUCK_S:
            time.sleep(1)
            seen, still = self._turns, still + 1 if seen == self._turns else 0
        log.error("stuck", role=self._role, detail=f"the event loop has not turned for {STUCK_S} s")
        os._exit(1)
