"""What the `imports` topic remembers, as the table `earlier`.

Each batch of an import writes one record there: a Parquet file with a row for each of its impressions, of about
20 bytes. A row holds hashes in place of ids. Records are never replaced; an impression that turns positive gets a
second row.
"""

import hashlib

from engine.errors import EngineError
from engine.files.history import places
from engine.files.history.rows import HistoryFile
from engine.files.scratch import literal
from engine.kafka.cluster import Cluster
from engine.kafka.reader import read_all
from engine.kafka.writer import Records

_PREFIX = "impressions.v2/"
_COLUMNS = {
    "pair": "UBIGINT",  # of action and customer
    "request": "UBIGINT",
    "own_id": "BOOLEAN",  # whether the request id came from the file
    "time": "BIGINT",
    "positive": "BOOLEAN",
    "window_ms": "BIGINT",
    "sent_ms": "BIGINT",
    "remembered_ms": "BIGINT",  # until then, the engine can still join a response to the impression
}
HASHES = (
    "('0x' || md5(action_id || chr(31) || customer_id)[:16])::UBIGINT AS pair, "
    "('0x' || md5(request_id)[:16])::UBIGINT AS request"
)


def load(cluster: Cluster, history: HistoryFile) -> places.Marks:
    """Makes `earlier`, for the file's customers and actions. The records wait on disk, so memory does not grow."""
    db, paths, marks = history.table.db, list[str](), places.Marks()
    for message in read_all(cluster, "imports", edge="end"):
        name, value = (message.key() or b"").decode(), message.value()
        if value and name.startswith(_PREFIX):
            (path := history.table.folder / f"earlier-{len(paths)}").write_bytes(value)
            paths.append(literal(path))
        elif value and not marks.add(name, value, message.timestamp()[1]):
            raise EngineError(
                "newer_format", "a newer version of the engine has imported history: upgrade this one"
            )
    db.execute(f"CREATE TABLE stored ({', '.join(map(' '.join, _COLUMNS.items()))}, recorded BOOLEAN)")
    if paths:
        db.execute(
            f"""INSERT INTO stored SELECT {", ".join(_COLUMNS)}, true FROM read_parquet([{", ".join(paths)}])
            SEMI JOIN (SELECT {HASHES} FROM impressions) USING (pair)"""
        )
    if marks.find_sent(history):
        db.execute(
            f"""INSERT INTO stored SELECT {HASHES}, own_id, time, sent_positive, window_ms, {history.now_ms}, 0, false
            FROM placed JOIN sent USING (n) JOIN actions USING (action_id)
            JOIN (SELECT action_id, customer_id, request_id, time FROM impressions)
            USING (action_id, customer_id, request_id)"""
        )
    db.execute(
        """CREATE TABLE earlier AS SELECT pair, request, bool_or(own_id) AS own_id, min(time) AS time,
            bool_or(positive) AS positive, min(window_ms) AS window_ms, min(sent_ms) AS sent_ms,
            min(remembered_ms) AS remembered_ms, bool_or(recorded) AS recorded
        FROM stored GROUP BY 1, 2"""
    )
    return marks


def record(history: HistoryFile, rows: str) -> Records:
    """The record for the rows of a query, which has the stored columns."""
    path = history.table.folder / "record"
    query = f"SELECT {', '.join(_COLUMNS)} FROM ({rows}) ORDER BY time"
    history.table.db.execute(f"COPY ({query}) TO {literal(path)} (FORMAT parquet, COMPRESSION zstd)")
    value = path.read_bytes()
    return Records("imports", [value], [_PREFIX + hashlib.sha256(value).hexdigest()[:32]])
