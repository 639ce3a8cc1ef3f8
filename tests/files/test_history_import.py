"""`engine import history`, against a real broker and worker. Each test has actions of its own."""

import hashlib
import itertools
import json
import random
from collections import Counter
from pathlib import Path

import duckdb
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from engine.clock import now_ms
from engine.errors import BadInput
from engine.files.history import importing
from engine.files.history.importing import import_history
from engine.files.history.report import Choices
from engine.files.history.rows import HistoryFile
from engine.files.source import open_source
from engine.kafka.reader import read_all
from engine.kafka.writer import Records
from engine.testing.live import LiveEngine

DAY_MS = 86_400_000
NUMBERS = itertools.count()


@pytest.fixture(scope="module")
def live(engine_broker, tmp_path_factory):
    with LiveEngine(engine_broker, tmp_path_factory.mktemp("engine")) as engine:
        yield engine


def put(live, name=None):
    name = name or f"a{next(NUMBERS)}"
    live.put_actions([{"action_id": name, "channel": name, "direction": "outbound"}])
    return name


def table(header, rows, action):
    return "\n".join([f"action,{header}", *(",".join(map(str, (action, *row))) for row in rows)])


def counts(live, action):
    live.sync()
    belief = live.beliefs()[action]
    return belief.impressions, belief.positives


def ends(live):
    return live.cluster.offsets(live.cluster.partitions("impressions", "responses", "imports"), "end")


def at_another_time(live, text, days, advance=lambda _: None):
    Path("then.csv").write_text(text)
    with open_source("then.csv") as source:
        history = HistoryFile(source, list(live.actions().values()), Choices(), now_ms() + days * DAY_MS)
        import_history(live.cluster, history, live.settings().grace_ms, advance)
    return history.result


@pytest.mark.parametrize(
    "header", ["request_id,customer,outcome,time", "x,customer,outcome,time", "x,customer,outcome,y"]
)
def test_a_log_of_events_is_joined(live, run, header):
    rows = [(f"r{n}", n, "Impression", "2026-03-01 10:00") for n in range(100)]
    rows += [(f"r{n}", n, "Clicked" if n < 15 else "Accept", "2026-03-02 10:00") for n in range(20)]
    rows += [("r0", 0, "Accept", "2026-03-03 10:00")]
    random.Random(1).shuffle(rows)
    result = run("import history - --json", table(header, rows, action := put(live)))
    assert [result[name] for name in ("read", "counted", "positives", "repeats")] == [121, 100, 20, 21]
    assert counts(live, action) == (100, 20)


def test_a_response_without_a_request_id_answers_the_latest_impression(live, run):
    rows = [("c", "Sent", "2026-01-01"), ("c", "Sent", "2026-03-01"), ("c", "Bought", "2026-03-02")]
    rows += [("c", "Opened", "2026-03-01"), ("d", "Bought", "2026-03-02"), ("d", "Sent", "2026-03-03")]
    line = "import history - --json --impression sent --positive Bought --ignore Opened --skip-orphans"
    result = run(line, table("customer,outcome,date", rows, action := put(live)))
    assert [(own["reason"], own["rows"]) for own in result["skipped"]] == [
        ("ignored", 1),
        ("no_impression", 1),
    ]
    assert counts(live, action) == (3, 1)


