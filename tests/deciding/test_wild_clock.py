"""`Engine` with a clock that is wrong for a moment, against one whose clock is right."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from outside import action, event, request
from recount import counts_of

from engine import Engine
from engine.testing.clock import Clock

HOUR, DAY = 3_600_000, 86_400_000
WRONG_BY = [2 * HOUR, 2 * DAY, 365 * DAY]


def mailer(clock):
    engine = Engine(seed=1, clock=clock, contact_limit="1/2d", policy="thompson")
    engine.put_actions([action("a", "email", min_reach=1, budget={"max": 3, "period": "1d"})])
    return engine


def ask(engine, run, customer):
    [decision] = engine.decide([request(customer, "email") | {"request_id": run}])
    return bool(decision.actions), decision.reason, decision.repeat


def work(engine, kind, run, customer):
    if kind == "ask":
        return ask(engine, run, customer)
    if kind == "show":
        return engine.record_impressions([event(customer)])
    if kind == "click":
        return engine.record_responses([event(customer, outcome="positive")])
    return counts_of(engine.beliefs()), engine.budgets()


calls = st.tuples(
    st.sampled_from(["ask", "ask", "show", "click", "look"]), st.integers(0, 2), st.integers(0, 4)
)
pauses = st.sampled_from([0, 0, 1_000, 5 * HOUR, DAY, 3 * DAY])


@settings(max_examples=60)
@given(st.lists(st.tuples(calls, pauses, st.sampled_from([0, 0, *WRONG_BY])), min_size=5, max_size=25))
def test_looking_and_recording_by_a_wild_clock_changes_nothing_afterwards(steps):
    right, wrong = Clock(), Clock()
    plain, disturbed = mailer(right), mailer(wrong)
    assert ask(plain, "first", 9) == ask(disturbed, "first", 9)
    for number, (call, pause_ms, wrong_by_ms) in enumerate(steps):
        wrong.now_ms += wrong_by_ms
        for engine in (plain, disturbed):
            engine.record_impressions([event(100 + number)])
            engine.sync()
        wrong.now_ms = right.now_ms
        assert work(disturbed, *call) == work(plain, *call)
        wrong.now_ms = right.now_ms = right.now_ms + pause_ms
        assert work(disturbed, "look", 0, 0) == work(plain, "look", 0, 0)


@pytest.mark.parametrize("wrong_by_ms", [*WRONG_BY[1:], -365 * DAY])
def test_what_was_offered_by_a_wild_clock_is_charged_at_the_right_time(wrong_by_ms):
    clock = Clock()
    engine = mailer(clock)
    assert ask(engine, "mon", 1) == (True, None, False)
    clock.now_ms += wrong_by_ms
    assert ask(engine, "mon", 2) == (True, None, False)
    engine.configure(grace="9d")
    clock.now_ms += 5_000 - wrong_by_ms
    assert [ask(engine, "mon", n) for n in (1, 2)] == [(True, None, True)] * 2
    assert [ask(engine, "again", n)[1] for n in (1, 2, 3, 4)] == [
        "contact_limit",
        "contact_limit",
        None,
        "budget",
    ]
    clock.advance("1d")
    assert [ask(engine, "tue", n)[1] for n in (2, 4)] == ["contact_limit", None]
    clock.advance("1d")
    assert [ask(engine, "wed", n)[1] for n in (1, 2)] == [None, None]


def test_a_lone_wild_reading_contacts_nobody_twice():
    clock, errors_ms = Clock(), itertools.repeat(0)
    engine = mailer(lambda: clock() + next(errors_ms))
    assert ask(engine, "mon", 1) == (True, None, False)
    errors_ms = itertools.chain([365 * DAY], itertools.repeat(0))
    assert ask(engine, "again", 1) == (False, "contact_limit", False)


def test_a_wild_first_reading_is_forgotten():
    clock = Clock()
    clock.advance("365d")
    engine = mailer(clock)
    engine.sync()
    clock.now_ms -= 365 * DAY
    engine.record_impressions([event(2)])
    assert ask(engine, "mon", 1)[0] and engine.beliefs()["a"].pending == 1
    clock.advance("8d")
    assert ask(engine, "next", 1)[0] and engine.beliefs()["a"].negatives == 1
