"""Bounds what a producer's batch may unpack to. A megabyte of zstd can hold gigabytes."""

import mmap
import sys
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import cramjam
from aiokafka.record.default_records import DefaultRecordBatch

from engine.core.messages import limits

_USUAL_BYTES = 4 << 20


class _Rooms(threading.local):
    """Where each thread unpacks. Only what was filled takes memory, and filling it again is much quicker."""

    def __init__(self) -> None:
        self.own = mmap.mmap(-1, limits.BATCH_BYTES, flags=mmap.MAP_PRIVATE)


_rooms = _Rooms()


class BatchTooLarge(Exception):
    pass


def records_of(batch: Any) -> list[Any]:
    if batch.next_offset - batch.base_offset > limits.BATCH_RECORDS:
        raise BatchTooLarge
    return list(batch)


def _bounded(decompress_into: Callable[[Any, Any], int], payload: bytes) -> bytes:
    room, size = _rooms.own, limits.BATCH_BYTES
    try:
        size = decompress_into(payload, room)
        return room[:size]
    except cramjam.DecompressionError:  # the broker has unpacked it, so it is not damaged
        raise BatchTooLarge from None
    finally:
        if size > _USUAL_BYTES:
            room.madvise(mmap.MADV_DONTNEED, _USUAL_BYTES)


# aiokafka calls these by name. Snappy needs no bound: it cannot pack more than about 20 bytes into one.
for _codec in ("gzip", "lz4", "zstd"):
    _decode = partial(_bounded, getattr(cramjam, _codec).decompress_into)
    setattr(sys.modules[DefaultRecordBatch.__module__], f"{_codec}_decode", _decode)
