"""Products, suppression, limits and sales through workers and commands."""

import csv
import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from outside import action, command

from engine.kafka.writer import Records
from engine.status import status

CATALOGUE = """action_id,product_id,channel,direction,min_reach,budget.max,suppress.after_positive,eligibility
,gold,,,,50,365d,"[{""attribute"": ""holds"", ""op"": ""not_contains"", ""value"": ""gold""}]"
gold-email,gold,email,outbound,1,,,
gold-sms,gold,sms,outbound,1,,,
loan-email,loan,email,outbound,1,,,
loan-sms,loan,sms,outbound,1,,,
"""


@pytest.mark.parametrize("engine_settings", [{"total_contact_limit": "1/7d"}])
def test_from_the_catalogue_to_the_audit(live_engine, tmp_path):
    def run(*words):
        result = command(*map(str, words), on=live_engine)
        assert not result.returncode, result.stderr
        return result.stdout

    def file(name, text):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    def campaign(channel):
        out = tmp_path / f"{channel}.csv"
        said = run("campaign", customers, "--channel", channel, "--run-id", "w1", "--out", out, "--explain")
        return said, list(csv.DictReader(out.read_text().splitlines()))

    assert "4 actions and 1 product" in run("actions", "put", file("catalogue.csv", CATALOGUE))
    rows = [f"c{n},{('', 'Savings; GOLD')[n % 2]}" for n in range(600)]
    customers = file("customers.csv", "\n".join(["customer_id,holds", *rows]))
    live_engine.record_impressions([{"request_id": "old", "customer_id": "c1", "action_id": "loan-sms"}])
    live_engine.sync()

    with ThreadPoolExecutor(2) as both:
        (_, emails), (_, texts) = both.map(campaign, ("email", "sms"))
    offers = [row for row in emails + texts if row["action_id"]]
    assert Counter(row["customer_id"] for row in offers) == {f"c{n}": 1 for n in range(600) if n != 1}
    gold = [row for row in offers if row["action_id"].startswith("gold")]
    assert len(gold) == 50 and all(int(row["customer_id"][1:]) % 2 == 0 for row in gold)
    assert all('holds is ["Savings","gold"]' in row["why"] for row in emails if row["customer_id"] == "c3")

    buyer, leaver = gold[0]["customer_id"], gold[1]["customer_id"]
    run("send", "suppressions", file("opt-outs.csv", f"Customer;Channel;Until\n{leaver};;\n"))
    live_engine.worker.kill()
    live_engine.worker.start()
    said, again = campaign(gold[1]["action_id"].split("-")[1])
    assert "1 of those have opted out since" in said
    assert [row["reason"] for row in again if row["customer_id"] == leaver] == ["suppressed"]

    today = datetime.now(UTC).date()
    sales = file(
        "sales.csv", f"customer_id,product,date,value\n{buyer},gold,{today},120\nc1,gold,{today},80\n"
    )
    run("send", "responses", sales)
    live_engine.record_impressions(
        {key: row[key] for key in ("request_id", "customer_id", "action_id")} for row in offers
    )
    run("send", "responses", sales)
    live_engine.writer.send(Records("suppressions", [b'{"customer": "c9"}']))
    live_engine.sync()
    assert {name: own.positives for name, own in live_engine.beliefs().items() if own.positives} == {
        gold[0]["action_id"]: 1
    }
    [decision] = live_engine.decide(
        [{"request_id": "r", "customer_id": buyer, "channel": "sms", "explain": True}]
    )
    assert decision.excluded["gold-sms"] == "suppressed"
    live_engine.wait_for(lambda: "refused_opt_outs" in [own.code for own in status(live_engine).warnings])
    assert "2 responses, 50% of them unprompted" in command("status", on=live_engine).stdout

    story = json.loads(run("customer", buyer, "--json"))
    assert {event["kind"] for event in story["events"]} == {"decision", "impression", "response"}
    assert {(own["action_id"], own["cause"]) for own in story["kept_from"]} == {
        ("gold-email", "took it"),
        ("gold-sms", "took it"),
    }
    assert "catalogue version 5" in (told := run("customer", leaver)) and "opted out of every product" in told
    run("actions", "set", "gold", "budget.max=70")
    assert "version 6  changed product gold\n  gold: budget.max 50 -> 70" in run("actions", "history", "gold")
    run("actions", "list", "--out", tmp_path / "listed.csv")
    assert "5 unchanged" in run("actions", "put", tmp_path / "listed.csv")


@pytest.mark.parametrize("engine_settings", [{"total_contact_limit": "1/7d"}])
def test_imported_rows_count_towards_limits_and_suppression_only_with_a_time(live_engine, tmp_path):
    rule = {"after_positive": "365d"}
    live_engine.put_actions(
        [action("card", "email", min_reach=1, suppress=rule), action("text", "sms", min_reach=1)]
    )
    recent, old = (datetime.now(UTC) - timedelta(days) for days in (2, 100))
    rows = [f"mailed,card,,{recent}", f"holder,card,positive,{old}", "undated,card,positive,"]
    (tmp_path / "old.csv").write_text("\n".join(["customer_id,action_id,outcome,impression_time", *rows]))
    assert not (done := command("import", "history", str(tmp_path / "old.csv"), on=live_engine)).returncode, (
        done.stderr
    )
    live_engine.sync()
    asked = [("mailed", "sms"), ("holder", "email"), ("undated", "email")]
    decisions = live_engine.decide(
        {"request_id": "r", "customer_id": c, "channel": name} for c, name in asked
    )
    assert [decision.reason for decision in decisions] == ["contact_limit", "suppressed", None]


def test_a_sales_file_may_have_a_request_id_in_some_rows(live_engine, tmp_path):
    live_engine.put_actions([action("card", "email", product_id="gold")])
    live_engine.record_impressions(
        {"request_id": "r1", "customer_id": c, "action_id": "card"} for c in ("c1", "c2")
    )
    today = datetime.now(UTC).date()
    rows = ["request_id,customer_id,action_id,product_id,outcome,date"]
    rows += [f"r1,c1,card,gold,positive,{today}", f",c2,,gold,positive,{today}"]
    (tmp_path / "sales.csv").write_text("\n".join(rows))
    done = command("send", "responses", str(tmp_path / "sales.csv"), on=live_engine)
    assert not done.returncode, done.stderr
    live_engine.sync()
    assert live_engine.beliefs()["card"].positives == 2
