"""Reads a topic and writes the answers, exactly once, on a plain loop: for the agent that callers wait for.

Faust's hand-overs between threads and tasks would double their wait. One transaction serves all the partitions
of a process, so the consumer group does the fencing: the broker refuses offsets from a member of an earlier
generation, and makes a new owner wait for offsets that an open transaction holds.
"""

import time
from collections import defaultdict
from collections.abc import Iterable
from functools import cache, partial
from itertools import chain, filterfalse, groupby

import numpy as np
from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from engine.core.deciding.portions import PORTION_BYTES
from engine.core.messages.refusals import Refusal, batch_too_large, input_lost
from engine.kafka import direct
from engine.kafka.cluster import THREADS, Partition
from engine.kafka.reader import CONSUMER_SETTINGS, arrived
from engine.kafka.routing import correlations_of
from engine.kafka.writer import DEADLINE_S, TransactionalWriter
from engine.runtime.agent import MakeAgent
from engine.runtime.batches import Batch, Output, Record
from engine.runtime.follower import Follower
from engine.runtime.partitions import RETRY_S, PartitionStatus, deleted_after, note_retry

_BATCH_RECORDS = 5_000
_IDLE_S = 0.1
_SETTINGS = {
    **CONSUMER_SETTINGS,
    "enable.auto.offset.store": False,
    "auto.offset.reset": "error",
    "check.crcs": True,
    "group.protocol": "classic",
    "partition.assignment.strategy": "roundrobin",
    "session.timeout.ms": 6_000,
    "heartbeat.interval.ms": 500,
    "max.poll.interval.ms": 60_000,
    "coordinator.query.interval.ms": 1_000,
    "topic.metadata.refresh.interval.ms": 3_000,
    "fetch.wait.max.ms": 250,
    "fetch.queue.backoff.ms": 5,
    # librdkafka unpacks a whole fetch at once, and compressed records can be many times their size.
    "max.partition.fetch.bytes": 256 << 10,
    "fetch.max.bytes": 1 << 20,
    "queued.min.messages": 4 * _BATCH_RECORDS,
}


