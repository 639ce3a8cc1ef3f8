"""A Faust RocksDB table that holds one large value, in pages, and knows when its changelog has them.

Pages are never overwritten. Each save writes new keys, and only then deletes those of earlier positions, so
the newest complete copy survives a crash at any point, and a former owner's late writes.
"""

import shutil
from collections.abc import Awaitable, Callable
from itertools import batched
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import rocksdict
import structlog
from faust.types import TP

from engine.kafka import pages
from engine.kafka.cluster import Partition
from engine.kafka.reader import Reader
from engine.kafka.writer import Records
from engine.runtime.connection import blocking
from engine.runtime.faust.app import App

log = structlog.get_logger()

_PAGES_A_SEND = 16


class PagedTable:
    def __init__(self, app: App, topic: str) -> None:
        self._cluster, self._partition = app.cluster, Partition(topic)
        self._tp = TP(app.cluster.name(topic), 0)
        self._table = app.Table(
            topic,
            partitions=1,
            changelog_topic=app.raw_topic(topic),
            recovery_buffer_size=16,
            options={"block_cache_size": 1 << 20, "write_buffer_size": 8 << 20},
            key_type=bytes,
            value_type=bytes,
        )
        _drop_if_damaged(self._table.data.partition_path(0))

    async def load(self, least_position: int) -> bytes | None:
        """The value that was saved at the furthest position, if that is far enough."""
        await self._follow()
        if (value := pages.newest(self._table, least_position)) is None and least_position:
            # Faust's recovery passes over a record that it drops or cannot decode, and only logs that.
            log.warning(
                "store_damaged", folder=self._tp.topic, cause="the table lacks a page of its changelog"
            )
            self._table.apply_changelog_batch(await blocking(self._read, 0))
            return pages.newest(self._table, least_position)
        return value

    async def save(self, send: Callable[[Records], Awaitable[None]], position: int, value: bytes) -> None:
        new = await blocking(pages.pages_of, position, value)
        for keys in batched(new, _PAGES_A_SEND, strict=False):
            await send(Records(self._partition.topic, [new[key] for key in keys], keys))
        earlier = [key for key in self._table.keys() if pages.position_of(key) < position]  # noqa: SIM118
        await send(Records(self._partition.topic, [None] * len(earlier), earlier))
        await self._follow()

    async def _follow(self) -> None:
        """Apply the changelog's tail. The table changes in no other way, so it is never ahead of Kafka."""
        applied = self._table.persisted_offset(self._tp)
        self._table.apply_changelog_batch(await blocking(self._read, 0 if applied is None else applied + 1))

    def _read(self, start: int) -> list[Any]:
        ends = self._cluster.offsets([self._partition], "end")
        if start >= ends[self._partition]:
            return []
        with Reader(self._cluster, {self._partition: start}) as reader:
            return [
                SimpleNamespace(
                    message=SimpleNamespace(
                        tp=self._tp, partition=0, offset=m.offset(), key=m.key(), value=m.value()
                    )
                )
                for messages in reader.until(ends)
                for m in messages
            ]


def _drop_if_damaged(path: Path) -> None:
    """Faust would crash on a damaged table at every start. Without it, Faust restores the changelog."""
    if not path.exists():
        return
    try:
        with rocksdict.Rdict(str(path), rocksdict.Options(raw_mode=True)) as table:
            rows = table.iter()
            rows.seek_to_first()
            while rows.valid():
                rows.next()
            rows.status()
            del rows
    except Exception as error:  # rocksdict raises no narrower type
        log.warning("store_damaged", folder=str(path), cause=str(error))
        shutil.rmtree(path)
