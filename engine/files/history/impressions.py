"""From a history's rows to the table `impressions`, which has one row for each, with its outcome.

A file has a row for each impression, or a row for each event. Either way every row gets the request id of its
impression, in the table `placed`, and rows that share it are merged as the engine would merge their events.
"""

import hashlib

from engine.files.history.rows import HistoryFile

_LEAST_POSITIVES = 5
"""With fewer, it may well be chance that each follows a row without an outcome."""


def join_rows(history: HistoryFile) -> None:
    table = history.table
    table.db.execute(
        """CREATE TABLE apart AS
        SELECT action_id, bool_or(shown) OVER (PARTITION BY channel) OR (won AND bool_or(shown) OVER ()) AS apart
        FROM (SELECT action_id, bool_or(kind = 'impression') AS shown, bool_and(kind = 'positive') AS won
            FROM rows GROUP BY 1)
        JOIN actions USING (action_id);

        CREATE VIEW events AS SELECT *, NOT apart OR kind = 'impression' AS opens,
            CASE WHEN apart THEN coalesce(time, response_time) ELSE time END AS at_ms
        FROM rows JOIN apart USING (action_id)"""
    )
    _place(history)
    table.db.execute(
        """CREATE TABLE impressions AS SELECT action_id, customer_id, request_id,
            coalesce(min(n) FILTER (kind = 'positive'), min(n)) AS n, count(*) AS rows,
            bool_or(own_id) AS own_id, NOT bool_or(opens) AS orphan, min(at_ms) FILTER (opens) AS time,
            bool_or(kind = 'positive') AS positive, bool_or(kind = 'negative') AS negative,
            CASE WHEN positive THEN min(answered_ms) FILTER (kind = 'positive')
                ELSE min(answered_ms) FILTER (kind = 'negative') END AS answered_ms,
            min(grp) AS grp, min(score) AS score,
            arg_min(n, (kind = 'positive', coalesce(at_ms, 0), n)) FILTER (opens) AS opening
        FROM placed GROUP BY 1, 2, 3"""
    )
    if "" not in history.choices.outcomes:
        _check_hidden_events(history)


def _place(history: HistoryFile) -> None:
    fields = "n, action_id, customer_id, kind, opens, at_ms, coalesce(response_time, time) AS answered_ms, grp, score"
    # Made from what the row says, such an id is the same in every export that holds the row.
    occurrence = """row_number() OVER (PARTITION BY action_id, customer_id, at_ms
        ORDER BY kind = 'positive' DESC, kind = 'negative' DESC, response_time, grp, score, n) - 1"""
    history.table.db.execute(
        f"""CREATE TABLE placed AS SELECT {fields}, request_id, true AS own_id FROM events WHERE request_id NOT NULL;

        INSERT INTO placed SELECT {fields},
            'history:' || coalesce(at_ms::VARCHAR, '{_digest(history)}') || ':' || ({occurrence}), false
        FROM events WHERE request_id IS NULL AND opens"""
    )
    if not history.table.one("FROM events WHERE request_id IS NULL AND NOT opens LIMIT 1"):
        return
    # A response without a request id belongs to the customer's latest impression of that action.
    history.table.db.execute(
        f"""CREATE TABLE answers AS SELECT {fields}, coalesce(shown_id, 'orphan:' || n) AS request_id, ties
        FROM (FROM events WHERE request_id IS NULL AND NOT opens) AS answer
        ASOF LEFT JOIN (SELECT action_id AS action, customer_id AS customer, coalesce(at_ms, 0) AS shown_ms,
                min(request_id) AS shown_id, count(DISTINCT request_id) AS ties
            FROM placed WHERE opens GROUP BY 1, 2, 3)
        ON action_id = action AND customer_id = customer AND coalesce(at_ms, {2**62}) >= shown_ms;

        INSERT INTO placed SELECT * EXCLUDE (ties), false FROM answers"""
    )
    history.found(
        "unsure_impression",
        "outcome",
        """FROM answers WHERE kind = 'positive' AND (ties > 1 OR at_ms IS NULL) AND (action_id, customer_id) IN (
            SELECT (action_id, customer_id) FROM placed WHERE opens
            GROUP BY action_id, customer_id HAVING count(*) > 1)
        QUALIFY count(*) OVER (PARTITION BY action_id, customer_id, request_id) > 1""",
        "is one of several positives that may answer one impression or several: add a request_id, or exact times",
    )


def _digest(history: HistoryFile) -> str:
    """Stands for the time of rows that have none. It is a sum, so sorting the file does not change it."""
    query = """SELECT sum(md5_number_lower(concat_ws(chr(31), label, customer_id, kind = 'positive')))
        FROM checked WHERE request_id IS NULL AND time IS NULL"""
    return hashlib.sha256(str(history.table.one(query)[0]).encode()).hexdigest()[:32]


def _check_hidden_events(history: HistoryFile) -> None:
    """A log of events that leaves an impression's outcome empty would count each positive as one more impression."""
    positives = """SELECT n, coalesce(first_ms <= coalesce(at_ms, 0), false) AS follows
        FROM (FROM events WHERE request_id IS NULL AND NOT apart AND kind = 'positive')
        LEFT JOIN (SELECT action_id, customer_id, min(coalesce(at_ms, 0)) AS first_ms
            FROM events WHERE request_id IS NULL AND kind = 'no-response' GROUP BY 1, 2)
        USING (action_id, customer_id)"""
    count, always = history.table.one(f"SELECT count(*), bool_and(follows) FROM ({positives})")
    if always and count >= _LEAST_POSITIVES:
        cause = (
            "follows a row without an outcome for the same customer and action, as every positive does. If that row "
            "is its impression, give --impression ''; if every row is an impression of its own, --no-response ''"
        )
        history.found("unsure_layout", "outcome", positives, cause)
