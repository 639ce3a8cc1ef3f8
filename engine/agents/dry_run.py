"""What a dry run would have written, laid over an owner's real memory."""

import time
from pathlib import Path

from engine.core.deciding.decider import Decider
from engine.core.store import Store, Writes
from engine.runtime.rocks import RocksStore

_IDLE_S = 120


class DryRun:
    """A run of one batch never touches the disk."""

    def __init__(self, real: Store, folder: Path, decider: Decider | None, at_ms: int) -> None:
        """Only a run with a draft catalogue has a `decider` of its own."""
        self.batches, self.decider, self.at_ms = 0, decider, at_ms
        self._real, self._folder = real, folder
        self._scratch: RocksStore | None = None
        self._unstored: Writes | None = None
        self._used_at = time.monotonic()

    @property
    def abandoned(self) -> bool:
        return time.monotonic() > self._used_at + _IDLE_S

    def get(self, keys: list[bytes]) -> list[bytes | None]:
        if self._unstored:
            self._scratch = self._scratch or RocksStore(self._folder)
            self._scratch.write(self._unstored, b"")
            self._unstored = None
        real = self._real.get(keys)
        own = self._scratch.get(keys) if self._scratch else real
        return [new or old for new, old in zip(own, real, strict=True)]

    def decided(self, writes: Writes | None) -> None:
        self.batches, self._used_at = self.batches + 1, time.monotonic()
        if writes:
            self._unstored = writes._replace(new_keys=writes.new_keys[:0], forget_ms=writes.forget_ms[:0])

    def drop(self) -> None:
        if self._scratch:
            self._scratch.drop()
