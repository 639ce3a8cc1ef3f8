"""What `campaign` and `send` make of a file, without a broker."""

import csv
import json
import zipfile

import duckdb
import msgspec
import pytest

from engine import Engine
from engine.errors import BadInput
from engine.files import archive
from engine.files.campaign import Customers
from engine.files.messages import Messages
from engine.files.source import Spelling, open_source

MARKERS = ["NULL", "null", "\\N", "#N/A", "NaN", "None", "(null)", "NA", "<NA>", "#REF!", "\xa0NULL\u200b"]


@pytest.fixture(params=["csv", "parquet", "jsonl"])
def save(request, tmp_path):
    def saved(header, *rows):
        path = tmp_path / f"t.{request.param}"
        if request.param == "csv":
            with path.open("w", newline="") as file:
                csv.writer(file).writerows([header, *rows])
            return path
        path.write_bytes(
            msgspec.json.Encoder().encode_lines([dict(zip(header, r, strict=True)) for r in rows])
        )
        if request.param == "parquet":
            duckdb.connect().read_json(str(path), format="newline_delimited").to_parquet(f"{path}.new")
            path.with_name(f"{path.name}.new").replace(path)
        return path

    return saved


def text_file(tmp_path, text):
    (tmp_path / "t.txt").write_text(text)
    return tmp_path / "t.txt"


def engine_with(**rules):
    """An action for each rule, which is an attribute, an operator and a value."""
    engine = Engine()
    for name, rule in (rules or {"any": None}).items():
        eligibility = rule and [dict(zip(("attribute", "op", "value"), rule, strict=True))]
        action = {"action_id": name, "channel": "email", "direction": "outbound", "min_reach": 1}
        engine.put_actions([action | {"eligibility": eligibility}])
    return engine


def decided(engine, values):
    decisions = engine.decide([json.loads(value) for value in values])
    return {d.customer_id: sorted(offer.action_id for offer in d.actions) for d in decisions}


def offers(path, literal=(), **rules):
    engine = engine_with(**rules)
    with open_source(path, Spelling(literal=literal)) as source:
        batches = Customers(source, engine.actions().values(), "email").requests("run", limit=5)
        return decided(engine, [value for batch in batches for value in batch])


def sent(path, topic, actions=(), **spelling):
    with open_source(path, Spelling(**spelling)) as source:
        messages = Messages(source, topic, actions)
        return [json.loads(value) for batch in messages for value in batch.values], messages.unused_columns


def test_no_missing_value_or_other_spelling_passes_a_rule_that_excludes(save):
    cells = [*MARKERS, "WITHDRAWN", "withdrawn\u200b", " withdrawn\u2007", "\u2003", "7.0", "withdrawn."]
    cells += ["\uff57ithdrawn", "given"]
    path = save(("customer_id", "consent"), *((f"c{n}", cell) for n, cell in enumerate(cells)))
    found = offers(path, mail=("consent", "not_in", ["withdrawn", "7"]))
    assert [customer for customer, own in found.items() if own] == [f"c{len(cells) - 1}"]


def test_attributes_of_requests_are_read_by_the_same_rules(tmp_path):
    rows = "".join(
        f"r{n},c{n},email,{cell},{cell}\n" for n, cell in enumerate([*MARKERS, "Withdrawn", "given"])
    )
    path = text_file(tmp_path, "request_id,customer,channel,attributes.Consent,attributes.other\n" + rows)
    engine = engine_with(mail=("consent", "!=", "withdrawn"))
    requests, _ = sent(path, "requests", engine.actions().values())
    assert [d.customer_id for d in engine.decide(requests) if d.actions] == [f"c{len(MARKERS) + 1}"]
    assert {request.get("attributes") for request in requests[: len(MARKERS)]} == {None}


def test_a_marker_is_a_value_only_where_that_lets_nobody_pass_by_accident(save):
    path = save(("customer_id", "country"), ("1", "NA"), ("2", "NULL"), ("3", "FR"))
    local, abroad = ("country", "in", ["NA", "ZA"]), ("country", "!=", "US")
    assert offers(path, local=local) == {"1": ["local"], "2": [], "3": []}
    assert offers(path, abroad=abroad) == {"1": [], "2": [], "3": ["abroad"]}
    assert offers(path, abroad=abroad, known=("country", "!=", "NULL"))["2"] == []
    with pytest.raises(BadInput, match=r"'NA' is a value to action 'local'.* rule of 'abroad'.*--literal"):
        offers(path, local=local, abroad=abroad)
    assert offers(path, ("NA",), local=local, abroad=abroad) == {
        "1": ["abroad", "local"],
        "2": [],
        "3": ["abroad"],
    }


