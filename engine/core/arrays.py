"""Array types, and the few array operations that several parts of the core share."""

import io
import struct
from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray
from xxhash import xxh3_128_digest

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Singles = NDArray[np.float32]
Mask = NDArray[np.bool_]
Hashes = NDArray[np.uint64]
Rows = NDArray[np.void]
"""A structured array: one row a record."""

Arrays = dict[str, NDArray[Any]]
"""What a part of the tally saves, by name."""


NEVER = np.iinfo(np.int64).max


def hashes(ids: Sequence[str], seed: int) -> Hashes:
    """A stable 128-bit hash of each id, as two columns."""
    digests = map(xxh3_128_digest, map(str.encode, ids), repeat(seed))
    return np.frombuffer(b"".join(digests), "<u8").reshape(-1, 2)


def paired(requests: Hashes, customers: Hashes) -> Hashes:
    """One hash for each request id with its customer id.

    A weighted sum. Seeds would not keep the parts apart: under nearby seeds, xxh3 maps short texts onto each other.
    """
    return requests * np.uint64(0x9E3779B97F4A7C15) + customers * np.uint64(0xC2B2AE3D27D4EB4F)


def floats(numbers: Sequence[float | None]) -> Floats:
    """NaN stands for `None`."""
    try:
        return strict_floats(numbers)
    except struct.error:
        return np.array(numbers, np.float64)


def strict_floats(numbers: Sequence[object]) -> Floats:
    """Quicker than numpy, which would also take text. Anything but a number raises `struct.error`."""
    return np.frombuffer(struct.pack(f"{len(numbers)}d", *numbers))


def sums_by(groups: Ints, values: NDArray[Any], length: int = 0) -> Floats:
    """The sum of each group's values."""
    return cast(Floats, np.bincount(groups, values, length))


def numbered(keys: Ints) -> tuple[Ints, Ints]:
    """The distinct keys in order, and each key's place among them. Keys in a narrow range need no sorting."""
    if not len(keys) or (span := int(keys.max()) - (least := int(keys.min()))) > 8 * len(keys):
        return np.unique(keys, return_inverse=True)
    used = np.zeros(span + 1, np.bool_)
    used[keys - least] = True
    distinct, places = used.nonzero()[0], np.empty(span + 1, np.int64)
    places[distinct] = np.arange(len(distinct))
    return distinct + least, places[keys - least]


def matches(wanted: NDArray[Any], ordered: NDArray[Any]) -> tuple[Ints, Ints]:
    """Each pair of equal values: its place in `wanted`, and its place in the sorted array."""
    starts = ordered.searchsorted(wanted)
    counts = ordered.searchsorted(wanted, "right") - starts
    shifts = starts - (counts.cumsum() - counts)
    return np.arange(len(wanted)).repeat(counts), np.arange(counts.sum()) + shifts.repeat(counts)


def grown[A: NDArray[Any]](array: A, length: int) -> A:
    """The array with zeros added along its first axis, up to `length`."""
    if len(array) >= length:
        return array
    larger = cast(A, np.zeros_like(array, shape=(length, *array.shape[1:])))
    larger[: len(array)] = array
    return larger


def blank(dtype: np.dtype[np.void], **values: object) -> Rows:
    """One row with these values, and zeros in its other fields."""
    row = np.zeros(1, dtype)
    for field, value in values.items():
        row[field] = value
    return row


def filled(row: Rows, count: int) -> Rows:
    """Copies of one row. Quicker than numpy, which copies field by field."""
    return np.frombuffer(bytearray(row.data) * count, row.dtype)


def stacked(parts: Sequence[Rows], dtype: np.dtype[np.void]) -> Rows:
    """A copy of the parts, end to end. Also quicker than numpy's."""
    return np.frombuffer(bytearray().join([part.data for part in parts]), dtype)


def differ(one: Rows, other: Rows) -> Mask:
    whole = f"V{one.itemsize}"
    found: Mask = one.view(whole) != other.view(whole)
    return found


def cut(sizes: ArrayLike, most: int) -> Iterator[slice]:
    """Stretches that pass `most` by less than one of their items."""
    ends = np.cumsum(sizes)
    cuts = (np.flatnonzero(np.diff(ends // most)) + 1).tolist()
    return map(slice, [0, *cuts], [*cuts, len(ends)], strict=False)


def rounded_up(times_ms: Ints, spans_ms: Ints) -> Ints:
    """Each time, made later by under 1% of its span, so that nearby times fall together."""
    shift = np.maximum(np.frexp(spans_ms / 100)[1] - 1, 0)
    rounded: Ints = -(-times_ms >> shift) << shift
    return rounded


def as_bytes(array: NDArray[Any]) -> list[bytes]:
    """One bytes object for each row."""
    if not len(array):
        return []
    if len(array) == 1:
        return [array.tobytes()]
    packed = np.ascontiguousarray(array).reshape(len(array), -1)
    rows: list[bytes] = packed.view(f"V{packed.nbytes // len(array)}").ravel().tolist()
    return rows


def packed(arrays: Arrays) -> bytes:
    np.savez(file := io.BytesIO(), allow_pickle=False, **arrays)
    return file.getvalue()


def unpacked(data: bytes | memoryview) -> Arrays:
    with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
        return dict(arrays)
