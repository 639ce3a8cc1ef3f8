"""Someone looks at the gains every day. Customers return, and their sales have a heavy tail."""

from typing import NamedTuple

import numpy as np
import pytest

from engine.core.catalogue import Catalogue
from engine.core.counting import distinct
from engine.core.counting.entries import DECIDED_FOR, ENTRY, LOOSE_SALE
from engine.core.counting.events import HOLDOUT, MODEL
from engine.core.counting.sales import Sales
from engine.core.evaluation.gains import gains

START, DAY, LOOKS, RUNS = 1_800_000_000_000, 86_400_000, 20, 100


class World(NamedTuple):
    customers: int = 4_000
    chance: float = 0.02
    """Of a sale, on a day without an offer."""
    sigma: float = 0.3
    """Of the logarithm of a sale's value."""
    shares: tuple = (0.2,)
    """The holdout's, over equal stretches. Later stretches are richer."""


WORLDS = {
    "plain": World(),
    "heavy tail, small holdout": World(customers=10_000, sigma=2, shares=(0.03,)),
    "few customers who return often": World(customers=600, chance=0.3, sigma=1),
    "shares that change": World(sigma=1.5, shares=(0.5, 0.05, 0.3, 0.1)),
}


def looks(world, lift, rng):
    """Each day's gain over the holdout, and the true one so far."""
    catalogue, sales, truth = Catalogue(), Sales(), 0.0
    catalogue.put([b'{"action_id":"a","channel":"web","direction":"inbound"}'], [START])
    everyone, lots = np.zeros(world.customers, ENTRY), rng.random(world.customers)
    everyone["customer"], everyone["sign"] = rng.integers(2**16, size=world.customers), 1
    everyone["rarity"] = distinct.rarity(rng.integers(2**64, size=world.customers, dtype=np.uint64))
    keenness, wealth = (
        rng.gamma(0.7, world.chance / 0.7, world.customers),
        rng.lognormal(0, 0.5, world.customers),
    )
    for day in range(LOOKS):
        stretch = day * len(world.shares) // LOOKS
        share, chances = world.shares[stretch], keenness * (1 + stretch)
        everyone["time_ms"], everyone["group"] = START + day * DAY, np.where(lots < share, HOLDOUT, MODEL)
        if share != catalogue.settings.holdout_share:
            catalogue.configure(catalogue.settings_after({"holdout_share": share}), START + day * DAY)
            everyone["period"], everyone["standing"] = len(catalogue.periods) - 1, DECIDED_FOR
            sales.add(everyone, catalogue)
        buyers = np.arange(world.customers).repeat(rng.poisson(chances * np.where(lots < share, 1, 1 + lift)))
        sold = everyone.take(buyers)
        sold["standing"], sold["value"] = (
            LOOSE_SALE,
            wealth[buyers] * rng.lognormal(0, world.sigma, len(buyers)),
        )
        sales.add(sold, catalogue)
        truth += lift * np.mean(chances * wealth) * np.exp(world.sigma**2 / 2)
        yield gains(sales, catalogue)["holdout"], truth


@pytest.mark.parametrize("world", WORLDS.values(), ids=WORLDS)
def test_with_no_true_gain_at_most_5_runs_in_100_ever_claim_one(world):
    rng = np.random.default_rng(1)
    claims = [any(own.verdict in ("better", "worse") for own, _ in looks(world, 0, rng)) for _ in range(RUNS)]
    assert np.mean(claims) <= 0.05


@pytest.mark.parametrize("world", WORLDS.values(), ids=WORLDS)
def test_a_true_gain_is_inside_every_interval_of_93_runs_in_100(world):
    rng = np.random.default_rng(2)
    runs = [
        [(own, truth) for own, truth in looks(world, 1, rng) if own.value is not None] for _ in range(RUNS)
    ]
    assert np.mean([all(own.low <= truth <= own.high for own, truth in run) for run in runs]) >= 0.93
    assert np.mean([run[-1][0].value / run[-1][1] for run in runs]) == pytest.approx(1, abs=0.15)
    if world == World():
        assert np.mean([run[-1][0].verdict == "better" for run in runs]) > 0.9


@pytest.mark.parametrize("count", [0, 1, 1_000, 200_000, 3_000_000])
def test_customers_are_counted_to_within_about_a_percent(count):
    rng, registers = np.random.default_rng(count), np.zeros(distinct.REGISTERS, np.uint8)
    rarities = distinct.rarity(rng.integers(2**64, size=count, dtype=np.uint64)).astype(np.uint8)
    np.maximum.at(registers, rng.integers(2**16, size=count), rarities)
    assert distinct.estimate(registers) == pytest.approx(count, rel=0.012)
