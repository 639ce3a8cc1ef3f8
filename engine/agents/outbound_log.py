"""An owner's memory of outbound decisions: a Kafka log, with RocksDB as its cache."""

from collections import deque
from collections.abc import AsyncIterator, Callable, Sequence

import numpy as np
from confluent_kafka import TIMESTAMP_LOG_APPEND_TIME, Message

from engine.clock import now_ms
from engine.core.arrays import as_bytes
from engine.core.outbound.records import ALL_CHANNELS, channel_key, use_keys
from engine.core.store import Changes, Writes
from engine.kafka.cluster import Partition
from engine.kafka.formats import CommittedWrites, OwnerState, pack, unpack
from engine.kafka.reader import Reader, read_last
from engine.kafka.writer import Records
from engine.runtime.agent import Connection, Context, Output
from engine.runtime.partitions import Reopen
from engine.runtime.rocks import RocksStore

_PAGE_BYTES = 4 << 20
_LAST_PAGE = b"last"
_GATHERED, _GATHERED_KEYS = b"\xfe" * 16, 50_000


class OutboundLog:
    def __init__(self, context: Context, number: int) -> None:
        self._catalogue, self._partition = context.catalogue, Partition("commitments", number)
        self._store = RocksStore(context.cache_of("commitments") / str(number))
        self._expected: deque[dict[bytes, bytes]] = deque()
        self._state = OwnerState()
        self._start = 0
        self.now_ms = 0
        """The latest time that the broker has stamped on a record seen here. A worker's own clock may be wrong."""

    def get(self, keys: list[bytes]) -> list[bytes | None]:
        values = self._store.get(keys)
        for written in self._expected:
            values = list(map(written.get, keys, values, strict=False))
        return values

    def expect(self, writes: Writes) -> dict[bytes, bytes]:
        """Make writes readable ahead of their commit. If that fails, this log must be dropped."""
        self._expected.append(dict(zip(writes.keys, writes.values, strict=True)))
        return self._expected[-1]

    def close(self) -> None:
        self._store.close()

    async def restore(self, kafka: Connection) -> int:
        """Bring the store up to the log's end, and the time up to the broker's. Returns the decided position."""
        self._start, end = (
            await kafka.offset(self._partition, "start"),
            await kafka.offset(self._partition, "end"),
        )
        if stored := self._store.state:
            self._state = unpack(OwnerState, stored)[0]
        if not self._start <= self._state.log_position <= end:
            self._store.wipe()
            self._state = OwnerState(self._start)
        async for committed, last_page in _read(kafka, self._partition, self._state.log_position, end):
            self._apply(committed, last_page)
            self._store.forget(self.now_ms)
        await kafka.commit([self.append(self._state.position)])
        return self._state.position

    async def gather(self, kafka: Connection, partitions: int) -> None:
        """Once: copy in the logs of the other partitions that format 1 used. Nothing is decided until that is done."""
        if partitions == 1 or self.get([_GATHERED])[0]:
            return
        for other in (Partition("commitments", number) for number in range(1, partitions)):
            last = await kafka.call(read_last, kafka.cluster, other)
            if not last or not _is_takeover(last):
                raise Reopen(f"{other} has not been taken over yet")
            latest: dict[bytes, bytes] = {}
            due: dict[bytes, int] = {}
            async for committed, _ in _read(
                kafka, other, await kafka.offset(other, "start"), (last.offset() or 0) + 1
            ):
                writes = _writes_of(committed)
                latest.update(zip(writes.keys, writes.values, strict=True))
                due.update(zip(as_bytes(writes.new_keys), writes.forget_ms.tolist(), strict=True))
                if len(latest) > _GATHERED_KEYS:
                    await self._copy(kafka, latest, due)
            await self._copy(kafka, latest, due)
        await self._copy(kafka, {_GATHERED: b"1"}, {})

    def saw(self, time_ms: int) -> None:
        self.now_ms = max(self.now_ms, time_ms)

    def append(
        self,
        position: int,
        writes: Writes | None = None,
        records: Sequence[Records] = (),
        then: Callable[[], object] = lambda: None,
    ) -> Output:
        """The expected writes and the position, to commit with `records`. They are stored afterwards."""
        committed = CommittedWrites(position)
        if writes:
            due = writes.new_keys.tobytes(), writes.forget_ms.astype("<i8").tobytes()
            committed = CommittedWrites(position, writes.keys, writes.values, *due)
        packed = pack(committed)
        pages = [packed[start : start + _PAGE_BYTES] for start in range(0, len(packed), _PAGE_BYTES)]
        keys, receipts = [*[None] * (len(pages) - 1), _LAST_PAGE], list[Message]()

        def store() -> None:
            self._apply(committed, receipts[-1])
            if writes:
                self._expected.popleft()
            then()

        own = Records("commitments", pages, keys, partition=self._partition.number, receipts=receipts)
        return Output([own, *records], then=store)

    def tidy(self, position: int) -> tuple[list[Output], bool]:
        """Forget what has run out, and trim the log between batches. Says whether there is more to forget."""
        # Without traffic the log's time stands still. This clock only says when it is worth asking the broker's.
        due = any(self.now_ms <= due_ms < now_ms() for due_ms in self._state.horizon.times_ms)
        outputs = []
        if (start := self._state.horizon.start(self.now_ms)) > self._start:
            keys = [_GATHERED, *map(channel_key, [ALL_CHANNELS, *self._catalogue.channels])]
            keys += use_keys(list(self._catalogue.slots))
            lasting = Changes()
            lasting.add({key: value for key, value in zip(keys, self.get(keys), strict=True) if value})
            if carried := lasting.writes():
                self.expect(carried)
            outputs.append(self.append(position, carried)._replace(trim=(self._partition, start)))
            self._start = start
        elif due or position > self._state.position:
            # The position moves past commit markers too, or their deletion would look like a loss.
            outputs.append(self.append(position))
        return outputs, self._store.forget(self.now_ms)

    async def _copy(self, kafka: Connection, values: dict[bytes, bytes], due: dict[bytes, int]) -> None:
        """Commit these values, with the times at which some are to be forgotten, and empty both."""
        if values:
            new_keys = np.frombuffer(b"".join(due), "<u8").reshape(-1, 2)
            writes = Writes(
                list(values), list(values.values()), new_keys, np.fromiter(due.values(), np.int64)
            )
            self.expect(writes)
            await kafka.commit([self.append(self._state.position, writes)])
        values.clear()
        due.clear()

    def _apply(self, committed: CommittedWrites, last_page: Message) -> None:
        kind, time_ms = last_page.timestamp()
        self.saw(time_ms if kind == TIMESTAMP_LOG_APPEND_TIME else 0)  # format 1 has a worker's time
        state = self._state
        state.position, state.log_position = committed.position, (last_page.offset() or 0) + 1
        writes = _writes_of(committed)
        if len(writes.new_keys):
            state.horizon.note(state.log_position, int(writes.forget_ms.max()), time_ms)
        self._store.write(writes, pack(state))


def _is_takeover(message: Message) -> bool:
    """Whether a worker of this format wrote it, and so has fenced the last one of format 1. It fits one page."""
    return (message.value() or b"").startswith(pack(CommittedWrites(0))[:1]) and message.key() == _LAST_PAGE


async def _read(
    kafka: Connection, partition: Partition, start: int, end: int
) -> AsyncIterator[tuple[CommittedWrites, Message]]:
    """Each commit, with the last of its pages."""
    if start >= end:
        return
    reader = await kafka.call(Reader, kafka.cluster, {partition: start})
    try:
        batches, pages = reader.until({partition: end}), []
        while messages := await kafka.call(next, batches, None):
            for message in messages:
                pages.append(message.value() or b"")
                if message.key() == _LAST_PAGE:
                    yield unpack(CommittedWrites, b"".join(pages))[0], message
                    pages.clear()
    finally:
        await kafka.call(reader.close)


def _writes_of(committed: CommittedWrites) -> Writes:
    new_keys = np.frombuffer(committed.new_keys, "<u8").reshape(-1, 2)
    return Writes(committed.keys, committed.values, new_keys, np.frombuffer(committed.forget_ms, "<i8"))
