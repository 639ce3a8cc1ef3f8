"""No slip or race drops a rule, a budget or a limit, in `Engine` or through Kafka."""

import json
import sys
import threading

import pytest
from outside import action, event, request

from engine import Engine
from engine.core.catalogue import Catalogue
from engine.core.deciding.portions import portions
from engine.core.messages import limits
from engine.core.messages.requests import checked_requests
from engine.status import _idle_limits

NOW = 1_800_000_000_000
OPT_OUT = [{"attribute": "consent", "op": "!=", "value": "withdrawn"}]


def before_the_next_put(engine, monkeypatch, other_work):
    """Someone else gets in between a call's reading the catalogue and its write."""
    real = engine.put_actions

    def put(actions):
        monkeypatch.undo()
        other_work()
        real(actions)

    monkeypatch.setattr(engine, "put_actions", put)


def test_setting_some_fields_keeps_the_rest(engine, own):
    name = own("card")
    engine.put_actions(
        [action(name, own("mail"), eligibility=OPT_OUT, budget={"max": 5, "period": "1d"}, weight=2)]
    )
    engine.set_action(name, {"value": 9, "budget.max": 7, "weight": None})
    found = engine.actions()[name]
    assert (found.value, found.weight, found.budget.max, found.budget.period) == (9, 1, 7, "1d")
    assert found.eligibility[0].value == "withdrawn"
    for fields, said in [
        ({"valeu": 1}, "'valeu' cannot be set"),
        ({"action_id": "x"}, "cannot be set"),
        ({"value": -1}, "value"),
        ({"budget.max": None}, "budget.max"),
        ({"channel": "elsewhere"}, "cannot be set"),
        ({"metadata": "x" * 32_000}, "too_large"),
        ({"ends_at": 202703011200}, "looks like a date"),
        ({"ends_at": 20270301120000}, "looks like a date"),
    ]:
        with pytest.raises(ValueError, match=said):
            engine.set_action(name, fields)
    with pytest.raises(ValueError, match="unknown_action"):
        engine.set_action(own("nothing"), {"value": 1})
    assert engine.actions()[name] == found


def test_a_pause_does_not_undo_an_edit_that_came_just_before(engine, own, monkeypatch):
    name, channel = own("card"), own("web")
    engine.put_actions([action(name, channel)])
    before_the_next_put(
        engine, monkeypatch, lambda: engine.put_actions([action(name, channel, eligibility=OPT_OUT)])
    )
    engine.pause(name)
    assert engine.actions()[name].status == "paused" and engine.actions()[name].eligibility


@pytest.mark.parametrize("call", ["pause", "resume"])
def test_an_action_that_is_retired_meanwhile_stays_retired(engine, own, monkeypatch, call):
    name = own("card")
    engine.put_actions([action(name, own("web"), status="paused")])
    before_the_next_put(engine, monkeypatch, lambda: engine.retire(name))
    with pytest.raises(ValueError, match="has been retired"):
        getattr(engine, call)(name)
    engine.pause(name)
    assert name not in engine.actions()
    engine.resume(name)
    assert engine.actions()[name].status == "active"


def test_an_action_of_the_largest_size_can_be_paused(engine, own):
    given = action(own("large"), own("web"), metadata="")
    given["metadata"] = "x" * (limits.ACTION_BYTES - len(json.dumps(given, separators=(",", ":"))))
    engine.put_actions([given])
    engine.pause(given["action_id"])
    engine.set_action(given["action_id"], {"value": 3})
    assert engine.actions()[given["action_id"]].status == "paused"


def test_a_contact_limit_names_real_channels_and_keeps_the_others(engine):
    engine.put_actions([action("l1", "email"), action("l2", "sms"), action("l3", "web")])
    engine.configure(contact_limit="2/7d")
    for slip in ("Email:1/7d", "all:1/7d", "emial:1/7d", "web:1/7d", "1/7d,*:1/1d"):
        with pytest.raises(ValueError, match="contact_limit"):
            engine.configure(contact_limit=slip)
    changes = ["sms:1/7d", "3/7d", "email:1/1d,sms:none", "none,sms:1/1d", "none"]
    assert [engine.configure(contact_limit=change).contact_limit for change in changes] == [
        "2/7d,sms:1/7d",
        "3/7d,sms:1/7d",
        "3/7d,email:1/1d",
        "sms:1/1d",
        "none",
    ]


