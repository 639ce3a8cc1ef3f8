"""A world's customers: each one's segment, and the attributes that the engine is told."""

from collections.abc import Mapping, Sequence

import numpy as np

from engine.core.arrays import Ints
from engine.core.messages import Attributes, Scalar
from engine.simulation.scenario import Range, Scenario, Trait


class Population:
    """Customers are numbered, and keep their segment and attributes. A step of n requests brings the first n."""

    def __init__(self, scenario: Scenario, size: int, rng: np.random.Generator) -> None:
        shares = np.array([segment.share for segment in scenario.segments])
        self.segments: Ints = rng.choice(len(shares), size, p=shares / shares.sum())
        self.attributes: list[Attributes | None] = [None] * size
        for number, segment in enumerate(scenario.segments):
            if traits := scenario.attributes_of(segment):
                members = np.flatnonzero(self.segments == number).tolist()
                for member, own in zip(members, _drawn(traits, len(members), rng), strict=True):
                    self.attributes[member] = own
        self._count = len(shares)

    def by_segment(self, requests: Ints) -> Ints:
        """How many customers come, step by segment."""
        volumes, steps = np.unique(requests, return_inverse=True)
        counts: Ints = np.array([np.bincount(self.segments[:n], minlength=self._count) for n in volumes])
        return counts[steps]


def _drawn(traits: Mapping[str, Trait], count: int, rng: np.random.Generator) -> list[Attributes]:
    columns = [_column(trait, count, rng) for trait in traits.values()]
    return [dict(zip(traits, row, strict=True)) for row in zip(*columns, strict=True)]


def _column(trait: Trait, count: int, rng: np.random.Generator) -> Sequence[Scalar]:
    if isinstance(trait, Range):
        whole = isinstance(trait.low, int) and isinstance(trait.high, int)
        numbers: Sequence[Scalar] = (
            rng.integers(int(trait.low), int(trait.high), count, endpoint=True).tolist()
            if whole
            else rng.uniform(trait.low, trait.high, count).tolist()
        )
        return numbers
    choices = trait if isinstance(trait, list) else [trait]
    return [choices[pick] for pick in rng.integers(len(choices), size=count).tolist()]
