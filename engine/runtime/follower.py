"""A view that a long-running process keeps current, with a decider on it."""

import asyncio
from collections.abc import Callable, Sequence

import numpy as np

from engine.core.deciding.decider import Decider
from engine.kafka.cluster import Cluster, Partition
from engine.kafka.view import CATALOGUE, View
from engine.runtime.batcher import shared
from engine.runtime.connection import blocking

_FOLLOW_S, _CATCH_UP_S = 0.05, 30


class Follower(View):
    """Making one blocks until it is loaded. `inputs` are topics that must not be made anew under the process."""

    def __init__(self, cluster: Cluster, *, learned: bool, inputs: Sequence[str] = ()) -> None:
        super().__init__(cluster, learned=learned)
        self._decider = Decider(self.catch_up(), np.random.default_rng())
        self.inputs, self.awaited = inputs, list(CATALOGUE)
        self.ends: dict[Partition, int] = {}
        """How far `caught_up` last found the `awaited` partitions to go."""
        self.updates = 0
        """Grows whenever beliefs or caps are found to have changed."""
        self.on_put: Callable[[], None] = lambda: None
        self.caught_up = shared(self._catch_up)
        """Returns once all that was acknowledged before the call is here."""

    def decider(self) -> Decider:
        if self.beliefs.unread or self.reach_caps.unread:
            self.updates += 1
            self._decider.update(self.beliefs.changes(), self.reach_caps.changes())
        return self._decider

    def poll(self) -> bool:
        version, any_records = self.catalogue.version, super().poll()
        if self.catalogue.version != version:
            self.on_put()
        return any_records

    def latest_ends(self) -> dict[Partition, int]:
        return self.cluster.pinned_ends(self.awaited, self.inputs)

    async def follow(self) -> None:
        while True:
            await asyncio.sleep(0 if self.poll() else _FOLLOW_S)

    async def _catch_up(self) -> None:
        async with asyncio.timeout(_CATCH_UP_S):
            ends = await blocking(self.latest_ends)
            self.poll()
            while self.behind(ends):
                await asyncio.sleep(0 if self.poll() else 0.001)
        self.ends |= ends
