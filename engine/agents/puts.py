"""Turns refused puts and opt-outs into dead letters. Many processes read those topics; only these agents report."""

from collections.abc import Iterator

from confluent_kafka import Message

from engine.core.messages.refusals import Refusal
from engine.core.suppression.opt_outs import read_opt_outs
from engine.kafka import pages
from engine.kafka.cluster import Partition
from engine.kafka.formats import CatalogueCopy, pack
from engine.kafka.view import COPIES, View
from engine.kafka.writer import Records
from engine.runtime.agent import Agent, Batch, Connection, Context, InputAgent, Output

_LEAST_PUTS = 2_000
"""A new copy is saved once this many puts have come since the last, or two for each action if that is more."""


class PutsAgent(Agent):
    """It also saves copies of the catalogue. A copy has no refusals, so it covers only puts that were reported on."""

    def __init__(self, context: Context, partition: Partition, view: View) -> None:
        super().__init__(context, partition)
        self._view, self._reported_end, self.wake_in_s = view, 0, 0

    def handle(self, batch: Batch) -> Iterator[Output]:
        causes = map(self._view.refused.get, batch.offsets.tolist())
        if refused := [(batch.record(item), cause) for item, cause in enumerate(causes) if cause]:
            yield Output([self.context.dead_letters(self.partition, refused)])
        self._reported_end = batch.end

    async def save(self, kafka: Connection, *, stopping: bool) -> None:
        view, end = self._view, self._view.puts_end
        if view.copied_end + max(_LEAST_PUTS, 2 * len(view.catalogue.actions)) <= end <= self._reported_end:
            value = pack(CatalogueCopy(self.context.topics["actions"].id, end), view.catalogue.dump_puts())
            new, receipts = pages.pages_of(end, value), list[Message]()
            await kafka.send(Records(COPIES.topic, list(new.values()), list(new), receipts=receipts))
            await kafka.call(kafka.cluster.trim, COPIES, receipts[0].offset() or 0)
            view.copied_end = end

    def skipped(self, offsets: range, cause: Refusal) -> Iterator[Output]:
        """The catalogue's own reader decides what is a put. It may have read a batch that was too large here."""
        if cause.reason == "input_lost":
            super().skipped(offsets, cause)
        refused = [put for put in self._view.refused.items() if put[0] in offsets]
        yield Output([self.context.unread(self.partition, *put) for put in refused])


class OptOutsAgent(InputAgent):
    def handle(self, batch: Batch) -> Iterator[Output]:
        _, refusals = read_opt_outs(batch.values, batch.arrivals_ms.tolist())
        if refused := [(batch.record(refusal.item), refusal) for refusal in refusals]:
            yield Output([self.context.dead_letters(self.partition, refused)])
