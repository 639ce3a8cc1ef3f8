"""Turns refused puts and opt-outs into dead letters. Many processes read those topics; only these agents report."""

from collections.abc import Iterator

from engine.core.messages.refusals import Refusal
from engine.core.suppression.opt_outs import read_opt_outs
from engine.runtime.agent import Agent, Batch, InputAgent, Output


class PutsAgent(Agent):
    def handle(self, batch: Batch) -> Iterator[Output]:
        causes = map(self.context.refused_puts.get, batch.offsets.tolist())
        if refused := [(batch.record(item), cause) for item, cause in enumerate(causes) if cause]:
            yield Output([self.context.dead_letters(self.partition, refused)])

    def skipped(self, offsets: range, cause: Refusal) -> Iterator[Output]:
        """The catalogue's own reader decides what is a put. It may have read a batch that was too large here."""
        if cause.reason == "input_lost":
            super().skipped(offsets, cause)
        refused = [put for put in self.context.refused_puts.items() if put[0] in offsets]
        yield Output([self.context.unread(self.partition, *put) for put in refused])


class OptOutsAgent(InputAgent):
    def handle(self, batch: Batch) -> Iterator[Output]:
        _, refusals = read_opt_outs(batch.values, batch.arrivals_ms.tolist())
        if refused := [(batch.record(refusal.item), refusal) for refusal in refusals]:
            yield Output([self.context.dead_letters(self.partition, refused)])
