"""Outbound requests go to their channel's owner, as a campaign's do, and come back through `replies`."""

import asyncio
import os
from functools import partial

from engine.kafka.formats import Parcel, Reply, pack, unpack
from engine.kafka.parcels import owner_of
from engine.kafka.reader import Reader
from engine.kafka.writer import Records
from engine.streaming.batcher import Batcher
from engine.web import limits
from engine.web.asks import Ask, dealt
from engine.web.replica import Replica
from engine.web.sender import sender

_PARCELS_AHEAD = 2
"""An owner commits each parcel on its own, so calls that come meanwhile do better to share the next one."""


class Owners:
    """Making one blocks."""

    def __init__(self, replica: Replica) -> None:
        self._catalogue, self._send = replica.catalogue, sender(replica.cluster)
        self._replies = Reader.of(replica.cluster, "replies", from_start=False)
        self._inboxes: dict[bytes | None, asyncio.Queue[list[bytes]]] = {}
        self._batchers = [
            Batcher(partial(self._decide, partition.number), _PARCELS_AHEAD)
            for partition in replica.cluster.partitions("outbound")
        ]

    def owner_of(self, channel: str) -> int:
        return owner_of(channel, len(self._batchers))

    def decide(self, owner: int, ask: Ask) -> asyncio.Future[list[bytes]]:
        return self._batchers[owner].submit(ask)

    async def follow(self) -> None:
        while True:
            for message in await asyncio.to_thread(self._replies.poll, 1.0, 100):
                if inbox := self._inboxes.get(message.key()):
                    inbox.put_nowait(unpack(Reply, message.value() or b"")[0].decisions)

    async def _decide(self, owner: int, asks: list[Ask]) -> list[list[bytes]]:
        decisions: list[bytes] = []
        async with asyncio.timeout(limits.KAFKA_S):
            for portion in Ask.joined(asks).portions(self._catalogue):
                decisions += await self._exchange(owner, portion)
        return dealt(decisions, asks)

    async def _exchange(self, owner: int, ask: Ask) -> list[bytes]:
        key = os.urandom(12).hex().encode()
        inbox = self._inboxes[key] = asyncio.Queue()
        try:
            parcel = Parcel(ask.values, ask.arrivals_ms, reply=key)
            await self._send(Records("outbound", [pack(parcel)], partition=owner))
            decisions: list[bytes] = []
            while len(decisions) < len(ask.values):
                decisions += await inbox.get()
            return decisions
        finally:
            del self._inboxes[key]
