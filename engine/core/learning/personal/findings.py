"""What one channel's model has found, as the trainer stores it. `report` puts it into words."""

from typing import Literal, NamedTuple

import numpy as np
from msgspec import Struct

from engine.core.arrays import Arrays, Ints
from engine.core.learning.personal import checks
from engine.core.learning.personal.fitting import Fit
from engine.core.learning.personal.sample import Sample
from engine.core.learning.personal.values import LOWEST, MISSING, OTHER_TEXT, Keys, number_of

State = Literal["learning", "in_use", "worse"]

_LEAST_CUSTOMERS = 50
"""A level with fewer is never shown."""


class Attribute(Struct, array_like=True):
    name: str
    importance: float
    auc: float | None
    levels: list[str]


class Summary(Struct, array_like=True):
    state: State
    trained_ms: int
    examples: int
    positives: int
    attributes: list[Attribute]


class Findings(NamedTuple):
    summary: Summary
    arrays: Arrays
    """`checks`; and for the model's `slots`, tables of level by action: `lifts`, `impressions` and `positives`."""


def findings_of(state: State, sample: Sample, fitted: tuple[Fit, Ints] | None, now_ms: int) -> Findings:
    rows, counts = sample.rows, sample.counts()
    won = counts * rows["positive"]
    summary = Summary(state, now_ms, round(counts.sum()), round(won.sum()), [])
    if not fitted:
        return Findings(summary, {})
    (model, _, _, importance, _), everyone = fitted
    columns, width = model.columns_of(rows["slot"].astype(np.int64)), len(model.slots) + 1
    tables, shown = np.zeros((2, len(model.cells) * width), np.float32), []
    hashed, odds = rows["customer"].astype(np.int64), np.exp(model.reasons)
    for number, name in enumerate(model.cells.names):
        cells, span = everyone[:, number].astype(np.int64), model.cells.span(number)
        # Customers are counted by 8 bits of their hashes, so there are at least this many.
        customers = np.zeros((len(model.cells), 256), np.bool_)
        customers.ravel()[cells * 256 + hashed] = True
        if not (own := np.flatnonzero(customers.sum(axis=1) >= _LEAST_CUSTOMERS).tolist()):
            continue
        shown += own
        places = cells * width + columns
        impressions, positives = (np.bincount(places, own, tables.shape[1]) for own in (counts, won))
        tables += [impressions, positives]
        # The examples of one cell and action all have the same odds, so they count as two weighted ones.
        used = np.flatnonzero(impressions)
        weights = np.append(positives[used], impressions[used] - positives[used])
        is_won = np.arange(len(weights)) < len(used)
        [auc] = checks.auc(np.tile(odds.take(used), 2), is_won, weights, 0 * is_won, 1).tolist()
        firsts, ordered = model.cells.firsts[span].tolist(), np.sort(sample.keys[name])
        summary.attributes.append(
            Attribute(
                name=name,
                importance=float(importance[number] ** 2 / (importance @ importance + 1e-30)),
                auc=auc if summary.positives >= checks.LEAST_POSITIVES else None,
                levels=[_level(firsts, cell - span.start, ordered, sample, name) for cell in own],
            )
        )
    impressions, positives = tables.reshape(2, -1, width)[:, shown]
    lifts = np.exp(model.reasons[shown]).astype(np.float16)
    arrays = {"lifts": lifts, "impressions": impressions, "positives": positives}
    return Findings(summary, {"slots": model.slots, "checks": checks.by_action(sample), **arrays})


def _level(firsts: list[int], cell: int, ordered: Keys, sample: Sample, name: str) -> str:
    """`ordered` has all of the attribute's keys."""
    if (first := firsts[cell]) >= OTHER_TEXT:
        return {OTHER_TEXT: "(other)", MISSING: "(missing)"}.get(first) or sample.labels.get(first, "(other)")
    start, stop = ordered.searchsorted(np.array(firsts[cell : cell + 2], np.int32))
    low, high = (f"{number_of(int(key)):.5g}" for key in (ordered[start], ordered[stop - 1]))
    if low == high:
        return {"0": "false", "1": "true"}.get(low, low) if name in sample.booleans else low
    # The extremes may be one customer's, so the outer ranges are open.
    if first == LOWEST:
        return "(any number)" if firsts[cell + 1] == OTHER_TEXT else f"up to {high}"
    return f"from {low}" if firsts[cell + 1] == OTHER_TEXT else f"{low} to {high}"
