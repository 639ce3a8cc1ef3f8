"""Trainer: keeps a sample of the ledgers' examples, and publishes each channel's personal model.

Like belief, it saves its state now and then to a Faust RocksDB table. After a crash it loads that and reads on, and
deciders go on with the last model meanwhile.
"""

import time
from collections.abc import Iterator

import numpy as np
import structlog
from confluent_kafka import Message

from engine.clock import now_ms
from engine.core.counting.entries import EXAMPLE
from engine.core.counting.events import Events
from engine.core.learning.personal.trainer import Trainer
from engine.core.messages.refusals import Refusal
from engine.kafka import models
from engine.kafka.cluster import Partition
from engine.kafka.formats import ExamplesHeader, TrainerState, Training, pack, unpack
from engine.kafka.writer import Records
from engine.runtime.agent import Batch, Connection, Context, GatheringAgent, Output
from engine.runtime.faust.table import PagedTable

log = structlog.get_logger()

_REFIT_S, _REFIT_SHARE = 3.0, 0.05
"""Any news at all leads to a fit this soon, as long as such fits take no more than this share of the time."""
_QUICK_S, _REST_TIMES, _LONGEST_REST_S = 0.3, 8, 12.0
"""Even a fit that `sync()` waits for rests after one that was not quick, so a flood of examples leads to few fits."""
_SAVE_S, _LONGEST_UNSAVED_S = 10, 3_600
_IDLE_S = 60.0


class TrainerAgent(GatheringAgent):
    transactional_id, outputs = "trainer", ("models", "findings")
    batch_bytes = 8 << 20

    def __init__(self, context: Context, partition: Partition, table: PagedTable | None = None) -> None:
        super().__init__(context, partition)
        self._table, self._state, self._trainer = table, TrainerState(), Trainer()
        self._published = Training()
        self._now_ms, self._refit_at, self._rested_at = 0, 0.0, 0.0
        self._saved_predictors, self._saved_at, self._bytes_until_save = "none", time.monotonic(), 0
        self._unsaved, self.wake_in_s = False, 0

    async def open(self, kafka: Connection) -> int:
        if self._table and (saved := await self._table.load(0)):
            self._state, body = unpack(TrainerState, saved)
            self._saved_predictors = self._state.predictors
            self._trainer.load(body)
            log.info("sample_restored", position=self._state.position)
        self._published = await kafka.call(models.read_training, kafka.cluster)
        return self._state.position

    def handle(self, batch: Batch) -> Iterator[Output]:
        trainer, catalogue = self._trainer, self.context.catalogue
        trainer.follow(catalogue.predictors)
        if batch.values and catalogue.predictors:
            records = [unpack(ExamplesHeader, value) for value in batch.values]
            rows = np.frombuffer(b"".join(body for _, body in records), EXAMPLE)
            texts = {key: text for header, _ in records for key, text in header.predictors.items()}
            self._now_ms = max(self._now_ms, int(batch.arrivals_ms.max()))
            trainer.add(Events(rows, texts), catalogue, self._now_ms)
            trainer.make_room()
            self._bytes_until_save -= sum(map(len, batch.values))
        self._unsaved |= bool(batch.values)
        self._state.position = batch.end
        # Models from before this point have been published already, and must not go backwards.
        if batch.end >= self._published.position:
            yield from self._train()

    def skipped(self, offsets: range, cause: Refusal) -> list[Output]:
        log.warning("examples_lost", detail=cause.detail)  # the model can do without them; no count is harmed
        return []

    async def save(self, kafka: Connection, *, stopping: bool) -> None:
        """Once more has been read than a save writes; and at once when a predictor is dropped, to be rid of it."""
        state, waited_s = self._state, time.monotonic() - self._saved_at
        due = stopping or waited_s > (_SAVE_S if self._bytes_until_save < 0 else _LONGEST_UNSAVED_S)
        changed = state.predictors != self._saved_predictors
        if not self._table or not (changed or (due and self._unsaved)):
            return
        state.saves += 1
        value = pack(state, self._trainer.dump())
        await self._table.save(kafka.send, state.saves, value)
        self._saved_predictors, self._saved_at = state.predictors, time.monotonic()
        self._bytes_until_save, self._unsaved = len(value), False

    def _train(self) -> Iterator[Output]:
        trainer, started, trained = self._trainer, time.monotonic(), False
        predictors = self.context.catalogue.settings.predictors  # it may change while an output is committed
        is_resting = started < self._rested_at and predictors == self._state.predictors
        if is_resting and trainer.due(self._now_ms, "a tenth"):
            self.wake_in_s = self._rested_at - started
            return
        for result in trainer.train(self._now_ms, "any" if started >= self._refit_at else "a tenth"):
            yield self._output(self._published, models.records(result))
            trained = self._unsaved = True
        if trained:
            took_s = time.monotonic() - started
            self._refit_at = started + max(_REFIT_S, took_s / _REFIT_SHARE)
            self._rested_at = started + took_s + min(_REST_TIMES * (took_s - _QUICK_S), _LONGEST_REST_S)
        self._state.predictors = predictors
        training = Training(self._state.position, predictors)
        # Without traffic the log's time stands still. This clock only says when it is worth asking the broker's.
        asks_time = self._now_ms <= trainer.next_due_ms() < now_ms()
        if asks_time or (
            training != self._published and {predictors, self._published.predictors} != {"none"}
        ):
            yield self._output(training, [])
        waits = trainer.due(self._now_ms, "any")
        self.wake_in_s = max(self._refit_at - time.monotonic(), 0) if waits else _IDLE_S

    def _output(self, training: Training, records: list[Records]) -> Output:
        receipts, self._published = list[Message](), training

        def note_time() -> None:
            self._now_ms = max(self._now_ms, receipts[0].timestamp()[1])

        return Output([*records, models.training_record(training, receipts)], then=note_time)
