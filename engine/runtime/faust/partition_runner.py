"""One partition's way from the consumer to its agent: in order, without gaps, and within bounded memory.

Runners work side by side, so a slow commit or a hanging transaction holds up one partition only.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import closing, suppress
from itertools import chain
from typing import Any

import numpy as np
from confluent_kafka import KafkaException
from faust.types import TP

from engine.core.messages.refusals import batch_too_large, input_lost
from engine.kafka.cluster import Partition
from engine.kafka.reader import Reader
from engine.runtime.agent import Agent, MakeAgent
from engine.runtime.batches import Batch, Record
from engine.runtime.connection import Connection
from engine.runtime.faust.transport import Consumer, Fetch
from engine.runtime.faust.unpacking import BatchTooLarge, records_of
from engine.runtime.follower import Follower
from engine.runtime.partitions import RETRY_S, PartitionStatus, Reopen, deleted_after, note_retry

_BUFFER_BYTES = 3 << 20


class PartitionRunner:
    def __init__(
        self,
        partition: Partition,
        make_agent: MakeAgent,
        connect: Callable[[Partition], Connection],
        view: Follower,
        consumer: Consumer,
        settled: asyncio.Event,
    ) -> None:
        self.partition, self.tp = partition, TP(view.cluster.name(partition.topic), partition.number)
        self.agent: Agent | None = None
        """Set while an agent is open."""
        self.position = 0
        """All before this has been handled."""
        self._fetched = self._failures = 0
        self._make_agent, self._kafka, self._view = make_agent, connect(partition), view
        self._consumer, self._settled = consumer, settled
        self._fetches: deque[Fetch] = deque()
        self._seek: object = None
        self._busy = self._held = self._stopping = self._called = False
        self._woken = asyncio.Event()
        self._urgent = asyncio.Event()
        """Set while the buffer is full or the runner is stopping, so that nothing lingers."""

    def status(self) -> PartitionStatus:
        step, taken_over = self._kafka.steps if self._busy else None, self.agent is not None
        return PartitionStatus(
            self.partition, taken_over, self.position, self._fetched, step, self._failures, self.refetch
        )

    def offer(self, fetch: Fetch) -> None:
        if fetch.seek is not self._seek or self._seek is None:
            return
        if fetch.start != self._fetched:  # Faust dropped a fetch, or the log no longer has that offset
            self.refetch()
            return
        self._fetched = fetch.end
        self._fetches.append(fetch)
        self._regulate()
        self._woken.set()

    def refetch(self) -> None:
        """Have the consumer seek to where this runner is."""
        self._seek = None
        self._woken.set()

    def wake(self) -> None:
        """Give the agent a batch even if there are no records."""
        self._called = True
        self._woken.set()

    def stop(self) -> None:
        """Make `run` return after the current batch."""
        self._stopping = True
        self._urgent.set()
        self._woken.set()

    async def run(self) -> None:
        while not self._stopping:
            await self._settled.wait()
            try:
                with closing(self._make_agent(self.partition)) as agent:
                    await self._serve(agent)
            except (KafkaException, TimeoutError, Reopen) as error:
                self._failures += 1
                note_retry(self.partition, error, self._failures)
            finally:
                self.agent, self._seek, self._busy = None, None, False
                self._fetches.clear()
            if not self._stopping:
                await asyncio.sleep(RETRY_S)

    async def _serve(self, agent: Agent) -> None:
        self._busy = True
        if agent.transactional_id:
            await self._kafka.fence(agent.transactional_id.format(self.partition.number), agent.outputs)
        if agent.reads_catalogue:
            await self._view.caught_up()
        self.position = self._fetched = await agent.open(self._kafka)
        self.agent, full = agent, False
        while not self._stopping:
            self._kafka.steps += 1
            self._woken.clear()
            if self._fetches or self._called:
                if not full and (linger_s := agent.linger_s()) > 0:
                    with suppress(TimeoutError):
                        await asyncio.wait_for(self._urgent.wait(), linger_s)
                agent.wake_in_s = None
                full = await self._handle(agent)
                self._failures = 0
            elif self._seek is None:
                await self._seek_position(agent)
                self._failures = 0
            else:
                self._busy = False
                try:
                    await asyncio.wait_for(self._woken.wait(), agent.wake_in_s)
                except TimeoutError:
                    self._called = True
                self._busy = True
        await agent.save(self._kafka, stopping=True)

    async def _handle(self, agent: Agent) -> bool:
        """Give the agent one batch, and say whether that was full."""
        (batch, too_large), full = self._take(agent), bool(self._fetches)
        if agent.reads_catalogue:
            await self._view.caught_up()
        for offsets in too_large:
            await self._kafka.commit(agent.skipped(offsets, batch_too_large(offsets)))
        await self._kafka.commit(agent.handle(batch))
        await agent.save(self._kafka, stopping=False)
        self.position = batch.end
        return full

    async def _seek_position(self, agent: Agent) -> None:
        if gone := await self._kafka.call(deleted_after, self._kafka.cluster, self.partition, self.position):
            await self._kafka.commit(agent.skipped(gone, input_lost(gone)))
            self.position, self._called = gone.stop, True
        self._fetched, self._held = self.position, False
        self._seek = self._consumer.fetch_from(self.tp, self.position)

    def _take(self, agent: Agent) -> tuple[Batch, list[range]]:
        """Unpack only as much as one batch needs: compressed records can be many times their size."""
        records, values, too_large = list[Record](), list[bytes](), list[range]()
        size, end, self._called = 0, self.position, False
        runs = []  # for each stretch of records that arrived together: offset less place, length and time
        while self._fetches and len(records) < agent.batch_records and size < agent.batch_bytes:
            fetch = self._fetches[0]
            if fetch.batches:
                packed = fetch.batches.popleft()
                try:
                    if run := self._unpacked(packed, end):
                        runs.append((run[0].offset - len(records), len(run), run[0].timestamp or 0))
                        records += run
                        values += (own := [record.value or b"" for record in run])
                        size += sum(map(len, own))
                except BatchTooLarge:
                    too_large.append(range(packed.base_offset, packed.next_offset))
                end = packed.next_offset
            if not fetch.batches:
                end = self._fetches.popleft().end
        self._regulate()
        shifts, lengths, times_ms = np.array(runs, np.int64).reshape(-1, 3).T
        offsets = shifts.repeat(lengths) + np.arange(len(records))
        return Batch(values, offsets, times_ms.repeat(lengths), end, records.__getitem__), too_large

    def _unpacked(self, packed: Any, start: int) -> list[Record]:
        try:
            records = records_of(packed)
            return records if packed.base_offset >= start else [r for r in records if r.offset >= start]
        except UnicodeDecodeError:
            # aiokafka cannot read past a header whose name is not UTF-8. librdkafka can.
            wanted = range(max(start, packed.base_offset), packed.next_offset)
            with Reader(self._kafka.cluster, {self.partition: wanted.start}) as reader:
                messages = chain.from_iterable(reader.until({self.partition: wanted.stop}))
                return [record for record in map(Record.of, messages) if record.offset in wanted]

    def _regulate(self) -> None:
        full = sum(fetch.size for fetch in self._fetches) >= _BUFFER_BYTES
        if full != self._held and self._seek is not None:
            self._consumer.hold(self.tp, full)
        self._held = full
        self._urgent.set() if full or self._stopping else self._urgent.clear()
