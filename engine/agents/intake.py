"""Intake: checks impressions and responses, and spreads them and the decisions' offers over the journal by customer."""

import time
from collections.abc import Iterator
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from engine.agents.journal import Journal
from engine.core.arrays import Ints, cut
from engine.core.counting.events import ROW, Events, stamp
from engine.core.counting.intake import Checked, Kind, read_events
from engine.core.outbound import contacts
from engine.kafka.cluster import Partition
from engine.kafka.formats import OffersHeader, OutboundBatch, unpack
from engine.kafka.routing import to_owner
from engine.runtime import metrics
from engine.runtime.agent import Batch, Connection, Context, InputAgent, Output

_PORTION_BYTES = 4_000_000
"""Keeps a journal record, and the entries that it leads to, within their topics' size limit."""


class IntakeAgent(InputAgent):
    """Its offset is committed after the journal has the rows; the ledger drops those that come twice."""

    batch_records = 20_000

    def __init__(self, context: Context, partition: Partition, journal: Journal) -> None:
        super().__init__(context, partition)
        self._journal, self._time_ms = journal, 0

    def linger_s(self) -> float:
        return self._journal.rounds.wait_s(time.monotonic())

    async def open(self, kafka: Connection) -> int:
        position = await super().open(kafka)
        self._journal.reached[self.partition] = position, 0
        return position

    def handle(self, batch: Batch) -> Iterator[Output]:
        for part in cut(self._sizes(batch.values), _PORTION_BYTES):
            events, items, refusals = self._read(batch.values[part], batch.arrivals_ms[part])
            if refusals:
                # First, since the ledger will not take these offsets again once it has seen the mark.
                refused = [(batch.record(part.start + refusal.item), refusal) for refusal in sorted(refusals)]
                yield Output([self.context.dead_letters(self.partition, refused)])
            if len(reports := contacts.reported(events.rows, self.context.catalogue)):
                # Before the journal, so that they are ahead of any request that follows a `sync()`.
                yield Output([to_owner(OutboundBatch([], [], contacts=reports.tobytes()))])
            self._time_ms = int(batch.arrivals_ms[part].max(initial=self._time_ms))
            offsets, end = batch.offsets[part][items], batch.offset_at(part.stop)
            yield self._journal.append(self.partition, events, offsets, end, self._time_ms)

    def close(self) -> None:
        self._journal.reached.pop(self.partition, None)

    def _sizes(self, values: list[bytes]) -> ArrayLike:
        """The most that each takes in the journal."""
        if self.context.catalogue.had_predictors:
            return [ROW.itemsize + len(value) for value in values]
        return np.full(len(values), ROW.itemsize)

    def _read(self, values: list[bytes], arrivals_ms: Ints) -> Checked:
        checked = read_events(cast(Kind, self.partition.topic), values, arrivals_ms, self.context.catalogue)
        metrics.EVENTS.labels(self.partition.topic).inc(len(checked.items))
        return checked


class OffersAgent(IntakeAgent):
    """Offers are rows already. They get the broker's time in place of their decider's."""

    def _sizes(self, values: list[bytes]) -> ArrayLike:
        return list(map(len, values))

    def _read(self, values: list[bytes], arrivals_ms: Ints) -> Checked:
        records = (unpack(OffersHeader, value) for value in values)
        parts = [Events(np.frombuffer(bytearray(body), ROW), header.predictors) for header, body in records]
        events, items = Events.joined(parts), np.arange(len(parts)).repeat([len(part.rows) for part in parts])
        stamp(events.rows, arrivals_ms[items], self.context.catalogue)
        return Checked(events, items, [])
