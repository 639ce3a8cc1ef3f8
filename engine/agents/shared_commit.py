"""One transaction for all the request partitions of a process: a transaction costs far more than a decision.

A transactional id cannot fence several partitions, so the consumer group does. The broker refuses offsets from
a member of an earlier generation, and makes a new owner wait for offsets that an open transaction holds.
"""

import asyncio
from collections.abc import Callable

from engine.agents.deciding import Deciding
from engine.agents.host import Host
from engine.core.decider import Decider
from engine.core.messages import Decision
from engine.kafka.cluster import Member, Partition
from engine.kafka.writer import Records, Transactor
from engine.streaming.agent import Reopen, blocking
from engine.streaming.batcher import Batcher

_TOPICS = ("decisions", "outbound", "dead-letters")

Part = tuple[Partition, int, Callable[[Decider], tuple[list[Decision], list[Records]]]]
"""A partition, its next offset, and how to answer the requests before that: their decisions, and the output."""


class Term:
    """Lasts for one generation of the group, or until a commit fails."""

    def __init__(self, member: Member, transactor: Transactor, deciding: Deciding) -> None:
        self.member, self.failed = member, False
        self._transactor, self._deciding = transactor, deciding
        self.commit = Batcher(self._commit).submit

    async def _commit(self, parts: list[Part]) -> list[list[Decision]]:
        if self.failed:
            raise Reopen("the transaction that it shares has failed")
        try:
            decider = await self._deciding.current()
            answers = [answer(decider) for _, _, answer in parts]
            output = [records for _, own in answers for records in own]
            ends = {partition: end for partition, end, _ in parts}
            await blocking(self._transactor.commit, *output, consumed=(self.member, ends))
        except BaseException:
            self.failed = True
            raise
        return [decisions for decisions, _ in answers]


class SharedCommit:
    def __init__(self, host: Host, member: Callable[[], Member]) -> None:
        self._cluster, self._deciding, self._member = host.cluster, Deciding(host), member
        self._term: Term | None = None
        self._opening = asyncio.Lock()

    async def term(self) -> Term:
        """Get it before reading a partition's offset, and commit that partition through it only."""
        async with self._opening:
            member = self._member()
            if self._term is None or self._term.failed or self._term.member != member:
                # A process writes under the name of its first partition. Taking all its partitions' names ends
                # at once whatever a dead worker left open, which would otherwise hold up readers until it timed out.
                names = [f"decision-{partition.number}" for partition in sorted(member.partitions)]
                taken = await asyncio.gather(
                    *(blocking(Transactor, self._cluster, name, _TOPICS) for name in names)
                )
                self._term = Term(member, taken[0], self._deciding)
            return self._term
