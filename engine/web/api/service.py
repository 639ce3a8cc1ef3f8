"""What the API does, apart from HTTP: deciding, recording and putting."""

import asyncio
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, nullcontext
from functools import cached_property

from engine.client import Client
from engine.clock import now_ms
from engine.core.counting.intake import Kind, read_events
from engine.core.deciding.portions import by_route
from engine.core.messages import Decision
from engine.core.messages.refusals import BadItem, Refusal
from engine.core.messages.requests import encode_decisions
from engine.errors import BrokerUnreachable
from engine.kafka.cluster import Cluster
from engine.kafka.writer import Records
from engine.runtime.batcher import Batcher
from engine.runtime.metrics import decision_counter
from engine.web.api.decision_log import DecisionLog
from engine.web.api.outbound import OutboundClient
from engine.web.api.refusals import RecentRefusals
from engine.web.api.request_batch import RequestBatch, dealt
from engine.web.api.sender import sender
from engine.web.api.view import WebView
from engine.web.http import limits
from engine.web.http.bodies import Body
from engine.web.http.capacity import Capacity
from engine.web.http.problems import Problem

_TURN_REQUESTS = 250
"""A long list is decided this many at a time, so that other calls get their turn."""


class DecisionService:
    """Making one blocks until it can answer. `connect` makes a `Client` of the same engine."""

    def __init__(self, cluster: Cluster, connect: Callable[[], Client]) -> None:
        self.connect = connect
        self.view = WebView(cluster)
        self.outbound = OutboundClient(self.view)
        self.log = DecisionLog(cluster, self.view.catalogue)
        self.refusals = RecentRefusals()
        self._send = sender(cluster)
        self._inbound = Batcher(self._decide_together)
        self._deciding, self._waiting = Capacity("being decided"), Capacity("waiting for Kafka")
        self._answering = Capacity("asking for large answers", limits.CONNECTIONS, limits.ANSWERS_BYTES)
        self._changing = ThreadPoolExecutor(1)  # in order, even after a caller has given up
        self._reading = ThreadPoolExecutor(1)

    async def decide(self, body: Body) -> list[bytes]:
        """Each request's decision, as JSON."""
        batch, catalogue = RequestBatch.checked(body.values, now_ms()), self.view.catalogue
        size = min(batch.answer_bytes(catalogue), limits.ONE_ANSWER_BYTES)
        if not body.listed:
            channel = catalogue.channels.get(batch.requests[0].channel)
            if channel and channel.direction == "inbound":
                with self._deciding.taken(body.size), self._answering.taken(size):
                    return await self._inbound.submit(batch)
        if len(batch.portions(catalogue)) > limits.ANSWER_PORTIONS:
            raise Problem(
                "too_large",
                "the answer could be too large: send fewer requests, or less `limit` or `explain`",
            )
        with self._answering.taken(size):
            return await self._decide_each(batch, body.size)

    async def record(self, kind: Kind, body: Body) -> None:
        def refusals() -> list[Refusal]:
            return read_events(kind, body.values, now_ms(), self.view.catalogue).refusals

        if (refused := refusals()) and any(refusal.reason != "unknown_action" for refusal in refused):
            raise BadItem(kind, refused)
        async with self.through_kafka(body.size):
            if refused:  # the action may have been put elsewhere a moment ago
                await self.view.caught_up()
                if refused := refusals():
                    raise BadItem(kind, refused)
            # With the offers too, so that a `sync()` after this call finds the impressions joined.
            await asyncio.gather(self._send(Records(kind, body.values)), self.log.remembered())

    async def change_catalogue(self, change: Callable[[Client], None], size: int = 0) -> None:
        """The change is in force here when this returns."""
        async with self.through_kafka(size):
            await asyncio.wrap_future(self._changing.submit(lambda: change(self.client)))
            await self.view.caught_up()

    async def read[T](self, reading: Callable[[Client], T]) -> T:
        """One at a time, and apart from changes, so that a long report never delays an opt-out."""
        async with self.through_kafka():
            return await asyncio.wrap_future(self._reading.submit(lambda: reading(self._reader)))

    @asynccontextmanager
    async def through_kafka(self, size: int = 0) -> AsyncIterator[None]:
        if not self.view.broker_up:
            raise BrokerUnreachable("broker_unreachable", "the Kafka broker is away")
        with self._waiting.taken(size):
            async with asyncio.timeout(limits.KAFKA_S):
                yield

    @cached_property
    def client(self) -> Client:
        """For other threads only: it blocks."""
        return self.connect()

    @cached_property
    def _reader(self) -> Client:
        return self.connect()

    async def _decide_each(self, batch: RequestBatch, size: int) -> list[bytes]:
        channels, decisions = self.view.catalogue.channels, dict[int, bytes]()
        routes = by_route(batch.requests, lambda name: channels[name].direction if name in channels else None)
        inbound, outbound, unknown = (routes.get(route, ()) for route in ("inbound", "outbound", None))
        # Decided before any wait: a put could make such a channel outbound, and then only the owner may decide.
        turned_away = self.view.decider().decide(batch.at(unknown).requests, now_ms())

        # Outbound first: it alone can fail, and then no decision is logged that nobody received.
        if outbound:
            async with self.through_kafka(size):
                decisions.update(zip(outbound, await self.outbound.decide(batch.at(outbound)), strict=True))
        if inbound:
            # A 429 promises that nothing was recorded, so it may not follow a commitment.
            with nullcontext() if outbound else self._deciding.taken(size):
                for start in range(0, len(inbound), _TURN_REQUESTS):
                    items = inbound[start : start + _TURN_REQUESTS]
                    decisions.update(zip(items, await self._inbound.submit(batch.at(items)), strict=True))
        if unknown:
            decisions.update(zip(unknown, self._logged(turned_away, batch.arrivals_ms[0]), strict=True))
        return [decisions[item] for item in range(len(batch.values))]

    async def _decide_together(self, batches: list[RequestBatch]) -> list[list[bytes]]:
        """All calls that arrived in one turn of the event loop share the fixed cost of rules and draws."""
        values: list[bytes] = []
        for portion in RequestBatch.joined(batches).portions(self.view.catalogue):
            decisions = self.view.decider().decide(portion.requests, now_ms())
            values += self._logged(decisions, portion.arrivals_ms[0])
        return dealt(values, batches)

    def _logged(self, decisions: list[Decision], arrival_ms: int) -> list[bytes]:
        values = encode_decisions(decisions)
        self.log.add(decisions, values, arrival_ms)
        decision_counter(decisions, "http", arrival_ms)()
        return values
