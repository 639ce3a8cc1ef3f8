"""From shadow to a gain in money, with the commands and over HTTP. The figures must be those of `Engine`."""

import csv
import json
import random
from datetime import UTC, datetime, timedelta
from urllib.error import HTTPError
from urllib.request import urlopen

import duckdb
import pytest
from outside import action, command, now_ms

from engine import Engine
from engine.broker import free_port

SHARES = {"holdout_share": 0.2, "baseline_share": 0.3}
PORT = free_port()


@pytest.mark.parametrize("engine_settings", [SHARES | {"http_port": PORT, "contact_limit": "1/7d"}])
def test_a_campaign_earns_money_that_survives_a_crash_and_next_week_can_be_tried(live_engine, tmp_path):
    def run(*words):
        result = command(*map(str, words), on=live_engine)
        assert not result.returncode, result.stderr
        return result.stdout

    def table(name):
        return list(csv.DictReader((tmp_path / name).read_text().splitlines()))

    actions = [action("card", "email", min_reach=1, value=100), action("old", "email", min_reach=1, value=1)]
    live_engine.put_actions(actions)
    (customers := tmp_path / "customers.csv").write_text(
        "id,Baseline\n" + "".join(f"c{n},old\n" for n in range(6_000))
    )
    campaign = "campaign", customers, "--channel", "email"
    (bare := tmp_path / "bare.csv").write_text("id\nc1\n")
    assert (
        "gives no `baseline`"
        in command("campaign", bare, "--channel", "email", "--dry-run", on=live_engine).stderr
    )
    assert "in the holdout group" in run(*campaign, "--run-id", "w1", "--out", tmp_path / "offers.csv")
    offers, chance = table("offers.csv"), random.Random(1).random
    assert all(row["probability"] for row in offers if row["action_id"])
    run("send", "impressions", tmp_path / "offers.csv")
    assert "no gain over the holdout until sales" in (said := run("lift")) and "chosen otherwise in 9" in said

    sales = [
        {"customer_id": row["customer_id"], "product_id": "card", "time": now_ms(), "value": 19.99}
        for row in offers
        if chance() < (0.3 if row["action_id"] == "card" else 0.1)
    ]
    live_engine.record_responses(sales[:500])
    live_engine.worker.kill()
    live_engine.record_responses(sales)
    live_engine.worker.start()
    assert run("lift").startswith("Over holdout: The model earns more than holdout.\n  +")

    same = Engine(**SHARES)
    same.put_actions(actions)
    same.decide({"request_id": "r", "customer_id": row["customer_id"], "channel": "email"} for row in offers)
    same.record_responses(sales)
    with urlopen(f"http://127.0.0.1:{PORT}/v1/gains") as answer:
        assert (gains := json.load(answer)) == json.loads(run("lift", "--money", "--json"))
    for group in ("holdout", "baseline"):
        assert all(
            gains[group][name] == getattr(same.gains()[group], name) for name in ("value", "low", "total")
        )
        assert gains[group]["low"] < 0.2 * 19.99 < gains[group]["high"]

    run("report", "--by", "day,action,product,channel,group", "--out", tmp_path / "report.parquet")
    query = f"SELECT action, sum(impressions), sum(positives), sum(value) FROM '{tmp_path}/report.parquet' GROUP BY 1"
    assert {name: tuple(sums) for name, *sums in duckdb.sql(query).fetchall()} == {
        name: (own.impressions, own.positives, pytest.approx(own.positives * 19.99))
        for name, own in live_engine.beliefs().items()
    }
    with urlopen(f"http://127.0.0.1:{PORT}/v1/report?by=group") as answer:
        assert (rows := json.load(answer)) == live_engine.report(["group"])
    assert [row["group"] for row in rows] == ["baseline", "model"]
    with pytest.raises(HTTPError, match="422"):
        urlopen(f"http://127.0.0.1:{PORT}/v1/report?by=week")

    (draft := tmp_path / "draft.csv").write_text(
        "action_id;channel;direction;min_reach;value;budget.max\nnew;email;outbound;1;9000;700"
    )
    next_week = (datetime.now(UTC) + timedelta(8)).date()
    what_if = *campaign, "--dry-run", "--actions", draft, "--at", next_week, "--out", tmp_path / "next.csv"
    summary, tried = json.loads(run(*what_if, "--json")), table("next.csv")
    assert summary["by_action"]["new"] == 700 and "new" not in summary["present"]["by_action"]
    assert (
        summary["offered"] == summary["present"]["offered"] == sum(bool(row["action_id"]) for row in offers)
    )
    for side, prefix in ((summary, ""), (summary["present"], "present_")):
        assert side["expected_value"] == pytest.approx(
            sum(float(row[prefix + "expected_value"] or 0) for row in tried)
        )
    assert "new" not in live_engine.actions() and "(all)" in run(*what_if)
    assert live_engine.dry_run(
        [{"request_id": "r", "customer_id": sales[0]["customer_id"], "channel": "email"}]
    )[0].reason
