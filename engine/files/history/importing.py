"""Sending a history exactly once: each batch and the record of its rows share one transaction."""

from collections.abc import Callable
from typing import Any

import msgspec
from confluent_kafka import KafkaError, KafkaException

from engine.core.messages import Impression, Response
from engine.errors import BadInput
from engine.files.history import earlier
from engine.files.history.attributes import read_attributes
from engine.files.history.impressions import join_rows
from engine.files.history.plan import make_plan
from engine.files.history.rows import HistoryFile
from engine.kafka.cluster import Cluster
from engine.kafka.writer import Records, TransactionalWriter

_TOPICS = ("impressions", "responses", "imports")
_BATCH = 20_000
"""Its record stays under half of the megabyte that Kafka allows by default."""
_BATCH_BYTES = 8_000_000
"""Of attributes, so that a transaction of wide rows ends long before it would lapse."""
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
    taken = read_attributes(history) if history.predictors and not history.result.refused else set()
    history.result.unused_columns = history.table.unused(history.own_columns | taken)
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
    fields = (
        "step, request_id, customer_id, action_id, time, grp, score, positive, negative, answered_ms, opening"
    )
    for start, end in _queue(history):
        rows = f"FROM queue WHERE place >= {start} AND place < {end}"
        attributes = _attributes(history, rows)
        impressions, responses = [], []
        events = db.execute(f"SELECT {fields} {rows} AND step IN ('new', 'update')").fetchall()
        for step, request, customer, action, time, group, score, positive, negative, answered_ms, n in events:
            if step == "new":
                impressions.append(
                    encode(
                        Impression(
                            request,
                            customer,
                            action,
                            time,
                            group,
                            score,
                            attributes.get(n),
                            undated=time is None or None,
                        )
                    )
                )
            if positive or negative:
                outcome = "positive" if positive else "negative"
                undated = answered_ms is None or None
                responses.append(
                    encode(Response(request, customer, action, outcome, answered_ms, undated=undated))
                )
        writer.commit(
            Records("impressions", impressions),
            Records("responses", responses),
            earlier.record(history, rows),
        )
        advance(end)


def _queue(history: HistoryFile) -> list[tuple[int, int]]:
    """Makes the table `queue`, and returns the places at which each batch starts and ends."""
    db, rows, size = history.table.db, "plan", "0"
    if history.has_attributes:
        # In the file's order, a batch's attributes lie together.
        sizes = "SELECT n AS opening, strlen(attributes) AS bytes FROM attributes"
        rows, size = f"(FROM plan LEFT JOIN ({sizes}) USING (opening) ORDER BY opening)", "coalesce(bytes, 0)"
    db.execute(
        f"""CREATE TABLE queue AS SELECT row_number() OVER () - 1 AS place,
            * REPLACE (if(step IN ('new', 'update'), positive, was_positive) AS positive)
        FROM {rows} WHERE step IN ('new', 'update') OR NOT recorded"""
    )
    return db.execute(
        f"""SELECT min(place), max(place) + 1
        FROM (SELECT place, sum({size}) OVER (ROWS UNBOUNDED PRECEDING) AS bytes_so_far FROM queue)
        GROUP BY place // {_BATCH}, bytes_so_far // {_BATCH_BYTES} ORDER BY 1"""
    ).fetchall()


def _attributes(history: HistoryFile, rows: str) -> dict[int, Any]:
    """By opening row. They are JSON already, and go into the impressions unread."""
    if not history.has_attributes:
        return {}
    query = f"SELECT n, attributes FROM attributes WHERE attributes NOT NULL AND n IN (SELECT opening {rows})"
    return {n: msgspec.Raw(text) for n, text in history.table.db.execute(query).fetchall()}
