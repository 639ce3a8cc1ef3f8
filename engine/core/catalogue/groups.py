"""Which group each customer is in: a hash of the customer alone, so the same on every channel and for every sale."""

from typing import NamedTuple

from xxhash import xxh3_64_intdigest

from engine.core.messages import Group

_SEED = 5
_WHOLE, _HALF = 2.0**64, 2**32


class Shares(NamedTuple):
    """The share of customers in each group. The model has the rest."""

    control: float
    holdout: float
    baseline: float

    def __bool__(self) -> bool:
        return any(self)

    @property
    def model(self) -> float:
        return round(1 - sum(self), 12)

    def group_of(self, customer_id: str) -> Group:
        """Control has the lowest hashes and holdout the highest. A hash's other half picks the baseline from the rest.

        So raising a share only adds to that group.
        """
        control, holdout, baseline = self
        hashed = xxh3_64_intdigest(customer_id.encode(), _SEED)
        if hashed < control * _WHOLE:
            return "control"
        if hashed >= (1 - holdout) * _WHOLE:
            return "holdout"
        if baseline and hashed % _HALF * (1 - control - holdout - 1e-12) < baseline * _HALF:
            return "baseline"
        return "model"
