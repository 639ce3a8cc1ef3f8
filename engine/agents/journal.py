"""The journal as intake writes it: rows by customer, and marks that say how far each input has been read."""

import asyncio
import contextlib
import time

import numpy as np
from confluent_kafka import KafkaException, Message

from engine.core.arrays import Ints
from engine.core.counting.events import Events
from engine.core.counting.intake import SOURCES
from engine.core.counting.progress import Mark
from engine.kafka.cluster import Partition
from engine.kafka.formats import JournalHeader, pack
from engine.kafka.writer import Records
from engine.runtime.agent import Connection, Context, Output
from engine.runtime.rounds import Rounds

_BEAT_S, _IDLE_BEAT_S = 0.8, 5.0
_BUSY_BEATS = 10
_SHORT_WINDOW_MS = 600_000


class Journal:
    def __init__(self, context: Context, round_s: float = 0) -> None:
        self._catalogue, self._sources = context.catalogue, context.topics
        self._width = context.width("journal")
        self.reached: dict[Partition, tuple[int, int]] = {}
        """Each owned input partition's position and arrival time, as far as the journal has acknowledged."""
        self._broker_ms = 0
        self._idle_beats = 0
        self.rounds = Rounds(round_s)
        """Each write costs every ledger a transaction, so all of a process's inputs write at the same moments."""

    def append(self, source: Partition, events: Events, offsets: Ints, end: int, time_ms: int) -> Output:
        marks, homes = [self._mark(source, end, time_ms)], events.rows["customer"] % np.uint16(self._width)
        order = np.argsort(homes, kind="stable")
        ends = np.cumsum(np.bincount(homes, minlength=self._width)).tolist()
        values, self._idle_beats = [], 0
        for own in map(order.__getitem__, map(slice, [0, *ends], ends, strict=False)):
            rows, predictors = events.at(own)
            values.append(pack(JournalHeader(marks, predictors), offsets[own].data, rows.data))
        return self._output(values, {source: (end, time_ms)})

    async def beat(self, kafka: Connection) -> None:
        """Move time on for partitions that have nothing left to read, so that windows close when idle."""
        while True:
            with contextlib.suppress(KafkaException, TimeoutError):  # the next beat does as well
                await self._beat(kafka)
            await asyncio.sleep(self._pause_s())
            await asyncio.sleep(self.rounds.until_next_s(time.monotonic()))

    def _pause_s(self) -> float:
        """An idle engine with no short window beats slowly."""
        if not self.reached:
            return 0.05
        self._idle_beats += 1
        hurried = (self._catalogue.columns.window_ms < _SHORT_WINDOW_MS).any()
        return _BEAT_S if hurried or self._idle_beats <= _BUSY_BEATS else _IDLE_BEAT_S

    async def _beat(self, kafka: Connection) -> None:
        if not self.reached:
            return
        # The broker's clock is read first: whatever lies beyond the ends arrived after that reading.
        broker_ms, cluster = self._broker_ms, kafka.cluster
        sources = await kafka.call(cluster.describe, SOURCES)  # partitions may have been added
        cluster.check_pinned(sources)
        self._sources = self._sources | sources
        ends = await kafka.call(cluster.offsets, list(self.reached), "end")
        marks = [
            self._mark(source, position, max(time_ms, broker_ms) if position >= ends[source] else time_ms)
            for source, (position, time_ms) in self.reached.items()
            if source in ends
        ]
        await kafka.commit([self._output([pack(JournalHeader(marks))] * self._width, {})])

    def _mark(self, source: Partition, position: int, time_ms: int) -> Mark:
        topic = self._sources[source.topic]
        partitions = max(len(topic.partitions), source.number + 1)
        return Mark(source.topic, topic.id, partitions, source.number, position, time_ms)

    def _output(self, values: list[bytes], reached: dict[Partition, tuple[int, int]]) -> Output:
        receipts: list[Message] = []

        def acknowledged() -> None:
            self.reached |= reached
            self._broker_ms = min(receipt.timestamp()[1] for receipt in receipts)

        records = [
            Records("journal", [value], partition=n, receipts=receipts) for n, value in enumerate(values)
        ]
        return Output(records, then=acknowledged)
