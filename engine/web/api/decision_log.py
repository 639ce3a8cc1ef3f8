"""Inbound decisions on their way to the `decisions` and `offers` topics. Their callers do not wait for this."""

import asyncio
from collections.abc import Sequence

import structlog
from prometheus_client import Counter, Gauge

from engine.clock import Patience
from engine.core.catalogue import Catalogue
from engine.core.counting.offers import Offers
from engine.core.messages import Decision
from engine.kafka.cluster import Cluster
from engine.kafka.routing import offer_records
from engine.kafka.writer import Records, Writer
from engine.runtime.batcher import shared
from engine.web.http import limits

log = structlog.get_logger()

_GATHER_S, _RETRY_S = 0.05, 1.0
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

    def __init__(self, cluster: Cluster, catalogue: Catalogue) -> None:
        self._room_bytes = limits.LOG_BYTES
        # It waits for the broker however long it takes: sending again could write a record twice.
        self._writer = Writer(cluster, compression_type="lz4", message_timeout_ms=0)
        self._keys: list[str] = []
        self._values: list[bytes] = []
        self._offers, self._sending_offers = Offers(catalogue), False
        self._send_offers = shared(self._write_offers)
        self._any = asyncio.Event()
        self._unlogged = 0

    def add(self, decisions: Sequence[Decision], values: Sequence[bytes], now_ms: int) -> None:
        if (size := _size(values)) > self._room_bytes - self._offers.size_bytes:
            self._lose(len(values))
            return
        self._room_bytes -= size
        self._keys += [decision.request_id for decision in decisions]
        self._values += values
        self._offers.add(decisions, now_ms)
        self._any.set()
        _BUFFERED.set(len(self._values))

    async def remembered(self) -> None:
        """Return once Kafka has the offers of all decisions so far."""
        if self._offers or self._sending_offers:
            await self._send_offers()

    async def run(self) -> None:
        while await self._any.wait():
            await asyncio.sleep(_GATHER_S)
            values = self._values[:_WRITE_RECORDS]
            batch = Records("decisions", values, self._keys[:_WRITE_RECORDS])
            await self.remembered()  # first, so that no crash can leave a logged decision without its offers
            if errors := await asyncio.to_thread(self._writer.deliver, batch):
                log.warning("unlogged_decisions", count=len(errors), detail=errors[0].str())
                self._lose(len(errors))
            del self._values[: len(values)], self._keys[: len(values)]
            self._room_bytes += _size(values)
            _BUFFERED.set(len(self._values))
            if not self._values:
                self._any.clear()

    async def finish(self, patience_s: float) -> None:
        """Give `run` this long to empty the buffer, and say what is left."""
        patience = Patience(patience_s)
        while self._values and not patience.has_run_out():
            await asyncio.sleep(0.01)
        if self._values or self._unlogged:
            log.warning("unlogged_decisions", count=len(self._values) + self._unlogged)

    async def _write_offers(self) -> None:
        """Offers that come twice count once, so these are sent until Kafka has them."""
        records, self._sending_offers = offer_records(self._offers), True
        while errors := await asyncio.to_thread(self._writer.deliver, records):
            log.warning("offers_retry", detail=errors[0].str())
            await asyncio.sleep(_RETRY_S)
        self._sending_offers = False

    def _lose(self, count: int) -> None:
        self._unlogged += count
        _UNLOGGED.inc(count)


def _size(values: Sequence[bytes]) -> int:
    return sum(map(len, values)) + _OVERHEAD_BYTES * len(values)
