"""Writes that a caller waits for."""

from collections.abc import Awaitable, Callable

from engine.kafka.cluster import Cluster
from engine.kafka.writer import Records, Writer
from engine.runtime.batcher import Batcher
from engine.runtime.connection import blocking


def sender(cluster: Cluster) -> Callable[[Records], Awaitable[None]]:
    """A function that returns once Kafka has the records. Concurrent calls share one write."""
    writer = Writer(cluster, compression_type="lz4")

    async def write(batches: list[Records]) -> list[None]:
        await blocking(writer.send, *batches)
        return [None] * len(batches)

    return Batcher(write).submit
