"""The commands, against one real broker and worker. Each test keeps to a channel of its own."""

import csv
import json
import random
import signal
import subprocess
import sys

import pytest

from engine.kafka.reader import Reader, read_all
from engine.testing.live import LiveEngine


@pytest.fixture(scope="module")
def live(engine_broker, tmp_path_factory):
    with LiveEngine(engine_broker, tmp_path_factory.mktemp("engine"), contact_limit="1/7d") as engine:
        yield engine


def write(name, rows):
    with open(name, "w", newline="") as file:  # noqa: PTH123
        csv.writer(file).writerows(rows)


def outbound(channel, name, **fields):
    return {"action_id": name, "channel": channel, "direction": "outbound", "min_reach": 1, **fields}


def records(live, topic):
    return sum(1 for _ in read_all(live.cluster, topic))


@pytest.mark.parametrize("ending", ["json", "jsonl", "csv", "parquet"])
def test_put_reads_back_what_list_writes(live, run, ending):
    full = {
        "prior": {"positives": 1.125, "negatives": 300},
        "starts_at": "2027-01-01T00:00:00.123+01:00",
        "eligibility": [{"attribute": "zip", "op": "in", "value": ["01234", 'a,"b"']}],
        "budget": {"max": 10**12, "period": "7d"},
        "metadata": {"=": [None, "é\n"]},
        "status": "paused",
    }
    given = [outbound(ending, f"=+{ending}", **full), outbound(ending, f"007{ending}", metadata="12")]
    assert run("actions put - --json", json.dumps(given, indent=2)) == {"put": 2, "new": 2}
    before = live.actions()
    run(f"actions list --channel {ending} --out saved.{ending}")
    live.put_actions([outbound(ending, action["action_id"], status="active") for action in given])
    run(f"actions put saved.{ending}")
    assert live.actions() == before


def test_pause_retire_and_resume_show_in_the_list(live, run):
    run(
        "actions put -", "Action ID;Channel;Direction;Value\n\x1b[2Jx;list;Inbound;2,5\nshelf;list;inbound;\n"
    )
    assert live.actions()["\x1b[2Jx"].value == 2.5
    run("actions pause shelf")
    live.sync()
    assert "paused" in (listed := run("actions list --channel list")) and "\x1b" not in listed
    run("actions retire shelf")
    assert "shelf" not in run("actions list") and "retired" in run("actions list --all")
    run("actions resume shelf")
    assert run("actions list --channel list --json --beliefs")[1]["belief"]["impressions"] == 0
    assert live.actions()["shelf"].status == "active"


def test_a_refused_file_sends_nothing(live, run):
    live.put_actions([outbound("send", "sent")])
    before = [records(live, topic) for topic in ("actions", "impressions")]
    rows = [("request_id", "customer_id", "action_id"), *((n, n, "sent") for n in range(12_000))]
    write("bad.csv", [*rows, (1, 1, "typo")])
    with pytest.raises(ValueError, match=r"bad\.csv, row 12002: unknown_action"):
        run("send impressions bad.csv")
    with pytest.raises(ValueError, match="line 3: invalid"):
        run("actions put -", json.dumps(outbound("send", "fine")) + '\n\n{"action_id": "x"}')
    with pytest.raises(ValueError, match="column 'wieght' is not a field"):
        run("actions put -", "action_id,channel,direction,wieght\na,send,outbound,2")
    assert [records(live, topic) for topic in ("actions", "impressions")] == before

    write("good.csv", rows)
    assert run("send impressions good.csv --json")["sent"] == 12_000
    run("send responses -", '{"request_id": 7, "customer_id": 7, "action_id": "sent", "outcome": "positive"}')
    live.sync()
    assert (live.beliefs()["sent"].impressions, live.beliefs()["sent"].positives) == (12_000, 1)


def test_a_table_of_requests_has_typed_attributes(live, run):
    rules = [{"attribute": "age", "op": ">", "value": 17}, {"attribute": "zip", "op": "=", "value": "01"}]
    live.put_actions([{"action_id": "adult", "channel": "ask", "direction": "inbound", "eligibility": rules}])
    with Reader.of(live.cluster, "decisions", from_start=False) as reader:
        header = "request_id,customer_id,channel,attributes.age,attributes.zip,scores.adult"
        run("send requests -", f"{header}\nq,c,ask,30,01,0.25")
        [message] = live.wait_for(reader.poll)
    assert json.loads(message.value())["actions"][0]["score"] == 0.25


def test_a_campaign_keeps_the_rules_and_a_dry_run_predicts_it(live, run, tmp_path):
    adults = [
        {"attribute": "age", "op": ">=", "value": 18},
        {"attribute": "opt_in", "op": "=", "value": True},
    ]
    local = [{"attribute": "zip", "op": "in", "value": ["01234"]}]
    live.put_actions(
        [
            outbound("mail", "loan", eligibility=adults, budget={"max": 50}),
            outbound("mail", "shop", eligibility=local),
        ]
    )
    people = [(f"+{n:05}", 10 + n % 20, "YES", "01234" if n % 20 < 2 else "1234", 0.5) for n in range(1_000)]
    write("people.csv", [("Customer ID", "Age", "Opt in", "zip", "score.loan"), *people, people[0]])
    dry = run("campaign people.csv --channel mail --run-id w1 --dry-run --json")
    real = run("campaign people.csv --channel mail --run-id w1 --out offers.csv --json")
    guessed = {"expected_positives": 75, "expected_value": 75, "untried": ["loan", "shop"]}
    assert real | guessed == dry | {"dry_run": False}
    assert (real["by_action"], real["by_reason"]) == (
        {"loan": 50, "shop": 100},
        {"ineligible": 300, "budget": 550},
    )

    offers = list(csv.DictReader((tmp_path / "offers.csv").read_text().splitlines()))
    assert sorted(row["customer_id"] for row in offers) == [f"'{person[0]}" for person in people]
    winners = [int(row["customer_id"][1:]) for row in offers if row["action_id"] == "loan"]
    assert 350 < sum(winners) / 50 < 650, "the first rows of the file must have no advantage"
    assert {row["score"] for row in offers if row["action_id"] == "loan"} == {"0.5"}
    sent = run("send impressions offers.csv --json")
    assert (sent["topic"], sent["sent"], sent["skipped"]) == ("impressions", 150, 850)
    next_week = run("campaign people.csv --channel mail --run-id w2 --out next.parquet --json")
    assert (next_week["offered"], next_week["by_reason"]["contact_limit"]) == (0, 150)


