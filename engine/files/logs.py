"""A log to evaluate policies on: totals for each action, or a row for each impression."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import numpy as np

from engine.core.catalogue.predictors import Predictors
from engine.core.evaluation.doubly_robust import LoggedRows
from engine.core.evaluation.earnings import Log, Test
from engine.errors import BadInput
from engine.files import cells, ids, names, times
from engine.files.predictors import NO_PREDICTORS, PredictorColumns
from engine.files.profiles import Rows
from engine.files.randomness import is_tied, uneven_split
from engine.files.source import Source
from engine.files.table import Column, MissingColumn, Table, key, some

_USUAL = {
    "action": names.ACTION,
    "outcome": names.OUTCOME,
    "impressions": ("impressions", "views", "sent", "trials"),
    "positives": ("positives", "clicks", "conversions", "successes"),
    "test": ("test_id", "test", "experiment_id", "experiment"),
    "time": names.IMPRESSION_TIME + names.TIME,
    "probability": ("probability", "propensity_score", "action_probability"),
    "value": (),
}
_MAX_ACTIONS, _MAX_ACTIONS_A_TEST, _MAX_IMPRESSIONS = 200_000, 500, 2_000_000_000
_MAX_ROWS = 5_000_000
"""For a doubly robust estimate, which holds them all in memory."""
_FOR_ROWS = ("outcome", "time", "value", "probability")


def read_log(
    source: Source,
    named: dict[str, str | None],
    ignored: Sequence[str] = (),
    attributes: Predictors = NO_PREDICTORS,
    seed: int = 0,
) -> tuple[Log, LoggedRows | None]:
    """`named` gives a column's name for any role in `_USUAL`; the others go by their usual names.

    The rows are returned only if there is a probability, a value or any attribute to judge by.
    """
    table, found = _columns(source, named)
    by_rows = bool(attributes or named.get("outcome") or named.get("value") or named.get("probability"))
    totals = not by_rows and found.keys() >= {"impressions", "positives"}
    if not totals and not found.keys() & {"outcome", "value"}:
        raise BadInput(
            f"{table.name}: name the columns with --outcome (a row for each impression), or --impressions and "
            f"--positives (totals); its columns are {', '.join(map(repr, table.header[:40]))}"
        )
    unused = _FOR_ROWS if totals else ("impressions", "positives")
    idle = [f"--{role}" for role in unused if named.get(role)] + (["--ignore"] if totals and ignored else [])
    if idle:
        kind = "totals" if totals else "a row for each impression"
        raise BadInput(f"{table.name} is read as {kind}, where {idle[0]} has no use: leave it out")
    found = {role: column for role, column in found.items() if role not in unused}
    if "test" in found and not named.get("probability"):
        found.pop("probability", None)
    weighed = bool(attributes or found.keys() & {"value", "probability"})
    if weighed and "test" in found:
        raise BadInput(
            f"{table.name}: a probability, a value or attributes need a log of one test: split the file"
        )

    skipped = {table.column(name) for name in ignored} | {c for role, c in found.items() if role != "time"}
    others = [column for column in table.columns if column not in skipped]
    test = ids.name(table, found["test"]) if "test" in found else "''"
    action = ids.name(table, found["action"])
    positive, reward = ("", "") if totals else _outcome(table, found)
    if "probability" in found:
        _keep_probable(table, found["probability"])
    tests = _tests(
        table, f"{test}, {action}", *(_totals(table, found) if totals else ("1", f"{positive}::INT"))
    )
    chosen = PredictorColumns(table, attributes, [c for c in others if c != found.get("time")], {}, None)
    if attributes:
        customer = table.find(*names.CUSTOMER)
        chosen.read(Rows(customer=customer.sql if customer else "n", positive=positive))
        if not chosen.names:
            raise BadInput(f"{table.name} has no column that --attributes could use")

    doubts = {} if "probability" in found else dict(uneven_split(tests))
    if not totals and (alike := _alike(table, action)):
        doubts["alike_actions"] = (
            f"{some(alike)} are taken for different actions. If they are one, spell them alike."
        )
    if not totals and "probability" not in found:
        # A result of the action must never pass for an attribute, however weakly it depends on it.
        learned = {column for column in chosen.columns if column.name not in chosen.left_out}
        check = partial(is_tied, table, f"{test}, {action}")
        if tied := [
            c.name for c in others if check(c, is_time=c == found.get("time"), strictly=c in learned)
        ]:
            doubts["not_randomised"] = (
                f"Not randomised enough to tell: the action depends on {', '.join(map(repr, tied))}, so its "
                "rate mixes up the action with who got it, or when. If such a column is a result of the action, "
                "or only describes it, give --ignore COLUMN."
            )
    table.unused([*found.values(), *chosen.columns])
    rows = (
        _logged_rows(table, found, (action, positive, reward), chosen.has_values, seed) if weighed else None
    )
    return Log(tests, {role: column.name for role, column in found.items()}, doubts), rows


def _columns(source: Source, named: dict[str, str | None]) -> tuple[Table, dict[str, Column]]:
    spelled = {role: (name,) if (name := named.get(role)) else usual for role, usual in _USUAL.items()}
    try:
        table = Table(source, [spelled["action"], *(spelled[role] for role in spelled if named.get(role))])
    except MissingColumn as error:
        raise BadInput(
            f"{error}. Name them with --action and --outcome, or --impressions and --positives"
        ) from None
    return table, {role: column for role in spelled if (column := table.find(*spelled[role]))}


def _outcome(table: Table, found: dict[str, Column]) -> tuple[str, str]:
    """SQL for whether a row is a positive, and for its reward. Without an outcome, any money is a positive."""
    positive = f"coalesce({cells.outcome(table, found['outcome'])}, false)" if "outcome" in found else None
    if "value" not in found:
        return str(positive), f"{positive}::DOUBLE"
    value = f"coalesce({cells.number(table, found['value'])}, 0)"
    table.refuse(found["value"], f"{value} NOT BETWEEN 0 AND 1e12", "is not an amount from 0 to a trillion")
    return f"({positive or 'false'} OR {value} > 0)", value


def _alike(table: Table, action: str) -> list[str]:
    """Some actions' names that differ only in letter case or punctuation."""
    by_key = defaultdict(list)
    for (name,) in table.db.execute(f"SELECT DISTINCT {action} FROM cells ORDER BY 1").fetchall():
        by_key[key(name)].append(name)
    return next((own for own in by_key.values() if len(own) > 1), [])


