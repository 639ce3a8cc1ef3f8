"""The ledger: joins one journal partition's rows with the ids that it remembers, and posts the changes.

Entries, examples and the checkpoint commit together. RocksDB is written afterwards, so it is never ahead; on taking
over, the ledger replays the journal from what RocksDB has up to the checkpoint, without posting.
"""

import time
from collections.abc import Iterator, Sequence

import numpy as np
import structlog

from engine.core.arrays import cut
from engine.core.counting import ledger
from engine.core.counting.events import ROW, Events
from engine.core.counting.progress import Progress
from engine.core.store import NO_WRITES, Writes
from engine.errors import EngineError
from engine.kafka.cluster import Partition
from engine.kafka.formats import (
    Checkpoint,
    EntriesHeader,
    ExamplesHeader,
    JournalHeader,
    SpellsHeader,
    pack,
    unpack,
)
from engine.kafka.reader import read_last
from engine.kafka.writer import Records
from engine.runtime import metrics
from engine.runtime.agent import Batch, Connection, Context, GatheringAgent, Output
from engine.runtime.rocks import RocksStore

log = structlog.get_logger()

_TRIM_S = 10
_BATCH_BYTES, _SPELL_BYTES = 3 << 20, 1 << 20
_STORED_BYTES = 64 << 20
"""About the most that one batch may read. Each small event can call up large predictors, or a long timeline."""


class LedgerAgent(GatheringAgent):
    transactional_id, outputs = "ledger-{}", ("entries", "examples", "spells", "checkpoints")
    batch_bytes = _BATCH_BYTES

    def __init__(self, context: Context, partition: Partition) -> None:
        super().__init__(context, partition)
        self._ids = RocksStore(context.cache_of("journal") / str(partition.number))
        self._counted, self._stored = Checkpoint(), Checkpoint()
        self._start, self._trimmed_at = 0, time.monotonic()

    @property
    def reads_catalogue(self) -> bool:
        """Only suppression depends on it."""
        return bool(self.context.catalogue.columns.followed.any())

    async def open(self, kafka: Connection) -> int:
        checkpoints = Partition("checkpoints", self.partition.number)
        last = await kafka.call(read_last, kafka.cluster, checkpoints, "end")
        return self.resume(last.value() if last else None, await kafka.offset(self.partition, "start"))

    def resume(self, checkpoint: bytes | None, start: int) -> int:
        """Where to read from, given the last checkpoint and the journal's first offset."""
        self._counted, self._start = unpack(Checkpoint, checkpoint)[0] if checkpoint else Checkpoint(), start
        if start > self._counted.position:
            raise EngineError(
                "state_lost", f"{self.partition} starts after its checkpoint; restore both topics"
            )
        self._stored = unpack(Checkpoint, state)[0] if (state := self._ids.state) else Checkpoint(start)
        if not start <= self._stored.position <= self._counted.position:
            self._ids.wipe()
            self._stored = Checkpoint(start)
        if behind := self._counted.position - self._stored.position:
            log.info("rebuilding", partition=str(self.partition), records=behind)
        self._limit_batches()
        return self._stored.position

    def handle(self, batch: Batch) -> Iterator[Output]:
        self._ids.forget(self._stored.progress.watermark_ms)
        if replayed := int(batch.offsets.searchsorted(self._counted.position)):
            watermark_ms = self._stored.progress.watermark_ms
            events = _new_events(batch.values[:replayed], self._stored.progress)
            writes = ledger.post(events, self._ids, self.context.catalogue, watermark_ms).writes
            self._stored.position = int(batch.offsets[replayed - 1]) + 1
            self._ids.write(writes, pack(self._stored))
            self._limit_batches(writes)
        if replayed < len(batch.values):
            yield self._post(batch.values[replayed:], batch.end, int(batch.arrivals_ms[-1]))

    def close(self) -> None:
        self._ids.close()

    def _post(self, values: list[bytes], end: int, time_ms: int) -> Output:
        counted, number = self._counted, self.partition.number
        watermark_ms, events = counted.progress.watermark_ms, _new_events(values, counted.progress)
        posting = ledger.post(events, self._ids, self.context.catalogue, watermark_ms)
        entries, examples, writes, repeats, needed_until_ms, spells = posting
        header = EntriesHeader(number, counted.position, end, counted.progress)
        counted.position = end
        counted.horizon.note(end, needed_until_ms, time_ms)
        start, checkpoint, trim = counted.horizon.start(counted.progress.watermark_ms), pack(counted), None
        if start > self._start and time.monotonic() > self._trimmed_at + _TRIM_S:
            self._start, self._trimmed_at, trim = start, time.monotonic(), (self.partition, start)

        def store() -> None:
            self._ids.write(writes, checkpoint)
            self._stored = counted
            if events.predictors or events.rows["person"].any():
                self._limit_batches(writes)
            metrics.REPEATS.labels("event").inc(repeats)

        records = [
            Records("entries", [pack(header, entries.data)]),
            Records("checkpoints", [checkpoint], [b"checkpoint"], partition=number),
        ]
        if len(examples):
            portions = ledger.with_predictors(examples, events, self._ids).portions()
            values = [pack(ExamplesHeader(part.predictors), part.rows.data) for part in portions]
            records.append(Records("examples", values))
        if len(spells):
            parts = cut(np.full(len(spells), spells.itemsize), _SPELL_BYTES)
            records.append(Records("spells", [pack(SpellsHeader(), spells[part].data) for part in parts]))
        return Output(records, then=store, trim=trim)

    def _limit_batches(self, writes: Writes = NO_WRITES) -> None:
        written_bytes = sum(map(len, writes.values)) // max(len(writes.values), 1)
        rows = _STORED_BYTES // max(ledger.Summary.of(self._ids).predictor_bytes, written_bytes, 1)
        self.batch_bytes = min(_BATCH_BYTES, rows * ROW.itemsize)


def _new_events(values: Sequence[bytes], progress: Progress) -> Events:
    """The rows that intake had not sent before. Moves `progress` past them."""
    parts, predictors = [], dict[int, bytes]()
    for value in values:
        header, body = unpack(JournalHeader, value)
        if count := len(body) // (8 + ROW.itemsize):
            mark = header.marks[0]
            offsets = np.frombuffer(body, "<i8", count)
            reached = progress.position(mark.topic, mark.topic_id, mark.partition)
            sent_before = int(offsets.searchsorted(reached))
            parts.append(body[8 * count + ROW.itemsize * sent_before :])
            predictors |= header.predictors
        for mark in header.marks:
            progress.note(mark)
    return Events(np.frombuffer(b"".join(parts), ROW), predictors)
