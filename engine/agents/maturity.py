"""Maturity: turns each action's peak positives into its reach cap, and emits the caps that change."""

import msgspec

from engine.agents.host import Host
from engine.core import codec
from engine.core.maturity import reach_cap
from engine.core.messages import ReachCap
from engine.kafka.cluster import Partition
from engine.kafka.reader import read_all
from engine.kafka.writer import Records, Transactor
from engine.streaming.agent import Agent, Batch, blocking


class _Peak(msgspec.Struct, gc=False):
    """The part of a belief that matters here."""

    action_id: str
    peak_positives: int


class MaturityAgent(Agent):
    """Belief publishes again after a put or a change of settings, so those reach the caps too."""

    pace_s = 0.05

    def __init__(self, host: Host, partition: Partition) -> None:
        super().__init__(partition)
        self._host = host

    async def open(self) -> int:
        cluster = self._host.cluster
        name = f"maturity-{self.partition.number}"
        self._transactor = await blocking(Transactor, cluster, name, ("reach-caps",), compression_type="lz4")
        self._outsider = await blocking(cluster.outsider, self._host.role)
        stored = await blocking(lambda: {m.key(): m.value() or b"" for m in read_all(cluster, "reach-caps")})
        self._caps = {cap.action_id: cap for cap in codec.decode(ReachCap, list(stored.values())).messages}
        return await self._host.committed(self.partition)

    async def handle(self, batch: Batch) -> None:
        latest = {record.key: record.value or b"" for record in batch.records}
        if not latest:
            return
        catalogue = await self._host.catalogue()
        caps = [
            reach_cap(action, belief.peak_positives, catalogue.settings)
            for belief in codec.decode(_Peak, list(latest.values())).messages
            if (action := catalogue.get(belief.action_id))
        ]
        changed = {cap.action_id: cap for cap in caps if cap != self._caps.get(cap.action_id)}
        records = Records("reach-caps", list(map(codec.encode, changed.values())), list(changed))
        await blocking(
            self._transactor.commit, records, consumed=(self._outsider, {self.partition: batch.end})
        )
        self._caps |= changed

    async def lost(self, offsets: range) -> None:
        """Compaction removed them, and kept each action's latest belief."""
