"""Faust's Kafka consumer, changed to carry whole fetches and to leave offsets to the runners.

An event costs Faust about 140 microseconds, so each topic's whole fetch travels as one event. Faust's own seeking
and committing lose or repeat records around a rebalance, so here it does neither.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import aiokafka
import structlog
import uvloop
from aiokafka.consumer import fetcher
from aiokafka.errors import CorruptRecordException, GroupAuthorizationFailedError, KafkaError
from faust.transport.drivers import aiokafka as driver
from faust.types import TP, ConsumerMessage
from tenacity import retry, retry_if_exception_type, wait_fixed

from engine.errors import EngineError
from engine.runtime.partitions import RETRY_S

log = structlog.get_logger()

_FETCH_BYTES = 2 << 20
_until_answered = retry(retry=retry_if_exception_type(KafkaError), wait=wait_fixed(RETRY_S))


@dataclass
class Fetch:
    """One partition's part of a fetch. Its record batches are still compressed."""

    start: int
    end: int
    size: int
    batches: deque[Any] = field(default_factory=deque)
    seek: object = None
    """The token of the last seek before it was fetched."""


class _WholeFetch(fetcher.PartitionRecords):  # type: ignore[misc]
    next_fetch_offset: int

    def _unpack_records(self) -> Iterator[Any]:
        if self._tp.topic in _ConsumerThread.changelogs:
            yield from super()._unpack_records()
            return
        fetch = Fetch(self.next_fetch_offset, self.next_fetch_offset, self._records.size_in_bytes())
        while (batch := self._records.next_batch()) is not None:
            if not batch.validate_crc():
                raise CorruptRecordException(f"bad checksum in {self._tp}")
            fetch.end = batch.next_offset
            if batch.is_transactional:
                self._consume_aborted_up_to(batch.base_offset)
                if batch.is_control_batch:
                    self._aborted_producers.discard(batch.producer_id)
                if batch.producer_id in self._aborted_producers:
                    continue
            if not batch.is_control_batch:  # Redpanda opens a transaction with one that is not transactional
                fetch.batches.append(batch)
        self.next_fetch_offset = fetch.end
        yield fetch


fetcher.PartitionRecords = _WholeFetch


class _ConsumerThread(driver.AIOKafkaConsumerThread):  # type: ignore[misc]
    changelogs: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        super().__post_init__()
        self.seeks: dict[TP, object] = {}

    def _create_worker_consumer(self, transport: Any) -> aiokafka.AIOKafkaConsumer:
        _ConsumerThread.changelogs = frozenset(self.app.tables.changelog_topics)
        return aiokafka.AIOKafkaConsumer(
            group_id=self.app.conf.id,
            partition_assignment_strategy=[self.app.assignor],  # sticky, so local state stays useful
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            isolation_level="read_committed",
            max_partition_fetch_bytes=_FETCH_BYTES,
            fetch_max_bytes=4 * _FETCH_BYTES,
            fetch_max_wait_ms=self.app.fetch_wait_ms,
            # The broker's least session: a dead worker's partitions move after this long.
            session_timeout_ms=6_000,
            heartbeat_interval_ms=1_000,
            rebalance_timeout_ms=15_000,
            request_timeout_ms=20_000,
            max_poll_interval_ms=2**31 - 1,  # or a member without partitions leaves for good
            metadata_max_age_ms=3_000,
            **self.app.connection,
        )

    async def on_start(self) -> None:
        await super().on_start()
        own, last = self._consumer._fetcher, dict[int, float]()
        fetch = own._proc_fetch_request

        async def paced(assignment: Any, node: int, request: Any) -> Any:
            await asyncio.sleep(last.get(node, 0) + self.app.fetch_pace_s - time.monotonic())
            last[node] = time.monotonic()
            return await fetch(assignment, node, request)

        own._proc_fetch_request, own._prefetch_backoff = paced, 0
        self._consumer._coordinator._push_error_to_user = self._join_again

    async def _join_again(self, error: KafkaError) -> None:
        """A group's new coordinator can give errors that aiokafka leaves to its caller, and that would end Faust."""
        if isinstance(error, GroupAuthorizationFailedError):
            await self.crash(EngineError("not_authorized", f"no access to the group {self.app.conf.id}"))
        log.warning("group_retry", group=self.app.conf.id, cause=str(error))
        self._consumer._coordinator.coordinator_dead()
        self._consumer._coordinator.request_rejoin()
        await asyncio.sleep(RETRY_S)

    async def on_partitions_assigned(self, assigned: set[TP], generation_id: int = 0) -> None:
        self.seeks.clear()
        for tp in assigned:
            if tp.topic not in self.changelogs:
                self._consumer.seek(tp, 0)
                self._consumer.pause(aiokafka.TopicPartition(*tp))
        await super().on_partitions_assigned(assigned, generation_id)

    async def _fetch_records(self, *args: Any, **kwargs: Any) -> Any:
        """For each topic, one record under one of its partitions: a `dict` of all their fetches."""
        records, by_topic = {}, dict[str, dict[TP, Fetch]]()
        for tp, fetched in (await super()._fetch_records(*args, **kwargs)).items():
            if tp.topic in self.changelogs:
                records[tp] = fetched
                continue
            if tp.topic not in by_topic:
                records[tp] = [by_topic.setdefault(tp.topic, {})]
            [fetch] = fetched
            fetch.seek, by_topic[tp.topic][tp] = self.seeks.get(tp), fetch
        return records

    def steer(self, tp: TP, change: Callable[[aiokafka.AIOKafkaConsumer], None]) -> None:
        def if_assigned() -> None:
            if tp in self._consumer.assignment():
                change(self._consumer)

        self.thread_loop.call_soon_threadsafe(if_assigned)

    def verify_event_path(self, now: float, tp: TP) -> None:
        """The runners watch their own progress."""


