"""An estimate of each group's earnings, for when no response states a `value`: positives times action values."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np

from engine.core.evaluation.report import ReportRow

BY = ("day", "channel", "action", "group")


def per_impression(
    rows: Iterable[ReportRow], values: Mapping[str, float], group: str
) -> tuple[float, float] | None:
    """The model's and this group's, over the days and channels in which both had impressions, weighed alike."""
    sums = defaultdict[tuple[str, str], np.ndarray](lambda: np.zeros((2, 2)))
    for row in rows:
        if row["group"] in ("model", group):
            worth = row["positives"] * values[row["action"]]
            sums[row["day"], row["channel"]][int(row["group"] == group)] += row["impressions"], worth
    if not (both := [own for own in sums.values() if (own[:, 0] > 0).all()]):
        return None
    shown, earned = np.array(both).transpose(2, 0, 1)
    ours, theirs = np.average(earned / shown, axis=0, weights=shown.prod(axis=1) / shown.sum(axis=1)).tolist()
    return ours, theirs
