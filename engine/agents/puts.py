"""Turns refused puts into dead letters. Every process folds the catalogue; only this agent reports."""

from collections.abc import Iterator

from engine.core.messages.refusals import Refusal
from engine.runtime.agent import Agent, Batch, Output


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
