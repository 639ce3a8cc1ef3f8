"""What every process that decides needs: a current decider, and the metrics of its decisions."""

from collections import Counter
from collections.abc import Callable, Sequence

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
        beliefs, caps = self._mirror.beliefs, self._mirror.reach_caps
        if beliefs.unread or caps.unread:
            self._decider.update(beliefs.changes(), caps.changes())
        return self._decider


def counter(decisions: Sequence[Decision], path: str, oldest_ms: int) -> Callable[[], None]:
    """What adds these decisions to the metrics, to be called once they are committed."""
    made, repeats = len(decisions), sum([decision.repeat for decision in decisions])
    empty = Counter([decision.reason for decision in decisions if not decision.actions])

    def count() -> None:
        metrics.DECISIONS.labels(path).inc(made)
        metrics.LATENCY.labels(path).observe(max(now_ms() - oldest_ms, 0) / 1000)
        if repeats:
            metrics.REPEATS.labels("decision").inc(repeats)
        for reason, number in empty.items():
            metrics.EMPTY_DECISIONS.labels(reason).inc(number)

    return count
