"""The core against the recount: any order, repeats and batch boundaries."""

import json

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from outside import action
from recount import counts_of, recount

from engine.core.arrays import filled, rounded_up
from engine.core.catalogue import Catalogue
from engine.core.counting import ledger
from engine.core.counting.events import BLANK_ROW, ROW, Events
from engine.core.counting.intake import read_events
from engine.core.counting.progress import Horizon, Mark, Progress
from engine.core.counting.tally import Tally
from engine.core.learning.learner import Learner
from engine.core.store import DictStore

START = 1_800_000_000_000
LONG_AGO = START - 2 * 86_400_000
# Windows under 200 ms are not rounded, so `pending` is exact. Both actions change theirs on the way.
PUTS = [("a", 0, 40), ("7", 0, 90), ("a", 30, 10), ("7", 60, 150)]


def window_ms(name, arrival):
    return [window for put, at, window in PUTS if put == name and START + at <= arrival][-1]


def catalogue():
    known = Catalogue()
    puts = [json.dumps(action(name, response_window=f"{window}ms")).encode() for name, _, window in PUTS]
    assert not known.put(puts, [START + at for _, at, _ in PUTS])
    return known


ids = {
    "request_id": st.sampled_from([1, "1", "2", "é"]),
    "customer_id": st.sampled_from(["1", 2]),
    "action_id": st.sampled_from(["a", 7, "7"]),
    "time": st.none() | st.integers(START - 100, START + 200) | st.integers(-100, 200).map(LONG_AGO.__add__),
}
arrivals = st.integers(START, START + 100)
impressions = st.lists(st.tuples(st.fixed_dictionaries(ids), arrivals), max_size=20)
outcomes = {"outcome": st.sampled_from(["positive", "Positive", "NEGATIVE"])}
responses = st.lists(st.tuples(st.fixed_dictionaries(ids | outcomes), arrivals), max_size=20)


def rows_of(kind, events, known):
    values = [json.dumps(message).encode() for message, _ in events]
    read = read_events(kind, values, np.array([arrival for _, arrival in events], np.int64), known)
    assert not read.refusals
    return read.events.rows.tolist()


@settings(max_examples=300)
@given(impressions, responses, st.integers(START, START + 400), st.randoms())
def test_order_repeats_batches_and_restarts_do_not_change_the_counts(shown, answers, now, random):
    known, memory, tally = catalogue(), DictStore(), Tally()
    rows = rows_of("impressions", shown, known) + rows_of("responses", answers, known)
    rows += random.sample(rows, len(rows) // 3)
    random.shuffle(rows)
    while rows:
        size = random.randint(1, 12)
        posting, rows = ledger.post(Events(np.array(rows[:size], ROW), {}), memory, catalogue()), rows[size:]
        memory.write(posting.writes)
        tally.add([posting.entries], known)
        tally.advance(random.randint(START - 100, now))
        if random.random() < 0.1:
            saved, tally = tally.dump(), Tally()
            tally.load(saved)
    tally.advance(now)

    learner = Learner(known, tally)
    learner.refresh()
    assert counts_of(learner.beliefs) == recount(shown, answers, window_ms, now)


def test_ids_that_are_easily_confused_stay_apart():
    """Swapped, shifted and neighbouring short ids are where combining hashes goes wrong."""
    names = [*map(str, range(130)), "a", "ab", "b", "7", "00", "a\0", "\0a"]
    events = [
        ({"request_id": request, "customer_id": customer, "action_id": name}, START)
        for request in dict.fromkeys(names)
        for customer in dict.fromkeys(names)
        for name in ("a", "7")
    ]
    assert len({row[0].tobytes() for row in rows_of("impressions", events, catalogue())}) == len(events)


def test_ids_that_share_their_first_half_stay_apart():
    rows = filled(BLANK_ROW, 6)
    rows["id"][:, 1], rows["kind"] = [1, 2, 1, 3, 2, 1], 2
    posting = ledger.post(Events(rows, {}), DictStore(), catalogue())
    assert (len(posting.entries), posting.repeats) == (3, 3)


@given(st.integers(0, 2**45), st.integers(1, 2**39))
def test_rounding_is_never_early_and_at_most_one_percent_late(time, span):
    assert 0 <= rounded_up(np.array([time]), np.array([span]))[0] - time <= span / 100


@given(st.lists(st.tuples(st.integers(0, 10**6), st.integers(0, 10**5)), max_size=50))
def test_the_horizon_never_passes_a_record_that_is_still_needed(steps):
    horizon, now, needed_until = Horizon(), 0, []
    for memory, pause in steps:
        now += pause
        needed_until.append(now + memory)
        horizon.note(len(needed_until), now + memory, now)
        assert all(until < now for until in needed_until[: horizon.start(now)])
    assert horizon.start(now + 2 * 10**6) == len(steps)


def test_the_watermark_waits_for_every_partition_of_every_source():
    progress = Progress()
    progress.note(Mark("impressions", "i", 1, 0, 5, 500))
    progress.note(Mark("offers", "o", 1, 0, 0, 600))
    progress.note(Mark("responses", "r", 2, 0, 5, 400))
    assert progress.watermark_ms == 0
    progress.note(Mark("responses", "r", 2, 1, 5, 300))
    progress.note(Mark("responses", "r", 2, 1, 2, 100))
    assert (progress.watermark_ms, progress.position("responses", "r", 1)) == (300, 5)
    progress.note(Mark("responses", "made anew", 1, 0, 1, 450))
    assert (progress.watermark_ms, progress.position("responses", "made anew", 0)) == (450, 1)
