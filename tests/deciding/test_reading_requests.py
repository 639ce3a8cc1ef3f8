import json

import pytest
from deciding_desk import DAY, NOW
from hypothesis import given, settings
from hypothesis import strategies as st

from engine.core.messages import Decision, Offer, limits
from engine.core.messages.requests import encode_decisions, read_requests, refusal_decision


def request(**fields):
    return json.dumps({"request_id": "r", "customer_id": 7, "channel": "web", **fields}).encode()


def nested(depth):
    return [nested(depth - 1)] if depth else 0


def test_ids_become_text_and_times_epoch_milliseconds():
    values = [request(request_id=1, channel=2, candidates=[3, "x"], expires_at="2027-01-15T09:00:00+01:00")]
    first, second = read_requests([*values, request(time=NOW - 0.5)], [NOW + 5, NOW]).messages
    assert (first.request_id, first.customer_id, first.channel, first.candidates) == (
        "1",
        "7",
        "2",
        ["3", "x"],
    )
    assert (first.time, first.expires_at, second.time) == (NOW + 5, NOW, NOW - 1)


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"time": NOW // 1000}, "bad_time"),
        ({"time": NOW + 2 * DAY}, "bad_time"),
        ({"expires_at": NOW // 1000}, "bad_time"),
        ({"limit": 0}, "invalid"),
        ({"scores": {"a": 1.5}}, "invalid"),
        ({"candidate": ["a"]}, "invalid"),
        ({"candidates": [10**limits.ID_LENGTH]}, "invalid"),
        ({"attributes": {"a": "x" * limits.MESSAGE_BYTES}}, "too_large"),
    ],
)
def test_a_bad_request_harms_no_other_and_is_answered(fields, reason):
    bad = request(metadata={"k": 1}, **fields)
    read = read_requests([request(), bad, b"{", request()], [NOW] * 4)
    assert (list(read.items), len(read.messages)) == ([0, 3], 2)
    assert [refusal[:2] for refusal in read.refusals] == [(1, reason), (2, "not_json")]
    detail = read.refusals[0].detail
    expected = Decision("r", "7", "web", NOW, "model", False, [], reason, detail, None, {"k": 1})
    assert refusal_decision(bad, read.refusals[0], NOW) == expected
    assert refusal_decision(b"\0\0\0\0\1" + bad, read.refusals[0], NOW) == expected


@pytest.mark.parametrize(
    ("value", "echo"),
    [
        (request(customer_id=[1], channel=None), ("r", "", "", None)),
        (request(customer_id=10**limits.ID_LENGTH), ("r", "", "web", None)),
        (request(metadata=nested(limits.NESTING + 1)), ("r", "7", "web", None)),
        (b'{"request_id": 5}', ("5", "", "", None)),
        (request(request_id=""), None),
        (request(request_id=1.5), None),
        (b'{"request_id": "\xff"}', None),
        (b"[" * 100_000, None),
        (b"", None),
    ],
    ids=range(9),
)
def test_only_what_is_readable_is_echoed(value, echo):
    [refusal] = read_requests([value], [NOW]).refusals
    d = refusal_decision(value, refusal, NOW)
    assert (d and (d.request_id, d.customer_id, d.channel, d.metadata)) == echo


@settings(deadline=None, derandomize=True)
@given(st.integers(0, 90), st.integers(0, 3), st.binary(max_size=4))
def test_damaged_bytes_are_read_or_refused(start, length, noise):
    whole = request(metadata={"k": [1.5]}, time=NOW)
    value = whole[:start] + noise + whole[start + length :]
    read = read_requests([value], [NOW])
    assert len(read.messages) + len(read.refusals) == 1
    answers = filter(None, [refusal_decision(value, refusal, NOW) for refusal in read.refusals])
    assert all(json.loads(answer)["reason"] for answer in encode_decisions(list(answers)))


def test_a_decision_over_the_limit_is_replaced_by_an_empty_one():
    offers = [[Offer("a", 0.5, 0.5, 0.5, None, "m" * size)] for size in (1, limits.DECISION_BYTES)]
    decisions = [Decision("r", "c", "web", NOW, "model", False, some, metadata=1) for some in offers]
    small, large = map(json.loads, encode_decisions(decisions))
    assert len(small["actions"]) == 1
    assert (large["actions"], large["reason"], large["metadata"]) == ([], "too_large", 1)
