"""How well the model predicted outcomes that it had not yet learned from."""

from typing import Literal

import numpy as np

from engine.core.arrays import Floats, Ints, Mask, Rows, sums_by
from engine.core.learning.personal.sample import Sample

CHECK = np.dtype(
    [("slot", "<u4"), *((name, "<f4") for name in ("examples", "positives", "auc", "calibration"))]
)
"""For one action. The last two are NaN until it has `LEAST_POSITIVES`."""
LEAST_POSITIVES = 20

_FRESH_SHARE, _FRESH_POSITIVES = 0.15, 400
"""The model is judged on the latest outcomes: this share of them, or more if they have fewer positives than this."""
_CLEARLY = 3.0
"""Standard errors."""
_SLIGHT = 0.01
"""Log likelihood for each positive. Customers who were targeted well are alike, so among them alone even a good model
loses a little."""


def against_none(sample: Sample) -> Literal["worse", "unclear", "better"]:
    """How likely the positives since some recent time were, against the same rate for every customer.

    Each action's rate in each stretch is free in both accounts. Given their number, positives fall on the examples in
    proportion to their lifts, or evenly.
    """
    rows, known = sample.rows, ~np.isnan(sample.rows["predicted"])
    judged: Mask = known & rows["positive"]
    times_ms = np.sort(rows["time_ms"][judged])
    if not len(times_ms):
        return "unclear"
    since_ms = times_ms[-min(len(times_ms), max(int(_FRESH_SHARE * len(times_ms)), _FRESH_POSITIVES))]
    fresh = np.flatnonzero(known & (rows["time_ms"] >= since_ms))
    won = rows["positive"][fresh]
    gains = (sample.counts()[fresh] * np.log(_relative_lifts(sample, fresh) + 1e-9))[won]
    # Only whole stretches can be judged: within one, rows may be sorted by an attribute.
    sums, squares = (
        sums_by(sample.stretches()[fresh[won]], own)[::-1].cumsum() for own in (gains + _SLIGHT, gains**2)
    )
    if (sums < -_CLEARLY * np.sqrt(squares)).any():
        return "worse"
    return "better" if (gains - _SLIGHT).sum() > _CLEARLY * np.sqrt(gains @ gains) else "unclear"


def by_action(sample: Sample) -> Rows:
    """Calibration is the positives of the customers with an above-average lift, over those predicted for them."""
    known = np.flatnonzero(~np.isnan(sample.rows["predicted"]))
    rows, counts, lifts = sample.rows[known], sample.counts()[known], _relative_lifts(sample, known)
    slots, actions = np.unique(rows["slot"], return_inverse=True)

    def summed(by_example: Floats) -> Floats:
        return np.bincount(actions, by_example, len(slots)).astype(np.float64)

    groups, won = _groups(sample, known), counts * rows["positive"]
    expected = counts * lifts * (np.bincount(groups, won) / np.bincount(groups, counts))[groups]
    checks = np.zeros(len(slots), CHECK)
    checks["slot"], checks["examples"], checks["positives"] = slots, summed(counts), summed(won)
    checks["auc"] = auc(lifts, rows["positive"], counts, actions, len(slots))
    checks["calibration"] = (summed(won * (lifts > 1)) + 1e-9) / (summed(expected * (lifts > 1)) + 1e-9)
    for field in ("auc", "calibration"):
        checks[field][checks["positives"] < LEAST_POSITIVES] = np.nan
    return checks


def auc(scores: Floats, positive: Mask, counts: Floats, groups: Ints, width: int) -> Floats:
    """For each group, the chance that a positive outscores a negative. Scores count to within about 1%."""
    steps = np.clip(np.log(scores + 1e-9) * 64 + 512, 0, 1023).astype(np.int64)
    good, bad = (
        np.bincount(groups * 1024 + steps, counts * own, width * 1024).reshape(width, 1024)
        for own in (positive, ~positive)
    )
    pairs = good.sum(axis=1) * bad.sum(axis=1)
    found: Floats = ((good * (np.cumsum(bad, axis=1) - bad / 2)).sum(axis=1) + 0.5e-9) / (pairs + 1e-9)
    return found


def _groups(sample: Sample, which: Ints) -> Ints:
    """Examples are compared only with those of the same action, stretch and position."""
    rows = sample.rows[which]
    mixed = (sample.stretches()[which] << 32 | rows["slot"]) << 16 | rows["position"]
    return np.unique(mixed, return_inverse=True)[1]


def _relative_lifts(sample: Sample, which: Ints) -> Floats:
    groups, counts, lifts = _groups(sample, which), sample.counts()[which], sample.rows["predicted"][which]
    relative: Floats = (
        lifts / (np.bincount(groups, counts * lifts) / np.bincount(groups, counts) + 1e-30)[groups]
    )
    return relative