TIMED = "customer,outcome,time,response_time"
FINE = ("c0", 0, "2026-03-01", "")
STOPS = {
    "bad_outcome.*Name each of 'Bought' with --positive": [FINE, ("c1", "Bought", "2026-03-01", "")],
    "no_customer.*row 3, column 'customer': 'NULL'": [FINE, ("NULL", 1, "2026-03-01", "")],
    "bad_time.*'soon'": [FINE, ("c1", 1, "soon", "")],
    "bad_response_time": [FINE, ("c1", 1, "2026-03-01", "1970-01-01")],
    "future_time": [FINE, ("c1", 1, "2199-01-01", "")],
    r"1 row \(late.*response_window=10d": [FINE, ("c1", 1, "2026-03-01", "2026-03-10 01:00")],
    "early.*row 3": [FINE, ("c1", 1, "2026-03-01", "2026-02-21")],
    "early.*counts as shown now": [FINE, ("c1", 1, "", "2020-03-01")],
    "column 'outcome' is empty": [(n, "NULL", "2026-03-01", "") for n in range(20)],
    "only_positives": [("c1", 1, "2026-03-01", ""), ("c2", "Clicked", "2026-03-01", "")],
    "no_impression.*--no-response Impression": [("c0", "Impression", "", ""), ("c1", "Clicked", "", "")],
    "unsure_impression": [("c0", word, "", "") for word in ("Impression", "Clicked") * 2],
    "unsure_layout": [(n, word, "2026-03-01", "") for n in range(5) for word in ("", "Clicked")],
}


@pytest.mark.parametrize("said", STOPS)
def test_what_would_bias_a_rate_stops_the_import_with_nothing_sent(live, run, said):
    text = table(TIMED, STOPS[said], put(live))
    before = ends(live)
    with pytest.raises(BadInput, match=said):
        run("import history -", text)
    assert ends(live) == before


@pytest.mark.parametrize(
    ("said", "flags", "learned"),
    [
        ("bad_outcome", "--positive bought", (2, 1)),
        ("1 row", "--late-as-negative", (2, 0)),
        ("no_impression", "--no-response Impression", (2, 1)),
        ("unsure_layout", "--impression ''", (5, 5)),
        ("unsure_layout", "--no-response ''", (10, 5)),
    ],
)
def test_the_advice_of_a_refusal_works(live, run, said, flags, learned):
    [rows] = [rows for cause, rows in STOPS.items() if cause.startswith(said)]
    extra = [("other", "", "2026-03-01", "")] if "''" in flags else []
    run(f"import history - {flags}", table(TIMED, rows + extra, action := put(live)))
    assert counts(live, action) == (learned[0] + len(extra), learned[1])


def test_one_action_that_only_wins_stops_the_import(live, run):
    text = table("customer,outcome", [(n, 1) for n in range(20)], put(live)) + f"\n{put(live)},1,0"
    with pytest.raises(BadInput, match=r"20 rows \(only_positives"):
        run("import history -", text)


def test_a_dry_run_predicts_the_import_and_unknown_actions_can_follow_later(live, run):
    text = (
        table("customer,clicked", [(1, 1), (2, 0), (2, 0)], action := put(live)) + "\nlater,1,1\nlater,2,\\N"
    )
    with pytest.raises(BadInput, match=r"2 rows \(unknown_action.*Missing are 'later'"):
        run("import history - --dry-run", text)
    before = ends(live)
    dry = run("import history - --json --skip-unknown-actions --dry-run", text)
    assert ends(live) == before
    assert run("import history - --json --skip-unknown-actions", text) == dry
    put(live, "later")
    assert run("import history - --json", text)["imported_before"] == 3
    assert (counts(live, action), counts(live, "later")) == ((3, 1), (2, 1))


@settings(
    max_examples=3,
    deadline=None,
    derandomize=True,
    phases=[Phase.generate],
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    log=st.lists(st.tuples(st.integers(0, 5), st.booleans(), st.integers(1, 9)), min_size=30, max_size=60),
    spans=st.lists(st.tuples(st.integers(1, 9), st.integers(0, 8)), min_size=3, max_size=3),
    shuffler=st.randoms(use_true_random=True),
)
@pytest.mark.parametrize("first", ["request_id", "unused"])
def test_overlapping_exports_send_each_impression_once(live, run, first, log, spans, shuffler):
    action, exported = put(live), set()
    log = log + [(0, False, day) for day in range(1, 10)]
    for months, (start, length) in enumerate(spans):
        rows = [
            (n, who, int(won), f"2020-03-0{day}")
            for n, (who, won, day) in enumerate(log)
            if 0 <= day - start <= length
        ]
        shuffler.shuffle(rows)
        exported |= set(rows)
        result = at_another_time(
            live, table(f"{first},customer,outcome,time", rows, action), 100 * (months - 2)
        )
        assert result.refused == []
    # Counting the records, since the engine itself would hide a repeat that it still remembers.
    sent = [json.loads(message.value()) for message in read_all(live.cluster, "impressions")]
    assert sum(event["action_id"] == action for event in sent) == len(exported)
    assert counts(live, action) == (len(exported), sum(won for _, _, won, _ in exported))


