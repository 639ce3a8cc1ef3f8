"""What every process that decides needs: a current decider, and the metrics of its decisions."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from engine.clock import now_ms
from engine.core.decider import Decider
from engine.core.messages import Decision
from engine.kafka.mirror import Mirror
from engine.worker import metrics


class Deciding:
    """The decider that a process's agents share, kept up with the catalogue, beliefs and caps."""

    def __init__(self, mirror: Mirror) -> None:
        self._mirror = mirror
        self._decider = Decider(mirror.catalogue, np.random.default_rng())

    def current(self) -> Decider:
        self._decider.update(self._mirror.beliefs.changes(), self._mirror.reach_caps.changes())
        return self._decider


def count(decisions: Sequence[Decision], path: str, oldest_ms: int) -> None:
    metrics.DECISIONS.labels(path).inc(len(decisions))
    metrics.LATENCY.labels(path).observe(max(now_ms() - oldest_ms, 0) / 1000)
    for reason, empty in Counter([decision.reason for decision in decisions if not decision.actions]).items():
        metrics.EMPTY_DECISIONS.labels(reason).inc(empty)