def test_a_limit_that_is_named_before_its_channel_holds_in_any_letter_case():
    engine = Engine(contact_limit="Email:1/7d,emial:1/7d")
    engine.put_actions([action("a", "email", min_reach=1)])
    asked = [request(1, "email") | {"request_id": run} for run in "12"]
    assert [decision.reason for decision in engine.decide(asked)] == [None, "contact_limit"]
    assert ["'emial'" in finding.detail for finding in _idle_limits(engine.catalogue())] == [True]
    with pytest.raises(ValueError, match="leave out `all:`"):
        Engine(contact_limit="all:1/7d")


def test_a_repeat_says_when_it_does_not_know_what_was_excluded(engine, own):
    engine.put_actions([action(own("a"), own("mail"), eligibility=OPT_OUT)])
    engine.decide([request(1, own("mail")), request(2, own("mail"), explain=True)])
    unknown, known = engine.decide([request(n, own("mail"), explain=True) for n in (1, 2)])
    assert unknown.excluded is None and "not known" in unknown.detail
    assert (known.excluded, known.detail) == ({own("a"): "ineligible"}, None)


@pytest.mark.parametrize("channel", ["web", "mail"])
def test_editing_what_a_call_returns_changes_nothing_else(engine, own, channel):
    name, channel, metadata = own("a"), own(channel), {"lines": ["Hello"]}
    engine.put_actions(
        [action(name, channel, metadata=metadata, **({"min_reach": 1} if "mail" in channel else {}))]
    )
    first, second = engine.decide([request(n, channel) for n in (1, 2)])
    first.actions[0].metadata["lines"].append("Ann")
    engine.actions()[name].metadata["lines"].clear()
    later = engine.decide([request(n, channel) for n in (1, 3)])
    assert [decision.actions[0].metadata for decision in (second, *later)] == [metadata] * 3
    assert engine.actions()[name].metadata == metadata


def test_puts_and_events_from_several_threads(request):
    usual = sys.getswitchinterval()
    request.addfinalizer(lambda: sys.setswitchinterval(usual))
    sys.setswitchinterval(1e-5)
    engine = Engine()
    engine.put_actions([action(n) for n in range(5_000)])
    putting = threading.Thread(target=lambda: [engine.put_actions([action(f"new-{n}")]) for n in range(60)])
    putting.start()
    for number in range(60):
        engine.record_impressions([event(number, 0)])
    putting.join()
    engine.record_impressions([event(1, "new-59")])
    assert [engine.beliefs()[name].impressions for name in ("0", "new-59")] == [60, 1]


def test_a_large_action_does_not_shrink_the_portions_of_those_who_cannot_get_it():
    catalogue = Catalogue()
    large = {"metadata": "x" * 30_000}
    actions = [action("a"), action("old", status="retired", **large), action("large", "web-2", **large)]
    catalogue.put([json.dumps(put).encode() for put in actions], [NOW] * 3)

    def count(channel):
        values = [json.dumps(request(n, channel)).encode() for n in range(2_000)]
        return len(list(portions(checked_requests(values, NOW), list(map(len, values)), catalogue)))

    assert count("web") == 1 and count("web-2") >= 19


@pytest.mark.parametrize(
    ("put", "said"),
    [
        (action(10**299), "256 characters"),
        (action("a") | {"channel": 10**299}, "256 characters"),
        (action("a", ends_at=202703011200), "looks like a date"),
        (action("a", "web-too-many"), "the limit is 10,000"),
    ],
)
def test_newer_limits_refuse_new_puts_but_not_those_that_format_1_stored(put, said):
    catalogue, value = Catalogue(), json.dumps(put).encode()
    others = limits.CHANNELS if "limit" in said else 0
    catalogue.put([json.dumps(action(n, f"web-{n}")).encode() for n in range(others)], [NOW] * others)
    assert said in catalogue.put([value], [NOW])[0].detail
    catalogue.format_1 = True
    assert not catalogue.put([value], [NOW])
    catalogue.format_1 = False
    pause = json.dumps({"action_id": put["action_id"], "set": {"status": "paused"}}).encode()
    assert not catalogue.put([value, pause], [NOW] * 2)
