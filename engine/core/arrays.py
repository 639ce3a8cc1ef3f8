"""Array types, and the few array operations that several parts of the core share."""

from collections.abc import Sequence
from itertools import repeat
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128_digest

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Hashes = NDArray[np.uint64]
Rows = NDArray[np.void]
"""A structured array: one row a record."""

A = TypeVar("A", bound=NDArray[Any])

NEVER = np.iinfo(np.int64).max


def hashes(ids: Sequence[str], seed: int) -> Hashes:
    """A stable 128-bit hash of each id, as two columns."""
    return np.frombuffer(b"".join(map(xxh3_128_digest, map(str.encode, ids), repeat(seed))), "<u8").reshape(
        -1, 2
    )


def paired(requests: Hashes, customers: Hashes) -> Hashes:
    """One hash for each request id with its customer id.

    A weighted sum. Seeds would not keep the parts apart: under nearby seeds, xxh3 maps short texts onto each other.
    """
    return requests * np.uint64(0x9E3779B97F4A7C15) + customers * np.uint64(0xC2B2AE3D27D4EB4F)


def grown(array: A, length: int) -> A:
    """The array with zeros added along its first axis, up to `length`."""
    if len(array) >= length:
        return array
    larger = cast(A, np.zeros_like(array, shape=(length, *array.shape[1:])))
    larger[: len(array)] = array
    return larger


def rounded_up(times_ms: Ints, spans_ms: Ints) -> Ints:
    """Each time, made later by under 1% of its span, so that nearby times fall together."""
    shift = np.maximum(np.frexp(spans_ms / 100)[1] - 1, 0)
    rounded: Ints = -(-times_ms >> shift) << shift
    return rounded


def as_bytes(array: NDArray[Any]) -> list[bytes]:
    """One bytes object for each row."""
    if not len(array):
        return []
    packed = np.ascontiguousarray(array).reshape(len(array), -1)
    rows: list[bytes] = packed.view(f"V{packed.nbytes // len(array)}").ravel().tolist()
    return rows
