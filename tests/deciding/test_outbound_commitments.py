from collections import Counter

import pytest
from deciding_desk import DAY, HOUR, NOW, Desk, offered, read
from hypothesis import given, settings
from hypothesis import strategies as st

from engine.core.messages import limits
from engine.core.messages.times import duration_ms
from engine.core.outbound import commitments
from engine.core.store import DictStore

# Priorities are so far apart that the order of the offers is certain.
VALUES = {"a": 1e9, "b": 1e6, "c": 1e3}


class Outbox(Desk):
    """Only the store lasts from call to call, as after a crash."""

    def __init__(self, forgets=True, **settings):
        super().__init__("outbound", maturity_floor=1, **settings)
        self.memory, self.forgets = DictStore(), forgets

    def offer(self, name, **fields):
        self.put(**{name: {"value": VALUES[name], "prior": {"positives": 1e6, "negatives": 1e6}, **fields}})

    def send(self, requests, now_ms=NOW):
        decisions, writes = commitments.decide(self.memory, self.decider, read(requests, now_ms), now_ms)
        if writes:
            self.memory.write(writes)
            if self.forgets:
                self.memory.forget(now_ms + 1)
        return decisions


class Reference:
    """One request at a time, from a list of everything that was ever sent."""

    def __init__(self, catalogue):
        self.catalogue, self.sent, self.first, self.clock_ms = catalogue, [], {}, 0

    def decide(self, request, now_ms):
        expired, now_ms = request.get("expires_at", now_ms) < now_ms, max(now_ms, self.clock_ms)
        key = request["request_id"], request["customer_id"]
        until_ms, names, reason = self.first.get(key, (0, [], None))
        if now_ms < until_ms:
            return names, reason, True
        if expired:
            return [], "expired", False
        names, reason = self._choose(request, now_ms)
        self.first[key] = now_ms + self.catalogue.settings.repeat_memory_ms, names, reason
        self.clock_ms = now_ms
        if names:
            self.sent.append((now_ms, request["customer_id"], names))
        return names, reason, False

    def _choose(self, request, now_ms):
        if limit := self.catalogue.settings.contact_limit_of("c"):
            recent = [who for time_ms, who, _ in self.sent if time_ms > now_ms - limit.period_ms]
            if recent.count(request["customer_id"]) >= limit.max:
                return [], "contact_limit"
        active = [action for action in self.catalogue.actions if action.status == "active"]
        names = [a.action_id for a in active if not a.budget or self._used(a, now_ms) < a.budget.max]
        return names[: request["limit"]], None if names else "budget" if active else "no_actions"

    def _used(self, action, now_ms):
        since_ms = now_ms - now_ms % duration_ms(action.budget.period) if action.budget.period else 0
        return sum(action.action_id in names for time_ms, _, names in self.sent if time_ms >= since_ms)


requests = st.fixed_dictionaries(
    {"request_id": st.integers(0, 4), "customer_id": st.integers(0, 2), "limit": st.integers(1, 2)},
    optional={"expires_at": st.just(NOW + DAY), "time": st.just(NOW - 400 * DAY), "explain": st.just(True)},
)
batches = st.tuples(
    st.just("send"),
    st.lists(requests, min_size=1, max_size=12),
    st.sampled_from([0, 1, -5, HOUR - 1, HOUR, DAY, 2 * DAY - 1, 3 * DAY]),
)
budgets = st.fixed_dictionaries(
    {"max": st.integers(0, 6), "period": st.sampled_from([None, "1h", "1d", "7d"])}
)
puts = st.tuples(
    st.just("put"),
    st.sampled_from("abc"),
    st.fixed_dictionaries({"budget": st.none() | budgets, "status": st.sampled_from(["active", "paused"])}),
)
# A change of setting is exact as far back as contacts were kept, so each family keeps them long enough.
families = st.sampled_from(
    [
        {"repeat_memory": ["2d", "3d", "30d"], "contact_limit": ["none", "1/1d", "2/2d", "3/1h", "0/1d"]},
        {"repeat_memory": ["0s", "1h", "1d", "9d"], "contact_limit": ["2/3d"]},
    ]
)


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.data(), families, st.booleans())
def test_batches_match_one_request_at_a_time(data, family, forgets):
    setting = st.fixed_dictionaries({name: st.sampled_from(values) for name, values in family.items()})
    outbox, now_ms = Outbox(forgets, **data.draw(setting)), NOW
    for name in VALUES:
        outbox.offer(name, budget=data.draw(st.none() | budgets))
    reference = Reference(outbox.catalogue)
    changes = st.tuples(st.just("configure"), setting, st.none())
    for step, first, second in data.draw(st.lists(batches | puts | changes, min_size=6, max_size=20)):
        if step == "put":
            outbox.offer(first, **second)
        elif step == "configure":
            outbox.configure(**first)
        else:
            now_ms += second
            ours = [(offered(d), d.reason, d.repeat) for d in outbox.send(first, now_ms)]
            assert ours == [reference.decide(request, now_ms) for request in first]


def test_a_repeat_is_the_first_decision_even_after_a_pause():
    outbox = Outbox(control_share=0.5).put(a={"metadata": "m"}, b={}, c={"ends_at": NOW})
    asked = [{"limit": 2, "scores": {"a": 0.25}, "explain": True, "metadata": [1]}] * 20
    first = outbox.send(asked)
    outbox.put(a={"metadata": "m", "status": "paused"}, b={"status": "retired"})
    outbox.configure(control_share=0)
    for before, again in zip(first, outbox.send(asked, NOW + 30 * DAY - 1), strict=True):
        assert (before.repeat, again.repeat) == (False, True)
        for field in ("actions", "group", "excluded", "metadata"):
            assert getattr(again, field) == getattr(before, field)
    assert {decision.reason for decision in outbox.send(asked, NOW + 30 * DAY)} == {"ended"}


