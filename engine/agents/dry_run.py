"""What a dry run would have written, laid over an owner's real memory."""

import time
from pathlib import Path

from engine.core.memory import Memory, Writes
from engine.worker.rocks import RocksMemory

_IDLE_S = 120


class DryRun:
    """A run of one parcel, such as the dashboard's, never touches the disk."""

    def __init__(self, real: Memory, folder: Path) -> None:
        self.parcels = 0
        self._real, self._folder = real, folder
        self._scratch: RocksMemory | None = None
        self._unstored: Writes | None = None
        self._used_at = time.monotonic()

    @property
    def abandoned(self) -> bool:
        return time.monotonic() > self._used_at + _IDLE_S

    def get(self, keys: list[bytes]) -> list[bytes | None]:
        if self._unstored:
            self._scratch = self._scratch or RocksMemory(self._folder)
            self._scratch.write(self._unstored, b"")
            self._unstored = None
        real = self._real.get(keys)
        return (
            [new or old for new, old in zip(self._scratch.get(keys), real, strict=True)]
            if self._scratch
            else real
        )

    def decided(self, writes: Writes | None) -> None:
        self.parcels, self._used_at = self.parcels + 1, time.monotonic()
        if writes:
            self._unstored = writes._replace(new_keys=writes.new_keys[:0], forget_ms=writes.forget_ms[:0])

    def drop(self) -> None:
        if self._scratch:
            self._scratch.drop()
