"""A view that a long-running process keeps current, with a decider on it."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np
from confluent_kafka import KafkaException

from engine.clock import Patience
from engine.core.deciding.decider import Decider
from engine.kafka.cluster import Cluster, Partition
from engine.kafka.models import ignored_record
from engine.kafka.view import CATALOGUE, SUPPRESSION, View
from engine.kafka.writer import Writer
from engine.runtime.batcher import shared
from engine.runtime.connection import blocking

_CATCH_UP_S = 30
_IGNORED_S = 600


class Follower(View):
    """Making one blocks until it is loaded. `inputs` are topics that must not be made anew under the process."""

    def __init__(self, cluster: Cluster, *, learned: Sequence[str], inputs: Sequence[str] = ()) -> None:
        super().__init__(cluster, learned=learned)
        self._decider = Decider(self.catch_up(), np.random.default_rng(), self.suppressions)
        self.inputs, self.awaited = inputs, [own for own in self.partitions if own in CATALOGUE + SUPPRESSION]
        self.ends: dict[Partition, int] = {}
        """How far `caught_up` last found the `awaited` partitions to go."""
        self.on_news: Callable[[], None] = lambda: None
        """Called when any record has been applied."""
        self.caught_up = shared(self._catch_up)
        """Returns once all that was acknowledged before the call is here."""

    def decider(self) -> Decider:
        if self.beliefs.unread or self.reach_caps.unread:
            self._decider.update(self.beliefs.changes(), self.reach_caps.changes())
        if self._unread_models:
            self._decider.use(self.models())
        return self._decider

    def poll(self) -> bool:
        if any_records := super().poll():
            self.on_news()
        return any_records

    def latest_ends(self) -> dict[Partition, int]:
        return self.cluster.pinned_ends(self.awaited, self.inputs)

    async def follow(self, every_s: float = 0.05) -> None:
        while True:
            await asyncio.sleep(0 if self.poll() else every_s)

    async def report_ignored(self) -> None:
        """Tell `engine status` now and then if requests have attributes, and none of them is a predictor."""
        while True:
            await asyncio.sleep(1)
            if names := self._decider.ignored:
                with suppress(KafkaException, TimeoutError):  # the next time does as well
                    await blocking(lambda record: Writer(self.cluster).send(record), ignored_record(names))
                version, patience = self.catalogue.settings_version, Patience(_IGNORED_S)
                while self.catalogue.settings_version == version and not patience.has_run_out():
                    await asyncio.sleep(1)
                self._decider.ignored = []

    async def _catch_up(self) -> None:
        async with asyncio.timeout(_CATCH_UP_S):
            ends = await blocking(self.latest_ends)
            self.poll()
            while self.behind(ends):
                await asyncio.sleep(0 if self.poll() else 0.001)
        self.ends |= ends
