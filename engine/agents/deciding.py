"""What every process that decides needs: a current decider, and the metrics of its decisions."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from engine.agents.host import Host, now_ms
from engine.core.decider import Decider
from engine.core.messages import Decision
from engine.worker import metrics


class Deciding:
    """The decider that a process's agents share, kept up with the catalogue, beliefs and caps."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._decider = Decider(host.mirror.catalogue, np.random.default_rng())

    async def current(self) -> Decider:
        await self._host.catalogue()
        self._decider.update(self._host.mirror.beliefs.changes(), self._host.mirror.reach_caps.changes())
        return self._decider


def count(decisions: Sequence[Decision], path: str, oldest_ms: int) -> None:
    metrics.DECISIONS.labels(path).inc(len(decisions))
    metrics.LATENCY.labels(path).observe(max(now_ms() - oldest_ms, 0) / 1000)
    for reason, empty in Counter([decision.reason for decision in decisions if not decision.actions]).items():
        metrics.EMPTY_DECISIONS.labels(reason).inc(empty)
