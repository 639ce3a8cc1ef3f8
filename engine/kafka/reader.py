"""Reading committed records from given offsets, outside any consumer group."""

import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Self

from confluent_kafka import Consumer, KafkaError, KafkaException, Message

from engine.clock import Patience
from engine.core.messages import limits
from engine.kafka.cluster import REQUEST_S, THREADS, Cluster, Edge, Partition, patiently

_PATIENCE_S = 22
"""Longer than a dead writer's transaction stays open: its 10 s, and 10 s until the broker looks."""
_STALL_CHECK_S = 5
_FATAL = (KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError._FATAL)

CONSUMER_SETTINGS = {
    "enable.auto.commit": False,
    "enable.partition.eof": True,
    "isolation.level": "read_committed",
    "auto.offset.reset": "earliest",
    "fetch.wait.max.ms": 200,
    "fetch.queue.backoff.ms": 10,
    "queued.max.messages.kbytes": 16_384,
    # librdkafka unpacks zstd into a buffer that it triples while that stays under this. It bounds no other codec.
    "receive.message.max.bytes": 3 * limits.BATCH_BYTES,
}


class Reader:
    def __init__(
        self,
        cluster: Cluster,
        starts: Mapping[Partition, int],
        on_skip: Callable[[Partition, range], None] = lambda *_: None,
    ) -> None:
        """`on_skip` is told of each producer's batch that is too large to read."""
        self._cluster, self._on_skip = cluster, on_skip
        self._positions: dict[Partition, int] = {}
        self._check_at = time.monotonic() + _STALL_CHECK_S
        self._checked_positions: dict[Partition, int] = {}
        self._checked_ends: Future[dict[Partition, int]] | None = None
        self._connect()
        for topic in {partition.topic for partition in starts}:
            look_up = partial(self._consumer.list_topics, cluster.name(topic), timeout=REQUEST_S)
            patiently(look_up, cluster.patience_s)
        self.seek(starts)

    @classmethod
    def of(cls, cluster: Cluster, *topics: str, from_start: bool) -> Self:
        return cls(cluster, cluster.offsets(cluster.partitions(*topics), "start" if from_start else "stable"))

    @property
    def partitions(self) -> set[Partition]:
        return set(self._positions)

    def seek(self, starts: Mapping[Partition, int]) -> None:
        """Read just these partitions, from these offsets."""
        self._positions = dict(starts)
        self._consumer.assign([self._cluster.at(partition, offset) for partition, offset in starts.items()])

    def poll(self, wait_s: float = 0, most: int = 10_000) -> list[Message]:
        messages = arrived(self._consumer, wait_s, most)
        if len(messages) < most and time.monotonic() > self._check_at:
            self._check_for_stall()
        if not any(map(Message.error, messages)):
            return messages
        for message in filter(Message.error, messages):
            error = message.error()
            assert error is not None
            if error.code() in _FATAL:
                raise KafkaException(error)
            if error.code() == KafkaError._PARTITION_EOF:
                self._positions[self.partition_of(message)] = message.offset() or 0
            elif error.code() == KafkaError._BAD_COMPRESSION:
                self._skip(self.partition_of(message), message.offset() or 0)
        return [message for message in messages if not message.error()]

    def partition_of(self, message: Message) -> Partition:
        return Partition(self._cluster.short(message.topic() or ""), message.partition() or 0)

    def behind(self, ends: Mapping[Partition, int]) -> dict[Partition, int]:
        """How many offsets are left before each end, for the partitions that have any."""
        unsure = [partition for partition, end in ends.items() if self._positions[partition] < end]
        self._note_positions(unsure)
        return {p: ends[p] - self._positions[p] for p in unsure if self._positions[p] < ends[p]}

    def until(self, ends: Mapping[Partition, int]) -> Iterator[list[Message]]:
        """Batches of records, up to the ends and perhaps beyond."""
        patience = Patience(_PATIENCE_S)
        while left := self.behind(ends):
            if messages := self.poll(0.01):
                yield messages
            elif patience.has_run_out(sum(left.values())):
                names = ", ".join(self._cluster.name(str(partition)) for partition in left)
                raise TimeoutError(
                    f"could not read {names} to the end: the broker is away or a transaction hangs"
                )

    def close(self) -> None:
        self._consumer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _connect(self) -> None:
        settings = CONSUMER_SETTINGS | {"group.id": self._cluster.group("reader")}
        self._consumer = self._cluster.client(Consumer, settings)

    def _check_for_stall(self) -> None:
        """Start anew if a partition had records waiting at the last check, and has not moved since.

        After a broker's restart, a consumer can stop fetching a partition for good, and report no error.
        """
        asked, self._check_at = self._checked_ends, time.monotonic() + _STALL_CHECK_S
        if asked and not asked.done():
            return
        self._note_positions(list(self._positions))
        ends = asked.result() if asked and not asked.exception() else {}
        if any(self._positions.get(p) == self._checked_positions[p] < end for p, end in ends.items()):
            THREADS.submit(self._consumer.close)
            self._connect()
            self.seek(self._positions)
        self._checked_positions = dict(self._positions)
        self._checked_ends = THREADS.submit(self._cluster.offsets, self.partitions, "stable", patient=False)

    def _note_positions(self, partitions: list[Partition]) -> None:
        found = self._consumer.position(list(map(self._cluster.at, partitions))) if partitions else []
        for partition, at in zip(partitions, found, strict=True):
            self._positions[partition] = max(self._positions[partition], at.offset)

    def _skip(self, partition: Partition, offset: int) -> None:
        """Otherwise librdkafka fetches that batch again for ever."""
        from engine.kafka import direct  # only now: importing aiokafka would slow every command's start

        if offset >= self._positions[partition]:
            with suppress(KafkaException):  # the error comes again, and with it another try
                offsets = direct.batch_around(self._cluster, partition, offset)
                self._consumer.seek(self._cluster.at(partition, offsets.stop))
                self._positions[partition] = offsets.stop
                self._on_skip(partition, offsets)


