"""What the web process knows without asking Kafka: the catalogue, the beliefs, and whether the broker is there."""

import asyncio
from contextlib import suppress

from engine.core.messages import Belief
from engine.kafka.cluster import Cluster
from engine.kafka.view import CATALOGUE, LEARNED
from engine.runtime.connection import blocking
from engine.runtime.follower import Follower
from engine.web.http.problems import KAFKA_FAILURES

_PROBE_S, _FRESHEN_S = 1.0, 1.0


class WebView(Follower):
    """Once it is made, only the event loop may touch it."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster, learned=LEARNED)
        self.awaited, self.broker_up = self.partitions, True

    def current_beliefs(self) -> dict[str, Belief]:
        self.decider()  # it is told of each change only once
        return self.beliefs.current()

    async def freshen(self) -> None:
        """Catch up if Kafka is quick about it; otherwise what is here will do."""
        if self.broker_up:
            with suppress(*KAFKA_FAILURES):
                await asyncio.wait_for(self.caught_up(), _FRESHEN_S)

    async def watch_broker(self) -> None:
        while True:
            await asyncio.sleep(_PROBE_S)
            try:
                await blocking(self.cluster.offsets, CATALOGUE[:1], "end")
                self.broker_up = True
            except KAFKA_FAILURES:
                self.broker_up = False
