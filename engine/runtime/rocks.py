"""A `Store` in RocksDB: a cache of a Kafka log, which can always be dropped and rebuilt.

Each write also stores the log position that it reaches, so whatever survives a crash is right for a prefix of
the log. That is why there is no write-ahead log.
"""

import shutil
import struct
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import rocksdict
import structlog

from engine.core.arrays import NEVER, as_bytes
from engine.core.store import KEY_BYTES, Writes
from engine.runtime.partitions import Reopen

log = structlog.get_logger()

_STATE = b"\xff" * 8
_DUE = struct.Struct(">8sQQ")
"""The key of a list of keys to forget: `_STATE`, the time, and a number that makes it unique."""
_FORGET_KEYS = 100_000
"""How many keys one call may forget, so that it never holds up a batch for long."""
_READ_KEYS = 512
"""RocksDB sets up a large record for each key of a read. So many stay in the processor's cache."""
_MB = 1 << 20


class RocksStore:
    open_files = 256
    """How many each store may keep open. A store that has more files opens them again as it reads."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._db: Any = None
        self._next_due_ms = 0
        self._open()

    @property
    def state(self) -> bytes | None:
        """What the last write stored beside its values."""
        return self.get([_STATE])[0]

    def get(self, keys: list[bytes]) -> list[bytes | None]:
        values: list[bytes | None] = []
        with self._guard():
            for start in range(0, len(keys), _READ_KEYS):
                values += self._db.get(keys[start : start + _READ_KEYS])
        return values

    def write(self, writes: Writes, state: bytes) -> None:
        batch = rocksdict.WriteBatch(raw_mode=True)
        deque(map(batch.put, writes.keys, writes.values, strict=True), maxlen=0)
        number = self._db.latest_sequence_number()
        for time_ms, keys in writes.schedule():
            batch.put(_DUE.pack(_STATE, time_ms, number), keys.tobytes())
            self._next_due_ms = min(self._next_due_ms, time_ms)
        batch.put(_STATE, state)
        with self._guard():
            self._db.write(batch)

    def forget(self, now_ms: int) -> bool:
        """Forget some of what is due before `now_ms`, and say whether more is."""
        if now_ms <= self._next_due_ms:
            return False
        batch, keys = rocksdict.WriteBatch(raw_mode=True), bytearray()
        with self._guard():
            lists = self._db.iter()
            lists.seek(_DUE.pack(_STATE, self._next_due_ms, 0))
            while True:
                self._next_due_ms = _DUE.unpack(lists.key())[1] if lists.valid() else NEVER
                if self._next_due_ms >= now_ms or len(keys) >= _FORGET_KEYS * KEY_BYTES:
                    break
                batch.delete(lists.key())
                keys += lists.value()
                lists.next()
            lists.status()
            del lists
            deque(map(batch.delete, as_bytes(np.sort(np.frombuffer(keys, f"S{KEY_BYTES}")))), maxlen=0)
            self._db.write(batch)
        return self._next_due_ms < now_ms

    def wipe(self) -> None:
        self.drop()
        self._open()

    def drop(self) -> None:
        self.close()
        shutil.rmtree(self._path, ignore_errors=True)

    def close(self) -> None:
        db, self._db = self._db, None
        if db is not None:
            with suppress(Exception):  # what it cannot flush is read from the log again
                db.close()

    def _open(self) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with self._guard(opening=True):
            self._db, self._next_due_ms = rocksdict.Rdict(str(self._path), _options(self.open_files)), 0
        unlogged: Any = rocksdict.WriteOptions()
        unlogged.disable_wal = True
        self._db.set_write_options(unlogged)

    @contextmanager
    def _guard(self, *, opening: bool = False) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # rocksdict raises no narrower type
            cause = str(error)
            files_missing = opening and "No such file" in cause
            if not (
                cause.startswith("Corruption")
                or files_missing
                or (opening and not cause.startswith("IO error"))
            ):
                raise
            log.warning("store_damaged", folder=str(self._path), cause=cause)
            self.drop()
            raise Reopen(f"{self._path} was damaged, and is being rebuilt") from None


@cache
def _options(open_files: int) -> rocksdict.Options:
    """For random keys that are mostly new. All stores of a process share one cache, and one budget for writes.

    Filters and indexes, about 2 bytes a key, stay outside it: going through the cache doubles a read's cost.
    """
    blocks = rocksdict.BlockBasedOptions()
    blocks.set_bloom_filter(10, False)
    blocks.set_block_cache(rocksdict.Cache(32 * _MB))
    options = rocksdict.Options(raw_mode=True)
    options.set_block_based_table_factory(blocks)
    options.set_compression_type(rocksdict.DBCompressionType.none())
    options.set_write_buffer_size(32 * _MB)
    options.set_write_buffer_manager(rocksdict.WriteBufferManager(128 * _MB, False))
    options.set_memtable_prefix_bloom_ratio(0.02)
    options.set_memtable_whole_key_filtering(True)
    options.set_allow_concurrent_memtable_write(False)
    options.set_level_zero_file_num_compaction_trigger(8)
    options.set_target_file_size_base(32 * _MB)
    options.set_max_bytes_for_level_base(1024 * _MB)
    options.set_level_compaction_dynamic_level_bytes(True)
    options.set_max_open_files(open_files)
    options.set_table_cache_num_shard_bits(0)  # each shard would round its part of the limit up
    options.set_keep_log_file_num(2)
    options.set_max_log_file_size(_MB)
    options.set_stats_dump_period_sec(0)
    return options
