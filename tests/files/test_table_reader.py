import csv
import gzip
import json
from datetime import UTC, datetime

import duckdb
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from engine.files import cells, ids, times
from engine.files.source import Spelling, open_source
from engine.files.table import Table
from engine.files.writer import table_writer

CLEAN = "customer_id,town,spend\n007,Besançon,1234.5\n12345678901234567890,Münster,\n+4477,Orléans,-0.25\n"
ROWS = [("007", "Besançon", 1234.5), ("12345678901234567890", "Münster", None), ("+4477", "Orléans", -0.25)]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def read(path, readings, **spelling):
    with open_source(path, Spelling(**spelling)) as source:
        table = Table(source, [(name,) for name in readings])
        values = ", ".join(reading(table, table.column(name)) for name, reading in readings.items())
        return [row for batch in table.batches(f"SELECT {values} FROM cells", 2) for row in batch]


def customers(tmp_path, content, **spelling):
    path = tmp_path / "it's [1].csv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    readings = {"customer_id": ids.identifier, "town": ids.identifier, "spend": cells.number}
    return read(path, readings, **spelling)


def column(tmp_path, reading, texts, separator=";", **spelling):
    with (tmp_path / "t.csv").open("w", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([("id", "x"), *enumerate(texts)])
    return [value for (value,) in read(tmp_path / "t.csv", {"x": reading}, **spelling)]


SAVED = {
    "clean": CLEAN,
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "decimal commas": EUROPEAN,
    "thousands": EUROPEAN.replace("1234,", "1.234,"),
    "tabs, as Excel's Unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "BOM and mixed line ends": CLEAN.replace("\n", "\r\n", 2).encode("utf-8-sig"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "Windows": EUROPEAN.encode("cp1252"),
    "title": "Customer ID, town and spend\n\n" + EUROPEAN,
    "padded title": "Week 1,,\n,,\n" + CLEAN,
    "sep line": "sep=;\n" + EUROPEAN,
    "empty rows": CLEAN.replace("\n+", "\n\n,,\n  \n+") + ",,\n\n",
    "header in words": CLEAN.replace("customer_id,town", "Customer ID ,TOWN"),
    "spaces and quotes": CLEAN.replace(",", ", ").replace("Münster", '"Münster"'),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "NA": CLEAN.replace("Münster,", "Münster,NA"),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, way):
    assert customers(tmp_path, SAVED[way]) == ROWS


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("Title\n\n" + CLEAN + "\n9,Lyon,12 kg\n", "row 8, column 'spend': '12 kg' is not a plain number"),
        (CLEAN + "9,Lyon,inf\n", "row 5, column 'spend'"),
        (CLEAN + ",Lyon,1\n", "row 5, column 'customer_id': the cell is empty"),
        (CLEAN + "1.23457E+15,Lyon,1\n", "row 5.*a spreadsheet has rounded"),
        (CLEAN + "9,Ly", "row 5 has fewer cells"),
        (CLEAN + "9,Lyon,1,5\n", "row 5 has more cells"),
        (CLEAN + "\n9,Lyon,1,5,6,7\n", "row 6 has more cells"),
        (CLEAN + '9,"Lyon,1\n10,Nice,2\n', "row 5 has .*quote"),
        (CLEAN + CLEAN, "row 5 repeats the header"),
        (CLEAN + "Total,,1234.25\n", "row 5 looks like a row of totals"),
        (CLEAN.replace("town", "city"), "no column 'town'; its columns are 'customer_id', 'city', 'spend'"),
        ("customer_id,town,spend,spend\n1,a,2,3\n", "more than one column is named 'spend'"),
        ("\n", "is empty"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "damaged gzip"),
        (b"\xd0\xcf\x11\xe0", "save the sheet as CSV"),
        (b"PAR1 cut off", "cannot be read as a table"),
    ],
)
def test_a_refusal_names_the_place_and_the_cause(tmp_path, content, said):
    with pytest.raises(ValueError, match=said):
        customers(tmp_path, content)


def test_an_accent_far_into_the_file_still_decides_the_encoding(tmp_path):
    content = CLEAN.replace("\n", "\n" + "1,Lyon,1\n" * 70_000, 1).encode("cp1252")
    assert customers(tmp_path, content)[-3:] == ROWS
    assert customers(tmp_path, "customer_id,town,spend\n1,Łódź,1".encode("cp1250"), encoding="cp1250") == [
        ("1", "Łódź", 1)
    ]


