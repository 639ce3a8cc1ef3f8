"""The API's promises, against a real worker and broker."""

import json
import socket
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import examples
import msgspec
import pytest
from web_site import event, request

from engine import Engine
from engine.kafka.reader import read_all
from engine.web.http import limits


def stored(site, topic, name):
    return [message.value() for message in read_all(site.cluster, topic) if name.encode() in message.value()]


def test_the_loop_from_action_to_belief(site):
    channel = site.new_channel()
    decision = site.post("/v1/decide", request(channel, metadata={"slot": 1})).body
    assert decision["metadata"] == {"slot": 1}
    shown = event(decision["actions"][0]["action_id"])
    assert site.post("/v1/impressions", [shown, shown]).body == {"accepted": 2}
    assert site.post("/v1/responses", shown | {"outcome": "POSITIVE"}).body == {"accepted": 1}
    site.sync()
    [belief] = site.get(f"/v1/beliefs?channel={channel}").body
    assert (belief["impressions"], belief["positives"]) == (1, 1)
    assert belief == msgspec.to_builtins(site.beliefs()[f"{channel}-0"])


def test_decisions_follow_what_is_learned(site):
    channel = site.new_channel(actions=2)
    site.post("/v1/impressions", [event(f"{channel}-{n % 2}", n) for n in range(400)])
    site.post("/v1/responses", [event(f"{channel}-1", n, outcome="positive") for n in range(1, 400, 2)])
    site.sync()
    site.get("/v1/beliefs")
    decisions = site.post("/v1/decide", [request(channel, n) for n in range(100)]).body
    assert {decision["actions"][0]["action_id"] for decision in decisions} == {f"{channel}-1"}


def test_a_mixed_list_is_answered_in_order_and_each_decision_is_logged_once(site):
    inbound, outbound = site.new_channel(), site.new_channel("outbound")
    channels = [inbound, outbound, f"{inbound}-unknown"]
    before = site.metric('engine_decisions_total{path="http"}')
    asked = [request(channels[n % 3], n) for n in range(900)]
    decisions = site.post("/v1/decide", asked).body
    assert [d["request_id"] for d in decisions] == [r["request_id"] for r in asked]
    assert [d.get("reason") for d in decisions] == [None, None, "unknown_channel"] * 300
    assert site.metric('engine_decisions_total{path="http"}') == before + 600
    site.wait_for(lambda: not site.metric("engine_http_buffered_decisions"))
    for channel in channels:
        logged = sorted(site.logged(channel), key=lambda decision: int(decision["customer_id"][1:]))
        assert logged == [decision for decision in decisions if decision["channel"] == channel]


def test_concurrent_callers_each_get_their_own_decision_and_a_budget_holds(site):
    inbound = site.new_channel(actions=3, eligibility=[{"attribute": "age", "op": ">", "value": 17}])
    outbound = site.new_channel("outbound", budget={"max": 25})
    asked = [request([inbound, outbound][n % 2], n, attributes={"age": n}) for n in range(200)]
    with ThreadPoolExecutor(32) as pool:
        first = [answer.body for answer in pool.map(lambda one: site.post("/v1/decide", one), asked)]
    assert [d["request_id"] for d in first] == [r["request_id"] for r in asked]
    assert [bool(d["actions"]) for d in first[::2]] == [age > 17 for age in range(0, 200, 2)]
    assert Counter(d.get("reason") for d in first[1::2]) == {None: 25, "budget": 75}

    again = site.post("/v1/decide", asked[1::2]).body
    assert all(decision["repeat"] for decision in again)
    assert [d["actions"] for d in again] == [d["actions"] for d in first[1::2]]
    assert site.decide([asked[1]])[0].repeat


def test_a_put_is_in_force_at_once(site):
    channel = site.new_channel()
    action = {"action_id": f"{channel}-0", "channel": channel, "direction": "inbound"}
    for status in ["paused", "active"] * 5:
        site.post("/v1/actions", action | {"status": status})
        assert bool(site.post("/v1/decide", request(channel)).body["actions"]) == (status == "active")