def _keep_probable(table: Table, column: Column) -> None:
    probability = cells.share(table, column)
    table.refuse(column, f"{probability} < 1e-9", "is no chance of an action that was taken")
    [dropped] = table.one(f"DELETE FROM cells WHERE ({probability}) IS NULL")
    if dropped:
        table.spelling.notify(f"Rows without a probability, which are left out: {dropped:,}.")


def _logged_rows(
    table: Table, found: dict[str, Column], fields: tuple[str, str, str], has_attributes: bool, seed: int
) -> LoggedRows:
    """A log with probabilities may have adapted, so a policy must not learn from a later row before an earlier one."""
    if table.one("SELECT count(*) FROM cells")[0] > _MAX_ROWS:
        raise BadInput(
            f"{table.name} has over {_MAX_ROWS:,} rows: give a random sample, or a stretch of time"
        )
    action, positive, reward = fields
    probability = cells.share(table, found["probability"]) if "probability" in found else None
    order = f"{times.time_ms(table, found['time'])}, n" if "time" in found else "n"
    table.db.execute(
        f"""CREATE TABLE logged AS SELECT n, {action} AS action, {positive} AS positive, {reward} AS reward,
            {probability or f"count(*) OVER (PARTITION BY {action}) / count(*) OVER ()"} AS probability,
            row_number() OVER (ORDER BY {order if probability else f"hash(n, {seed})"}) AS place
        FROM cells"""
    )
    columns = "dense_rank() OVER (ORDER BY action) - 1, positive, reward, probability"
    arrays = table.db.execute(f"SELECT {columns} FROM logged ORDER BY place").fetchnumpy().values()
    action_ids = [
        name for (name,) in table.db.execute("SELECT DISTINCT action FROM logged ORDER BY 1").fetchall()
    ]
    query = (
        "SELECT encode(coalesce(attributes, '{}')) FROM logged LEFT JOIN attributes USING (n) ORDER BY place"
    )
    attributes = [own for batch in table.batches(query) for (own,) in batch] if has_attributes else None
    actions, positives, rewards, probabilities = map(np.asarray, arrays)
    return LoggedRows(action_ids, actions, positives, rewards, probabilities, attributes)


def _totals(table: Table, found: dict[str, Column]) -> tuple[str, str]:
    shown, won = (cells.whole_number(table, found[role]) for role in ("impressions", "positives"))
    table.refuse(found["impressions"], f"coalesce({shown}, -1) < 0", "is missing or below zero")
    table.refuse(found["positives"], f"coalesce({won}, -1) < 0", "is missing or below zero")
    table.refuse(found["positives"], f"{won} > {shown}", "is more than the impressions")
    return shown, won


def _tests(table: Table, groups: str, shown: str, won: str) -> list[Test]:
    query = f"SELECT {groups}, sum({shown}), sum({won}) FROM cells GROUP BY 1, 2 HAVING sum({shown}) > 0"
    rows = table.db.execute(f"{query} ORDER BY 1, 2 LIMIT {_MAX_ACTIONS + 1}").fetchall()
    by_test = defaultdict(list)
    for test, _, *counts in rows:
        by_test[test].append(counts)
    largest = max(map(len, by_test.values()), default=0)
    if len(rows) > _MAX_ACTIONS or largest > _MAX_ACTIONS_A_TEST:
        limit = f"{_MAX_ACTIONS_A_TEST:,} in a test and {_MAX_ACTIONS:,} in all"
        raise BadInput(f"{table.name} has too many actions (the limit is {limit}): is --action right?")
    if any(row[2] > _MAX_IMPRESSIONS for row in rows):
        raise BadInput(f"{table.name} has more than {_MAX_IMPRESSIONS:,} impressions of one action")
    if largest < 2:
        raise BadInput(
            f"{table.name} has no two actions with impressions, so there is nothing to choose from"
        )
    return [Test(*np.array(counts, np.int64).T) for counts in by_test.values()]
