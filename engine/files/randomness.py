"""Checks of whether a log's actions were given at random."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from scipy.special import chdtrc

from engine.core.arrays import Ints
from engine.core.evaluation.earnings import Test, chi_square
from engine.files import times
from engine.files.table import Column, Table, key

_MAX_LEVELS = 50
_BEYOND_CHANCE = 1e-4
_STRONG = 0.1
"""Cramer's V. A second outcome, such as spend, depends on the action too, but seldom this strongly."""


def uneven_split(tests: list[Test]) -> Iterator[tuple[str, str]]:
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


def is_tied(table: Table, groups: str, column: Column, *, is_time: bool, strictly: bool) -> bool:
    """Whether the action depends on this column, beyond chance; and strongly too, unless it is judged `strictly`."""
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
    strong = strictly or statistic - freedom > _STRONG**2 * most
    return bool(freedom and chdtrc(freedom, statistic) < _BEYOND_CHANCE and strong)
