"""Events as people's systems really send them."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from outside import action, event

from engine.core.catalogue import Catalogue
from engine.core.catalogue.settings import Settings
from engine.core.counting.intake import read_events
from engine.core.counting.unlearned import Recent, Responses
from engine.core.messages import Impression, codec
from engine.kafka.dead_letters import DeadLetter
from engine.status import _unlearned

NOW, HOUR, DAY = 1_800_000_000_000, 3_600_000, 86_400_000
CASES = [str, str.upper, str.title, lambda name: name.title().replace("_", "")]
SAVED = st.tuples(st.sampled_from(CASES), st.booleans(), st.booleans(), st.booleans())


@given(st.lists(SAVED, min_size=1, max_size=8), st.sampled_from(["impressions", "responses"]))
def test_letter_case_text_times_frames_and_own_fields_change_nothing(ways, kind):
    catalogue = Catalogue()
    catalogue.put([json.dumps(action("a")).encode()], [NOW])
    own = {"group": "control", "score": 0.25} if kind == "impressions" else {"outcome": "positive"}
    events = [event(n, time=NOW - n - 1, **own) for n in range(len(ways))]

    def saved(message, case, text_time, framed, extra):
        message = (
            message
            | ({"time": str(message["time"])} if text_time else {})
            | ({"page": {"TIME": 1}} if extra else {})
        )
        return b"\0\0\0\0\1" * framed + json.dumps({case(name): v for name, v in message.items()}).encode()

    clean, odd = (
        read_events(kind, values, np.full(len(values), NOW), catalogue)
        for values in (
            [json.dumps(message).encode() for message in events],
            [saved(message, *way) for message, way in zip(events, ways, strict=True)],
        )
    )
    assert not odd.refusals and odd.events.rows.tobytes() == clean.events.rows.tobytes()


def test_a_dead_letter_keeps_its_own_time_in_any_case_when_it_is_sent_again():
    value = json.dumps(event(1, TIME=NOW - 5)).encode()
    assert DeadLetter(None, value, "unknown_action", "", "impressions", 0, 0, NOW).timed() == value


def test_requests_and_actions_take_epoch_milliseconds_as_text(local_engine, engine_clock):
    local_engine.put_actions([action("a", ends_at=str(engine_clock() + 5))])
    asked = [
        {"request_id": 1, "customer_id": 1, "channel": "web", "time": str(engine_clock() + n)} for n in (4, 5)
    ]
    assert [decision.reason for decision in local_engine.decide(asked)] == [None, "ended"]


def test_fridays_responses_count_when_they_come_at_mondays_midnight(local_engine, engine_clock):
    local_engine.put_actions([action("a")])
    clicks = []
    for hour in range(24):
        local_engine.record_impressions([event(hour)])
        clicks.append(event(hour, outcome="positive", time=engine_clock() + 60_000))
        engine_clock.advance("1h")
    engine_clock.advance("3d")
    local_engine.record_responses(clicks)
    assert (local_engine.beliefs()["a"].positives, local_engine.beliefs()["a"].orphans) == (24, 0)


@pytest.mark.parametrize(
    ("window", "before_ms", "timed", "early"),
    [
        ("7d", 3 * 365 * DAY, True, 1),
        ("7d", 7 * DAY + 1, True, 1),
        ("7d", 7 * DAY, True, 0),
        ("1h", 2 * DAY + 1, True, 1),
        ("1h", 2 * DAY, True, 0),
        ("1h", 30 * DAY, False, 0),
    ],
)
def test_a_sale_long_before_its_impression_is_early(
    local_engine, engine_clock, window, before_ms, timed, early
):
    local_engine.put_actions([action("a", response_window=window)])
    local_engine.record_responses([event(1, outcome="positive", time=engine_clock() - before_ms)])
    local_engine.sync()
    local_engine.record_impressions([event(1, time=engine_clock() if timed else None)])
    belief = local_engine.beliefs()["a"]
    assert (belief.early, belief.pending, belief.positives, belief.late) == (early, early, 1 - early, 0)


def test_a_feed_that_breaks_after_a_good_year_is_flagged_until_it_is_mended():
    recent, lifetime, flagged = Recent(), np.zeros(4, int), []
    days = [Responses(5_000, 100, 0, 100)] * 365 + [Responses(400, 0, 0, 4_600)] + [Responses(5_000)] * 5
    for number, day in enumerate(days):
        for hour in range(0, 24, 6):
            lifetime += np.array(day) // 4
            latest = recent.note(Responses(*lifetime.tolist()), NOW + number * DAY + hour * HOUR)
        flagged.append([finding.code for finding in _unlearned(latest, Settings())])
    assert not any(flagged[:365]) and flagged[365] == ["many_orphans"] and not any(flagged[-2:])


@pytest.mark.parametrize("name", ["page", "ignored_0", 'a"b', "é\\", "", "\n"])
def test_a_producers_own_fields_do_not_hide_a_later_spelling(name):
    shown = [{"request_id": 1, "customer_id": n, "action_id": "a", name: [n]} for n in range(4)]
    shown[2] |= {"Position": 3, "other": 1}
    messages, _, refusals = codec.decode(Impression, [json.dumps(one).encode() for one in shown])
    assert not refusals and [(m.customer_id, m.position) for m in messages] == [
        (0, None),
        (1, None),
        (2, 3),
        (3, None),
    ]
