"""Maturity: turns each action's peak positives into its reach cap, and emits the caps that change."""

from collections.abc import Iterator

from engine.core.learning.maturity import reach_caps
from engine.core.messages import Belief, ReachCap, codec
from engine.core.messages.refusals import Refusal
from engine.kafka.cluster import Partition
from engine.kafka.reader import read_latest
from engine.kafka.writer import Records
from engine.runtime.agent import Agent, Batch, Connection, Context, Output

_UNCOMMITTED_BELIEFS = 1_000
"""Beliefs that change no cap are worth a transaction only now and then. Reading them again changes nothing."""


class MaturityAgent(Agent):
    """Belief publishes again after a put or a change of settings, so those reach the caps too."""

    transactional_id, outputs = "maturity-{}", ("reach-caps",)

    def __init__(self, context: Context, partition: Partition) -> None:
        super().__init__(context, partition)
        self._caps: dict[str, ReachCap] = {}
        self._committed = 0

    async def open(self, kafka: Connection) -> int:
        stored = await kafka.call(read_latest, kafka.cluster, "reach-caps")
        self._caps = {cap.action_id: cap for cap in codec.decode(ReachCap, list(stored.values())).messages}
        return await super().open(kafka)

    def handle(self, batch: Batch) -> Iterator[Output]:
        if latest := {batch.record(item).key: value for item, value in enumerate(batch.values)}:
            caps = reach_caps(codec.decode(Belief, list(latest.values())).messages, self.context.catalogue)
            changed = {name: cap for name, cap in caps.items() if cap != self._caps.get(name)}
            self._caps |= changed
            if changed or batch.end > self._committed + _UNCOMMITTED_BELIEFS:
                records = Records("reach-caps", codec.encode_each([*changed.values()]), [*changed])
                self._committed = batch.end
                yield Output([records], batch.end)

    def skipped(self, offsets: range, cause: Refusal) -> list[Output]:
        return []  # compaction removed them, and kept each action's latest belief