class LoopRunner:
    """For agents that keep nothing from one batch to the next. Other threads may call `statuses` and `stop`."""

    def __init__(self, view: Follower, role: str, topic: str, make_agent: MakeAgent) -> None:
        self._view, self._role, self._topic, self._agent = view, role, topic, cache(make_agent)
        self.cluster = cluster = view.cluster
        self._consumer = cluster.client(Consumer, _SETTINGS | {"group.id": cluster.group(role)})
        self._owned: list[Partition] | None = None
        self._member = b""
        self._writer: TransactionalWriter | None = None
        self._positions: dict[Partition, int] = {}
        self._turns = self._failures = 0
        self._busy = self._stopping = self._stale = False

    def run(self) -> None:
        topic = self.cluster.name(self._topic)
        self._consumer.subscribe([topic], on_assign=self._assigned, on_revoke=self._revoked)
        while not self._stopping:
            try:
                self._turn()
            except (KafkaException, TimeoutError) as error:
                self._writer, self._stale, self._failures = None, True, self._failures + 1
                note_retry(", ".join(map(str, self._owned or ())), error, self._failures)
                time.sleep(RETRY_S)
        self._consumer.close()

    def stop(self) -> None:
        """Make `run` hand the partitions over and return, after the current batch."""
        self._stopping = True

    def statuses(self) -> list[PartitionStatus] | None:
        """`None` during a rebalance."""
        if (owned := self._owned) is None:
            return None
        # Reading a large upload of opt-outs can take minutes, and all of it comes before the next batch.
        step, positions = self._turns + self._view.applied if self._busy else None, self._positions
        return [
            PartitionStatus(partition, not self._stale, at, at, step, self._failures, self._refetch)
            for partition in owned
            for at in [positions.get(partition, 0)]
        ]

    def _turn(self) -> None:
        self._busy = False
        messages = arrived(self._consumer, _IDLE_S, _BATCH_RECORDS)  # rebalances happen only in here
        self._busy, self._turns = True, self._turns + 1
        while self._view.poll():
            pass
        if self._owned and self._stale:
            self._take_over(self._owned)
        elif self._owned and messages:
            self._handle(messages)
        self._failures = 0

    def _take_over(self, owned: list[Partition]) -> None:
        # A process writes under the name of its first partition. Taking all its partitions' names ends at once
        # whatever a dead worker left open, which would otherwise hold up readers until it timed out.
        self._writer, *_ = THREADS.map(self._fence, owned)
        self._positions = THREADS.submit(self.cluster.committed, self._role, owned).result(DEADLINE_S)
        positions = [self._positions[partition] for partition in owned]
        deleted = THREADS.map(partial(deleted_after, self.cluster), owned, positions)
        for partition, gone in zip(owned, deleted, strict=True):
            if gone:
                self._skip(partition, gone, input_lost(gone))
        self._consumer.assign([self.cluster.at(partition, at) for partition, at in self._positions.items()])
        self._stale = False

    def _fence(self, partition: Partition) -> TransactionalWriter:
        agent = self._agent(partition)
        return TransactionalWriter(
            self.cluster, str(agent.transactional_id).format(partition.number), agent.outputs
        )

    def _handle(self, messages: list[Message]) -> None:
        ends, too_large = self._positions.copy(), {}
        if notices := list(filter(Message.error, messages)):
            messages = list(filterfalse(Message.error, messages))
        by_partition = defaultdict[Partition, list[Message]](list)
        for number, run in groupby(messages, Message.partition):
            by_partition[partition := Partition(self._topic, number or 0)] += run
            ends[partition] = (by_partition[partition][-1].offset() or 0) + 1
        for notice in notices:
            partition, error = Partition(self._topic, notice.partition() or 0), notice.error()
            if error and error.code() == KafkaError._BAD_COMPRESSION:
                too_large[partition] = notice.offset() or 0
            elif error and error.code() != KafkaError._PARTITION_EOF:
                raise KafkaException(error)
            else:  # commit markers and aborted records take offsets too, and would show as lag for ever
                ends[partition] = max(ends[partition], notice.offset() or 0)
        if by_partition:
            self._view.catch_up(self._view.latest_ends())
        moved = [partition for partition, end in ends.items() if end > self._positions[partition]]
        batches = ((partition, _batch(by_partition[partition], ends[partition])) for partition in moved)
        self._commit((p, output) for p, batch in batches for output in self._agent(p).handle(batch))
        for partition, offset in too_large.items():  # librdkafka would fetch that batch again for ever
            skipped = direct.batch_around(self.cluster, partition, offset)
            self._skip(partition, skipped, batch_too_large(skipped))
            self._consumer.seek(self.cluster.at(partition, skipped.stop))

    def _skip(self, partition: Partition, offsets: range, cause: Refusal) -> None:
        self._commit((partition, output) for output in self._agent(partition).skipped(offsets, cause))

    def _commit(self, outputs: Iterable[tuple[Partition, Output]]) -> None:
        """The partitions' outputs share transactions, as far as memory allows."""
        waiting, size = [], 0
        for source, output in outputs:
            waiting.append((source, output))
            size += sum(sum(map(len, filter(None, records.values))) for records in output.records)
            if size > PORTION_BYTES:
                self._transact(waiting)
                waiting, size = [], 0
        if waiting:
            self._transact(waiting)

    def _transact(self, outputs: list[tuple[Partition, Output]]) -> None:
        assert self._writer
        ends = {source: output.consumed for source, output in outputs if output.consumed is not None}
        self._writer.commit(*chain(*(output.records for _, output in outputs)), consumed=(self._member, ends))
        self._positions |= ends
        for _, output in outputs:
            output.then()

    def _assigned(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        consumer.assign([])  # nothing is fetched until the last owner is fenced
        self._member, self._stale = consumer.consumer_group_metadata(), True
        # A member that was expelled meanwhile has no id, and the broker would not fence its commits.
        if consumer.memberid():
            self._owned = sorted(Partition(self._topic, at.partition) for at in partitions)

    def _revoked(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self._owned = None

    def _refetch(self) -> None:
        self._stale = True


def _batch(messages: list[Message], end: int) -> Batch:
    values = [message.value() or b"" for message in messages]
    offsets = np.fromiter(map(Message.offset, messages), np.int64, len(messages))
    arrivals_ms = np.array([time_ms for _, time_ms in map(Message.timestamp, messages)], np.int64)
    return Batch(
        values, offsets, arrivals_ms, end, lambda item: Record.of(messages[item]), correlations_of(messages)
    )
