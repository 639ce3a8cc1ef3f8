"""Sending a history exactly once: each batch and the progress that it makes share one transaction."""

from collections.abc import Callable

import msgspec

from engine.files.history import History
from engine.kafka.cluster import Cluster
from engine.kafka.reader import read_all
from engine.kafka.writer import Records, Transactor

_TOPICS = ("impressions", "responses", "imports")


class _Progress(msgspec.Struct):
    """One action's part of one file. Kept by action, so that rows refused as unknown can follow later."""

    digest: str
    action_id: str
    rows: int
    version: int = 1


def send_history(cluster: Cluster, history: History, advance: Callable[[int], object]) -> None:
    # This fences any other import of the same file, so the progress that is read next is final.
    transactor = Transactor(cluster, f"import.{history.digest}", _TOPICS)
    result = history.reconciliation
    for batch in history.events(_done(cluster, history.digest)):
        if batch.impressions:
            marks = [_Progress(history.digest, action, rows) for action, rows in batch.progress.items()]
            keys = [f"{mark.digest}/{mark.action_id}" for mark in marks]
            transactor.commit(
                Records("impressions", batch.impressions),
                Records("responses", batch.responses),
                Records("imports", list(map(msgspec.json.encode, marks)), keys),
            )
        advance(result.counted + result.imported_before + result.repeats)


def _done(cluster: Cluster, digest: str) -> dict[str, int]:
    own = (
        m for m in read_all(cluster, "imports", edge="end") if (m.key() or b"").startswith(digest.encode())
    )
    marks = (msgspec.json.decode(message.value() or b"", type=_Progress) for message in own)
    return {mark.action_id: mark.rows for mark in marks}