@pytest.mark.parametrize("marker", ["NULL", "\\N", "nan", "\xa0None"])
def test_a_missing_value_is_no_customer(save, marker):
    path = save(("request_id", "customer_id", "action_id"), ("r1", "1", "a"), ("r2", marker, "a"))
    for reading in (lambda: offers(path), lambda: sent(path, "impressions")):
        with pytest.raises(BadInput, match=r"column 'customer_id': .* marks a missing value"):
            reading()


def test_ids_lose_what_an_export_added_and_nothing_else(save):
    same = ["1001.0", "1001.00", "1001\xa0", "\ufeff1001", "10\u200b01", "\u202a1001\u202c", " 1001\u202f"]
    kept = ["007", "007.0", "w1:5.0", "a.b@example.org"]
    path = save(("request_id", "customer_id", "action_id"), *((text, text, "2.0") for text in same + kept))
    events, _ = sent(path, "impressions")
    assert [(e["request_id"], e["customer_id"], e["action_id"]) for e in events] == [
        (text, text, "2.0") for text in ["1001"] * len(same) + kept
    ]
    assert offers(path).keys() == {"1001", *kept}
    assert offers(save(("id",), ("7.0",), ("7.1",))).keys() == {"7.0", "7.1"}
    assert offers(save(("id",), (1001.0,), (1002.0,))).keys() == {"1001", "1002"}
    for rounded in ("1.2345678E7", "12345678901234568.0", "1,001", "1\xa0001"):
        with pytest.raises(BadInput, match="export the column as text"):
            offers(save(("id", "x"), (rounded, "")))


FOOTERS = [
    "Copyright (c) Example",
    "(3 rows affected)",
    "Generated on 1 March 2027",
    "Confidential",
    "(3 rows)",
]


@pytest.mark.parametrize("footer", [*FOOTERS, "Example Bank plc", "Total: 3", "© Example\n2027"])
@pytest.mark.parametrize(
    ("header", "row", "padding"), [("", "", ""), (",age", ",30", ","), (",age", ",30", "")]
)
def test_a_footer_is_no_customer(tmp_path, footer, header, row, padding):
    text = f"customer_id{header}\n1{row}\n2{row}\n3{row}\n\n{footer}{padding}\n"
    with pytest.raises(BadInput, match=r"row 6\b.*(footer|line of a report)"):
        offers(text_file(tmp_path, text))


def test_names_are_no_footer_but_a_phrase_among_them_is(tmp_path):
    names = "customer\nAnn Lee\nBob\nCy Young\n"
    assert offers(text_file(tmp_path, names)).keys() == {"Ann Lee", "Bob", "Cy Young"}
    assert "copyright@example.org" in offers(text_file(tmp_path, "id\ncopyright@example.org"))
    with pytest.raises(BadInput, match="'Example Bank plc' looks like a line of a report"):
        offers(text_file(tmp_path, "\n".join(["id", *map(str, range(30)), "Example Bank plc", "2027-03-01"])))
    assert "Ann Lee" in offers(text_file(tmp_path, "customer\n1\nAnn Lee"), ("Ann Lee",))
    with pytest.raises(BadInput, match=r"row 5.*'Page 1 of 2' looks like a line of a report"):
        offers(text_file(tmp_path, names + "Page 1 of 2\nDi\n"))


def test_a_literal_word_is_still_a_missing_number(tmp_path):
    path = text_file(tmp_path, "id,country,age\n1,NA,NA")
    found = offers(path, ("NA",), abroad=("country", "!=", "US"), adult=("age", ">", 17))
    assert found == {"1": ["abroad"]}


def test_a_campaign_needs_the_column_of_each_rule(tmp_path):
    with pytest.raises(BadInput, match="no column 'age', so nobody could get 'loan'"):
        offers(text_file(tmp_path, "customer_id,agee\n1,30"), loan=("age", ">", 17))
    assert offers(text_file(tmp_path, "user_id,attributes.age\n1,30"), loan=("age", ">", 17)) == {
        "1": ["loan"]
    }


