"""Bounds what a producer's batch may unpack to. A megabyte of zstd can hold gigabytes."""

import mmap
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import cramjam
from aiokafka.record.default_records import DefaultRecordBatch

from engine.core.messages import limits


class BatchTooLarge(Exception):
    pass


def records_of(batch: Any) -> list[Any]:
    if batch.next_offset - batch.base_offset > limits.BATCH_RECORDS:
        raise BatchTooLarge
    return list(batch)


def _bounded(decompress_into: Callable[[Any, Any], int], payload: bytes) -> bytes:
    # Only what is filled takes memory.
    with mmap.mmap(-1, limits.BATCH_BYTES, flags=mmap.MAP_PRIVATE) as room:
        try:
            return room[: decompress_into(payload, room)]
        except cramjam.DecompressionError:  # the broker has unpacked it, so it is not damaged
            raise BatchTooLarge from None


# aiokafka calls these by name. Snappy needs no bound: it cannot pack more than about 20 bytes into one.
for _codec in ("gzip", "lz4", "zstd"):
    _decode = partial(_bounded, getattr(cramjam, _codec).decompress_into)
    setattr(sys.modules[DefaultRecordBatch.__module__], f"{_codec}_decode", _decode)
