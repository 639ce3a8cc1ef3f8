"""What an import would send, as the table `plan`, and the checks that sending it would bias no rate.

An impression's `step` is one of:

- `new`: send it, with its response.
- `update`: it was imported without a positive and has one now, which the engine can still join to it.
- `stale`: the same, but the engine may have forgotten the impression.
- `done`: it was imported, and there is nothing to add.
- `orphan`: there is only a response.
"""

from duckdb import ColumnExpression

from engine.core.counting.entries import mistimed
from engine.core.messages.times import HOUR_MS, duration_text
from engine.files.history import earlier, places
from engine.files.history.rows import HistoryFile
from engine.files.table import some

_EARLY, _LATE = mistimed(ColumnExpression("delay_ms"), ColumnExpression("window_ms"))
_ALL_POSITIVE = 20
"""From this many impressions on, an action that always wins is taken for a list of its winners."""


def make_plan(history: HistoryFile, marks: places.Marks, grace_ms: int) -> None:
    now_ms = history.now_ms
    history.table.db.execute(
        f"""CREATE TABLE plan AS SELECT *, coalesce(answered_ms, time, {now_ms}) - coalesce(time, sent_ms) AS delay_ms
        FROM (SELECT own.* EXCLUDE (time, answered_ms, own_id), CASE
                WHEN old.pair IS NULL THEN if(orphan, 'orphan', 'new')
                WHEN old.positive OR NOT own.positive THEN 'done'
                WHEN old.remembered_ms > {now_ms + HOUR_MS} THEN 'update' ELSE 'stale' END AS step,
            if(old.pair IS NULL, own.time, old.time) AS time,
            coalesce(own.answered_ms, old.time, own.time) AS answered_ms,
            coalesce(old.own_id, own.own_id) AS own_id, old.positive AS was_positive, old.recorded,
            coalesce(old.window_ms, actions.window_ms) AS window_ms, coalesce(old.sent_ms, {now_ms}) AS sent_ms,
            coalesce(old.remembered_ms, {now_ms + grace_ms} + actions.window_ms) AS remembered_ms
        FROM (SELECT *, {earlier.HASHES} FROM impressions) AS own JOIN actions USING (action_id)
        LEFT JOIN earlier AS old ON own.pair = old.pair AND own.request = old.request)"""
    )
    _check_orphans(history)
    _check_only_positives(history)
    _check_delays(history)
    if not history.choices.keep_outcomes:
        cause = (
            "is positive, but was imported before as not, and the engine can no longer change that. "
            "Give --keep-outcomes to leave those as they are, and import the rest"
        )
        history.found("changed_outcome", "outcome", "FROM plan WHERE step = 'stale'", cause)
    if not history.choices.no_overlap:
        _check_overlap(history, marks)
    if not history.result.refused:
        _count(history)


def _check_orphans(history: HistoryFile) -> None:
    skip, cause = history.choices.skip_orphans, "answers no impression in this file or an earlier one"
    advice = (
        ". If the export begins after it, give --skip-orphans. If every row is an impression of its own, name the "
        "outcome that means no answer, like --no-response Impression"
    )
    rows = (
        "FROM placed SEMI JOIN (FROM plan WHERE step = 'orphan') USING (action_id, customer_id, request_id)"
    )
    history.found("no_impression", "outcome", rows, cause if skip else cause + advice, skip=skip)


def _check_only_positives(history: HistoryFile) -> None:
    winners = f"""SELECT action_id FROM plan WHERE step != 'orphan' GROUP BY 1
        QUALIFY bool_and(positive) AND (count(*) >= {_ALL_POSITIVE} OR bool_and(bool_and(positive)) OVER ())"""
    cause = (
        "has only positives, so its rate would be 100%. Add the impressions that got none, or use "
        "`engine send responses` if the engine already has them"
    )
    history.found(
        "only_positives", "action_id", f"FROM plan WHERE step = 'new' AND action_id IN ({winners})", cause
    )


def _check_delays(history: HistoryFile) -> None:
    positives = "FROM plan WHERE step IN ('new', 'update') AND positive"
    cause = (
        "is a positive from long before its impression, and would not be learned. "
        "Correct the times; an impression without one counts as shown now"
    )
    history.found("early", "response_time", f"{positives} AND {_EARLY}", cause)
    late = f"{positives} AND {_LATE}"
    query = f"SELECT action_id, max(delay_ms) {late} GROUP BY 1 ORDER BY 1"
    if history.choices.late_as_negative or not (longest := dict(history.table.db.execute(query).fetchall())):
        return
    unit_ms = HOUR_MS if max(longest.values()) < 48 * HOUR_MS else 24 * HOUR_MS
    window = duration_text(-(-max(longest.values()) // unit_ms) * unit_ms)
    cause = (
        f"is a positive after the response window, and would be learned as a negative. A window of {window} would "
        f"take them all: run `engine actions set ID response_window={window}` for {some(list(longest))}. "
        "Or give --late-as-negative"
    )
    history.found("late", "response_time", late, cause)


def _check_overlap(history: HistoryFile, marks: places.Marks) -> None:
    """An earlier impression that this file should hold, and does not, may be one of its new ones in another form."""
    first_ms, last_ms = history.table.one(
        "SELECT coalesce(min(time), 0), coalesce(max(time), 0) FROM impressions"
    )
    missed = f"""SELECT DISTINCT pair, own_id AS had_id, coalesce(time BETWEEN {first_ms} AND {last_ms}, true) AS within
        FROM earlier ANTI JOIN plan USING (pair, request)"""
    rows = f"""FROM (FROM plan WHERE step = 'new') AS own SEMI JOIN ({missed}) AS missed
        ON own.pair = missed.pair AND NOT (own_id AND had_id) AND (within OR time IS NULL)"""
    cause = (
        "was imported before with this action, and neither a request_id nor the time shows whether this is the same "
        "impression. Export the rows as before, or only the new ones and give --no-overlap"
    )
    history.found("unsure_overlap", "customer_id", rows, cause)
    cause = (
        "has history that version 0.1.0 imported, which did not record its rows. Import those files again first, "
        "unchanged, which records them and counts none twice; or give --no-overlap if this file repeats none"
    )
    history.found(
        "unrecorded_import", "action_id", f"FROM plan WHERE step = 'new' AND {marks.may_hold()}", cause
    )


def _count(history: HistoryFile) -> None:
    result = history.result
    counts = history.table.one(
        f"""SELECT count(*) FILTER (step = 'new'), count(*) FILTER (step = 'new' AND positive AND NOT {_LATE}),
            count(*) FILTER (step = 'new' AND positive AND {_LATE}), count(*) FILTER (step != 'new'),
            count(*) FILTER (step = 'update'), coalesce(sum(rows - 1), 0) FROM plan WHERE step != 'orphan'"""
    )
    result.counted, result.positives, result.late = counts[:3]
    result.imported_before, result.turned_positive, result.repeats = counts[3:]
