"""A broker that is away, an owner that is missing, and more calls than fit."""

import http.client
import json
import select
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

from web_site import Site, event, request

from engine.broker import Broker
from engine.web.http import limits

BULK = "x" * 900_000


def test_inbound_decisions_outlast_the_broker_and_all_are_logged_or_counted(tmp_path):
    with Broker(tmp_path / "kafka") as broker, Site(broker.address, tmp_path, role="outbound") as site:
        inbound, outbound = site.new_channel(), site.new_channel("outbound", budget={"max": 1})
        broker.kill()
        needing_kafka = [
            ("/v1/impressions", event(f"{inbound}-0")),
            ("/v1/decide", request(outbound)),
            ("/v1/actions", {"action_id": "late", "channel": "late", "direction": "inbound"}),
        ]
        with ThreadPoolExecutor() as pool:
            failing = pool.map(lambda call: site.post(*call), needing_kafka)
            asked = [request(inbound, n, metadata=BULK if n >= 20 else None) for n in range(100)]
            assert all(site.post("/v1/decide", one).body["actions"] for one in asked)
            assert [(a.status, a.body["reason"]) for a in failing] == [(503, "unavailable")] * 3
        assert len(site.get("/v1/actions").body) == 2
        assert site.get("/healthz").status == 200
        site.wait_for(lambda: site.get("/readyz").body["waiting"] == {"outbound": "waiting for the broker"})
        site.wait_for(lambda: "away" in (site.get("/dashboard/state").body["failure"] or ""))
        lost = int(site.metric("engine_http_unlogged_decisions_total"))
        assert 0 < lost <= 80 - limits.LOG_BYTES // (len(BULK) + 2_000)
        assert site.metric("engine_http_buffered_decisions") == 100 - lost

        broker.start()
        for call in needing_kafka:
            site.wait_for(lambda call=call: site.post(*call).status == 200)
        assert site.post("/v1/decide", request(outbound)).body["actions"]
        site.wait_for(lambda: not site.metric("engine_http_buffered_decisions"))
        logged = sorted(decision["request_id"] for decision in site.logged(inbound))
        assert logged == sorted(one["request_id"] for one in asked[:-lost])

        broker.kill()
        assert site.post("/v1/decide", request(inbound)).status == 200
        assert site.worker.stop() == 0
        assert site.worker.events("unlogged_decisions")[-1]["count"] == lost + 1


def test_a_full_queue_refuses_more_and_holds_up_neither_inbound_decisions_nor_a_clean_stop(
    engine_broker, tmp_path
):
    with Site(engine_broker, tmp_path, role="decide") as site:
        inbound, ownerless = site.new_channel(), site.new_channel("outbound")
        body = json.dumps([request(ownerless, metadata=BULK)] * 4)
        with ExitStack() as stack:
            callers = {}
            for _ in range(limits.CALL_BYTES // len(body) + 1):
                caller = stack.enter_context(closing(http.client.HTTPConnection("127.0.0.1", site.port)))
                caller.request("POST", "/v1/decide", body, {"Content-Type": "application/json"})
                callers[caller.sock] = caller
            refused = callers[select.select(list(callers), [], [], 60)[0][0]].getresponse()
            assert (refused.status, refused.headers["Retry-After"]) == (429, "1")

            decisions = site.post("/v1/decide", [request(inbound, n) for n in range(500)]).body
            assert site.worker.stop() == 0
        assert len(site.logged(inbound)) == len(decisions) == 500
