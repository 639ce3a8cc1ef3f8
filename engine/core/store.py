"""Keys and values that are kept for a while: in a dict for `Engine`, in RocksDB for a worker."""

import heapq
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Protocol

import numpy as np

from engine.core.arrays import Hashes, Ints, as_bytes

KEY_BYTES = 16
KEPT = -1


class Writes(NamedTuple):
    """Values to store under 16-byte keys, and when to forget the keys that are new.

    A key is forgotten at the first time that it was listed with, whatever has been written to it since.
    A key that is never listed in `new_keys` is kept for ever.
    """

    keys: list[bytes]
    values: list[bytes]
    new_keys: Hashes
    forget_ms: Ints
    """Round these (`arrays.rounded_up`): each distinct time costs one more record."""

    def __bool__(self) -> bool:
        return bool(self.keys)

    def schedule(self) -> Iterator[tuple[int, Hashes]]:
        """The new keys, grouped by the time at which to forget them."""
        if not len(self.forget_ms):
            return iter(())
        order = np.argsort(self.forget_ms, kind="stable")
        times, starts = np.unique(self.forget_ms[order], return_index=True)
        groups = np.split(self.new_keys.take(order, axis=0), starts[1:])
        return zip(times.tolist(), groups, strict=False)


NO_WRITES = Writes([], [], np.empty((0, 2), np.uint64), np.empty(0, np.int64))


class Changes:
    """Gathers writes, and puts them in the order in which RocksDB takes them fastest."""

    def __init__(self) -> None:
        self._keys: list[Hashes] = []
        self._forget_ms: list[Ints] = []
        self._values: list[bytes] = []

    def put(self, keys: Hashes, values: Iterable[bytes], forget_ms: Ints) -> None:
        """A time of `KEPT` lists no time to forget that key."""
        self._keys.append(keys)
        self._values += values
        self._forget_ms.append(forget_ms)

    def add(self, values: dict[bytes, bytes], forget_ms: int = KEPT) -> None:
        self.put(
            np.frombuffer(b"".join(values), "<u8").reshape(-1, 2),
            values.values(),
            np.full(len(values), forget_ms),
        )

    def writes(self) -> Writes:
        if not self._values:
            return NO_WRITES
        keys, values, forget_ms = np.concatenate(self._keys), self._values, np.concatenate(self._forget_ms)
        if (np.diff(order := key_order(keys)) < 0).any():
            keys, forget_ms = keys.take(order, axis=0), forget_ms[order]
            values = [values[at] for at in order.tolist()]
        listed = np.flatnonzero(forget_ms != KEPT)
        return Writes(as_bytes(keys), values, keys.take(listed, axis=0), forget_ms[listed])


def key_order(keys: Hashes) -> Ints:
    """The order of the keys' first eight bytes."""
    return np.argsort(keys[:, 0].byteswap(), kind="stable")


class Store(Protocol):
    """What the core needs of a store. The shell that owns the store does the writing."""

    def get(self, keys: list[bytes]) -> list[bytes | None]: ...


class DictStore:
    def __init__(self) -> None:
        self._values: dict[bytes, bytes] = {}
        self._due: dict[int, bytearray] = {}
        self._times_ms: list[int] = []
        self._before: list[tuple[list[bytes], list[bytes | None]]] | None = None
        self._due_before: dict[int, tuple[bytearray, int]] = {}

    def __len__(self) -> int:
        return len(self._values)

    def get(self, keys: list[bytes]) -> list[bytes | None]:
        return list(map(self._values.get, keys))

    def write(self, writes: Writes) -> None:
        self._keep_old(writes.keys)
        self._values.update(zip(writes.keys, writes.values, strict=True))
        for time_ms, keys in writes.schedule():
            if time_ms not in self._due:
                heapq.heappush(self._times_ms, time_ms)
            self._due.setdefault(time_ms, bytearray()).extend(keys.tobytes())

    def forget(self, now_ms: int) -> None:
        while self._times_ms and self._times_ms[0] < now_ms:
            keys = as_bytes(np.frombuffer(self._due.pop(heapq.heappop(self._times_ms)), f"V{KEY_BYTES}"))
            self._keep_old(keys)
            for key in keys:
                self._values.pop(key, None)

    def begin(self) -> None:
        """What is written or forgotten from now on can be rolled back, until `commit`."""
        self._before = []
        self._due_before = {time_ms: (keys, len(keys)) for time_ms, keys in self._due.items()}

    def commit(self) -> None:
        self._before, self._due_before = None, {}

    def roll_back(self) -> None:
        for keys, values in reversed(self._before or ()):
            for key, value in zip(keys, values, strict=True):
                if value is None:
                    self._values.pop(key, None)
                else:
                    self._values[key] = value
        self._due = {time_ms: keys[:length] for time_ms, (keys, length) in self._due_before.items()}
        self._times_ms = sorted(self._due)
        self.commit()

    def _keep_old(self, keys: list[bytes]) -> None:
        if self._before is not None:
            self._before.append((keys, self.get(keys)))
