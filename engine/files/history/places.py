"""The first format of the `imports` topic, which version 0.1.0 wrote.

It holds a file's digest and, for each action, the place up to which the file's sorted rows were sent. So it tells
which rows those were only to someone who has that same file. The names, words and order below are part of the
format, and must not follow later changes to the reader.
"""

import hashlib
import re

import msgspec

from engine.core.messages import limits
from engine.core.messages.times import EARLIEST_MS
from engine.files import cells, times
from engine.files.history.rows import HistoryFile
from engine.files.scratch import literal
from engine.kafka.writer import Records

_NAMES = {
    "action_id": ("action_id", "action"),
    "time": ("time", "impression_time", "timestamp", "date", "shown_at", "sent_at"),
    "customer_id": ("customer_id", "customer", "subject_id", "user_id"),
    "request_id": ("request_id", "interaction_id"),
    "outcome": ("outcome", "response", "clicked", "converted"),
    "response_time": ("response_time", "outcome_time", "responded_at"),
    "grp": ("group",),
    "score": ("score",),
}
_TRUE = ("true", "yes", "y", "t", "1", "1.0", "wahr", "vrai")
_POSITIVE = (*_TRUE, "positive", "clicked", "click", "accepted", "converted")
_NEGATIVE = ("false", "no", "n", "f", "0", "0.0", "falsch", "faux", "negative", "rejected", "ignored")
_UNANSWERED = ("noresponse", "no response", "no_response")
_ABSENT = ("na", "n/a", "#n/a", "null", "none", "nan", "-")
_ORDER = "request_id, customer_id, time, outcome DESC, response_time, grp, score"
_RECORDED = "recorded/"
"""Starts the key of a note that a file's rows have since been recorded in the present format."""


class _Mark(msgspec.Struct):
    digest: str
    action_id: str
    rows: int
    version: int = 1


class Marks:
    def __init__(self) -> None:
        self._marks: dict[str, tuple[_Mark, int]] = {}
        self._recorded: set[str] = set()
        self._own: str | None = None

    def add(self, key: str, value: bytes, written_ms: int) -> bool:
        """Whether the record is of this format."""
        if key.startswith(_RECORDED):
            self._recorded.add(key.removeprefix(_RECORDED))
        elif re.match("[0-9a-f]{32}/", key):
            self._marks[key] = msgspec.json.decode(value, type=_Mark), written_ms
        else:
            return False
        return True

    def find_sent(self, history: HistoryFile) -> bool:
        """If this very file was imported, makes the table `sent` of the rows that were."""
        if not self._open() or not (digest := _read_as_then(history)):
            return False
        if not (own := [mark for mark, _ in self._open() if mark.digest == digest]):
            return False
        self._own = digest
        history.table.db.execute(
            f"""CREATE TABLE sent AS SELECT n, coalesce(outcome, false) AS sent_positive
            FROM then_read
            JOIN (SELECT unnest(?::VARCHAR[]) AS action_id, unnest(?::BIGINT[]) AS done) USING (action_id)
            WHERE NOT refused QUALIFY row_number() OVER (PARTITION BY action_id ORDER BY {_ORDER}) <= done""",
            [[mark.action_id for mark in own], [mark.rows for mark in own]],
        )
        return True

    def may_hold(self) -> str:
        """The condition that an impression may be in some other file, whose rows are not known."""
        latest: dict[str, int] = {}
        for mark, written_ms in self._open():
            if mark.digest != self._own:
                latest[mark.action_id] = max(latest.get(mark.action_id, 0), written_ms + limits.AHEAD_MS)
        cases = " ".join(f"WHEN {literal(action_id)} THEN {ms}" for action_id, ms in latest.items())
        return f"coalesce(time, 0) <= CASE action_id {cases} END" if cases else "false"

    def closing(self, history: HistoryFile) -> list[Records]:
        """To write once this file's rows are all recorded. Rows that are now skipped leave it open."""
        if not self._own or history.table.one("FROM sent ANTI JOIN placed USING (n) LIMIT 1"):
            return []
        return [Records("imports", [b"{}"], [_RECORDED + self._own])]

    def _open(self) -> list[tuple[_Mark, int]]:
        return [(mark, ms) for mark, ms in self._marks.values() if mark.digest not in self._recorded]


def _read_as_then(history: HistoryFile) -> str | None:
    """Makes the table `then_read`, and returns the file's digest."""
    table = history.table
    columns = {field: column for field, names in _NAMES.items() if (column := table.find(*names))}
    if not columns.keys() >= {"action_id", "customer_id", "outcome"}:
        return None
    written = dict.fromkeys(_NAMES, "NULL::VARCHAR") | {
        field: column.sql for field, column in columns.items()
    }
    word, group = f"replace(lower({written['outcome']}), ',', '.')", f"lower({written['grp']})"
    values = written | {
        "outcome": f"CASE WHEN {word} IN {_POSITIVE} THEN true WHEN {word} IN {_NEGATIVE + _UNANSWERED} THEN false END",
        "grp": f"CASE WHEN {group} IN ('model', 'control') THEN {group} END",
        "score": cells.share(table, columns["score"]) if "score" in columns else "NULL::DOUBLE",
    }
    for field in ("time", "response_time"):
        values[field] = times.time_ms_or_null(table, columns[field]) if field in columns else "NULL::BIGINT"
    unread = " OR ".join(
        f"(lower({written[field]}) NOT IN {_ABSENT} AND {field} IS NULL)"
        for field in ("outcome", "time", "response_time", "grp")
    )
    table.db.execute(
        f"""CREATE TABLE then_read AS SELECT n, {", ".join(_NAMES)},
            coalesce(customer_id IS NULL OR {unread} OR least(time, response_time) < {EARLIEST_MS}, false) AS refused
        FROM (SELECT *, {", ".join(f"{value} AS {field}" for field, value in values.items())} FROM cells)"""
    )
    row = f"json_array({', '.join(_NAMES)})::VARCHAR"
    sums = table.one(f"SELECT sum(md5_number_lower({row})), sum(md5_number_upper({row})) FROM then_read")
    return hashlib.sha256(repr(sums).encode()).hexdigest()[:32]
