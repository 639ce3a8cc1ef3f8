"""The history's promises: it is a function of the entries, it loses none, and it stays small."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from engine.core.catalogue import Catalogue
from engine.core.counting.entries import ENTRY, UNANSWERED
from engine.core.counting.events import NO_NUMBER, POSITIVE
from engine.core.counting.history import History
from engine.core.messages import codec

NOW = 1_767_225_600_000
SLOTS = np.arange(3)
CATALOGUE = Catalogue()
CATALOGUE.put(
    codec.encode_items(
        "actions", [{"action_id": n, "channel": "web", "direction": "inbound"} for n in range(3)]
    ),
    [NOW] * 3,
)

ages = st.integers(0, 40).flatmap(lambda bits: st.integers(0, 2**bits))
impressions = st.lists(
    st.tuples(
        ages, st.integers(0, 2), st.none() | st.integers(0, 10**7), st.sampled_from([NO_NUMBER, 0, 0.25])
    ),
    min_size=1,
    max_size=40,
)


def entry(age_ms, slot, delay_ms, score, sign=1):
    standing = UNANSWERED if delay_ms is None else POSITIVE
    return (
        NOW - age_ms,
        0,
        delay_ms or 0,
        score,
        slot,
        0,
        0,
        standing,
        0,
        sign,
        age_ms % 5 * 3,
        False,
        0,
        0,
        0,
        0,
    )


def history_of(*batches):
    history = History()
    for batch in batches:
        history.add(np.array(batch, ENTRY), CATALOGUE, 0)
    return history


def tables(past):
    order = np.lexsort((past.lower.band, past.lower.action))
    return [*past[:-1], *(table[..., order] for table in past.lower)]


def assert_same(one, other):
    for mine, theirs in zip(tables(one.of(SLOTS)), tables(other.of(SLOTS)), strict=True):
        np.testing.assert_array_equal(mine, theirs)


@settings(max_examples=60, deadline=None)
@given(impressions)
def test_each_bucket_holds_exactly_the_impressions_of_its_times(shown):
    past = history_of(*([entry(*one)] for one in shown)).of(SLOTS)
    assert past.shown.sum() == len(shown)
    assert (past.last_ms[:-1] < past.first_ms[1:]).all()
    for bucket, (first_ms, last_ms) in enumerate(zip(past.first_ms, past.last_ms, strict=True)):
        assert last_ms - first_ms <= max(past.last_ms[-1] - last_ms, 8)
        for slot in SLOTS:
            inside = [one for one in shown if one[1] == slot and first_ms <= NOW - one[0] <= last_ms]
            assert past.shown[bucket, slot] == len(inside)
            assert past.positives[bucket, slot] == sum(one[2] is not None for one in inside)
            assert past.scores[bucket, slot] == sum(one[3] for one in inside if one[3] != NO_NUMBER)


@settings(max_examples=60, deadline=None)
@given(impressions, st.randoms(use_true_random=False))
def test_order_batching_and_taking_back_change_nothing(shown, random):
    answers = [
        [entry(age, slot, None, score, -1), entry(age, slot, delay, score)]
        for age, slot, delay, score in shown
    ]
    firsts = [[entry(age, slot, None, score)] for age, slot, _, score in shown]
    random.shuffle(firsts)
    assert_same(history_of(*firsts, *answers), history_of([entry(*one) for one in shown]))


@settings(max_examples=30, deadline=None)
@given(impressions, impressions)
def test_a_loaded_history_goes_on_like_the_original(before, after):
    original, loaded = history_of([entry(*one) for one in before]), History()
    loaded.load(original.dump())
    for history in (original, loaded):
        history.add(np.array([entry(*one) for one in after], ENTRY), CATALOGUE, 0)
    assert_same(original, loaded)


@pytest.mark.parametrize(
    ("score", "has_predictors", "most_bytes"), [(NO_NUMBER, False, 2_000), (0.25, True, 4_000)]
)
def test_a_year_of_traffic_takes_a_few_kilobytes_an_action(score, has_predictors, most_bytes):
    ages_ms = np.geomspace(365 * 86_400_000, 1, 5_000).astype(int).tolist()
    arrays = history_of(
        [(*entry(age, age % 3, age % 100_000, score)[:-6], 1, has_predictors, 0, 0, 0, 0) for age in ages_ms]
    ).dump()
    by_action = [arrays[name] for name in arrays.keys() - {"first_ms", "last_ms"}]
    assert sum(array.nbytes for array in by_action) / len(SLOTS) < most_bytes
