"""Outbound requests go to their owner, as a campaign's do, and come back through `replies`."""

import asyncio
import os

from engine.kafka.formats import OutboundBatch, Reply, unpack
from engine.kafka.reader import Reader
from engine.kafka.routing import to_owner
from engine.runtime.batcher import Batcher
from engine.web.api.request_batch import RequestBatch, dealt
from engine.web.api.sender import sender
from engine.web.api.view import WebView
from engine.web.http import limits

_BATCHES_AHEAD = 2
"""An owner commits each batch on its own, so calls that come meanwhile do better to share the next one."""


class OutboundClient:
    """Making one blocks."""

    def __init__(self, view: WebView) -> None:
        self._catalogue, self._send = view.catalogue, sender(view.cluster)
        self._replies = Reader.of(view.cluster, "replies", from_start=False)
        self._inboxes: dict[bytes | None, asyncio.Queue[list[bytes]]] = {}
        self.decide = Batcher(self._decide, _BATCHES_AHEAD).submit

    async def follow(self) -> None:
        while True:
            for message in await asyncio.to_thread(self._replies.poll, 1.0, 100):
                if inbox := self._inboxes.get(message.key()):
                    inbox.put_nowait(unpack(Reply, message.value() or b"")[0].decisions)

    async def _decide(self, batches: list[RequestBatch]) -> list[list[bytes]]:
        decisions: list[bytes] = []
        async with asyncio.timeout(limits.KAFKA_S):
            for portion in RequestBatch.joined(batches).portions(self._catalogue):
                decisions += await self._exchange(portion)
        return dealt(decisions, batches)

    async def _exchange(self, batch: RequestBatch) -> list[bytes]:
        key = os.urandom(12).hex().encode()
        inbox = self._inboxes[key] = asyncio.Queue()
        try:
            await self._send(to_owner(OutboundBatch(batch.values, batch.arrivals_ms, reply=key)))
            decisions: list[bytes] = []
            while len(decisions) < len(batch.values):
                decisions += await inbox.get()
            return decisions
        finally:
            del self._inboxes[key]
