"""Rows that join an impression and its outcome, as events that are sent once however often the file is."""

import hashlib
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import msgspec

from engine.core import limits
from engine.core.catalogue import Catalogue
from engine.core.messages import GROUPS, Impression, Response
from engine.core.times import EARLIEST_MS
from engine.files import cells
from engine.files.source import Source
from engine.files.table import Column, Table, key

_NAMES = {
    "customer_id": ("customer_id", "customer", "subject_id", "user_id"),
    "action_id": ("action_id", "action"),
    "outcome": ("outcome", "response", "clicked", "converted"),
    "request_id": ("request_id", "interaction_id"),
    "time": ("time", "impression_time", "timestamp", "date", "shown_at", "sent_at"),
    "response_time": ("response_time", "outcome_time", "responded_at"),
    "group": ("group",),
    "score": ("score",),
}
_BATCH = 20_000
_ORDER = "action_id, time, customer_id, request_id, outcome, response_time, grp, score"


class Refused(msgspec.Struct):
    reason: str
    rows: int
    example: str


class Reconciliation(msgspec.Struct):
    """read = counted + imported_before + repeats + refused. `positives` and `late` are parts of `counted`."""

    read: int
    counted: int = 0
    imported_before: int = 0
    repeats: int = 0
    positives: int = 0
    late: int = 0
    refused: list[Refused] = []
    unused_columns: list[str] = []


class Events(NamedTuple):
    impressions: list[bytes]
    responses: list[bytes]
    progress: dict[str, int]
    """For each action in this batch, how many of its rows are done once the batch is sent."""


class History:
    """The digest covers what the rows mean, so saving the file again or sorting it does not make it new."""

    def __init__(self, source: Source, catalogue: Catalogue, now_ms: int) -> None:
        known = {key(name) for names in _NAMES.values() for name in names}
        table = self._table = Table(source, list(_NAMES.values())[:3], lambda name: key(name) in known)
        self._columns = {field: found for field, names in _NAMES.items() if (found := table.find(*names))}
        self._windows_ms = dict(zip(catalogue.slots, catalogue.columns.window_ms.tolist(), strict=True))
        self._now_ms = now_ms
        self._read()
        # A sum of the rows' hashes does not depend on their order.
        halves = (f"sum(md5_number_{half}(json_array({_ORDER})::VARCHAR))" for half in ("lower", "upper"))
        sums = table.one(f"SELECT {', '.join(halves)} FROM history")
        self.digest = hashlib.sha256(repr(sums).encode()).hexdigest()[:32]
        used = {column.name for column in self._columns.values()}
        unused = [name for name in table.header if name and name not in used]
        self.reconciliation = Reconciliation(table.rows, refused=self._refusals(), unused_columns=unused)

    def events(self, done: Mapping[str, int]) -> Iterator[Events]:
        """What is left to send, given each action's progress. The reconciliation is complete at the end."""
        result, encode = self.reconciliation, msgspec.json.encode
        query = """
            SELECT action_id, customer_id, request_id, time, grp, score, outcome, response_time, refusal
            FROM history WHERE refusal IS NULL OR refusal = 'future_time'
            ORDER BY action_id, request_id, customer_id, time, outcome DESC, response_time, grp, score"""
        last, place, occurrence = (None, None, None, None), 0, 0
        for rows in self._table.batches(query, _BATCH):
            batch = Events([], [], {})
            for action, customer, request, time, group, score, outcome, answered, refusal in rows:
                place = place + 1 if action == last[0] else 1
                identity = (action, customer, request, None if request else time)
                occurrence, last = occurrence + 1 if identity == last else 0, identity
                if refusal:  # it keeps its place, so that progress means the same on a later day
                    continue
                repeat, before = bool(request and occurrence), place <= done.get(action, 0)
                result.repeats += repeat
                result.imported_before += before and not repeat
                if before:
                    continue
                request = request or f"history:{time or self.digest}:{occurrence}"
                batch.progress[action] = place
                batch.impressions.append(encode(Impression(request, customer, action, time, group, score)))
                if outcome is not None:
                    word = "positive" if outcome else "negative"
                    batch.responses.append(
                        encode(Response(request, customer, action, word, answered or time))
                    )
                result.counted += not repeat
                if outcome and not repeat:
                    late = bool(answered) and answered - (time or self._now_ms) > self._windows_ms[action]
                    result.late += late
                    result.positives += not late
            yield batch

    def _read(self) -> None:
        table, columns = self._table, self._columns
        values = dict.fromkeys(_NAMES, "NULL") | {field: column.sql for field, column in columns.items()}
        values["outcome"] = cells.outcome_or_null(columns["outcome"])
        values["group"] = f"CASE WHEN lower({values['group']}) IN {GROUPS} THEN lower({values['group']}) END"
        for field, column in columns.items():
            if field.endswith("_id"):
                cells.identifier(table, column, required=False)
            elif field.endswith("time"):
                values[field] = cells.time_ms_or_null(table, column)
            elif field == "score":
                values[field] = cells.share(table, column)

        def unread(*fields: str) -> str:
            tests = [cells.unread(columns[f], "grp" if f == "group" else f) for f in fields if f in columns]
            return " OR ".join(tests) or "false"

        table.db.execute("CREATE TABLE known AS SELECT unnest(?::VARCHAR[]) AS id", [list(self._windows_ms)])
        table.db.execute(
            f"""CREATE TABLE history AS SELECT n, {_ORDER}, CASE
                WHEN customer_id IS NULL THEN 'no_customer'
                WHEN action_id IS NULL THEN 'no_action'
                WHEN action_id NOT IN (SELECT id FROM known) THEN 'unknown_action'
                WHEN {unread("outcome")} THEN 'bad_outcome'
                WHEN {unread("time")} OR time < {EARLIEST_MS} THEN 'bad_time'
                WHEN {unread("response_time")} OR response_time < {EARLIEST_MS} THEN 'bad_response_time'
                WHEN {unread("group")} THEN 'bad_group'
                WHEN greatest(time, response_time) > {self._now_ms + limits.AHEAD_MS} THEN 'future_time'
                END AS refusal
            FROM (SELECT *, {values["customer_id"]} AS customer_id, {values["action_id"]} AS action_id,
                {values["request_id"]}::VARCHAR AS request_id, ({values["outcome"]}) AS outcome,
                ({values["time"]})::BIGINT AS time, ({values["response_time"]})::BIGINT AS response_time,
                {values["group"]} AS grp, ({values["score"]})::DOUBLE AS score FROM cells)"""
        )

    def _refusals(self) -> list[Refused]:
        causes = {
            "no_customer": ("customer_id", "is empty"),
            "no_action": ("action_id", "is empty"),
            "unknown_action": ("action_id", "has not been put; put it, and import this file again"),
            "bad_outcome": ("outcome", "is not positive, negative, 1, 0 or empty"),
            "bad_time": ("time", "is not a time since 1973"),
            "bad_response_time": ("response_time", "is not a time since 1973"),
            "bad_group": ("group", "is not model or control"),
            "future_time": ("time", "or its response is more than a day ahead"),
        }
        query = (
            "SELECT refusal, count(*), min(n) FROM history WHERE refusal IS NOT NULL GROUP BY 1 ORDER BY 3"
        )
        refused = []
        for reason, rows, n in self._table.db.execute(query).fetchall():
            field, cause = causes[reason]
            column: Column = self._columns.get(field) or self._columns["response_time"]
            refused.append(Refused(reason, rows, self._table.fault(column, f"n = {n}", cause) or ""))
        return refused