def arrived(consumer: Consumer, wait_s: float, most: int) -> list[Message]:
    """What has arrived, errors included, waiting for the first only."""
    messages = consumer.consume(most, 0)
    if not messages and wait_s and (first := consumer.poll(wait_s)) is not None:
        return [first, *consumer.consume(most, 0)]
    return messages


def read_all(
    cluster: Cluster, *topics: str, last: int | None = None, edge: Edge = "stable"
) -> Iterator[Message]:
    """Every committed record that the topics hold now, or those in the `last` offsets of each partition.

    With the `end` edge, it waits for open transactions to end.
    """
    partitions = cluster.partitions(*topics)
    starts, ends = cluster.offsets(partitions, "start"), cluster.offsets(partitions, edge)
    if last is not None:
        starts = {partition: max(start, ends[partition] - last) for partition, start in starts.items()}
    with Reader(cluster, starts) as reader:
        for messages in reader.until(ends):
            yield from (m for m in messages if (m.offset() or 0) < ends[reader.partition_of(m)])


def read_latest(cluster: Cluster, topic: str) -> dict[str, bytes]:
    """The last value of each key."""
    return {(message.key() or b"").decode(): message.value() or b"" for message in read_all(cluster, topic)}


def read_last(cluster: Cluster, partition: Partition, edge: Edge = "stable") -> Message | None:
    """A partition's last committed record that has a value."""
    start = cluster.offsets([partition], "start")[partition]
    ends = cluster.offsets([partition], edge)
    look_back, last = 16, None
    while start < ends[partition]:
        first = max(start, ends[partition] - look_back)
        with Reader(cluster, {partition: first}) as reader:
            for messages in reader.until(ends):
                last = next(filter(Message.value, reversed(messages)), last)
        if last is not None or first == start:
            break
        look_back *= 16
    return last