def test_budgets_are_used_to_the_last_unit_and_the_rest_is_decided_fairly():
    outbox = Outbox().put(**{f"x{n}": {"budget": {"max": 10 * n}, "value": 5} for n in range(20)})
    counts = Counter(name for decision in outbox.send([{}] * 6_000) for name in offered(decision))
    assert counts == {f"x{n}": 10 * n for n in range(1, 20)}

    # Drafts that chose `unsure` over `scarce` had high draws, so keeping them would favour it.
    outbox = Outbox().put(scarce={"budget": {"max": 1}}, unsure={}, sure={})
    outbox.believe("scarce", 6e6, 4e6)
    outbox.believe("sure", 5e6, 5e6)
    counts = Counter(offered(decision)[0] for decision in outbox.send([{}] * 4_000))
    assert counts["scarce"] == 1
    assert counts["sure"] / 4_000 == pytest.approx(0.5, abs=0.03)


def test_a_period_of_an_unusual_length_is_never_overspent_and_then_exact():
    outbox, start_ms = Outbox().put(a={}), NOW - NOW % (5 * DAY)

    def sent(count, now_ms):
        return sum(bool(d.actions) for d in outbox.send([{"request_id": now_ms}] * count, now_ms))

    assert sent(3, start_ms - 1) + sent(4, start_ms) == 7
    outbox.put(a={"budget": {"max": 10, "period": "5d"}})
    assert 3 <= sent(20, start_ms + 2 * DAY) <= 6
    assert [sent(6, start_ms + days * DAY) for days in (5, 7, 9, 10)] == [6, 4, 0, 6]


def test_a_contact_limit_rolls_and_counts_contacts_from_before_it_was_set():
    outbox = Outbox().put(a={})

    def sent(now_ms):
        return bool(outbox.send([{"request_id": now_ms, "time": NOW - 99 * DAY}], now_ms)[0].actions)

    assert sent(NOW) and sent(NOW + 29 * DAY)
    outbox.configure(contact_limit="2/30d")
    times = [30 * DAY - 1, 30 * DAY, 31 * DAY, 59 * DAY - 1, 59 * DAY, 60 * DAY - 1, 60 * DAY]
    assert [sent(NOW + time) for time in times] == [False, True, False, False, True, False, True]


def test_a_clock_that_steps_back_does_not_reopen_a_budget():
    outbox, midnight = Outbox().put(a={"budget": {"max": 2, "period": "1d"}}), NOW - NOW % DAY
    decisions = [outbox.send([{"request_id": n}], midnight + ms)[0] for n, ms in enumerate([1, -1, 2, -2])]
    assert [decision.reason for decision in decisions] == [None, None, "budget", "budget"]


def test_channels_and_ids_are_kept_apart_and_inbound_leaves_nothing():
    outbox = Outbox(contact_limit="1/7d,sms:2/7d")
    outbox.put(a={}, b={"channel": "sms"}, c={"channel": "web", "direction": "inbound"})
    inbound = read([{"channel": "web"}, {"channel": "typo"}])
    assert not commitments.decide(outbox.memory, outbox.decider, inbound, NOW)[1]
    asked = [{"request_id": n, "customer_id": 1, "channel": c} for n in range(3) for c in ("c", "web", "sms")]
    assert ["".join(offered(d)) for d in outbox.send(asked)] == ["a", "c", "b", "", "c", "b", "", "c", ""]
    alike = [{"request_id": "1", "customer_id": "23"}, {"request_id": "12", "customer_id": "3"}]
    digits = [*range(10_000, 10_020), *range(20_000, 20_020)]
    alike += [{"request_id": r, "customer_id": c} for r in digits for c in digits]
    assert not any(decision.repeat for decision in outbox.send(alike))


def test_explain_shows_budgets_and_the_contact_limit():
    outbox = Outbox(contact_limit="1/1d")
    outbox.offer("a", budget={"max": 1})
    outbox.offer("b")
    _, second = outbox.send([{"customer_id": "x", "explain": True}] * 2)
    assert (second.reason, second.excluded) == ("contact_limit", {"a": "budget", "b": "contact_limit"})


def test_a_decision_too_large_to_send_is_not_charged():
    count = limits.DECISION_BYTES // 30_000 + 1
    outbox = Outbox(contact_limit="1/7d")
    outbox.put(**{f"x{n}": {"metadata": "m" * 30_000, "budget": {"max": 1}} for n in range(count)})
    asked = [{"request_id": "r", "customer_id": "c", "limit": limit} for limit in (count, 200)]
    large, smaller = outbox.send(asked)
    assert (large.reason, large.actions) == ("too_large", [])
    assert (len(smaller.actions), smaller.repeat) == (200, False)


def test_only_a_key_for_each_action_and_channel_is_kept_for_ever():
    outbox = Outbox(contact_limit="1/7d").put(a={})
    for day in range(0, 200, 10):
        outbox.send([{"request_id": day}] * 50, NOW + day * DAY)
        assert len(outbox.memory) <= 3 + 50 * (6 + 2)
    outbox.memory.forget(NOW + 251 * DAY)
    assert len(outbox.memory) == 3, "and one for all channels"


def test_deciding_changes_nothing_until_the_writes_are_stored():
    outbox = Outbox(contact_limit="1/7d").put(a={"budget": {"max": 3}})
    for _ in range(2):
        decisions, writes = commitments.decide(outbox.memory, outbox.decider, read([{}] * 5), NOW)
        assert [(d.reason, d.repeat) for d in decisions] == [(None, False)] * 3 + [("budget", False)] * 2
        assert writes.keys == sorted(writes.keys)
