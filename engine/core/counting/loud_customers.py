"""Keeps a customer with far more events than the others, such as a crawler, out of what is learned.

Each channel's recent impressions and positives are counted in 512 buckets of customers. A bucket is *loud* while
it has four times as many of either as the ninth busiest, and its entries then stay out of the history. The counts
keep them. The yardstick is a busy bucket, not the average one, because a few keen customers give most responses.

An id that is loud before the others have taught anything is taken for the site's anonymous visitors. It is heard
for as long as it responds at roughly the others' rate.
"""

import numpy as np

from engine.core.arrays import Arrays, Mask, Rows, grown
from engine.core.catalogue import Catalogue
from engine.core.counting.events import POSITIVE

_BUCKET_BITS = 9
_BUCKETS = 1 << _BUCKET_BITS
_MOST_LOUD = 8
_TIMES_BUSY, _MARGIN = 4, np.array([[40], [5]])
"""The margin is in impressions and positives. It keeps chance from making a bucket loud."""
_RECENT_POSITIVES = 2_000
_YOUNG_POSITIVES = 20
_LEAST_RATE, _MOST_RATE = 0.1, 3


class LoudCustomers:
    def __init__(self) -> None:
        self._counts = np.zeros((0, 2, _BUCKETS), np.float32)
        self._anonymous: Mask = np.zeros((0, _BUCKETS), np.bool_)

    def without(self, entries: Rows, catalogue: Catalogue) -> Rows:
        """Count the entries, and return those that may be learned from."""
        self._counts = grown(self._counts, len(catalogue.channels))
        self._anonymous = grown(self._anonymous, len(catalogue.channels))
        numbers = catalogue.columns.channel.take(entries["slot"])
        busy = np.bincount(numbers) > 0
        channels = np.flatnonzero(busy)
        cells = (np.cumsum(busy) - 1).take(numbers) * _BUCKETS + (entries["customer"] >> (16 - _BUCKET_BITS))
        weights = entries["sign"], entries["sign"] * (entries["standing"] == POSITIVE)
        new = [np.bincount(cells, w, len(channels) * _BUCKETS).reshape(-1, _BUCKETS) for w in weights]
        counts = np.maximum(self._counts[channels] + np.stack(new, axis=1), 0)

        ranks = np.minimum(np.count_nonzero(counts[:, :1], axis=2, keepdims=True) // 2, _MOST_LOUD)
        busy_bucket = np.take_along_axis(np.sort(counts), -1 - ranks, axis=2)
        loud = (counts > _TIMES_BUSY * busy_bucket + _MARGIN).any(axis=1)
        shown, positives = (counts * ~loud[:, None]).sum(axis=2, keepdims=True).swapaxes(0, 1)
        self._anonymous[channels] |= loud & (positives < _YOUNG_POSITIVES)
        # The positives that a bucket would have at the others' rate, were that as high or as low as chance allows.
        least, most = (counts[:, 0] * (np.sqrt(positives + 1) + z) ** 2 / (shown + 1) for z in (-1, 1))
        plausible = (counts[:, 1] + _MARGIN[1] >= _LEAST_RATE * least) & (counts[:, 1] <= _MOST_RATE * most)
        self._counts[channels] = counts * np.minimum(_RECENT_POSITIVES / (positives + 1), 1)[:, None]

        muted = loud & ~(self._anonymous[channels] & plausible)
        return entries.compress(~muted.ravel().take(cells)) if muted.any() else entries

    def dump(self) -> Arrays:
        return {"counts": self._counts, "anonymous": self._anonymous}

    def load(self, arrays: Arrays) -> None:
        self._counts, self._anonymous = arrays["counts"], arrays["anonymous"]