def test_a_positive_that_came_after_the_last_export_counts_while_the_engine_can_join_it(live, run):
    header, shown = "request_id,customer,outcome,time", [(n, n, "Impression", "2026-03-01") for n in range(3)]
    later = [(0, 0, "Clicked", "2026-03-02"), (3, 3, "Impression", "2026-03-02")]
    run("import history -", table(header, shown, recent := put(live)))
    assert run("import history - --json", table(header, later, recent))["turned_positive"] == 1
    assert run("import history - --json", table(header, shown + later, recent))["turned_positive"] == 0
    assert counts(live, recent) == (4, 1)

    at_another_time(live, table(header, shown, old := put(live)), -30)
    with pytest.raises(BadInput, match=r"changed_outcome.*--keep-outcomes"):
        run("import history -", table(header, shown + later, old))
    run("import history - --keep-outcomes", table(header, shown + later, old))
    assert counts(live, old) == (4, 0)


@pytest.mark.parametrize(
    ("before", "after", "flags"),
    [
        ("x,customer,outcome,y", "x,customer,outcome,y", ""),
        ("x,customer,outcome,time", "request_id,customer,outcome,time", ""),
        ("request_id,customer,outcome,time", "x,customer,outcome,y", ""),
        ("x,customer,outcome,time", "x,customer,outcome,time", "--timezone Europe/Paris"),
    ],
)
def test_an_overlap_that_cannot_be_resolved_is_refused(live, run, before, after, flags):
    rows = [(n, n, n % 2, f"2026-03-0{n + 1}") for n in range(6)]
    run("import history -", table(before, rows[:4], action := put(live)))
    with pytest.raises(BadInput, match=r"unsure_overlap.*--no-overlap"):
        run(f"import history - {flags}", table(after, rows, action))
    assert run(f"import history - --json {flags}", table(after, rows[4:], action))["counted"] == 2
    again = [(9, 0, 0, "2026-03-02"), (8, 1, 0, "2026-02-01")]
    assert run(f"import history - --json --no-overlap {flags}", table(after, again, action))["counted"] == 2


def test_an_interrupted_import_goes_on_where_it_stopped(live, run):
    x, y = put(live), put(live)
    rows = [((x, y)[n % 2], n % 9_000, int(n % 7 == 0)) for n in range(30_000)]
    text = "action,customer,outcome\n" + "\n".join(",".join(map(str, row)) for row in rows)

    def overtake(done):
        result = run("import history - --json", text)
        assert (result["imported_before"], result["counted"]) == (20_000, 10_000)

    with pytest.raises(BadInput, match="when another begins"):
        at_another_time(live, text, 0, overtake)
    sent = Counter(
        json.loads(message.value())["action_id"] for message in read_all(live.cluster, "impressions")
    )
    positives = Counter(action for action, _, outcome in rows if outcome)
    assert [(sent[a], *counts(live, a)) for a in (x, y)] == [(15_000, 15_000, positives[a]) for a in (x, y)]
    assert max(len(message.value()) for message in read_all(live.cluster, "imports")) < 20 * 20_000


RELEASED = """Request ID,Customer,Action,Outcome,Time,Response time,Group,Score
r1,c1,old-a,Clicked,2026-03-01 10:00,2026-03-02,Model,0.25
r1,c1,old-a,0,2026-03-01 10:00,,model,0.25
r2,1002.0,old-a,,2026-03-01 10:00,,control,
,c3,old-a,,2026-03-01 10:00,,,
,c3,old-a,negative,2026-03-01 10:00,,,
,c4,old-b,1,,,,
,c5,old-b,0,,,,
,c6,old-b,0,,,,
"""


