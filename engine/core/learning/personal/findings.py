"""What one channel's model has found, as the trainer stores it. `report` puts it into words."""

from typing import Literal, NamedTuple

import numpy as np
from msgspec import Struct

from engine.core.arrays import Arrays, Ints
from engine.core.learning.personal import checks
from engine.core.learning.personal.fitting import Fit
from engine.core.learning.personal.sample import Sample
from engine.core.learning.personal.values import LOWEST, MISSING, OTHER_TEXT, number_of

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
    for number, name in enumerate(model.cells.names):
        cells, span = everyone[:, number], model.cells.span(number)
        # Customers are counted by 8 bits of their hashes, so there are at least this many.
        customers = np.zeros((len(model.cells), 256), np.bool_)
        customers[cells, rows["customer"]] = True
        if not (own := np.flatnonzero(customers.sum(axis=1) >= _LEAST_CUSTOMERS).tolist()):
            continue
        shown += own
        places = cells * width + columns
        tables += [np.bincount(places, by_example, tables.shape[1]) for by_example in (counts, won)]
        [auc] = checks.auc(
            np.exp(model.reasons.take(places)), rows["positive"], counts, 0 * cells, 1
        ).tolist()
        firsts = model.cells.firsts[span].tolist()
        summary.attributes.append(
            Attribute(
                name=name,
                importance=float(importance[number] ** 2 / (importance @ importance + 1e-30)),
                auc=auc if summary.positives >= checks.LEAST_POSITIVES else None,
                levels=[_level(firsts, cell - span.start, sample, name) for cell in own],
            )
        )
    impressions, positives = tables.reshape(2, -1, width)[:, shown]
    lifts = np.exp(model.reasons[shown]).astype(np.float16)
    arrays = {"lifts": lifts, "impressions": impressions, "positives": positives}
    return Findings(summary, {"slots": model.slots, "checks": checks.by_action(sample), **arrays})


def _level(firsts: list[int], cell: int, sample: Sample, name: str) -> str:
    if (first := firsts[cell]) >= OTHER_TEXT:
        return {OTHER_TEXT: "(other)", MISSING: "(missing)"}.get(first) or sample.labels.get(first, "(other)")
    keys = sample.keys[name]
    keys = keys[(keys >= first) & (keys < firsts[cell + 1])]
    low, high = (f"{number_of(int(key)):.5g}" for key in (keys.min(), keys.max()))
    if low == high:
        return {"0": "false", "1": "true"}.get(low, low) if name in sample.booleans else low
    # The extremes may be one customer's, so the outer ranges are open.
    if first == LOWEST:
        return "(any number)" if firsts[cell + 1] == OTHER_TEXT else f"up to {high}"
    return f"from {low}" if firsts[cell + 1] == OTHER_TEXT else f"{low} to {high}"
