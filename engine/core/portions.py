"""Cuts requests into portions whose decisions fit in memory, and in one record when passed on."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike

from engine.core.catalogue import Catalogue
from engine.core.messages import Request

_PORTION_BYTES = 3 << 20
_DECISION_BYTES, _OFFER_BYTES, _EXCLUSION_BYTES = 200, 100, 100


def portions(requests: Sequence[Request], sizes: Sequence[int], catalogue: Catalogue) -> Iterator[slice]:
    """At least one, and none is empty unless `requests` is. `sizes` are the requests' own, in bytes."""
    offers = np.minimum([request.limit or 1 for request in requests], len(catalogue.actions))
    explained = np.array([request.explain or False for request in requests])
    weights = (
        np.add(sizes, _DECISION_BYTES)
        + offers * (_OFFER_BYTES + catalogue.largest_put_bytes)
        + explained * (_EXCLUSION_BYTES * len(catalogue.actions))
    )
    return cut(weights, _PORTION_BYTES)


def cut(sizes: ArrayLike, most: int) -> Iterator[slice]:
    """Stretches that pass `most` by less than one of their items."""
    ends = np.cumsum(sizes)
    cuts = (np.flatnonzero(np.diff(ends // most)) + 1).tolist()
    return map(slice, [0, *cuts], [*cuts, len(ends)])