def test_letter_case_does_not_get_a_customer_past_a_rule(live, run):
    rule = {"attribute": "consent", "op": "!=", "value": "withdrawn"}
    live.put_actions([outbound("call", "upgrade", eligibility=[rule])])
    people = "customer_id,consent\n1,given\n2,Withdrawn\n3,withdrawn\n4,"
    summary = run("campaign - --channel call --run-id w1 --dry-run --json", people)
    assert (summary["offered"], summary["by_reason"]) == (1, {"ineligible": 3})


def test_a_killed_campaign_is_finished_by_running_it_again_in_any_order(live, run, tmp_path):
    live.put_actions([outbound("sms", "scarce", budget={"max": 15_000}), outbound("sms", "plenty")])
    people = [(n,) for n in range(80_000)]
    write("people.csv", [("customer_id",), *people])
    line = "campaign people.csv --channel sms --run-id w1 --out offers.csv --json"
    with (
        Reader.of(live.cluster, "commitments", from_start=False) as reader,
        subprocess.Popen([sys.executable, "-m", "engine", *line.split()]) as first,
    ):
        live.wait_for(reader.poll)
        first.kill()
    assert (first.returncode, (tmp_path / "offers.csv").exists()) == (-signal.SIGKILL, False)
    second = run(line)
    assert second["repeats"] > 0
    assert second["by_action"] == {"scarce": 15_000, "plenty": 65_000}
    written = (tmp_path / "offers.csv").read_bytes()

    random.Random(1).shuffle(people)
    write("people.csv", [("customer_id",), *people])
    live.pause("plenty")
    assert run(line)["repeats"] == 80_000
    assert (tmp_path / "offers.csv").read_bytes() == written


@pytest.mark.parametrize(
    ("rows", "flags", "said"),
    [
        ("1,20\n1,30", "", "row 3, column 'customer_id': '1' is also in row 2, with other values"),
        ("1,20\n2,old", "", "row 3, column 'age': 'old' is not a plain number"),
        ("1,20", "--out missing/offers.csv", "cannot write"),
        ("1,20", "--out people.csv", "is the customer file"),
        ("1,20", "--out offers.xlsx", "end its name in .csv"),
        ("1,20", "--at 2099-01-01", "give --dry-run too"),
        ("1,20", "--dry-run --at 1/2/2099", "--at: write '1/2/2099' like 2027-03-01"),
        ("1,20", "--dry-run --at 2020-01-01", "lies in the past"),
        ("1,20", "--dry-run --actions people.csv", "people.csv"),
        ("1,20", "--channel nowhere", "has no actions"),
    ],
)
def test_a_refused_campaign_asks_for_nothing(live, run, tmp_path, rows, flags, said):
    live.put_actions([outbound("post", "card", eligibility=[{"attribute": "age", "op": ">", "value": 1}])])
    (tmp_path / "people.csv").write_text(f"customer_id,age\n{rows}")
    topic = live.cluster.partitions("outbound")
    before = live.cluster.offsets(topic, "end")
    with pytest.raises(ValueError, match=said):
        run(f"campaign people.csv --channel post --run-id w1 --out offers.csv {flags}")
    assert live.cluster.offsets(topic, "end") == before


def test_a_send_log_with_only_the_three_ids_is_joined_to_its_campaign(live, run):
    live.put_actions([outbound("mailbox", "postcard"), outbound("mailbox", "brochure")])
    write("customers.csv", [["customer_id"], *([f"c{n}"] for n in range(30))])
    run("campaign customers.csv --channel mailbox --run-id w1 --limit 2 --out offers.csv")
    with open("offers.csv") as offers:  # noqa: PTH123
        write("sent.csv", [row[:3] for row in csv.reader(offers)])
    run("send impressions sent.csv")
    live.sync()
    assert (live.lift()["mailbox"].model.impressions, live.lift()["mailbox"].ungrouped) == (60, 0)


def test_a_campaign_keeps_its_predictors_and_its_offers_add_none(live, run):
    live.put_actions([outbound("letter", "leaflet")])
    people = "customer_id,Age,E-mail,Post Code\nc1,30,ann@example.org,AB1"
    live.configure(predictors="all,-post_code")
    try:
        with Reader.of(live.cluster, "decisions", from_start=False) as reader:
            summary = run("campaign - --channel letter --run-id w1 --out offers.csv --json", people)
            [message] = live.wait_for(reader.poll)
        assert run("send impressions offers.csv --json")["predictors"] == []
    finally:
        live.configure(predictors="none")
    assert (summary["predictors"], json.loads(message.value())["attributes"]) == (["age"], {"age": 30})
    assert summary["left_out"] == {"Post Code": "excluded", "E-mail": "identifier"}
