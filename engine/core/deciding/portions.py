"""Splits requests: by who decides them, and into portions whose decisions fit in memory and in one record."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import TypeVar

import numpy as np

from engine.core.arrays import cut
from engine.core.catalogue import Catalogue
from engine.core.messages import CheckedRequest

K = TypeVar("K")

PORTION_BYTES = 3 << 20
_DECISION_BYTES = 200


def portions(
    requests: Sequence[CheckedRequest], sizes: Sequence[int], catalogue: Catalogue
) -> Iterator[slice]:
    """At least one, and none is empty unless `requests` is. `sizes` are the requests' own, in bytes."""

    @cache
    def decision_bytes(channel: str, limit: int | None, explain: bool | None) -> int:
        return _DECISION_BYTES + catalogue.answer_sizes(channel).of(limit, explain)

    answers = [decision_bytes(request.channel, request.limit, request.explain) for request in requests]
    return cut(np.add(sizes, answers), PORTION_BYTES)


def by_route(requests: Sequence[CheckedRequest], route: Callable[[str], K]) -> dict[K, Sequence[int]]:
    """The places of the requests, by where `route` sends their channel."""
    routes = {channel: route(channel) for channel in {request.channel for request in requests}}
    if len(only := set(routes.values())) == 1:
        return {only.pop(): range(len(requests))}
    items = defaultdict(list)
    for item, request in enumerate(requests):
        items[routes[request.channel]].append(item)
    return dict(items)


def picked(values: list[K], items: Sequence[int]) -> list[K]:
    """The values at some ascending places."""
    return values if len(items) == len(values) else [values[item] for item in items]
