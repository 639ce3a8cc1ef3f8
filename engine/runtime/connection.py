"""One agent's way to Kafka, from the event loop."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from engine.kafka.cluster import THREADS, Cluster, Edge, Partition
from engine.kafka.writer import Records, TransactionalWriter, Writer
from engine.runtime.batches import Output

_DEADLINE_S = 25.0


class Connection:
    def __init__(self, cluster: Cluster, role: str, writer: Writer, source: Partition) -> None:
        self.cluster, self._role, self._writer, self._source = cluster, role, writer, source
        self._transactions: TransactionalWriter | None = None
        self._outsider = b""
        self.steps = 0
        """Counts up during long work, to show that it is not stuck."""

    async def fence(self, name: str, topics: Sequence[str]) -> None:
        """Stop every earlier writer of this name. From now on, each output is a transaction."""
        self._transactions = await self.call(
            TransactionalWriter, self.cluster, name, topics, compression_type="lz4"
        )

    async def commit(self, outputs: Iterable[Output]) -> None:
        """Each output is worked out while Kafka takes the one before it."""
        committing: asyncio.Task[None] | None = None
        try:
            for output in outputs:
                if committing:
                    await committing
                committing = asyncio.create_task(self._commit(output))
                await asyncio.sleep(0)
            if committing:
                await committing
        finally:
            if committing:
                committing.cancel()

    async def send(self, *batches: Records) -> None:
        """Outside any transaction."""
        await self.call(self._writer.send, *batches)

    async def committed(self, partition: Partition) -> int:
        return (await self.call(self.cluster.committed, self._role, [partition]))[partition]

    async def offset(self, partition: Partition, edge: Edge) -> int:
        return (await self.call(self.cluster.offsets, [partition], edge))[partition]

    async def call[**P, R](self, call: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
        self.steps += 1
        return await blocking(call, *args, **kwargs)

    async def _commit(self, output: Output) -> None:
        if self._transactions is None:
            await self.send(*output.records)
        elif output.consumed is None:
            await self.call(self._transactions.commit, *output.records)
        else:
            self._outsider = self._outsider or await self.call(self.cluster.outsider, self._role)
            consumed = self._outsider, {self._source: output.consumed}
            await self.call(self._transactions.commit, *output.records, consumed=consumed)
        output.then()
        if output.trim:
            await self.call(self.cluster.trim, *output.trim)


async def blocking[**P, R](call: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
    """Run a call off the event loop. librdkafka can overstay its own timeouts, so it may be abandoned."""
    async with asyncio.timeout(_DEADLINE_S):
        return await asyncio.get_running_loop().run_in_executor(THREADS, partial(call, *args, **kwargs))
