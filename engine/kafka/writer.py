"""Writing to Kafka: plainly, or in a fenced transaction. Both return only once the broker has it all."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain, islice, repeat
from typing import NamedTuple

from confluent_kafka import KafkaError, KafkaException, Message, Producer, TopicPartition

from engine.kafka.cluster import THREADS, Cluster, Partition
from engine.kafka.topics import RECORD_BYTES

WRITE_S = 10.0
"""How long a write may take, and how long a dead worker's open transaction can hold up readers."""

DEADLINE_S = WRITE_S + 2
"""When a coordinator moves, librdkafka can wait for it for ever. By this time the transaction has lapsed."""
Headers = list[tuple[str, str | bytes | None]]
Consumed = tuple[bytes, Mapping[Partition, int]]
"""A consumer's group metadata, and its next offsets."""
Reporter = Callable[[KafkaError | None, Message], None]

_SETTINGS = {
    "enable.idempotence": True,
    "acks": "all",
    "partitioner": "murmur2_random",
    "message.max.bytes": RECORD_BYTES,
    "batch.size": 900_000,
    "queue.buffering.max.messages": 0,
    "linger.ms": 5,  # flushing overrides it
    "retry.backoff.ms": 2,  # a transaction often starts before the broker has finished the last one
    "retry.backoff.max.ms": 200,
    "topic.metadata.refresh.interval.ms": 30_000,
}


class Records(NamedTuple):
    """Records for one topic."""

    topic: str
    values: Sequence[bytes | None]
    keys: Sequence[bytes | str | None] | None = None
    headers: Sequence[Headers | None] | None = None
    partition: int = -1
    """By default the key chooses."""
    receipts: list[Message] | None = None
    """If given, it receives each record as the broker stored it, with its offset and time."""


class Writer:
    """Threads may share one."""

    def __init__(self, cluster: Cluster, **settings: object) -> None:
        self._cluster, self._write_s = cluster, max(WRITE_S, cluster.patience_s)
        own = {name.replace("_", "."): value for name, value in settings.items()}
        self._settings = {**_SETTINGS, "message.timeout.ms": int(self._write_s * 1000), **own}
        self._producer = cluster.client(Producer, self._settings)

    def send(self, *batches: Records) -> None:
        if errors := self.deliver(*batches, patience_s=self._write_s + 2):
            raise KafkaException(errors[0])

    def deliver(self, *batches: Records, patience_s: float = -1) -> list[KafkaError]:
        """One error for each record that may not have been written. By default it waits for all."""
        producer, errors = self._producer, list[KafkaError]()
        try:
            self._produce(producer, batches, errors)
            _flush(producer, patience_s, errors)
        except KafkaException as error:
            errors = [error.args[0]] * sum(len(batch.values) for batch in batches)
        if errors:
            self._producer = self._cluster.client(Producer, self._settings)  # some errors leave one useless
        return errors

    def _produce(self, producer: Producer, batches: Iterable[Records], errors: list[KafkaError]) -> None:
        produce = producer.produce
        for batch in batches:
            name, partition = self._cluster.name(batch.topic), batch.partition
            rows = zip(batch.values, batch.keys or repeat(None), self._reporters(batch, errors), strict=False)
            if batch.headers is None:
                for value, key, report in rows:
                    produce(name, value, key, partition, report)
            else:
                for (value, key, report), headers in zip(rows, batch.headers, strict=True):
                    produce(name, value, key, partition, report, headers=headers)

    def _reporters(self, batch: Records, errors: list[KafkaError]) -> Iterable[Reporter | None]:
        """What to tell of each record's delivery."""
        return repeat(_reporter(errors, batch.receipts))


class TransactionalWriter(Writer):
    """The one writer under its name: making it fences every earlier one and aborts what they left open.

    After any error, drop it, make another, and read back what was committed.
    """

    def __init__(self, cluster: Cluster, name: str, topics: Iterable[str] = (), **settings: object) -> None:
        timeout_ms = int(WRITE_S * 1000)
        super().__init__(
            cluster,
            transactional_id=cluster.name(name),
            transaction_timeout_ms=timeout_ms,
            message_timeout_ms=timeout_ms,
            **settings,
        )
        THREADS.submit(self._fence, topics).result(DEADLINE_S)

    def commit(self, *batches: Records, consumed: Consumed | None = None) -> None:
        """Write all or nothing."""
        THREADS.submit(self._commit, batches, consumed).result(DEADLINE_S)

    def _fence(self, topics: Iterable[str]) -> None:
        for topic in topics:  # or the first write waits up to a second for the topic's metadata
            self._producer.list_topics(self._cluster.name(topic), timeout=WRITE_S)
        self._producer.init_transactions(WRITE_S)

    def _commit(self, batches: Iterable[Records], consumed: Consumed | None) -> None:
        self._producer.begin_transaction()
        try:
            self._produce(self._producer, batches, errors := list[KafkaError]())
        except KafkaException as error:
            if error.args[0].code() == KafkaError._STATE:  # the transaction has failed meanwhile
                self._producer.begin_transaction()  # raises the cause, which `produce` does not give
            raise
        if consumed:
            member, offsets = consumed
            name, note = self._cluster.name, self._cluster.commit_note
            positions = [
                TopicPartition(name(topic), n, at, note(topic)) for (topic, n), at in offsets.items()
            ]
            self._producer.send_offsets_to_transaction(positions, member, WRITE_S)
        _flush(self._producer, WRITE_S, errors)
        if errors:
            raise KafkaException(errors[0])
        self._producer.commit_transaction(WRITE_S)

    def _reporters(self, batch: Records, errors: list[KafkaError]) -> Iterable[Reporter | None]:
        """Reports are slow, and errors fail the commit anyway. Only a partition's first records can be lost unseen."""
        each = super()._reporters(batch, errors)
        return (
            each
            if batch.partition < 0 or batch.receipts is not None
            else chain(islice(each, 1), repeat(None))
        )


def _flush(producer: Producer, patience_s: float, errors: list[KafkaError]) -> None:
    """Wait for the reports. Each record that has none in time adds an error."""
    try:
        late = producer.flush(patience_s)
    except SystemError as error:
        # confluent-kafka goes on calling reporters after it has raised a fatal error, such as being fenced.
        cause: BaseException | None = error
        while isinstance(cause, SystemError):
            cause = cause.__cause__
        if not isinstance(cause, KafkaException):
            raise
        raise cause from None
    errors += [KafkaError(KafkaError._TIMED_OUT, "the broker did not acknowledge in time")] * late


def _reporter(errors: list[KafkaError], receipts: list[Message] | None) -> Reporter:
    """Only a record with an offset is known to be written.

    A broker takes any sequence number from a producer that is new to a partition. If it turns the first request away
    and takes the second, librdkafka reports the first as written too, but without offsets.
    """

    def report(error: KafkaError | None, message: Message) -> None:
        if error is not None:
            errors.append(error)
        elif (offset := message.offset()) is None or offset < 0:
            errors.append(KafkaError(KafkaError._INCONSISTENT, "the broker did not confirm a record"))
        elif receipts is not None:
            receipts.append(message)

    return report
