"""Counts each impression as its customer's lift in trials, so that targeting does not inflate an action's rate.

The lifts are those of the present model, also for old impressions. So it does not matter what chose the offers: an
earlier model, a rule, or the system that a history was imported from.
"""

from collections.abc import Iterable, Mapping

import numpy as np

from engine.core.arrays import Floats, Ints, stacked
from engine.core.counting.history import bands_of
from engine.core.counting.past import Past
from engine.core.learning.personal.model import SHOWN, Model

_NEIGHBOUR_EXAMPLES = 2.0
"""What the bucket before is worth, in examples. It stands in where the model has none, as for the newest."""


def at_average(past: Past, slots: Ints, models: Iterable[Model]) -> Past:
    """The history as if each action had been shown to average customers."""
    shown = stacked([model.shown for model in models], SHOWN)
    order = np.argsort(slots)
    shown_slots: Ints = shown["slot"].astype(np.int64)
    places: Ints = slots.searchsorted(shown_slots, sorter=order)
    actions: Ints = order.take(places, mode="clip")
    known = slots[actions] == shown_slots
    shown, actions = shown[known], actions[known]
    if not len(shown):
        return past
    times_ms: Ints = shown["time_ms"]
    buckets = np.minimum(past.last_ms.searchsorted(times_ms), len(past.last_ms) - 1)

    def sums(columns: Ints, width: int) -> tuple[Floats, Floats]:
        """Of examples and of their lifts, bucket by column. Column -1 is left out."""
        counts, lifts = np.zeros((2, len(past.last_ms), width + 1))
        np.add.at(counts, (buckets, columns), shown["count"])
        np.add.at(lifts, (buckets, columns), shown["count"] * shown["lift"])
        return counts[:, :-1], lifts[:, :-1]

    counts, lifts = sums(actions, len(slots))
    oldest = np.argmax(counts > 0, axis=0), np.arange(len(slots))
    means, mean = np.empty_like(counts), (lifts[oldest] + 1e-9) / (counts[oldest] + 1e-9)
    for bucket, (count, lift) in enumerate(zip(counts, lifts, strict=True)):
        means[bucket] = mean = (lift + _NEIGHBOUR_EXAMPLES * mean) / (count + _NEIGHBOUR_EXAMPLES)
    shares, lower = np.minimum(past.with_predictors / np.maximum(past.shown, 1), 1), past.lower

    columns = np.full((len(slots), bands_of(np.array(2**16)) + 1), -1)
    columns[lower.action, lower.band] = np.arange(len(lower.action))
    counts, lifts = sums(columns[actions, bands_of(shown["position"])], len(lower.action))
    below = (lifts + _NEIGHBOUR_EXAMPLES * means[:, lower.action]) / (counts + _NEIGHBOUR_EXAMPLES)
    return past._replace(
        shown=past.shown * (1 + shares * (means - 1)),
        lower=lower._replace(shown=lower.shown * (1 + shares[:, lower.action] * (below - 1))),
    )


def doubts(models: Mapping[int, Model], slots: Ints, channels: Ints) -> Floats:
    """By action, the variance that not knowing the lifts adds to the log of its rate. Models are by channel number."""
    variances = np.zeros(len(slots))
    for number, model in models.items():
        variances[channels == number] = model.rate_doubts[model.columns_of(slots[channels == number])]
    return variances
