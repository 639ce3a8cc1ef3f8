"""Splits requests: by who decides them, and into portions whose decisions fit in memory and in one record."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter

import numpy as np

from engine.core.arrays import cut
from engine.core.catalogue import Catalogue
from engine.core.messages import CheckedRequest

PORTION_BYTES = 3 << 20
_DECISION_BYTES = 200
_SHAPE = attrgetter("channel", "limit", "explain")


def portions(
    requests: Sequence[CheckedRequest], sizes: Sequence[int], catalogue: Catalogue
) -> Iterator[slice]:
    """At least one, and none is empty unless `requests` is. `sizes` are the requests' own, in bytes."""

    shapes = list(map(_SHAPE, requests))
    answers = {
        shape: _DECISION_BYTES + catalogue.answer_sizes(shape[0]).of(*shape[1:]) for shape in set(shapes)
    }
    if sum(sizes) + len(shapes) * max(answers.values(), default=0) < PORTION_BYTES:
        return iter([slice(0, len(shapes))])
    return cut(np.add(sizes, list(map(answers.__getitem__, shapes))), PORTION_BYTES)


def by_route[K](requests: Sequence[CheckedRequest], route: Callable[[str], K]) -> dict[K, Sequence[int]]:
    """The places of the requests, by where `route` sends their channel."""
    routes = {channel: route(channel) for channel in {request.channel for request in requests}}
    if len(only := set(routes.values())) == 1:
        return {only.pop(): range(len(requests))}
    items = defaultdict(list)
    for item, request in enumerate(requests):
        items[routes[request.channel]].append(item)
    return dict(items)


def picked[K](values: list[K], items: Sequence[int]) -> list[K]:
    """The values at some ascending places."""
    return values if len(items) == len(values) else [values[item] for item in items]
