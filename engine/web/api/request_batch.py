"""The checked requests of one call, or some of them."""

from collections.abc import Sequence
from itertools import chain, islice
from typing import NamedTuple

from engine.core.catalogue import Catalogue
from engine.core.deciding.portions import picked, portions
from engine.core.messages import CheckedRequest
from engine.core.messages.requests import checked_requests


class RequestBatch(NamedTuple):
    values: list[bytes]
    requests: list[CheckedRequest]
    arrivals_ms: list[int]

    @classmethod
    def checked(cls, values: list[bytes], now_ms: int) -> RequestBatch:
        return cls(values, checked_requests(values, now_ms), [now_ms] * len(values))

    @classmethod
    def joined(cls, batches: Sequence[RequestBatch]) -> RequestBatch:
        if len(batches) == 1:
            return batches[0]
        return cls(*(list(chain.from_iterable(column)) for column in zip(*batches, strict=True)))

    def at(self, items: Sequence[int]) -> RequestBatch:
        return RequestBatch(
            picked(self.values, items), picked(self.requests, items), picked(self.arrivals_ms, items)
        )

    def answer_bytes(self, catalogue: Catalogue) -> int:
        """About the most that the decisions could add to the requests' own size."""
        return sum(catalogue.answer_sizes(r.channel).of(r.limit, r.explain) for r in self.requests)

    def portions(self, catalogue: Catalogue) -> list[RequestBatch]:
        if len(self.values) == 1:
            return [self]
        cuts = portions(self.requests, list(map(len, self.values)), catalogue)
        return [RequestBatch(self.values[cut], self.requests[cut], self.arrivals_ms[cut]) for cut in cuts]


def dealt(decisions: list[bytes], batches: Sequence[RequestBatch]) -> list[list[bytes]]:
    """The decisions of the joined batches, batch by batch."""
    rest = iter(decisions)
    return [list(islice(rest, len(batch.values))) for batch in batches]
