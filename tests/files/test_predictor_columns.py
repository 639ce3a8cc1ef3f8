"""Which columns become predictors, and of which type, without a broker."""

import csv
import json
import random
from typing import NamedTuple

import duckdb
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from engine import Engine
from engine.clock import now_ms
from engine.core.catalogue.predictors import read_predictors
from engine.core.messages import Action
from engine.core.messages.requests import checked_requests
from engine.errors import BadInput
from engine.files.campaign import Customers
from engine.files.history.attributes import read_attributes
from engine.files.history.impressions import join_rows
from engine.files.history.report import Choices
from engine.files.history.rows import HistoryFile
from engine.files.messages import Messages
from engine.files.offers import OFFER_COLUMNS
from engine.files.source import Spelling, open_source

COMMANDS = ["campaign", "history", "requests", "impressions"]


class Read(NamedTuple):
    attributes: list[dict]
    """In the order of the customers' ids."""
    left_out: dict[str, str]
    notes: str


def read(path, setting="all", command="campaign", rules=(), **spelling):
    eligibility = [dict(zip(("attribute", "op", "value"), rule, strict=True)) for rule in rules] or None
    engine, notes, predictors = Engine(), [], read_predictors(setting)
    action = {"channel": "email", "direction": "outbound", "eligibility": eligibility}
    engine.put_actions([action | {"action_id": name} for name in ("a", "email/Gold")])
    actions = list(engine.actions().values())
    with open_source(path, Spelling(notify=notes.append, **spelling)) as source:
        if command == "history":
            history = HistoryFile(source, actions, Choices(), now_ms(), predictors)
            join_rows(history)
            read_attributes(history)
            query = "SELECT customer_id, attributes FROM openings JOIN attributes USING (n)"
            rows = history.table.db.execute(query).fetchall()
            found, left_out = (
                {customer: json.loads(own or "{}") for customer, own in rows},
                history.result.left_out,
            )
        else:
            if command == "campaign":
                customers = Customers(source, actions, "email", None, predictors)
                values = [value for batch in customers.requests("run") for value in batch]
                left_out = customers.predictors.left_out
                checked_requests(values, now_ms())
            else:
                messages = Messages(source, command, actions, predictors)
                values, left_out = [value for batch in messages for value in batch.values], messages.left_out
            found = {own["customer_id"]: own.get("attributes") or {} for own in map(json.loads, values)}
    return Read([found[customer] for customer in sorted(found)], left_out, "\n".join(notes))


