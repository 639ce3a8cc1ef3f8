"""The demo's offers, its segments of customers, and the true rates that the engine is never told."""

from typing import NamedTuple

import numpy as np

from engine.core.messages import Attributes


class Segment(NamedTuple):
    name: str
    share: float
    profile: str
    ages: range


class Product(NamedTuple):
    channel: str
    rates: tuple[float, ...]
    """In the order of `SEGMENTS`."""

    @property
    def rate(self) -> float:
        """Over all customers."""
        return sum(segment.share * rate for segment, rate in zip(SEGMENTS, self.rates, strict=True))


# The last two have the same profile, so only their age tells them apart.
SEGMENTS = (
    Segment("students", 0.25, "student", range(18, 30)),
    Segment("families", 0.30, "family", range(25, 50)),
    Segment("professionals under 50", 0.25, "professional", range(25, 50)),
    Segment("professionals from 50", 0.20, "professional", range(50, 70)),
)
PRODUCTS = {
    "gold-card": Product("web", (0.05, 0.06, 0.11, 0.06)),
    "travel-cover": Product("web", (0.03, 0.03, 0.17, 0.04)),
    "savings": Product("web", (0.03, 0.03, 0.03, 0.16)),
    "car-loan": Product("web", (0.14, 0.04, 0.03, 0.02)),
    "mortgage": Product("web", (0.01, 0.15, 0.03, 0.01)),
    "newsletter": Product("email", (0.04,) * len(SEGMENTS)),
    "cashback": Product("email", (0.12,) * len(SEGMENTS)),
}
NEWCOMER, LEAVER = "cashback", "travel-cover"

_CUSTOMERS_A_SEGMENT = 250_000
_BROWSERS = ("chrome", "firefox", "safari")


class Customer(NamedTuple):
    customer_id: str
    segment: int
    attributes: Attributes
    """All that the engine is told. The browser has no effect on any rate."""


def visitors(count: int, rng: np.random.Generator) -> list[Customer]:
    segments = rng.choice(len(SEGMENTS), count, p=[segment.share for segment in SEGMENTS])
    return list(
        map(
            _customer,
            segments.tolist(),
            rng.integers(_CUSTOMERS_A_SEGMENT, size=count).tolist(),
            strict=True,
        )
    )


def _customer(segment: int, number: int) -> Customer:
    """A customer who comes again has the same attributes."""
    own = SEGMENTS[segment]
    rest, browser = divmod(number, len(_BROWSERS))
    return Customer(
        customer_id=f"customer-{segment * _CUSTOMERS_A_SEGMENT + number}",
        segment=segment,
        attributes={
            "profile": own.profile,
            "age": own.ages[rest % len(own.ages)],
            "browser": _BROWSERS[browser],
        },
    )