def as_released(live, digest, action, rows):
    """The digests are those that version 0.1.0 gave these files."""
    value = f'{{"digest":"{digest}","action_id":"{put(live, action)}","rows":{rows},"version":1}}'
    live.writer.send(Records("imports", [value.encode()], [f"{digest}/{action}"]))


def test_progress_in_the_first_format_is_honoured(live, run):
    as_released(live, "41a14c5fd046b0bed61e1959f4fc3a46", "old-a", 5)
    as_released(live, "41a14c5fd046b0bed61e1959f4fc3a46", "old-b", 2)  # it was interrupted
    longer = RELEASED.partition(",c4")[0] + "r9,c9,old-a,0,2026-03-01 10:00,,,"
    with pytest.raises(BadInput, match=r"unrecorded_import.*Import those files again first"):
        run("import history -", longer)
    result = run("import history - --json", RELEASED)
    assert (result["imported_before"], result["counted"], result["positives"]) == (6, 1, 0)
    assert run("import history - --json", RELEASED)["counted"] == 0
    assert run("import history - --json", longer)["counted"] == 1
    assert (counts(live, "old-a"), counts(live, "old-b")) == ((1, 0), (1, 0))


def test_a_log_of_which_only_the_clicks_were_once_imported_gets_the_rest(live, run):
    as_released(live, "70c378ac2013b03db2dc00c882f134e7", "old-c", 2)
    rows = [
        (f"r{n}", f"c{n}", word) for word, own in (("Impression", 10), ("Clicked", 2)) for n in range(own)
    ]
    result = run(
        "import history - --json",
        table("request_id,customer,outcome", [*rows, ("r2", "c2", "Accept")], "old-c"),
    )
    assert (result["imported_before"], result["counted"], result["positives"]) == (2, 8, 1)


def test_the_stored_hashes_never_change(live, run, tmp_path):
    run("import history -", table("request_id,customer,outcome", [("r", "c", 0)], put(live, "pinned")))
    (tmp_path / "record").write_bytes(list(read_all(live.cluster, "imports"))[-1].value())
    stored = duckdb.connect().read_parquet(str(tmp_path / "record")).select("pair, request").fetchall()
    assert stored == [tuple(int(hashlib.md5(text).hexdigest()[:16], 16) for text in (b"pinned\x1fc", b"r"))]


def test_wide_rows_go_in_bounded_batches_and_predictors_do_not_change_which_row_it_is(live, run, monkeypatch):
    monkeypatch.setattr(importing, "_BATCH_BYTES", 1_000)
    action, header = put(live), "customer,outcome,time,Age,plan"
    rows = [(f"c{n}", int(n % 5 == 0), "2026-03-01", 20 + n % 7, "x" * 30) for n in range(100)]
    assert run("import history - --json", table(header, rows[:40], action))["predictors"] == []
    batches = len(list(read_all(live.cluster, "imports")))
    live.configure(predictors="all")
    try:
        result = run("import history - --json", table(header, rows, action))
        again = run("import history - --json", table(header, [(*row[:3], 99, "y") for row in rows], action))
    finally:
        live.configure(predictors="none")
    assert (result["counted"], result["imported_before"], result["predictors"]) == (60, 40, ["age", "plan"])
    assert (again["counted"], counts(live, action)) == (0, (100, 20))
    assert len(list(read_all(live.cluster, "imports"))) - batches == 4
    sent = [json.loads(message.value()) for message in read_all(live.cluster, "impressions")]
    assert {own["customer_id"]: own.get("attributes") for own in sent if own["action_id"] == action} == {
        row[0]: {"age": row[3], "plan": row[4]} if n >= 40 else None for n, row in enumerate(rows)
    }