def test_a_campaign_keeps_to_each_customers_candidates(save):
    lists = ['["a"]', "b; c", "[]", None]
    found = offers(save(("id", "candidates"), *enumerate(lists)), a=None, b=None, c=None)
    assert found == {"0": ["a"], "1": ["b", "c"], "2": [], "3": ["a", "b", "c"]}
    with pytest.raises(BadInput, match="names 'typo', which is not an action"):
        offers(save(("id", "candidates"), (1, "a|typo")), a=None)


@pytest.mark.parametrize(
    ("columns", "shown_day", "answered_day"),
    [
        (("date",), 1, 1),
        (("sent_at", "date"), 1, 2),
        (("time", "responded_at"), 1, 2),
        (("shown_at",), 1, None),
        (("outcome_time",), None, 1),
    ],
)
def test_each_event_takes_its_own_time(save, columns, shown_day, answered_day):
    days = ["19800101", "19800102"][: len(columns)]
    path = save(
        ("Interaction ID", "user_id", "action", "clicked", "note", *columns), ("r", "c", "a", 1, "x", *days)
    )
    for topic, day in (("impressions", shown_day), ("responses", answered_day)):
        [event], unused = sent(path, topic)
        assert event.get("time") == (day and (3651 + day) * 86_400_000)
        assert set(unused) - {"clicked"} == {"note", *(c for n, c in enumerate(columns, 1) if n != day)}
    assert (event["request_id"], event["customer_id"], event["outcome"]) == ("r", "c", "positive")


def test_json_events_may_differ_from_line_to_line(tmp_path):
    event = {"request_id": 1, "customer_id": 10**30, "action_id": "a"}
    lines = [event, event | {"time": 1_800_000_000_000}, event | {"TIME": "2027-01-15T08:00:00Z", "a/b": [1]}]
    for text in ("\n".join(map(json.dumps, lines)), json.dumps(lines, indent=2)):
        events, unused = sent(text_file(tmp_path, text), "impressions")
        assert [(e["customer_id"], e["time"]) for e in events] == [
            (str(10**30), time) for time in (None, 1_800_000_000_000, 1_800_000_000_000)
        ]
        assert unused == ["a/b"]
    assert sent(text_file(tmp_path, "[]"), "impressions") == ([], [])
    with pytest.raises(BadInput, match=r"item 2 is not JSON"):
        sent(text_file(tmp_path, json.dumps(event) + '\n{"request_id": '), "impressions")
    with pytest.raises(BadInput, match=r"item 1, column 'customer_id'.* is a list or an object"):
        sent(text_file(tmp_path, json.dumps(event | {"customer_id": {"string": "c"}})), "impressions")


def test_a_flag_that_could_have_no_effect_is_refused(tmp_path):
    with pytest.raises(BadInput, match="leave out --timezone"):
        sent(text_file(tmp_path, "{}"), "actions", timezone="Europe/Paris")
    duckdb.connect().sql("SELECT 1 AS id").to_parquet(str(tmp_path / "t.parquet"))
    with pytest.raises(BadInput, match="leave out --encoding"):
        sent(tmp_path / "t.parquet", "actions", encoding="cp1250")


def zipped(tmp_path, files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(tmp_path / "t.zip", "w", method) as made:
        for name, text in files.items():
            made.writestr(name, text)
    return tmp_path / "t.zip"


def test_a_zip_archive_gives_its_one_file_within_a_bound(tmp_path, monkeypatch):
    assert offers(zipped(tmp_path, {"../a.csv": "id\n7", "META-INF/MANIFEST.mf": "x"})) == {"7": ["any"]}
    monkeypatch.setattr(archive, "ALWAYS_BYTES", 1_000)
    for files, method, said in [
        ({"a.csv": "id\n" + "7\n" * 500_000}, zipfile.ZIP_DEFLATED, "would unpack to 1,000,003 bytes"),
        ({"a.csv": "id\n7"}, zipfile.ZIP_BZIP2, "unusual compression"),
        ({"a.csv": "", "b.csv": ""}, zipfile.ZIP_STORED, "holds 2 files"),
        ({"[Content_Types].xml": ""}, zipfile.ZIP_STORED, "save the sheet as CSV"),
    ]:
        with pytest.raises(BadInput, match=said):
            offers(zipped(tmp_path, files, method))
    (tmp_path / "t.zip").write_bytes(zipped(tmp_path, {"a.csv": "id\n7"}).read_bytes()[:-30])
    with pytest.raises(BadInput, match="damaged zip"):
        offers(tmp_path / "t.zip")
