"""Belief: sums the ledgers' entries, and publishes each action's Beta state.

Its state is a function of the `entries` topic up to a position. It is saved now and then to a Faust RocksDB
table; after a crash the agent loads that and reads on.
"""

import time
from collections.abc import Iterator
from functools import partial

import numpy as np
import structlog

from engine.clock import now_ms
from engine.core.arrays import packed, stacked, unpacked
from engine.core.counting.entries import ENTRY
from engine.core.counting.intake import SOURCES
from engine.core.counting.progress import Progress
from engine.core.counting.traffic import Traffic
from engine.core.counting.unlearned import Responses
from engine.core.evaluation.gains import gains
from engine.core.evaluation.lift import lifts
from engine.core.learning.learner import Learner
from engine.core.messages import codec
from engine.errors import EngineError
from engine.kafka import reports
from engine.kafka.cluster import Partition
from engine.kafka.formats import BeliefState, EntriesHeader, Report, pack, unpack
from engine.kafka.totals import Totals
from engine.kafka.writer import Records
from engine.runtime import metrics
from engine.runtime.agent import Batch, Connection, Context, GatheringAgent, Output
from engine.runtime.faust.table import PagedTable

log = structlog.get_logger()

_PUBLISH_S = 0.1
_PUBLISH_SHARE = 0.15
"""The share of its time that the agent may spend on recomputing, however many actions there are."""
_SAVE_S = 10


class BeliefAgent(GatheringAgent):
    transactional_id, outputs = "belief", ("beliefs", "progress", "totals")
    batch_bytes = 8 << 20

    def __init__(self, context: Context, partition: Partition, table: PagedTable | None = None) -> None:
        super().__init__(context, partition)
        self._table, self._state, self._learner = table, BeliefState(), Learner(context.catalogue)
        self._traffic = Traffic()
        self._publish_at, self._published_up_to = 0.0, 0
        self._published_for: object = None
        """The `_catalogue_state` of the last report, until entries come. A lone commit marker is no news."""
        self._saved_at, self._saved_position, self._bytes_until_save = time.monotonic(), 0, 0

    async def open(self, kafka: Connection) -> int:
        if self._table and (saved := await self._table.load(await kafka.offset(self.partition, "start"))):
            self._state, tally = unpack(BeliefState, saved)
            self._learner.tally.load(bytes(tally))
            if self._state.traffic:
                self._traffic.load(unpacked(self._state.traffic))
            self._saved_position = self._state.position
            log.info("beliefs_restored", actions=len(self._state.action_ids), position=self._state.position)
        if list(self.context.catalogue.slots)[: len(self._state.action_ids)] != self._state.action_ids:
            detail = (
                f"{self.context.prefix}.actions no longer holds the actions that were counted; restore it"
            )
            raise EngineError("state_lost", detail)
        # Beliefs from before this point have been published already, and must not go backwards.
        self._published_up_to = await kafka.offset(self.partition, "stable")
        return self._state.position

    def handle(self, batch: Batch) -> Iterator[Output]:
        postings = []
        for value in batch.values:
            header, body = unpack(EntriesHeader, value)
            self._follow(header)
            self._bytes_until_save -= len(value)
            if body:
                postings.append(np.frombuffer(body, ENTRY))
        self._learner.count(postings, min((seen.watermark_ms for seen in self._progress()), default=0))
        self._traffic.count(stacked(postings, ENTRY))
        self._state.position = batch.end
        if batch.values:
            self._published_for = None
        if batch.end < self._published_up_to or self._published_for == self._catalogue_state():
            return
        if (wait_s := self._publish_at - time.monotonic()) > 0:
            self.wake_in_s = wait_s
        else:
            yield self._publish()

    async def save(self, kafka: Connection, *, stopping: bool) -> None:
        """Saving again is worth it once more has been read than a save writes."""
        state, caught_up = self._state, self._state.position >= self._published_up_to
        due = caught_up and self._bytes_until_save < 0 and time.monotonic() > self._saved_at + _SAVE_S
        if self._table and (due or (stopping and state.position > self._saved_position)):
            state.action_ids, state.traffic = list(self.context.catalogue.slots), packed(self._traffic.dump())
            value = pack(state, self._learner.tally.dump())
            await self._table.save(kafka.send, state.position, value)
            await kafka.call(kafka.cluster.trim, self.partition, self._saved_position)  # one save behind
            self._saved_at, self._saved_position = time.monotonic(), state.position
            self._bytes_until_save = len(value)

    def close(self) -> None:
        _show(0, Responses())

    def _follow(self, header: EntriesHeader) -> None:
        """A broker that tears a transaction leaves a gap or an overlap, and the counts would be wrong."""
        last = self._state.latest.get(header.partition)
        if header.start != (expected := last.end if last else 0):
            raise EngineError(
                "state_lost",
                f"{self.context.prefix}.entries goes on from offset {header.start} of "
                f"journal[{header.partition}], not {expected}: Kafka lost or repeated part of a transaction",
            )
        self._state.latest[header.partition] = header

    def _catalogue_state(self) -> object:
        return self.context.catalogue.version, dict(self.context.catalogue_ends)

    def _progress(self) -> list[Progress]:
        """Each journal partition's, once all have posted."""
        seen = [header.progress for header in self._state.latest.values()]
        return seen if len(seen) == self.context.width("journal") else []

    def _publish(self) -> Output:
        started, tally, self._published_for = time.monotonic(), self._learner.tally, self._catalogue_state()
        self._learner.use(self.context.models())
        changed = self._learner.refresh()
        recent = self._state.recent.note(tally.responses(), tally.now_ms)
        report = Report(
            now_ms(), tally.now_ms, self._positions(), {}, recent=recent, loose=tally.loose_responses()
        )
        report.gains = gains(tally.sales, self.context.catalogue)
        progress = reports.records(report, lifts(tally.cohorts, self.context.catalogue))
        beliefs = Records("beliefs", codec.encode_each(changed), [belief.action_id for belief in changed])
        self._publish_at = started + max(_PUBLISH_S, (time.monotonic() - started) / _PUBLISH_SHARE)
        age_ms = max(report.time_ms - report.watermark_ms, 0) if report.watermark_ms else 0
        return Output(
            [beliefs, Totals(tally.daily, self._traffic).changes(), progress],
            then=partial(_show, age_ms, tally.responses()),
        )

    def _positions(self) -> dict[str, dict[int, int]]:
        """How far every journal partition has got in each input."""
        positions = {partition.topic: {0: end} for partition, end in self.context.catalogue_ends.items()}
        if seen := self._progress():
            for topic in SOURCES:
                positions[topic] = {
                    number: min(progress.position(topic, mark.topic_id, number) for progress in seen)
                    for number, mark in seen[0].marks.get(topic, {}).items()
                }
        return positions


def _show(age_ms: int, responses: Responses) -> None:
    metrics.BELIEFS_AGE.set(age_ms / 1000)
    for kind, count in (("late", responses.late), ("early", responses.early), ("orphan", responses.orphans)):
        metrics.UNLEARNED.labels(kind).set(count)
