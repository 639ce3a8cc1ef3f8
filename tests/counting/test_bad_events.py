"""Whatever one message holds, it is refused by name or accepted, and its neighbours are untouched."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from outside import action, event

from engine.core.catalogue import Catalogue
from engine.core.catalogue.settings import Settings
from engine.core.counting.intake import read_events
from engine.core.messages import Action

NOW = 1_800_000_000_000


def encoded(message):
    return json.dumps(message).encode() if isinstance(message, dict) else message


def between_good_ones(message):
    catalogue = Catalogue()
    catalogue.put([encoded(action("a"))], [NOW])
    good = encoded(event(0, outcome="positive"))
    return read_events(
        "responses", [good, encoded(message), b"\0\0\0\0\7" + good], np.full(3, NOW), catalogue
    )


@pytest.mark.parametrize(
    ("message", "reason", "named"),
    [
        (b"", "not_json", "empty"),
        (b"{", "not_json", "JSON"),
        (b'{"request_id":"\xff"}', "not_json", "UTF-8"),
        (encoded(event(1, outcome="positive")) * 2, "not_json", "trailing"),
        (b"[]", "invalid", "object"),
        (event(1), "invalid", "outcome"),
        (event(1, outcome="maybe"), "invalid", "maybe"),
        (event(1, outcome="positive", customer_id=""), "invalid", "customer_id"),
        (event(1, outcome="positive", customer_id=1.5), "invalid", "customer_id"),
        (event(1, outcome="positive", customer_id=True), "invalid", "customer_id"),
        (event(1, outcome="positive", customer_id="x" * 257), "invalid", "256"),
        (event(1, outcome="positive", customer_id=10**299), "invalid", "256"),
        (event(1, outcome="positive", request_id=-(10**255)), "invalid", "256"),
        (event(1, outcome="positive", time=NOW, TIME=NOW - 1), "invalid", "'TIME' gives `time` a second"),
        (event(1, outcome="positive", time=str(NOW // 1000)), "bad_time", "seconds"),
        (event(1, outcome="positive", time="202703011200"), "invalid", "RFC3339"),
        (event(1, outcome="positive", time=202703011200), "bad_time", "looks like a date"),
        ({"schema": {"type": "struct"}, "payload": event(1)}, "invalid", "Kafka Connect"),
        ({"before": None, "after": event(1), "op": "c", "source": {}}, "invalid", "Debezium"),
        ({"specversion": "1.0", "time": "x", "data": event(1)}, "invalid", "CloudEvents"),
        (b"\0\0\0\0\7" + encoded({"schema": None, "payload": {}}), "invalid", "Kafka Connect"),
        (b"\0\0\0\0\7\4r1\4c1\2a", "not_json", "Avro"),
        (b"\0\0\0\0\7\0\n\2r1\x12\2c1", "not_json", "is Protobuf"),
        (b"\n\2r1\x12\2c1", "not_json", "like Protobuf"),
        (b"\4r1\4c1\2a", "not_json", "Avro"),
        (b"Obj\1\4\x14avro.codec", "not_json", "Avro container"),
        (b"\3\0" + bytes(range(16)) + encoded(event(1)), "not_json", "Glue"),
        (b"\0" * 8 + b"\7" + encoded(event(1)), "not_json", "8-byte"),
        (b"\0" * 4 + b"0f" * 16 + b"\4r1", "not_json", "Azure"),
        (json.dumps(event(1)).encode("utf-16"), "not_json", "UTF-16"),
        (event(1, "nobody", outcome="positive"), "unknown_action", "nobody"),
        (event(1, outcome="positive", time=NOW // 1000), "bad_time", "seconds"),
        (event(1, outcome="positive", time=NOW * 1000), "bad_time", "ahead"),
        (event(1, outcome="positive", time=NOW + 86_400_001), "bad_time", "ahead"),
        (event(1, outcome="positive", time="0001-01-01T00:00:00Z"), "bad_time", "1973"),
        (event(1, outcome="positive", time="2027-01-01T10:00:00"), "invalid", "timezone"),
        pytest.param(event(1, outcome="positive", extra="x" * 10**6), "too_large", "1,000,000", id="large"),
        pytest.param(b'{"extra":' + b"[" * 900_000, "too_deep", "nested", id="deep"),
    ],
)
def test_a_bad_event_is_refused_by_its_cause(message, reason, named):
    read = between_good_ones(message)
    [refusal] = read.refusals
    assert (refusal.item, refusal.reason, read.items.tolist()) == (1, reason, [0, 2])
    assert named in refusal.detail


@pytest.mark.parametrize(
    "time", [NOW - 1, NOW - 0.5, "2027-01-15T07:59:59.999Z", "2027-01-15T09:59:59.9999+02:00"]
)
def test_every_spelling_of_a_time_is_the_same_time(time):
    read = between_good_ones(event(1, outcome="positive", time=time, unknown={"is": "ignored"}))
    assert read.events.rows["time_ms"].tolist() == [NOW, NOW - 1, NOW]


anything = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text()
    | st.sampled_from([10**400, "1d", "in"]),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["max", "period", "op"]), inner)
    ),
    max_leaves=5,
)


@settings(max_examples=300)
@given(
    st.binary() | st.dictionaries(st.sampled_from(["request_id", "action_id", "time", "outcome"]), anything)
)
def test_no_event_harms_its_neighbours(damage):
    read = between_good_ones(event(1, outcome="positive") | damage if isinstance(damage, dict) else damage)
    assert sorted([*read.items.tolist(), *(refusal.item for refusal in read.refusals)]) == [0, 1, 2]
    assert read.items[[0, -1]].tolist() == [0, 2]


@settings(max_examples=300)
@given(st.dictionaries(st.sampled_from(Action.__struct_fields__), anything, max_size=2))
def test_a_put_is_applied_whole_or_not_at_all(damage):
    catalogue = Catalogue()
    refusals = catalogue.put([encoded(action("a", "email") | damage)], [NOW])
    assert len(refusals) + len(catalogue.actions) == 1
    assert len(catalogue.columns.window_ms) == len(catalogue.channels) == len(catalogue.actions)


def test_settings_have_one_spelling():
    typed = Settings().changed(
        {"Policy": "Epsilon_Greedy", "grace": "48h", "contact-limit": "sms:2/4w, 1/168h"}
    )
    assert (typed.policy, typed.grace, typed.contact_limit) == ("epsilon-greedy", "2d", "1/7d,sms:2/28d")


@pytest.mark.parametrize(
    "change",
    [
        {"polcy": "random"},
        {"policy": "best"},
        {"control_share": "2"},
        {"grace": "1"},
        {"contact_limit": "7d"},
    ],
)
def test_a_bad_setting_is_named(change):
    with pytest.raises(ValueError, match=next(iter(change))):
        Settings().changed(change)
