"""One partition's way from the consumer to its agent: in order, without gaps, and within bounded memory.

Lanes run side by side, so a slow commit or a hanging transaction holds up one partition only.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from itertools import chain
from typing import Any, NamedTuple

import structlog
from confluent_kafka import KafkaException
from faust.types import TP

from engine.errors import EngineError
from engine.kafka.cluster import Cluster, Partition, permanent
from engine.kafka.reader import Reader
from engine.streaming.agent import Agent, Batch, Record, Reopen, blocking
from engine.streaming.transport import Consumer, Fetch

log = structlog.get_logger()

_BUFFER_BYTES = 3 << 20
_RETRY_S = 0.5


class _Reread(NamedTuple):
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: list[tuple[str, bytes | None]]


class Lane:
    def __init__(
        self,
        partition: Partition,
        make_agent: Callable[[Partition], Agent],
        cluster: Cluster,
        consumer: Consumer,
        settled: asyncio.Event,
    ) -> None:
        self.partition, self.tp = partition, TP(cluster.name(partition.topic), partition.number)
        self.agent: Agent | None = None
        """Set while an agent is open."""
        self.position = 0
        """All before this has been handled."""
        self.fetched = 0
        self.failures = 0
        """Attempts that have failed since the last batch that went well."""
        self._steps = 0
        self._latest: Agent | None = None
        self.busy = False
        self._make_agent, self._cluster, self._consumer, self._settled = (
            make_agent,
            cluster,
            consumer,
            settled,
        )
        self._fetches: deque[Fetch] = deque()
        self._seek: object = None
        self._held = self._stopping = self._called = False
        self._woken = asyncio.Event()

    @property
    def steps(self) -> int:
        """Changes whenever anything gets done."""
        return self._steps + (self._latest.steps if self._latest else 0)

    def offer(self, fetch: Fetch) -> None:
        if fetch.seek is not self._seek or self._seek is None:
            return
        if fetch.start != self.fetched:  # Faust dropped a fetch, or the log no longer has that offset
            self.refetch()
            return
        self.fetched = fetch.end
        self._fetches.append(fetch)
        self._regulate()
        self._woken.set()

    def refetch(self) -> None:
        """Have the consumer seek to where this lane is."""
        self._seek = None
        self._woken.set()

    def wake(self) -> None:
        """Give the agent a batch even if there are no records."""
        self._called = True
        self._woken.set()

    def stop(self) -> None:
        """Make `run` return after the current batch."""
        self._stopping = True
        self._woken.set()

    async def run(self) -> None:
        while not self._stopping:
            await self._settled.wait()
            agent = self._latest = self._make_agent(self.partition)
            try:
                await self._serve(agent)
            except (KafkaException, TimeoutError, Reopen) as error:
                self._note(error)
            finally:
                self.agent, self._seek, self.busy = None, None, False
                self._fetches.clear()
                agent.close()
            if not self._stopping:
                await asyncio.sleep(_RETRY_S)

    async def _serve(self, agent: Agent) -> None:
        self.busy = True
        self.position = self.fetched = await agent.open()
        self.agent, last, full = agent, 0.0, False
        while not self._stopping:
            self._steps += 1
            self._woken.clear()
            if self._fetches or self._called:
                if not full and (pause_s := last + agent.pace_s - time.monotonic()) > 0:
                    await asyncio.sleep(pause_s)
                last, batch, agent.wake_in_s = time.monotonic(), self._take(agent), None
                full = bool(self._fetches)
                await agent.handle(batch)
                self.position, self.failures = batch.end, 0
                del batch
            elif self._seek is None:
                await self._find_place(agent)
                self.failures = 0
            else:
                self.busy = False
                try:
                    await asyncio.wait_for(self._woken.wait(), agent.wake_in_s)
                except TimeoutError:
                    self._called = True
                self.busy = True
        await agent.finish()

    async def _find_place(self, agent: Agent) -> None:
        start, end = [
            (await blocking(self._cluster.offsets, [self.partition], edge))[self.partition]
            for edge in ("start", "end")
        ]
        if self.position > end:
            raise EngineError(
                "log_truncated",
                f"{self.partition} ends at {end}, but the engine had read it up to {self.position}",
            )
        if self.position < start:
            await agent.lost(range(self.position, start))
            self.position, self._called = start, True
        self.fetched, self._held = self.position, False
        self._seek = self._consumer.fetch_from(self.tp, self.position)

    def _take(self, agent: Agent) -> Batch:
        """Unpack only as much as one batch needs: compressed records can be many times their size."""
        batch, size, end, self._called = Batch([], [], 0, []), 0, self.position, False
        while self._fetches and len(batch.records) < agent.batch_records and size < agent.batch_bytes:
            fetch = self._fetches[0]
            if fetch.batches:
                packed = fetch.batches.popleft()
                records = self._unpacked(packed, end)
                if records:
                    values = [record.value or b"" for record in records]
                    size += sum(map(len, values))
                    batch.records.extend(records)
                    batch.values.extend(values)
                    batch.runs.append((records[0].offset, len(records), records[0].timestamp or 0))
                end = packed.next_offset
            if not fetch.batches:
                end = self._fetches.popleft().end
        self._regulate()
        return batch._replace(end=end)

    def _unpacked(self, packed: Any, start: int) -> list[Record]:
        try:
            return list(packed) if packed.base_offset >= start else [r for r in packed if r.offset >= start]
        except UnicodeDecodeError:
            # aiokafka cannot read past a header whose name is not UTF-8. librdkafka can, without the headers.
            wanted = range(max(start, packed.base_offset), packed.next_offset)
            with Reader(self._cluster, {self.partition: wanted.start}) as reader:
                messages = chain.from_iterable(reader.until({self.partition: wanted.stop}))
                records = (
                    _Reread(m.offset() or 0, m.timestamp()[1], m.key(), m.value(), []) for m in messages
                )
                return [record for record in records if record.offset in wanted]

    def _regulate(self) -> None:
        full = sum(fetch.size for fetch in self._fetches) >= _BUFFER_BYTES
        if full != self._held and self._seek is not None:
            self._consumer.hold(self.tp, full)
        self._held = full

    def _note(self, error: Exception) -> None:
        cause = str(error) or "no answer in time"
        if isinstance(error, KafkaException):
            if fatal := permanent(error):
                raise fatal from None
            cause = error.args[0].str()
        self.failures += 1
        self._steps += 1
        if self.failures & (self.failures - 1) == 0:
            log.warning("partition_retry", partition=str(self.partition), cause=cause, attempts=self.failures)
