"""Sending a history exactly once: each batch and the record of its rows share one transaction."""

from collections.abc import Callable

import msgspec
from confluent_kafka import KafkaError, KafkaException

from engine.core.messages import Impression, Response
from engine.errors import BadInput
from engine.files.history import earlier
from engine.files.history.impressions import join_rows
from engine.files.history.plan import make_plan
from engine.files.history.rows import HistoryFile
from engine.kafka.cluster import Cluster
from engine.kafka.writer import Records, TransactionalWriter

_TOPICS = ("impressions", "responses", "imports")
_BATCH = 20_000
"""Its record stays under half of the megabyte that Kafka allows by default."""
_FENCED = (KafkaError._FENCED, KafkaError.PRODUCER_FENCED, KafkaError._FATAL)
"""A producer that learns of it in the middle of a batch says no more than "fatal"."""


def import_history(
    cluster: Cluster,
    history: HistoryFile,
    grace_ms: int,
    advance: Callable[[int], object],
    *,
    dry_run: bool = False,
) -> None:
    """Completes the history's `result`. If that has anything refused, nothing was sent."""
    if not history.result.refused:
        join_rows(history)
    if history.result.refused:
        return
    # Any two files may overlap, so this stops any other import: what is read next is then final.
    writer = None if dry_run else TransactionalWriter(cluster, "import.history", _TOPICS)
    marks = earlier.load(cluster, history)
    make_plan(history, marks, grace_ms)
    if writer is None or history.result.refused:
        return
    try:
        _send(writer, history, advance)
        if closing := marks.closing(history):
            writer.commit(*closing)
    except KafkaException as error:
        if error.args[0].code() not in _FENCED:
            raise
        raise BadInput(
            "Kafka stopped this import, as it does when another begins: run it again to finish it"
        ) from None


def _send(writer: TransactionalWriter, history: HistoryFile, advance: Callable[[int], object]) -> None:
    db, encode = history.table.db, msgspec.json.encode
    [count] = history.table.one(
        """CREATE TABLE queue AS SELECT row_number() OVER () - 1 AS place,
            * REPLACE (if(step IN ('new', 'update'), positive, was_positive) AS positive)
        FROM plan WHERE step IN ('new', 'update') OR NOT recorded"""
    )
    fields = "step, request_id, customer_id, action_id, time, grp, score, positive, negative, answered_ms"
    for start in range(0, count, _BATCH):
        rows = f"FROM queue WHERE place >= {start} AND place < {start + _BATCH}"
        impressions, responses = [], []
        events = db.execute(f"SELECT {fields} {rows} AND step IN ('new', 'update')").fetchall()
        for step, request, customer, action, time, group, score, positive, negative, answered_ms in events:
            if step == "new":
                impressions.append(encode(Impression(request, customer, action, time, group, score)))
            if positive or negative:
                outcome = "positive" if positive else "negative"
                responses.append(encode(Response(request, customer, action, outcome, answered_ms)))
        writer.commit(
            Records("impressions", impressions),
            Records("responses", responses),
            earlier.record(history, rows),
        )
        advance(min(start + _BATCH, count))
