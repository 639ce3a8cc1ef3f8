"""What the agents of one process know without asking Kafka."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import structlog

from engine.core.catalogue import Catalogue
from engine.core.deciding.decider import Decider
from engine.core.learning.personal.model import Model
from engine.core.messages.refusals import Refusal
from engine.kafka import dead_letters
from engine.kafka.cluster import Partition, Topic
from engine.kafka.dead_letters import DeadLetter
from engine.kafka.writer import Records
from engine.runtime import metrics
from engine.runtime.batches import Record
from engine.runtime.folder import Folder

log = structlog.get_logger()


@dataclass
class Context:
    prefix: str
    topics: dict[str, Topic]
    folder: Folder
    catalogue: Catalogue
    decider: Callable[[], Decider]
    catalogue_ends: Mapping[Partition, int]
    """How far the catalogue covers `actions` and `settings`; for the learners, also `models`."""
    models: Callable[[], Mapping[int, Model | None]] = dict

    def width(self, topic: str) -> int:
        return len(self.topics[topic].partitions)

    def partition_for(self, topic: str, source: Partition) -> int:
        """One partition of an output for each source, or every open transaction would hold up every reader."""
        return source.number % self.width(topic)

    def cache_of(self, topic: str) -> Path:
        return self.folder.cache_of(topic, self.topics[topic].id)

    def dead_letters(self, source: Partition, refused: Iterable[tuple[Record, Refusal]]) -> Records:
        where = f"{self.prefix}.{source.topic}", source.number
        letters = [
            DeadLetter(record.key, record.value, *refusal[1:], *where, record.offset, record.timestamp)
            for record, refusal in refused
        ]
        for reason, count in Counter(letter.reason for letter in letters).items():
            metrics.DEAD_LETTERS.labels(reason).inc(count)
        return dead_letters.records(letters)

    def unread(self, source: Partition, offset: int, cause: Refusal) -> Records:
        """Input that is gone or cannot be read must not be waited for, so name it where it will be seen."""
        log.error(cause.reason, partition=str(source), detail=cause.detail)
        return self.dead_letters(source, [(Record(offset, 0, None, None), cause)])
