import numpy as np
import pytest

from engine.core.catalogue import Catalogue
from engine.core.counting.cohorts import PERIODS, Cohorts
from engine.core.counting.entries import ENTRY, UNANSWERED
from engine.core.counting.events import CONTROL, MODEL, NO_GROUP, POSITIVE
from engine.core.evaluation.lift import lifts

START, DAY = 1_800_000_000_000, 86_400_000


def catalogue(*changes_ms):
    known = Catalogue()
    for channel in ("web", "app"):
        known.put([f'{{"action_id":"{channel}","channel":"{channel}","direction":"inbound"}}'.encode()], [0])
    for time_ms in changes_ms:
        known.configure(known.settings, time_ms)
    return known


def traffic(rng, *, customers=3_000, visits=20_000, rate=0.05, lift=0.3, share=0.2, days=(0, 30)):
    """Customers return, some far more often than others, and each responds at a rate of their own."""
    activity = rng.gamma(1.0, size=customers)
    who = rng.choice(customers, visits, p=activity / activity.sum())
    control = (rng.random(customers) < share)[who]
    chance = rng.beta(0.7, 0.7 * (0.5 - rate) / rate, customers)[who] * 0.5 * np.where(control, 1, 1 + lift)
    entries = np.zeros(visits, ENTRY)
    entries["time_ms"] = START + rng.integers(days[0] * DAY, days[1] * DAY, visits)
    entries["customer"] = rng.integers(2**16, size=customers)[who]
    entries["group"] = np.where(control, CONTROL, MODEL)
    entries["standing"] = np.where(rng.random(visits) < chance, POSITIVE, UNANSWERED)
    entries["sign"] = 1
    return entries


def lift_of(*batches, known=None):
    cohorts, known = Cohorts(), known or catalogue()
    for entries in batches:
        cohorts.add(entries, known)
    return lifts(cohorts, known)["web"]


@pytest.mark.parametrize(
    "world",
    [
        {"customers": 600, "visits": 12_000},
        {"customers": 10_000, "visits": 8_000, "rate": 0.03, "share": 0.1},
    ],
    ids=["customers return often", "few positives"],
)
def test_every_interval_covers_the_true_lift_in_95_runs_of_100_with_a_look_each_day(world):
    rng, true, known, covered, widths = np.random.default_rng(1), 0.3, catalogue(), [], []
    for _ in range(150):
        entries, cohorts, found = np.sort(traffic(rng, **world), order="time_ms"), Cohorts(), []
        for day in np.array_split(entries, 15):
            cohorts.add(day, known)
            found.append(lifts(cohorts, known)["web"])
        covered.append(all(lift.low <= true <= lift.high for lift in found if lift.lift is not None))
        widths.append((found[-1].lift, np.log((1 + found[-1].high) / (1 + found[-1].low))))
    estimates, widths = np.array(widths).T
    assert np.mean(covered) >= 0.95
    assert widths.mean() < 2 * 5.5 * np.log1p(estimates).std()


@pytest.mark.parametrize("earlier_share", [0.0, 0.02])
def test_a_good_season_with_a_smaller_control_share_is_not_taken_for_lift(earlier_share):
    rng, covered = np.random.default_rng(2), []
    for _ in range(100):
        before = traffic(rng, visits=10_000, rate=0.2, lift=0, share=earlier_share, days=(0, 301))
        after = traffic(rng, visits=10_000, rate=0.04, lift=0, share=0.3, days=(301, 302))
        lift = lift_of(before, after, known=catalogue(START + 301 * DAY))
        covered.append(lift.low <= 0 <= lift.high)
    assert np.mean(covered) >= 0.9


def test_periods_separate_seasons_without_a_change_of_settings():
    rng = np.random.default_rng(3)
    before = traffic(rng, rate=0.2, lift=0, share=0, days=(0, 20))
    lift = lift_of(before, traffic(rng, lift=0, days=(21, 40)))
    assert lift.verdict == "unclear"
    assert lift.model.rate == pytest.approx(0.05, abs=0.01)


def test_order_batches_retractions_and_a_reload_change_nothing():
    rng, known = np.random.default_rng(4), catalogue(START + DAY, START + 9 * DAY)
    entries = traffic(rng)
    entries["slot"] = rng.integers(2, size=len(entries))
    whole = Cohorts()
    whole.add(entries, known)
    taken_back = entries[:500].copy()
    taken_back["sign"] = -1
    cohorts = Cohorts()
    for batch in [entries[:500], *np.array_split(np.sort(entries, order="time_ms"), 40), taken_back]:
        saved, cohorts = cohorts.dump(), Cohorts()
        cohorts.load(saved)
        lifts(cohorts, known)
        cohorts.add(batch, known)
    assert lifts(cohorts, known) == lifts(whole, known)
    assert max(len(periods.counts) for periods in cohorts.channels.values()) <= PERIODS
    control = entries[(entries["group"] == CONTROL) & (entries["slot"] == 1)]
    counted = lifts(cohorts, known)["app"].control
    assert (counted.impressions, counted.positives) == (len(control), np.sum(control["standing"] == POSITIVE))


def test_it_says_why_there_is_no_figure():
    rng = np.random.default_rng(5)
    bare = traffic(rng)
    bare["group"] = NO_GROUP
    found = {
        "no_impressions": lift_of(),
        "no_group": lift_of(bare),
        "no_control": lift_of(traffic(rng, share=0)),
        "too_early": lift_of(traffic(rng, visits=200)),
    }
    assert {verdict: (lift.verdict, lift.lift) for verdict, lift in found.items()} == {
        verdict: (verdict, None) for verdict in found
    }
    assert lift_of(traffic(rng, customers=30)).verdict == "too_early"
    assert "20,000 impressions have no group" in lift_of(bare, traffic(rng)).detail


def test_a_clear_difference_gets_a_verdict_even_when_control_never_responds():
    rng = np.random.default_rng(6)
    assert lift_of(traffic(rng, lift=-0.6)).verdict == "worse"
    entries = traffic(rng)
    entries["standing"][entries["group"] == CONTROL] = UNANSWERED
    assert lift_of(entries).verdict == "better"