def test_a_number_with_two_readings_is_settled_by_its_column_or_by_the_user(tmp_path):
    with pytest.raises(ValueError, match=r"row 3, column 'x': '1\.234' .* --decimal"):
        column(tmp_path, cells.number, ["7", "1.234"])
    with pytest.raises(ValueError, match=r"row 3, column 'x': '2\.5' .* decimal comma"):
        column(tmp_path, cells.number, ["1,5", "2.5"])
    assert column(tmp_path, cells.number, ["1.234"], decimal="comma") == [1234]
    assert column(tmp_path, cells.number, ["1.234", "0,5", "1 000"]) == [1234, 0.5, 1000]
    assert column(tmp_path, cells.number, ["1.234", "0.500"]) == [1.234, 0.5]
    assert column(tmp_path, cells.number, ["1.234", "1e3"], separator=",") == [1.234, 1000]


def test_times_in_any_usual_spelling(tmp_path):
    time_ms = int(datetime(2026, 3, 14, 15, 9, tzinfo=UTC).timestamp() * 1000)
    same = ["2026-03-14 15:09:00", "2026-03-14T15:09Z", "2026-03-14T20:39:00+0530", "2026/3/14 15:09"]
    same += ["14.03.2026 15:09", "3/14/2026 3:09 PM", "14 Mar 2026 15:09:00", "20260314T150900.000 GMT"]
    same += [str(time_ms), str(time_ms // 1000)]
    assert column(tmp_path, times.time_ms, same) == [time_ms] * len(same)
    local = ["14/03/2026 16:09", "2026-03-14 16:09", "2026-03-14T15:09:00Z", "20260314T150900.000 GMT"]
    assert column(tmp_path, times.time_ms, local, timezone="Europe/Paris") == [time_ms] * 4
    with pytest.raises(ValueError, match=r"row 2, column 'x': '01/02/2026' .* --dates"):
        column(tmp_path, times.time_ms, ["01/02/2026"])
    february = column(tmp_path, times.time_ms, ["2026-02-01"])
    assert column(tmp_path, times.time_ms, ["01/02/2026"], dates="day-first") == february
    assert column(tmp_path, times.time_ms, ["01/02/2026", "13/02/2026"])[:1] == february
    for bad in ("01/02/26", "46000", "2026-02-30", "infinity"):
        with pytest.raises(ValueError, match="is not a time"):
            column(tmp_path, times.time_ms, [bad])


def test_parquet_types_read_as_their_text_would(tmp_path):
    select = "SELECT 12345678901::DOUBLE AS id, 1.234 AS x, TIMESTAMP '2026-01-01' AS t, [{'a': 1}] AS j"
    duckdb.connect().sql(select).to_parquet(str(tmp_path / "t.parquet"))
    readings = {"id": ids.identifier, "x": cells.number, "t": times.time_ms, "j": cells.json}
    [(*plain, nested)] = read(tmp_path / "t.parquet", readings)
    assert (plain, json.loads(nested)) == (["12345678901", 1.234, 1767225600000], [{"a": 1}])


IDS = st.text("=+-@'\",; \t\n07aé＝", min_size=1, max_size=5).map(str.strip)  # noqa: RUF001
IDS = IDS.filter(lambda text: text not in ("", "-", "--"))


@settings(max_examples=5, deadline=None, derandomize=True, phases=[Phase.generate])
@given(texts=st.lists(IDS, min_size=100, max_size=200))
@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "t.parquet"])
def test_written_ids_come_back_unchanged_and_never_run_as_formulas(tmp_path_factory, name, texts):
    path, texts = tmp_path_factory.mktemp("out") / name, [*texts, "+4477", "'+4477", "=1+1", "007"]
    with table_writer(path, {"id": "VARCHAR", "x": "DOUBLE"}) as write:
        write([{"id": text, "x": -0.1} for text in texts])
    assert read(path, {"id": ids.identifier, "x": cells.number}) == [(text, -0.1) for text in texts]
    if name == "t.csv":
        with path.open(newline="") as file:
            assert not [row for row in csv.reader(file) if row[0].lstrip()[0] in "=+-@"]


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (path := tmp_path / "t.csv").write_text("old")
    with pytest.raises(KeyboardInterrupt), table_writer(path, {"id": "VARCHAR"}) as write:
        write([{"id": "1"}])
        raise KeyboardInterrupt
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("t.csv", "old")]


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "t.parquet"])
def test_a_table_that_is_written_in_parts_is_whole_and_in_order(tmp_path, name):
    texts = [f"{number:0200}" for number in range(50_000)]
    with table_writer(tmp_path / name, {"id": "VARCHAR"}) as write:
        for start in range(0, len(texts), 5_000):
            write([{"id": text} for text in texts[start : start + 5_000]])
    assert read(tmp_path / name, {"id": ids.identifier}) == [(text,) for text in texts]


@pytest.mark.parametrize(("town", "encoding"), [("Lyon", "ascii"), ("Orléans", "utf-8"), ("Lyon", "utf-16")])
def test_only_a_guessed_encoding_is_mentioned(tmp_path, town, encoding):
    notes = []
    content = f"customer_id,town,spend\n1,{town},1\n".encode(encoding)
    assert customers(tmp_path, content, notify=notes.append) == [("1", town, 1)] and not notes
