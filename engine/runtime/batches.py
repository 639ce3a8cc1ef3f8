"""What an agent is given, and what it gives back."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from confluent_kafka import Message

from engine.core.arrays import Ints
from engine.kafka.cluster import Partition
from engine.kafka.writer import Records


class Record(NamedTuple):
    """The fields that the engine uses of aiokafka's records."""

    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None

    @classmethod
    def of(cls, message: Message) -> Record:
        return cls(message.offset() or 0, message.timestamp()[1], message.key(), message.value())


class Batch(NamedTuple):
    """The committed records of one partition, from where the last batch ended up to `end`. May be empty."""

    values: list[bytes]
    offsets: Ints
    arrivals_ms: Ints
    """This and `offsets` hold only for a topic that is not compacted, and whose broker stamps the times."""
    end: int
    record: Callable[[int], Record]
    """The whole record at a place in the batch."""
    correlations: list[bytes | None] | None = None
    """Only requests have them."""

    def offset_at(self, item: int) -> int:
        """Where to go on, once the records before this place are handled."""
        return int(self.offsets[item]) if item < len(self.values) else self.end


class Output(NamedTuple):
    """Records to write together."""

    records: Sequence[Records]
    consumed: int | None = None
    """The input's next offset, to commit for the group in the same transaction."""
    then: Callable[[], object] = lambda: None
    """Called once Kafka has it all."""
    trim: tuple[Partition, int] | None = None
    """A log whose records before this offset are then deleted."""
