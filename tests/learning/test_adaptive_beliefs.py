"""What `adaptive` believes, and when beliefs are published."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from engine.core.arrays import blank
from engine.core.catalogue import Catalogue
from engine.core.catalogue.settings import Settings
from engine.core.counting.entries import ENTRY, UNANSWERED
from engine.core.counting.events import NEGATIVE, NO_GROUP, NO_NUMBER, POSITIVE
from engine.core.learning.learner import Learner
from engine.core.learning.prior import Gamma, log_likelihood
from engine.core.messages import Prior, codec

SECOND, HOUR, DAY = 1_000, 3_600_000, 86_400_000
START = 1_767_225_600_000


class Site:
    """The tally and the beliefs, fed with ledger entries. Actions are numbered; positives wait for their time."""

    def __init__(self, channels, policy="adaptive", window_ms=HOUR):
        self.learner = Learner(Catalogue(Settings(policy=policy)))
        self.catalogue, self.tally = self.learner.catalogue, self.learner.tally
        self.now_ms, self.window_ms, self.rng = START, window_ms, np.random.default_rng(0)
        self.coming = np.zeros(0, ENTRY)
        self.put(*({"action_id": slot, "channel": channel} for slot, channel in enumerate(channels)))

    def put(self, *actions):
        full = [{"channel": "w", "direction": "inbound"} | action for action in actions]
        assert not self.catalogue.put(codec.encode_items("actions", full), [self.now_ms] * len(full))

    def show(self, counts, rates, median_ms=0, score=NO_NUMBER, others=UNANSWERED):
        counts = np.broadcast_to(counts, len(self.catalogue.actions))
        times = {"time_ms": self.now_ms, "closes_ms": self.now_ms + self.window_ms}
        entries = blank(ENTRY, **times, score=score, group=NO_GROUP, standing=others, sign=1).repeat(
            counts.sum()
        )
        entries["slot"] = np.arange(len(counts)).repeat(counts)
        self.tally.add([entries], self.catalogue)
        won = entries[self.rng.random(len(entries)) < np.broadcast_to(rates, len(counts)).repeat(counts)]
        won["delay_ms"] = np.broadcast_to(median_ms, len(counts))[won["slot"]] * self.rng.lognormal(
            0, 0.7, len(won)
        )
        self.coming = np.concatenate([self.coming, won])

    def wait(self, span_ms, ahead_ms=0):
        self.now_ms += span_ms
        due = self.coming["time_ms"] + self.coming["delay_ms"].astype(int) <= self.now_ms + ahead_ms
        old, new, self.coming = self.coming[due], self.coming[due], self.coming[~due]
        old["sign"], old["delay_ms"], new["standing"] = -1, 0, POSITIVE
        self.tally.add([old, new], self.catalogue)
        self.tally.advance(self.now_ms)

    def run(self, steps, step_ms, *traffic, **details):
        for _ in range(steps):
            self.show(*traffic, **details)
            self.wait(step_ms)

    def refresh(self):
        return [belief.action_id for belief in self.learner.refresh()]

    def __getitem__(self, field):
        self.refresh()
        return np.array([getattr(self.learner.beliefs[name], field) for name in self.catalogue.slots])


def test_likelihood_ratios_are_the_negative_binomials():
    shapes, trials = np.array([2.0, 8.0, 500.0]), np.array([100.0, 300.0, 20_000.0])
    ours = log_likelihood(Gamma(shapes, trials), np.array(31.0), np.array(1_000.0))
    exact = stats.nbinom.logpmf(31, shapes, trials / (trials + 1_000))
    assert np.diff(ours) == pytest.approx(np.diff(exact), abs=0.05)


@pytest.mark.parametrize("policy", ["thompson", "random", "epsilon-greedy"])
def test_other_policies_draw_from_the_plain_counts(policy):
    learner = Site("ww", policy)
    learner.put({"action_id": 1, "prior": {"positives": 3, "negatives": 7.5}})
    learner.run(3, HOUR // 2, 500, 0.1, median_ms=HOUR // 10, score=0.5)
    assert learner["pending"].all() and learner["negatives"].all()
    assert (learner["alpha"] == 1 + learner["positives"] + [0, 3]).all()
    assert (learner["beta"] == 1 + learner["negatives"] + learner["pending"] + [0, 7.5]).all()
    assert list(learner["prior"]) == [None, Prior(3, 7.5)]
    assert (learner["score_scale"] == 1).all()


@pytest.mark.parametrize("step_ms", [SECOND // 10, HOUR, 7 * DAY])
def test_a_newcomers_pending_impressions_are_not_failures(step_ms):
    learner = Site("ww", window_ms=30 * step_ms)
    learner.put(*({"action_id": slot, "response_window": f"{30 * step_ms}ms"} for slot in range(2)))
    learner.run(30, step_ms, [2_000, 0], 0.1, median_ms=4 * step_ms)
    learner.run(4, step_ms, [2_000, 5_000], 0.1, median_ms=4 * step_ms)
    assert learner["positives"][1] / learner["impressions"][1] < 0.03
    assert learner["propensity"] == pytest.approx(0.1, rel=0.15)


def test_a_slow_action_is_not_taken_for_a_poor_one():
    learner = Site("ww")
    learner.run(40, 10 * SECOND, 2_000, 0.1, median_ms=[SECOND, 60 * SECOND])
    assert learner["propensity"] == pytest.approx(0.1, rel=0.08)


@pytest.mark.parametrize("step_ms", [SECOND // 10, 7 * DAY])
def test_a_jump_is_followed_within_a_few_steps(step_ms):
    learner = Site("www")
    learner.run(100, step_ms, 1_000, [0.08, 0.04, 0.02])
    learner.run(5, step_ms, 1_000, [0.02, 0.04, 0.08])
    assert learner["propensity"] == pytest.approx([0.02, 0.04, 0.08], rel=0.25)


def test_positives_that_are_timed_ahead_do_not_inflate_the_rate():
    learner = Site("ww")
    for _ in range(10):
        learner.show(2_000, [0.1, 0.05], median_ms=20 * SECOND)
        learner.wait(SECOND, ahead_ms=HOUR)
    assert learner["propensity"] == pytest.approx([0.1, 0.05], rel=0.15)


def test_a_late_feed_is_not_taken_for_a_collapse():
    learner = Site("ww")
    learner.run(100, HOUR, 1_000, [0.08, 0.04])
    learner.run(5, HOUR, 1_000, 0)
    assert learner["propensity"] == pytest.approx([0.08, 0.04], rel=0.15)


@pytest.mark.parametrize("shown", [[1_000, 1_000], [1_000, 0]])
def test_an_action_that_dies_is_given_up(shown):
    learner = Site("ww")
    learner.run(100, HOUR, 1_000, [0.08, 0.04])
    learner.run(6, HOUR, shown, [0, 0.04])
    assert learner["propensity"][0] < 0.02 < learner["propensity"][1]


def test_a_new_action_starts_from_its_channel_unless_it_has_a_prior():
    learner = Site("wwwwxxxx")
    learner.run(3, HOUR, 10_000, [0.01, 0.02, 0.02, 0.03, 0.2, 0.3, 0.3, 0.4])
    prior = {"positives": 30, "negatives": 170}
    learner.put({"action_id": "a"}, {"action_id": "b", "channel": "x"})
    assert learner["propensity"][-2:] == pytest.approx([0.02, 0.3], rel=0.25)
    learner.put({"action_id": "a", "prior": prior})
    assert learner["propensity"][-2] == pytest.approx(0.15, rel=0.1)


@pytest.mark.parametrize("others", [UNANSWERED, NEGATIVE])
def test_a_frozen_clock_gives_the_plain_rate_and_then_the_plain_interval(others):
    learner = Site("ww")
    learner.run(5, 0, 2_000, [0.05, 0.6], others=others)
    plain = stats.beta(1 + learner["positives"], 1 + 10_000 - learner["positives"])
    assert learner["propensity"] == pytest.approx(plain.mean(), rel=0.01)
    if others == UNANSWERED:  # any of them may yet respond
        assert learner["low"] == pytest.approx(plain.ppf(0.025), rel=0.01) and (learner["high"] > 0.95).all()
        learner.wait(HOUR + SECOND)
    assert learner["high"] - learner["low"] == pytest.approx(plain.ppf(0.975) - plain.ppf(0.025), rel=0.1)


@pytest.mark.parametrize(
    ("policy", "steps", "median_ms", "redrawn"),
    [
        ("adaptive", 30, 0, 0),
        ("adaptive", 30, 200 * SECOND, 0),
        ("adaptive", 3, 200 * SECOND, 0),
        ("adaptive", 30, 0, 0.02),
        ("thompson", 30, 0, 0),
        ("thompson", 10, 200 * SECOND, 0),
    ],
)
def test_intervals_cover_the_present_rate(policy, steps, median_ms, redrawn):
    learner = Site(np.arange(400) // 10, policy)
    rng = learner.rng
    rates, counts = rng.lognormal(np.log(0.05), 0.5, 400), rng.choice([3, 30, 300], 400)
    for _ in range(steps):
        rates = np.where(rng.random(400) < redrawn, rng.lognormal(np.log(0.05), 0.5, 400), rates)
        learner.run(1, 60 * SECOND, counts, rates, median_ms=median_ms)
    assert np.mean((learner["low"] <= rates) & (rates <= learner["high"])) > 0.925
    if steps == 30:
        assert np.median(((learner["high"] - learner["low"]) / rates)[counts == 300]) < 0.6


def test_scores_are_scaled_by_observed_over_expected_and_follow_a_new_model():
    learner = Site("wwwx")
    learner.run(40, HOUR, [1_000, 1_000, 0, 0], [0.1, 0.2, 0, 0], score=0.05)
    assert learner["score_scale"] == pytest.approx([2, 4, 3, 1], rel=0.06)
    learner.run(6, HOUR, [1_000, 1_000, 0, 0], [0.1, 0.2, 0, 0], score=0.2)
    assert learner["score_scale"][:2] == pytest.approx([0.5, 1], rel=0.2)


def test_only_what_changed_or_was_put_is_published():
    learner = Site("wwx")
    learner.run(3, HOUR, 1_000, 0.1)
    assert learner.refresh() == ["0", "1", "2"]
    assert learner.refresh() == []
    learner.show([0, 0, 1], 0)
    assert learner.refresh() == ["2"]
    learner.put({"action_id": 1})
    assert learner.refresh() == ["1"]
    learner.catalogue.configure(Settings(control_share=0.1), learner.now_ms)
    assert learner.refresh() == ["0", "1", "2"]


def test_an_idle_engine_goes_quiet():
    learner = Site("www")
    learner.run(20, SECOND, 1_000, 0.1, median_ms=SECOND)
    published = []
    for _ in range(600):
        learner.wait(SECOND)
        published.append(bool(learner.refresh()))
    assert learner["pending"].all()
    assert not any(published[60:])


amounts = st.sampled_from([0, 1e-9, 1, 1e12])
lumps = st.tuples(
    st.lists(st.sampled_from([0, 1, 3_000]), min_size=3, max_size=3),
    st.lists(st.sampled_from([0, 0.01, 1]), min_size=3, max_size=3),
    st.sampled_from([0, SECOND, DAY]),
    st.sampled_from([NO_NUMBER, 0, 1e-30, 1]),
    st.sampled_from([0, 1, HOUR, 4_000 * DAY, -DAY]),
)


@pytest.mark.filterwarnings("error")
@settings(max_examples=150, deadline=None)
@given(st.lists(lumps, max_size=6), amounts, amounts)
def test_beliefs_are_always_usable(traffic, positives, negatives):
    learner = Site("wwx")
    learner.put({"action_id": 0, "prior": {"positives": positives, "negatives": negatives}})
    for counts, rates, median_ms, score, span_ms in traffic:
        learner.run(1, span_ms, counts, rates, median_ms=median_ms, score=score)
        learner.refresh()
    for field in ("alpha", "beta", "score_scale"):
        assert (np.isfinite(learner[field]) & (learner[field] > 0)).all()
    ordered = np.array([np.zeros(3), learner["low"], learner["propensity"], learner["high"], np.ones(3)])
    assert (np.diff(ordered, axis=0) >= 0).all()


def test_the_order_within_a_burst_is_not_taken_for_drift():
    rates = np.linspace(0.02, 0.15, 20)
    learner = Site(["w"] * len(rates))
    for slot, rate in enumerate(rates):  # a log sorted by action, and then by outcome
        for share, outcome in ((rate, 1), (1 - rate, 0)):
            learner.show(np.eye(len(rates), dtype=int)[slot] * round(2_000 * share), outcome, others=NEGATIVE)
            learner.wait(20)
    learner.wait(HOUR)
    assert learner["propensity"] == pytest.approx(rates, abs=0.01)
