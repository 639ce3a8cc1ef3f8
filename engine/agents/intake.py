"""Intake: checks impressions and responses, and spreads them over the journal by customer."""

from collections.abc import Iterator
from typing import cast

from engine.agents.journal import Journal
from engine.core.counting.intake import Kind, read_events
from engine.core.messages.refusals import Refusal
from engine.kafka.cluster import Partition
from engine.runtime import metrics
from engine.runtime.agent import Agent, Batch, Connection, Context, Output

_RECORD_ROWS = 50_000
"""Keeps a journal record, and the entries that it leads to, within their topics' size limit."""


class IntakeAgent(Agent):
    """Its offset is committed after the journal has the rows; the ledger drops those that come twice."""

    batch_records = 20_000

    def __init__(self, context: Context, partition: Partition, journal: Journal) -> None:
        super().__init__(context, partition)
        self._journal, self._kind, self._time_ms = journal, cast(Kind, partition.topic), 0

    async def open(self, kafka: Connection) -> int:
        position = await super().open(kafka)
        self._journal.reached[self.partition] = position, 0
        return position

    def handle(self, batch: Batch) -> Iterator[Output]:
        self.pace_s = min(0.05 + len(batch.values) / 20_000, 0.25)
        for start in range(0, len(batch.values) or 1, _RECORD_ROWS):
            part = slice(start, start + _RECORD_ROWS)
            arrivals_ms = batch.arrivals_ms[part]
            rows, items, refusals = read_events(
                self._kind, batch.values[part], arrivals_ms, self.context.catalogue
            )
            if refusals:
                # First, since the ledger will not take these offsets again once it has seen the mark.
                refused = [(batch.record(start + refusal.item), refusal) for refusal in sorted(refusals)]
                yield Output([self.context.dead_letters(self.partition, refused)])
            self._time_ms = int(arrivals_ms.max(initial=self._time_ms))
            offsets, end = batch.offsets[part][items], batch.offset_at(part.stop)
            yield self._journal.append(self.partition, rows, offsets, end, self._time_ms)
            metrics.EVENTS.labels(self._kind).inc(len(rows))

    def skipped(self, offsets: range, cause: Refusal) -> Iterator[Output]:
        yield Output([self.context.unread(self.partition, offsets.start, cause)])

    def close(self) -> None:
        self._journal.reached.pop(self.partition, None)
