"""A log to evaluate policies on: totals for each action, or a row for each impression."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import chdtrc

from engine.core.arrays import Ints
from engine.core.evaluation.earnings import Log, Test, chi_square
from engine.errors import BadInput
from engine.files import cells, ids, names, times
from engine.files.source import Source
from engine.files.table import Column, MissingColumn, Table, key

_USUAL = {
    "action": names.ACTION,
    "outcome": names.OUTCOME,
    "impressions": ("impressions", "views", "sent", "trials"),
    "positives": ("positives", "clicks", "conversions", "successes"),
    "test": ("test_id", "test", "experiment_id", "experiment"),
    "time": names.IMPRESSION_TIME + names.TIME,
}
_MAX_ACTIONS, _MAX_ACTIONS_A_TEST, _MAX_IMPRESSIONS = 200_000, 500, 2_000_000_000
_MAX_LEVELS = 50
_BEYOND_CHANCE = 1e-4
_STRONG = 0.1
"""Cramer's V. A second outcome, such as spend, depends on the action too, but seldom this strongly."""


def read_log(source: Source, named: dict[str, str | None], ignored: Sequence[str] = ()) -> Log:
    """`named` gives a column's name for any role in `_USUAL`; the others go by their usual names."""
    spelled = {role: (name,) if (name := named.get(role)) else usual for role, usual in _USUAL.items()}
    try:
        table = Table(source, [spelled["action"], *(spelled[role] for role in spelled if named.get(role))])
    except MissingColumn as error:
        raise BadInput(
            f"{error}. Name them with --action and --outcome, or --impressions and --positives"
        ) from None
    found = {role: column for role in spelled if (column := table.find(*spelled[role]))}
    totals = not named.get("outcome") and found.keys() >= {"impressions", "positives"}
    if not totals and "outcome" not in found:
        raise BadInput(
            f"{table.name}: name the columns with --outcome (a row for each impression), or --impressions and "
            f"--positives (totals); its columns are {', '.join(map(repr, table.header[:40]))}"
        )
    unused = ("outcome", "time") if totals else ("impressions", "positives")
    idle = [f"--{role}" for role in unused if named.get(role)] + (["--ignore"] if totals and ignored else [])
    if idle:
        kind = "totals" if totals else "a row for each impression"
        raise BadInput(f"{table.name} is read as {kind}, where {idle[0]} has no use: leave it out")
    found = {role: column for role, column in found.items() if role not in unused}
    skipped = {table.column(name) for name in ignored} | {c for role, c in found.items() if role != "time"}
    test = ids.name(table, found["test"]) if "test" in found else "''"
    groups = f"{test}, {ids.name(table, found['action'])}"
    tests = _tests(table, groups, *(_totals(table, found) if totals else _rows(table, found["outcome"])))

    doubts = dict(_uneven(tests))
    if not totals:
        others = [column for column in table.columns if column not in skipped]
        if tied := [c.name for c in others if _tied(table, groups, c, is_time=c == found.get("time"))]:
            doubts["not_randomised"] = (
                f"Not randomised enough to tell: the action depends on {', '.join(map(repr, tied))}, so its "
                "rate mixes up the action with who got it, or when. If such a column is a result of the action, "
                "or only describes it, give --ignore COLUMN."
            )
    table.unused(found.values())
    return Log(tests, {role: column.name for role, column in found.items()}, doubts)


def _totals(table: Table, found: dict[str, Column]) -> tuple[str, str]:
    shown, won = (cells.whole_number(table, found[role]) for role in ("impressions", "positives"))
    table.refuse(found["impressions"], f"coalesce({shown}, -1) < 0", "is missing or below zero")
    table.refuse(found["positives"], f"coalesce({won}, -1) < 0", "is missing or below zero")
    table.refuse(found["positives"], f"{won} > {shown}", "is more than the impressions")
    return shown, won


def _rows(table: Table, outcome: Column) -> tuple[str, str]:
    return "1", f"coalesce({cells.outcome(table, outcome)}, false)::INT"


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


def _uneven(tests: list[Test]) -> Iterator[tuple[str, str]]:
    def uneven(shown: Ints) -> bool:
        statistic = ((shown - shown.mean()) ** 2).sum() / shown.mean()
        return bool(shown.max() > 1.5 * shown.min() and chdtrc(len(shown) - 1, statistic) < _BEYOND_CHANCE)

    if (count := sum(uneven(test.impressions) for test in tests)) > 0.1 * len(tests):
        where = f" in {count:,} tests" if len(tests) > 1 else ""
        yield (
            "uneven_split",
            f"Perhaps not randomised: the actions got very unequal traffic{where}. That is fine if the shares "
            "were fixed in advance, but not if rules, a model or the results chose them.",
        )


def _tied(table: Table, groups: str, column: Column, *, is_time: bool) -> bool:
    """Whether the action depends on this column, both beyond chance and strongly."""
    level = column.sql
    if table.one(f"SELECT approx_count_distinct({level}) FROM cells")[0] > _MAX_LEVELS:
        if not is_time and key(column.name).endswith("id"):  # a log sorted by action numbers its rows so too
            return False
        value = (
            times.time_ms_or_null(table, column)
            if is_time
            else f"TRY_CAST(replace({level}, ',', '.') AS DOUBLE)"
        )
        [edges] = table.one(
            f"SELECT quantile_disc({value}, [0.2, 0.4, 0.6, 0.8]) FROM cells WHERE isfinite({value})"
        )
        level = " + ".join(f"(({value}) > {edge})::INT" for edge in edges or ()) or "0"
    by_test: dict[str, list[tuple[str, str, int]]] = defaultdict(list)
    for batch in table.batches(
        f"SELECT {groups}, coalesce(({level})::VARCHAR, ''), count(*) FROM cells GROUP BY ALL"
    ):
        for test, action, name, count in batch:
            by_test[test].append((action, name, count))
    statistic, freedom, most = 0.0, 0, 0.0
    for rows in by_test.values():
        *labels, counts = zip(*rows, strict=True)
        actions, levels = (np.unique(names, return_inverse=True)[1] for names in labels)
        crossed = np.zeros((actions.max() + 1, levels.max() + 1))
        crossed[actions, levels] = counts
        own, own_freedom = chi_square(crossed)
        statistic, freedom = statistic + own, freedom + own_freedom
        most += crossed.sum() * (min(crossed.shape) - 1)
    return bool(
        freedom and chdtrc(freedom, statistic) < _BEYOND_CHANCE and statistic - freedom > _STRONG**2 * most
    )