def test_a_put_made_elsewhere_is_followed(site):
    channel = site.new_channel()
    site.put_actions([{"action_id": f"{channel}-new", "channel": channel, "direction": "inbound"}])
    assert site.post("/v1/impressions", event(f"{channel}-new")).status == 200
    site.pause(f"{channel}-0", f"{channel}-new")
    assert site.wait_for(lambda: site.post("/v1/decide", request(channel)).body.get("reason")) == "no_actions"


def test_lists_leave_out_retired_actions_unless_asked(site):
    channel = site.new_channel(actions=2)
    site.retire(f"{channel}-0")
    site.sync()
    for path in ("/v1/actions", "/v1/beliefs"):
        assert [item["action_id"] for item in site.get(f"{path}?channel={channel}").body] == [f"{channel}-1"]
        assert len(site.get(f"{path}?channel={channel}&include_retired=true").body) == 2
    assert site.post("/v1/actions", site.get(f"/v1/actions?channel={channel}").body).status == 200


def test_events_are_in_kafka_when_they_are_acknowledged(site):
    name = f"{site.new_channel()}-0"
    with ThreadPoolExecutor(16) as pool:
        answers = list(pool.map(lambda n: site.post("/v1/impressions", event(name, n)), range(100)))
    assert {answer.status for answer in answers} == {200}
    assert len(stored(site, "impressions", name)) == 100


@pytest.mark.parametrize(
    ("path", "method", "fault", "status"),
    [
        ("decide", "decide", {"limt": 2}, 422),
        ("decide", "decide", {"time": 1_700_000_000}, 422),
        ("decide", "decide", {"metadata": json.loads("[" * 40 + "]" * 40)}, 400),
        ("decide", "decide", {"metadata": json.loads("[" * 5_000 + "]" * 5_000)}, 400),
        ("actions", "put_actions", {"metadata": json.loads('{"a":' + "[" * 1_500 + "]" * 1_500 + "}")}, 400),
        ("decide", "decide", {"metadata": "x" * 1_000_000}, 413),
        ("impressions", "record_impressions", {"action_id": "never-put"}, 422),
        ("responses", "record_responses", {"outcome": "maybe"}, 422),
        ("actions", "put_actions", {"direction": "inbound"}, 409),
        ("actions", "put_actions", {"response_window": "soon"}, 422),
    ],
)
def test_a_bad_item_refuses_the_list_as_python_does(site, path, method, fault, status):
    channel = site.new_channel("outbound")
    action = {"action_id": f"{channel}-0", "channel": channel, "direction": "outbound"}
    good = {"decide": request(channel), "actions": action}.get(
        path, event(f"{channel}-0", outcome="positive")
    )
    reference = Engine()
    reference.put_actions([action])
    with pytest.raises(ValueError, match=r"\[1\]") as expected:
        getattr(reference, method)([good, good | fault])

    answer = site.post(f"/v1/{path}", json.dumps([good, good | fault], separators=(",", ":")).encode())
    assert (answer.status, answer.body["detail"]) == (status, str(expected.value))
    assert [item["item"] for item in answer.body["items"]] == [1]
    topic = "outbound" if path == "decide" else path
    assert len(stored(site, topic, channel)) == (path == "actions")