def save(folder, columns, command="campaign", separator=","):
    """A file of these columns, with those that the command needs. In a history, every third row is a positive."""
    numbers = range(len(next(iter(columns.values()))))
    needed = {"customer_id": [f"c{n:04}" for n in numbers]}
    if command != "campaign":
        needed["request_id"] = [f"r{n}" for n in numbers]
        needed |= (
            {"channel": ["email"] * len(numbers)}
            if command == "requests"
            else {"action_id": ["a"] * len(numbers)}
        )
    if command == "history":
        needed["outcome"] = [int(n % 3 == 2) for n in numbers]
    columns = needed | columns
    with (folder / "t.csv").open("w", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([columns, *zip(*columns.values(), strict=True)])
    return folder / "t.csv"


def as_json(value):
    """Python takes `True`, `1` and `1.0` for equal."""
    return json.dumps(value, sort_keys=True)


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_gives_the_same_attributes(tmp_path, command):
    columns = {
        "AGE": ["30", "unknown", "41,0"],
        "Post Code": ["AB1", "AB2", "AB3"],
        "attributes.Home-Owner": ["Yes", "no", "NULL"],
        'it\'s "ok"': ["1.234,5", "0,25", ""],
        "Opt In": ["1", "0", "1"],
        "tier": ["GOLD", "gold", "tin"],
        "Surname": ["Lee", "Kim", "Roy"],
    }
    rules = [("optIn", "=", True), ("tier", "!=", "gold")]
    found = read(save(tmp_path, columns, command, ";"), "all,-postcode", command, rules)
    assert as_json(found.attributes) == as_json(
        [
            {"age": 30, "home_owner": True, "it_s_ok": 1234.5, "optIn": True, "tier": "gold"},
            {"age": "unknown", "home_owner": False, "it_s_ok": 0.25, "optIn": False, "tier": "gold"},
            {"age": 41, "optIn": True, "tier": "tin"},
        ]
    )
    assert found.left_out == {"Post Code": "excluded", "Surname": "identifier"}
    assert "stay text: 'AGE'" in found.notes and "name it in `predictors`" in found.notes


@pytest.mark.parametrize("command", COMMANDS)
def test_a_named_predictor_goes_by_the_name_in_the_setting(tmp_path, command):
    path = save(tmp_path, {"Post Code": ["01234"], "E-Mail": ["a@example.org"]}, command)
    found = read(path, "postcode,email,age", command)
    assert found.attributes == [{"postcode": "01234", "email": "a@example.org"}]
    assert "names 'age', but no column" in found.notes and "Predictors: 'email', 'postcode'." in found.notes


@pytest.mark.parametrize("op", ["!=", "not_contains"])
def test_a_cell_that_could_be_either_of_two_words_in_the_rules_is_refused(tmp_path, op):
    rules = [("holds", op, "gold"), ("holds", op, "Gold")]
    found = read(save(tmp_path, {"holds": ["gold", "Gold"]}), rules=rules)
    assert [json.dumps(own["holds"]).strip('[]"') for own in found.attributes] == ["gold", "Gold"]
    with pytest.raises(BadInput, match=r"'GOLD'.*any of several words"):
        read(save(tmp_path, {"holds": ["gold", "GOLD"]}), rules=rules)


def test_columns_with_a_meaning_are_no_predictors_and_none_means_none(tmp_path):
    path = save(tmp_path, {"score.a": [0.5], "candidates": ["a"], "age": [30], "blank": ["NA"]})
    assert read(path)[:2] == ([{"age": 30}], {"blank": "empty"})
    assert read(path, "none") == ([{}], {}, "Columns not used: 'age', 'blank'.")


@pytest.mark.parametrize("header", ["Post Code", "POSTCODE", "attributes.post-code", "Attributes_Póst.Code"])
def test_an_exclusion_holds_however_the_header_is_spelled(tmp_path, header):
    found = read(save(tmp_path, {header: ["AB1"], "age": [30]}), "all,-post_code,-gendr")
    assert found.attributes == [{"age": 30}]
    assert "excludes 'gendr', but no column" in found.notes


def test_a_rule_keeps_its_spelling_and_strictness_but_cannot_undo_an_exclusion(tmp_path):
    path, rules = save(tmp_path, {"post code": ["AB1"]}), [("postCode", "=", "AB1")]
    assert read(path, "post_code", rules=rules).attributes == [{"postCode": "AB1", "post_code": "AB1"}]
    assert "Predictors: none" in read(path, "all,-postcode", rules=rules).notes
    assert "Predictors: none" in read(path, "all,-post_code", rules=rules).notes
    with pytest.raises(BadInput, match="'old' is not a plain number"):
        read(save(tmp_path, {"age": [30, 40, "old"]}), rules=[("age", ">", 17)])


TYPED = [
    (["01234", "12345", "-"], ["01234", "12345", None]),
    (["012", "1.5", "-2"], ["012", 1.5, -2]),
    (["+5", "1e3", "1e999"], [5, 1000, "1e999"]),
    (["\uff11\uff0e\uff15", "2", "3"], [1.5, 2, 3]),
    (["1", "0", "1.0"], [1, 0, 1]),
    (["Y", "n", "1"], [True, False, True]),
    (["TRUE", "false", "maybe"], [True, False, "maybe"]),
    (["F", "F", "M"], ["F", "F", "M"]),
    (["F", "F", "?"], ["F", "F", None]),
    (["NO", "NO", "SE"], ["NO", "NO", "SE"]),
    (["1,234.5", "1,000", "#REF!"], [1234.5, 1000, None]),
    (["a", "b\u200b", "7"], ["a", "b", "7"]),
    (['["a", 1, null]', "[]", "[draft]"], [["a", "1"], [], "[draft]"]),
]


def test_most_cells_decide_a_type_and_the_others_stay_as_they_are(tmp_path):
    found = read(save(tmp_path, {f"x{n}": cells for n, (cells, _) in enumerate(TYPED)})).attributes
    for n, (_, expected) in enumerate(TYPED):
        assert as_json([own.get(f"x{n}") for own in found]) == as_json(expected)


def spelled(value, mark, style):
    if value is None:
        return ["", "NULL", "n/a"][style]
    if isinstance(value, bool):
        return [("false", "true"), ("No", "Yes"), ("N", "Y")][style][value]
    if isinstance(value, str):
        return value
    text = f"{value:,.2f}" if style else str(value)
    return text.translate(str.maketrans(",.", ".,")) if mark == "comma" else text


def filled(values, size):
    return st.lists(values, min_size=size, max_size=size)


NUMBERS = st.integers(-(10**9), 10**9).map(lambda cents: cents / 100 if cents % 100 else cents // 100)
WORDS = st.text("abcé'\"\\;,{", min_size=1, max_size=6)
COLUMNS = st.one_of(
    *(
        filled(st.none() | own, 5)
        for own in (NUMBERS, st.booleans(), WORDS, st.from_regex(r"\A0[0-9]{1,5}\Z"))
    ),
    st.tuples(NUMBERS, NUMBERS, WORDS, NUMBERS, st.none()).flatmap(st.permutations),
)


@settings(max_examples=20)
@given(
    st.lists(st.tuples(COLUMNS, st.integers(0, 2)), min_size=1, max_size=8),
    st.sampled_from(["point", "comma"]),
)
def test_values_come_back_however_they_were_spelled(tmp_path_factory, columns, mark):
    cells = {f"x{n}": [spelled(v, mark, style) for v in own] for n, (own, style) in enumerate(columns)}
    path = save(tmp_path_factory.mktemp("typed"), cells, separator=";" if mark == "comma" else ",")
    expected = [
        {f"x{n}": own[row] for n, (own, _) in enumerate(columns) if own[row] is not None} for row in range(5)
    ]
    assert as_json(read(path).attributes) == as_json(expected)


def test_an_unsure_decimal_mark_is_settled_by_another_column_or_refused(tmp_path):
    path = save(tmp_path, {"x": ["1.234"], "y": ["0,5"]}, separator=";")
    assert read(path).attributes == [{"x": 1234, "y": 0.5}]
    path = save(tmp_path, {"x": ["1.234"]}, separator=";")
    with pytest.raises(BadInput, match="give --decimal"):
        read(path)
    assert read(path, decimal="point").attributes == [{"x": 1.234}]


@pytest.mark.parametrize("ending", ["parquet", "jsonl"])
def test_typed_files_keep_their_lists_and_may_hold_attributes_in_an_object(tmp_path, ending):
    row = """SELECT 'c' AS id, ['tv', 'web'] AS owns, 1.234::DOUBLE AS rate, true AS member, {'gender': 'F'} AS extra,
        {'Age': 30, 'Post Code': 'AB1'} AS attributes"""
    duckdb.connect().execute(f"COPY ({row}) TO '{tmp_path}/t.{ending}'")
    found = read(tmp_path / f"t.{ending}", "all,-post_code", decimal="comma")
    assert as_json(found.attributes) == as_json(
        [{"owns": ["tv", "web"], "rate": 1.234, "member": True, "age": 30}]
    )
    assert found.left_out == {"attributes.Post Code": "excluded", "extra": "nested"}


def test_identifiers_are_known_by_header_or_by_content(tmp_path):
    rng, rows = random.Random(1), range(60)
    identifiers = {
        "FIRST NAME": [rng.choice(["Ann", "Bob"]) for _ in rows],
        "branchId": [n % 9 for n in rows],
        "account_no": [n % 9 for n in rows],
        "a": [f"p{n % 5}@example.org" for n in rows],
        "b": [f"+44 20 7946 000{n % 5}" for n in rows],
        "c": [f"{n % 5 + 1} High Street" for n in rows],
        "d": [f"K-{n}" for n in rows],
        "e": [rng.randrange(10**9, 10**10) for _ in rows],
        "f": list(rows),
    }
    others = {
        "income": rng.sample(range(20_000, 90_000), 60),
        "balance": [rng.random() for _ in rows],
        "email": [rng.choice(["yes", "no"]) for _ in rows],
        "paid": [n % 9 for n in rows],
        "plan_name": [f"plan {n % 25}" for n in rows],
        "joined": [f"2026-01-1{n % 9}" for n in rows],
    }
    found = read(save(tmp_path, identifiers | others))
    assert found.left_out == dict.fromkeys(identifiers, "identifier")
    assert found.attributes[0].keys() == others.keys()


def test_a_history_keeps_no_column_that_knows_the_outcome(tmp_path):
    rows = range(90)
    known_later = {
        "Revenue": list(rows),
        "basket": [9.5 if n % 6 == 2 else "0.00" for n in rows],
        "coupon": ["web" if n % 3 == 2 else "" for n in rows],
        "clicked": [n % 2 for n in rows],
        "rank": [1 for _ in rows],
    }
    columns = {"customer_id": [f"c{n % 30}" for n in rows], "login": [f"u{n % 30}" for n in rows]}
    path = save(tmp_path, known_later | columns | {"annual_spend": [n % 7 for n in rows]}, "history")
    found = read(path, command="history")
    assert found.left_out == dict.fromkeys(known_later, "hindsight") | {"login": "identifier"}
    assert found.attributes[0].keys() == {"annual_spend"}
    assert read(path, "revenue", "history").attributes[0].keys() == {"revenue"}


def test_an_impression_has_the_attributes_of_the_row_that_opens_it(tmp_path):
    (tmp_path / "t.csv").write_text(
        """pySubjectID,pyName,pyChannel,pyOutcome,pxInteractionID,pxRank,pyPropensity,ModelControlGroup,Balance
        c1,Gold,Email,Clicked,r1,1,0.1,Test,999
        c1,Gold,Email,Impression,r1,1,0.1,Test,10
        c2,Gold,Email,Impression,r2,2,0.2,Test,20"""
    )
    found = read(tmp_path / "t.csv", command="history")
    assert found.attributes == [{"balance": 10}, {"balance": 20}]
    assert found.left_out == dict.fromkeys(("pxRank", "pyPropensity", "ModelControlGroup"), "bookkeeping")


@pytest.mark.parametrize("setting", ["all", "age,rank,priority"])
def test_a_campaigns_own_columns_are_never_attributes(tmp_path, setting):
    own = {name: [1] for name in OFFER_COLUMNS if not name.endswith("_id")} | {
        "group": ["model"],
        "age": [30],
    }
    assert read(save(tmp_path, own, "impressions"), setting, "impressions").attributes == [{"age": 30}]


def test_impressions_without_columns_of_their_own_miss_no_predictor(tmp_path):
    assert read(save(tmp_path, {"group": ["model"]}, "impressions"), "age", "impressions") == ([{}], {}, "")


def test_columns_add_to_a_messages_own_attributes(tmp_path):
    columns = {"attributes": ['{"plan": "NA", "age": 1}', ""], "age": [30, ""], "attributes.Other": ["", 2]}
    found = read(save(tmp_path, columns, "requests"), "age,plan", "requests")
    assert found.attributes == [{"plan": "NA", "age": 30}, {"Other": 2}]
    with pytest.raises(BadInput, match="column 'age' is not a field"):
        read(tmp_path / "t.csv", "plan", "requests")


def test_predictors_do_not_change_the_order_in_which_a_campaign_serves(tmp_path):
    path, action = (
        save(tmp_path, {"age": [n % 9 for n in range(50)]}),
        Action("a", "email", "outbound", "active"),
    )
    served = []
    for setting in ("none", "age"):
        with open_source(path) as source:
            batches = Customers(source, [action], "email", None, read_predictors(setting)).requests("run")
            served.append([json.loads(value)["customer_id"] for batch in batches for value in batch])
    assert served[0] == served[1] != sorted(served[0])


def test_700_columns_are_read(tmp_path):
    columns = {f"x{n // 30}_{n % 30}": [n, n + 0.5] if n % 2 else ["a", "b"] for n in range(700)}
    found = read(save(tmp_path, columns))
    assert found.attributes == [{name: own[row] for name, own in columns.items()} for row in range(2)]
    assert "and 688 more" in found.notes


@pytest.mark.parametrize(
    ("columns", "said"),
    [
        ({f"x{n}": [1] for n in range(1_001)}, "1,001 columns of attributes, and a message takes 1,000"),
        ({"age": [1], "notes": ["x" * 600_000]}, "row 2, column 'notes'.* 500,000 bytes"),
        ({"owns": [json.dumps(["a"] * 1_001)]}, "row 2, column 'owns'.* over 1,000 items"),
        ({"Fee $": [1], "Fee %": [2]}, "more than one column is named 'fee'"),
        ({"customer_id": ["c", "c"], "age": [1, 2]}, "also in row 2, with other values"),
    ],
)
def test_a_refusal_names_the_cause(tmp_path, columns, said):
    with pytest.raises(BadInput, match=said):
        read(save(tmp_path, columns))
