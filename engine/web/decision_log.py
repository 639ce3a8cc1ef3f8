"""Inbound decisions on their way to the `decisions` topic. Their callers do not wait for this."""

import asyncio
from collections.abc import Sequence

import structlog
from confluent_kafka import KafkaError, KafkaException, Message
from prometheus_client import Counter, Gauge

from engine.core.messages import Decision
from engine.kafka.cluster import Cluster
from engine.kafka.writer import Records, Writer
from engine.streaming.agent import blocking
from engine.web import limits

log = structlog.get_logger()

_GATHER_S = 0.05
_WRITE_RECORDS = 10_000
_OVERHEAD_BYTES = 150
"""What Python spends on keeping one decision, beyond its JSON."""

_UNLOGGED = Counter("engine_http_unlogged_decisions", "Inbound HTTP decisions that never reached `decisions`")
_BUFFERED = Gauge(
    "engine_http_buffered_decisions",
    "Inbound HTTP decisions that Kafka has not yet taken",
    multiprocess_mode="sum",
)


class DecisionLog:
    """Each decision is written at most once. When the buffer is full, new ones are counted and dropped."""

    def __init__(self, cluster: Cluster, room_bytes: int = limits.LOG_BYTES) -> None:
        self._cluster, self._room_bytes = cluster, room_bytes
        self._writer = self._new_writer()
        self._keys: list[str] = []
        self._values: list[bytes] = []
        self._any = asyncio.Event()
        self.unlogged = 0

    @property
    def buffered(self) -> int:
        return len(self._values)

    def add(self, decisions: Sequence[Decision], values: Sequence[bytes]) -> None:
        if (size := _size(values)) > self._room_bytes:
            self._lose(len(values))
            return
        self._room_bytes -= size
        self._keys += [decision.request_id for decision in decisions]
        self._values += values
        self._any.set()
        _BUFFERED.set(len(self._values))

    async def run(self) -> None:
        while await self._any.wait():
            await asyncio.sleep(_GATHER_S)
            values = self._values[:_WRITE_RECORDS]
            written = await self._write(values, self._keys[:_WRITE_RECORDS])
            self._lose(len(values) - written)
            del self._values[: len(values)], self._keys[: len(values)]
            self._room_bytes += _size(values)
            _BUFFERED.set(len(self._values))
            if not self._values:
                self._any.clear()

    async def finish(self, patience_s: float) -> None:
        """Give `run` this long to empty the buffer, and say what is left."""
        deadline = asyncio.get_running_loop().time() + patience_s
        while self._values and asyncio.get_running_loop().time() < deadline:
            await asyncio.sleep(0.01)
        if self._values or self.unlogged:
            log.warning("unlogged_decisions", count=len(self._values) + self.unlogged)

    async def _write(self, values: list[bytes], keys: list[str]) -> int:
        receipts: list[Message] = []
        batches = [Records("decisions", values, keys, receipts=receipts)]
        while True:
            try:
                await blocking(self._writer.send, *batches)
                return len(receipts)
            except KafkaException as error:
                if error.args[0].code() != KafkaError._TIMED_OUT:
                    log.warning("unlogged_decisions", detail=error.args[0].str())
                    self._writer = self._new_writer()
                    return len(receipts)
            except TimeoutError:
                pass
            batches = []  # the producer still has them; sending them again could write them twice

    def _new_writer(self) -> Writer:
        return Writer(self._cluster, compression_type="lz4", message_timeout_ms=0)

    def _lose(self, count: int) -> None:
        self.unlogged += count
        _UNLOGGED.inc(count)


def _size(values: Sequence[bytes]) -> int:
    return sum(map(len, values)) + _OVERHEAD_BYTES * len(values)
