"""How the work on one partition stands, and what goes wrong there, under either runner."""

from collections.abc import Callable
from typing import NamedTuple

import structlog
from confluent_kafka import KafkaException

from engine.errors import EngineError
from engine.kafka.cluster import Cluster, Partition, permanent

log = structlog.get_logger()

RETRY_S = 0.5


class Reopen(Exception):
    """The agent's local state is unusable and has been dropped: make the agent again."""


class PartitionStatus(NamedTuple):
    partition: Partition
    taken_over: bool
    position: int
    """All before this has been handled."""
    fetched: int
    step: int | None
    """Changes whenever anything gets done; `None` while there is nothing to do."""
    failures: int
    """Attempts that have failed since the last that went well."""
    refetch: Callable[[], None]


def deleted_after(cluster: Cluster, partition: Partition, position: int) -> range:
    """The offsets from `position` on that are no longer there to be read. Usually there are none."""
    start, end = (cluster.offsets([partition], edge)[partition] for edge in ("start", "end"))
    if position > end:
        raise EngineError(
            "log_truncated", f"{partition} ends at {end}, but the engine had read it up to {position}"
        )
    return range(position, start)


def note_retry(where: object, error: Exception, failures: int) -> None:
    """Raise if trying again cannot help. Otherwise log the failure, less often as they add up."""
    cause = str(error) or "no answer in time"
    if isinstance(error, KafkaException):
        if fatal := permanent(error):
            raise fatal from None
        cause = error.args[0].str()
    if failures & (failures - 1) == 0:
        log.warning("partition_retry", partition=str(where), cause=cause, attempts=failures)