@pytest.mark.parametrize("path", ["decide", "impressions", "responses", "actions"])
def test_unreadable_and_oversized_bodies_name_their_cause(site, path):
    deep = b"[" * 2_000_000 + b"]" * 2_000_000
    for body, status, reason in [
        (b"", 400, "not_json"),
        (b"[{]", 400, "not_json"),
        (b'["\xff"', 400, "not_json"),
        (b"7", 422, "invalid"),
        (b"[null]", 422, "invalid"),
        (deep, 400, "too_deep"),
        ([{}] * (limits.ITEMS + 1), 413, "too_large"),
        (b" " * (limits.BODY_BYTES + 1), 413, "too_large"),
        (iter([b" " * limits.BODY_BYTES, b"[]"]), 413, "too_large"),
    ]:
        answer = site.post(f"/v1/{path}", body)
        assert (answer.status, answer.body["reason"]) == (status, reason)
    assert site.post(f"/v1/{path}", []).body == ([] if path == "decide" else {"accepted": 0})


def test_an_oversized_body_is_refused_before_it_is_sent(site):
    assert site.post("/v1/decide", b"", {"Content-Length": str(10**12)}).status == 413


def test_a_small_call_cannot_ask_for_a_huge_answer(site):
    channel = site.new_channel(actions=300)
    answer = site.post("/v1/decide", [request(channel, n, limit=300) for n in range(5_000)])
    assert (answer.status, answer.body["reason"]) == (413, "too_large")


def test_probes_and_metrics(site):
    assert site.get("/healthz").status == 200
    assert site.wait_for(lambda: site.get("/readyz").body == {"ready": True, "waiting": {}})
    assert site.get("/nothing").body["reason"] == "not_found"
    assert site.get("/v1/decide").headers["Allow"] == "POST"
    assert site.metric("engine_ready{") == 4
    assert site.metric('engine_http_refusals_total{reason="not_found"}') >= 1


def test_a_caller_who_asks_first_is_told_to_continue(site):
    head = b"Host: localhost\r\nContent-Type: application/json\r\nContent-Length: 2\r\nExpect: 100-continue"
    with socket.create_connection(("127.0.0.1", site.port), 30) as caller, caller.makefile("rb") as heard:
        caller.sendall(b"POST /v1/decide HTTP/1.1\r\n%b\r\n\r\n" % head)
        assert heard.readline() + heard.readline() == b"HTTP/1.1 100 Continue\r\n\r\n"
        caller.sendall(b"[]")
        assert heard.readline() == b"HTTP/1.1 200 OK\r\n"


@pytest.mark.parametrize("direction", ["inbound", "outbound"])
def test_impressions_need_only_their_ids(site, direction):
    channel = site.new_channel(direction, actions=3)
    decisions = site.post("/v1/decide", [request(channel, n, limit=2) for n in range(50)]).body
    shown = [
        {"request_id": d["request_id"], "customer_id": d["customer_id"], "action_id": offer["action_id"]}
        for d in decisions
        for offer in d["actions"]
    ]
    site.post("/v1/impressions", shown)
    site.sync()
    assert site.lift()[channel].model.impressions == 100
    found = examples.of_records(
        [m.value() for m in read_all(site.cluster, "examples")], list(site.catalogue().slots)
    )
    own = Counter((name, position) for _, name, position, *_ in found.elements() if name.startswith(channel))
    assert own == Counter((o["action_id"], n) for d in decisions for n, o in enumerate(d["actions"], 1))


def test_products_opt_outs_and_sales(site):
    channel = site.new_channel(actions=2)
    first, second = f"{channel}-0", f"{channel}-1"
    product = {"product_id": first, "suppress": {"after_positive": "1d"}}
    assert site.post("/v1/products", product).body == {"accepted": 1}
    assert site.get(f"/v1/products?channel={channel}").body == [product | {"status": "active"}]
    who = {"customer_id": f"{channel}-buyer"}
    sale = who | {"product_id": first, "time": site.post("/v1/decide", request(channel)).body["time"]}
    assert site.post("/v1/responses", sale).status == 200
    site.sync()
    assert site.post("/v1/suppressions", who | {"product_id": second}).status == 200
    assert site.post("/v1/decide", request(channel) | who).body["reason"] == "suppressed"
    assert site.post("/v1/suppressions", who | {"chanel": channel}).status == 422
