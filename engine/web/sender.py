"""Writes that a caller waits for."""

from confluent_kafka import KafkaException

from engine.kafka.cluster import Cluster
from engine.kafka.writer import Records, Writer
from engine.streaming.agent import blocking
from engine.web.queues import Batcher


class Sender:
    """Concurrent calls share one write to Kafka."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._writer: Writer | None = None
        self.send = Batcher(self._write).submit

    async def _write(self, batches: list[Records]) -> list[None]:
        self._writer = self._writer or Writer(self._cluster, compression_type="lz4", linger_ms=0)
        try:
            await blocking(self._writer.send, *batches)
        except (KafkaException, TimeoutError):
            self._writer = None  # some errors leave a producer useless
            raise
        return [None] * len(batches)
