"""Outbound: the one owner of all repeats, budgets and contact limits."""

import time
from collections.abc import Iterator
from itertools import chain, takewhile

import numpy as np

from engine.agents.dry_run import DryRun
from engine.agents.outbound_log import OutboundLog
from engine.core.arrays import cut
from engine.core.catalogue.drafts import Draft
from engine.core.counting.offers import Offers
from engine.core.deciding.portions import portions
from engine.core.messages import CheckedRequest
from engine.core.messages.refusals import Refusal
from engine.core.messages.requests import encode_decisions, read_requests
from engine.core.outbound import commitments, contacts
from engine.core.outbound.budgets import uses_written
from engine.core.outbound.contacts import CONTACT
from engine.kafka.cluster import Partition
from engine.kafka.formats import BudgetRecord, OutboundBatch, Reply, pack, unpack
from engine.kafka.routing import decision_records, offer_records
from engine.kafka.writer import Records
from engine.runtime import metrics
from engine.runtime.agent import Agent, Batch, Connection, Context, Output

_TIDY_S = 10
_REPLY_BYTES = 100_000


class OutboundAgent(Agent):
    """Decisions, their memory and the position in `outbound` commit together."""

    transactional_id = "outbound-{}"
    outputs = ("decisions", "offers", "commitments", "budgets", "replies", "outbound")
    batch_bytes = 8 << 20

    def __init__(self, context: Context, partition: Partition) -> None:
        super().__init__(context, partition)
        self._scratch = context.folder.emptied(f"dry-runs-{partition.number}")
        self._log = OutboundLog(context, partition.number)
        self._dry_runs: dict[str, DryRun] = {}
        self._tidy_at, self.wake_in_s = 0.0, _TIDY_S

    async def open(self, kafka: Connection) -> int:
        position = await self._log.restore(kafka)
        if not self.partition.number:
            await self._log.gather(kafka, self.context.width("commitments"))
        return position

    def handle(self, batch: Batch) -> Iterator[Output]:
        if (now := time.monotonic()) >= self._tidy_at:
            for name in [name for name, run in self._dry_runs.items() if run.abandoned]:
                self._dry_runs.pop(name).drop()
            outputs, more = self._log.tidy(batch.offset_at(0))
            self._tidy_at = now + (0.2 if more else _TIDY_S)
            yield from outputs
        self.wake_in_s = self._tidy_at - now
        self._log.saw(int(batch.arrivals_ms.max(initial=0)))
        if self.partition.number:  # format 1 gave each channel to one of several partitions
            for offset, value in zip(batch.offsets.tolist(), batch.values, strict=True):
                yield self._log.append(offset + 1, None, [Records("outbound", [value], partition=0)])
            return
        waiting, done = [unpack(OutboundBatch, value)[0] for value in batch.values], 0
        while done < len(waiting):
            taken, requests = self._next_together(waiting[done:])
            done += len(taken)
            position = int(batch.offsets[done - 1]) + 1
            if question := taken[0].contact_question:
                at_limit = contacts.is_at_limit(
                    self._log, self.context.catalogue, *question, self._log.now_ms
                )
                output = self._reply(taken[0], position, Reply([], at_limit=at_limit))
            else:
                output = (self._rehearse if taken[0].dry_run else self._decide)(taken, requests, position)
            del requests  # the fewer objects are alive, the better the next ones fit the cache
            yield output

    def skipped(self, offsets: range, cause: Refusal) -> Iterator[Output]:
        yield self._log.append(
            offsets.stop, None, [self.context.unread(self.partition, offsets.start, cause)]
        )

    def close(self) -> None:
        for run in self._dry_runs.values():
            run.drop()
        self._log.close()

    def _next_together(
        self, waiting: list[OutboundBatch]
    ) -> tuple[list[OutboundBatch], list[CheckedRequest]]:
        """The first one, and as many more as fit in one portion with it, with their requests."""
        taken = list(takewhile(lambda one: not one.reply, waiting)) or waiting[:1]
        while True:
            values = list(chain.from_iterable(one.values for one in taken))
            requests, _, refusals = read_requests(
                values, list(chain.from_iterable(one.arrivals_ms for one in taken))
            )
            assert not refusals, "`outbound` holds only checked requests"
            if (
                len(taken) == 1
                or len([*portions(requests, list(map(len, values)), self.context.catalogue)]) == 1
            ):
                return taken, requests
            taken = taken[: len(taken) // 2]

    def _decide(self, taken: list[OutboundBatch], requests: list[CheckedRequest], position: int) -> Output:
        reports = np.frombuffer(b"".join(one.contacts for one in taken), CONTACT)
        decider, now_ms = self.context.decider(), self._log.now_ms
        decisions, writes = commitments.decide(self._log, decider, requests, now_ms, reports)
        values, home = encode_decisions(decisions), self.context.partition_for("decisions", self.partition)
        correlations = list(
            chain.from_iterable(one.correlations or [None] * len(one.values) for one in taken)
        )
        records = [decision_records(decisions, values, correlations, home), *_replies(taken[0], values)]
        offers = Offers(self.context.catalogue).add(decisions, self._log.now_ms)
        records.append(offer_records(offers, self.context.partition_for("offers", self.partition)))
        if writes:
            uses = uses_written(decisions, self._log.expect(writes))
            records.append(
                Records("budgets", [pack(BudgetRecord(), use) for use in uses.values()], list(uses))
            )
        count = metrics.decision_counter(
            decisions, "outbound", min(chain(*(one.arrivals_ms[:1] for one in taken), [now_ms]))
        )
        return self._log.append(position, writes, records, count)

    def _rehearse(self, taken: list[OutboundBatch], requests: list[CheckedRequest], position: int) -> Output:
        [one] = taken
        assert one.dry_run
        name, number = one.dry_run
        if number == 0 and name not in self._dry_runs:
            try:
                self._dry_runs[name] = self._new_dry_run(one.draft or Draft(), position)
            except ValueError as refusal:  # someone has put an action since its caller checked the draft
                return self._refused(one, position, f"the draft no longer fits the catalogue: {refusal}")
        run = self._dry_runs.get(name)
        if run is None or run.batches != number:
            return self._refused(
                one, position, "the dry run lost its place, because it paused or its worker changed"
            )
        decider = run.decider or self.context.decider()
        decisions, writes = commitments.decide(run, decider, requests, max(self._log.now_ms, run.at_ms))
        run.decided(writes)
        return self._log.append(position, None, _replies(one, encode_decisions(decisions)))

    def _new_dry_run(self, draft: Draft, position: int) -> DryRun:
        catalogue = draft.applied(self.context.catalogue, self._log.now_ms)
        decider = self.context.decider().under(catalogue) if draft.puts else None
        return DryRun(self._log, self._scratch / str(position), decider, draft.at_ms)

    def _refused(self, asked: OutboundBatch, position: int, error: str) -> Output:
        return self._reply(asked, position, Reply([], error))

    def _reply(self, asked: OutboundBatch, position: int, reply: Reply) -> Output:
        return self._log.append(position, None, [Records("replies", [pack(reply)], [asked.reply])])


def _replies(asked: OutboundBatch, values: list[bytes]) -> list[Records]:
    """The decisions again, packed, for a caller who has too many to pick out of `decisions`."""
    if asked.reply is None:
        return []
    pages = [pack(Reply(values[page])) for page in cut(list(map(len, values)), _REPLY_BYTES)]
    return [Records("replies", pages, [asked.reply] * len(pages))]