class Consumer(driver.Consumer):  # type: ignore[misc]
    def fetch_from(self, tp: TP, offset: int) -> object:
        """Seek and resume. Fetches made after that carry the token that this returns."""
        token = object()

        def seek(consumer: aiokafka.AIOKafkaConsumer) -> None:
            self._thread.seeks[tp] = token
            consumer.seek(tp, offset)
            consumer.resume(aiokafka.TopicPartition(*tp))

        self._thread.steer(tp, seek)
        return token

    def hold(self, tp: TP, held: bool) -> None:
        own = aiokafka.TopicPartition(*tp)
        self._thread.steer(tp, lambda consumer: consumer.pause(own) if held else consumer.resume(own))

    async def commit_positions(self, positions: dict[TP, int]) -> bool:
        """Whether it worked. A lost commit only means that more is read again after a crash."""
        cluster = self.app.cluster
        offsets = {
            aiokafka.TopicPartition(*tp): (offset, cluster.commit_note(cluster.short(tp.topic)))
            for tp, offset in positions.items()
        }
        try:
            if offsets:
                await self._thread.call_thread(self._thread._consumer.commit, offsets)
        except KafkaError:
            return False
        return True

    async def leave_group(self) -> None:
        await self._thread.call_thread(self._thread._consumer._coordinator.close)

    def _new_consumer_thread(self) -> _ConsumerThread:
        return _ConsumerThread(self, loop=self.loop, thread_loop=uvloop.new_event_loop(), beacon=self.beacon)

    def _to_message(self, tp: TP, record: Any) -> ConsumerMessage:
        if not isinstance(record, dict):
            return super()._to_message(tp, record)
        generation = self.app.consumer_generation_id
        return ConsumerMessage(*tp, 0, 0.0, 0, (), None, record, None, 0, 0, tp, generation_id=generation)

    # Table recovery waits for an absent broker, where Faust would crash.
    highwaters = _until_answered(driver.Consumer.highwaters)
    earliest_offsets = _until_answered(driver.Consumer.earliest_offsets)

    async def perform_seek(self) -> None: ...

    async def commit(self, *args: Any, **kwargs: Any) -> bool:
        return False

    async def _add_gap(self, *args: Any) -> None: ...

    def track_message(self, message: Any) -> None: ...


class Transport(driver.Transport):  # type: ignore[misc]
    Consumer = Consumer
