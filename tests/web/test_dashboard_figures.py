"""The dashboard's own arithmetic."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from engine import Engine
from engine.core.counting.entries import ENTRY
from engine.core.counting.traffic import SPANS, Traffic
from engine.testing.clock import Clock
from engine.web.dashboard.chances import chances_of_best
from engine.web.dashboard.channel_page import rate_chances
from engine.web.dashboard.rows import Row


@pytest.mark.parametrize("actions", [1, 3, 1_000])
def test_chances_of_best_match_the_integral(actions):
    rng = np.random.default_rng(actions)
    alpha, worth = rng.uniform(5, 30, actions), rng.uniform(0.8, 1.2, actions)
    beta = np.full(actions, 500.0)
    below = stats.beta.cdf(np.linspace(1e-3, 0.2, 1_000)[:, None] / worth, alpha, beta)
    middle = (below[1:] + below[:-1]) / 2
    exact = (np.diff(below, axis=0) * middle.prod(axis=1, keepdims=True) / middle).sum(axis=0)
    assert chances_of_best(alpha, beta, worth) == pytest.approx(exact, abs=0.02)


@given(
    st.lists(st.tuples(st.integers(0, 27), st.integers(0, 9), st.sampled_from([0, 2, 70_000])), max_size=40),
    st.data(),
)
def test_recent_traffic_is_a_recount_in_any_order_and_batches_and_forgets_the_rest(shown, data):
    now_ms, slots, traffic = 1_800_000_123_456, np.array([0, 70_000]), Traffic()
    entries = np.zeros(len(shown) + 1, ENTRY)
    entries[["time_ms", "slot"]] = [
        (now_ms - (digit << bits), slot) for bits, digit, slot in [*shown, (0, 0, 0)]
    ]
    entries["sign"] = 1
    for batch in np.array_split(entries.take(data.draw(st.permutations(range(len(entries))))), 3):
        saved, traffic = traffic.dump(), Traffic()
        traffic.load(saved)
        traffic.count(batch)
    for span in SPANS:
        edges_ms, table = traffic.shown(span, now_ms, slots)
        assert table.T.tolist() == [
            np.histogram(entries["time_ms"][entries["slot"] == n], edges_ms)[0].tolist() for n in slots
        ]
    entries["time_ms"] = now_ms + 2 * 86_400_000
    traffic.count(entries[-1:])
    assert len(traffic.pages) == len(SPANS)


def chances_after(positives, rounds):
    """Each channel has two offers that were shown 1,000 times. Returns the first one's chance of best."""
    clock, rng = Clock(), np.random.default_rng(0)
    engine, won = Engine(clock=clock), np.ravel(positives)
    engine.put_actions({"action_id": n, "channel": n // 2, "direction": "inbound"} for n in range(len(won)))
    orders = [rng.permutation(1_000) for _ in won]
    for part in np.split(np.arange(1_000), rounds):
        ids = [(n, int(customer)) for n, order in enumerate(orders) for customer in order[part]]
        events = [{"request_id": 1, "customer_id": customer, "action_id": n} for n, customer in ids]
        engine.record_impressions(events)
        engine.record_responses(
            e | {"outcome": "positive"} for e in events if e["customer_id"] < won[e["action_id"]]
        )
        clock.advance("2h")
    rows = [Row(n, name, 1, belief) for n, (name, belief) in enumerate(engine.beliefs().items())]
    for first in range(0, len(rows), 2):
        rate_chances(rows[first : first + 2])
    return np.array([row.best for row in rows[::2]])


@pytest.mark.parametrize("rounds", [1, 10])
def test_the_chance_of_best_claims_no_more_than_the_counts_do(rounds):
    exact = np.mean(stats.beta.cdf(stats.beta.ppf(np.linspace(0.001, 0.999, 999), 61, 941), 49, 953))
    assert exact - 0.07 < chances_after([(60, 48)] * 10, rounds).mean() < exact + 0.01
    equal = chances_after(np.random.default_rng(1).binomial(1_000, 0.05, (100, 2)), rounds)
    assert np.mean(np.maximum(equal, 1 - equal) > 0.95) <= 0.1
