"""The one reader of tables: CSV, JSON and Parquet.

It loads the cells as text into the DuckDB table `cells`, whose `n` numbers the rows. The modules `cells`,
`ids` and `times` give SQL for a column's values, and a command streams the result of its query in batches.
"""

import csv
import re
import shutil
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import duckdb

from engine.errors import BadInput
from engine.files.footers import last_line_remark
from engine.files.scratch import first_line, literal
from engine.files.source import Source
from engine.files.typed import Fields, field_names, field_texts, json_fields, parquet_fields

FORMULA = r"'*(?:\s*[=+\-@＝＋－＠]|[\t\r])"  # noqa: RUF001
"""How a cell starts if the writer puts an apostrophe before it. The reader takes that one away again."""

Names = tuple[str, ...]
"""The names that one column may go by, the usual one first."""

_TITLE_LINES = 100
_LINE_CHARACTERS = 2_000_000
_BLANKS = " \t\xa0\u3000"

csv.field_size_limit(_LINE_CHARACTERS)


class MissingColumn(BadInput):
    pass


class Column(NamedTuple):
    name: str
    sql: str
    """The cell's text, or NULL where it is empty."""


def key(name: str) -> str:
    """What is left of a name without letter case, spaces and punctuation: `Customer ID` is `customer_id`."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", name).casefold()))


def some(names: Sequence[str], most: int = 12) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(repr(name[:100]) for name in names[:most]) + rest


class Table:
    """The header is the first row with the `required` columns. `keep` picks which others are loaded."""

    def __init__(
        self, source: Source, required: Sequence[Names], keep: Callable[[str], bool] = lambda _: True
    ) -> None:
        self.name, self.spelling, self.db = source.name, source.spelling, source.space.db
        self.folder = source.space.folder
        self.separator: str | None = None
        self._source, self._required, self._keep = source, required, keep
        self._body, self._header_row = self.folder / "body.csv", 0
        self.header: list[str] = []
        self.columns: list[Column] = []
        self.numbers: set[Column] = set()
        """Columns that the file itself types as numbers."""
        self._unit = "item" if source.is_json else "row"
        try:
            if source.is_parquet:
                self._load_typed(parquet_fields(source))
            elif source.is_json:
                self._load_typed(json_fields(source, key, [names[0] for names in required]))
            else:
                self._load_csv()
        except (duckdb.InvalidInputException, duckdb.ConversionException, csv.Error) as error:
            raise self._unreadable(error) from None
        self.rows: int = self.one("SELECT count(*) FROM cells")[0]

    def find(self, *names: str) -> Column | None:
        """The column with the first of these names that any has."""
        for name in names:
            alike = [column for column in self.columns if key(column.name) == key(name)]
            if len(alike) > 1 and len(alike := [column for column in alike if column.name == name]) != 1:
                raise BadInput(f"{self.name}: more than one column is named {name!r}: rename or remove one")
            if alike:
                return alike[0]
        return None

    def column(self, *names: str) -> Column:
        if not (found := self.find(*names)):
            listed = ", ".join(repr(name[:40]) for name in self.header[:40] if name)
            raise MissingColumn(
                f"{self.name} has no column {' or '.join(map(repr, names))}; its columns are {listed}"
            )
        return found

    def unused(self, used: Iterable[Column | None]) -> list[str]:
        """The names of all other columns. The user is told, since one may be a column under a wrong name."""
        taken = {column.name for column in used if column}
        if others := [name for name in self.header if name and name not in taken]:
            self.spelling.notify(f"Columns not used: {some(others, 60)}.")
        return others

    def spread(self, name: str) -> None:
        """If the column with this name holds JSON objects, put a column like `name.field` for each field instead."""
        if not (whole := self.find(name)):
            return
        objects = f"CASE WHEN prefix({whole.sql}, '{{') AND json_valid({whole.sql}) THEN {whole.sql} END"
        if not (fields := field_names(self.db, f"(SELECT n, {objects} AS json FROM cells)", self.name)):
            return
        self.refuse(whole, f"{objects} IS NULL AND lower({whole.sql}) != 'null'", "is not a JSON object")
        added = [Column(f"{name}.{field}", f"c{at}") for at, field in enumerate(fields, len(self.header))]
        self._source.space.make_room(len(self.columns) + len(added))
        texts = ", ".join(f"nullif(texts[{at}], '') AS {column.sql}" for at, column in enumerate(added, 1))
        self.db.execute(
            f"""CREATE OR REPLACE TABLE cells AS SELECT * EXCLUDE (texts), {texts}
            FROM (SELECT *, {field_texts(objects, fields)} AS texts FROM cells)"""
        )
        self.header = ["" if own == whole.name else own for own in self.header] + [c.name for c in added]
        self.columns = [column for column in self.columns if column != whole] + added
        self.numbers.update(added)

    def one(self, query: str) -> tuple[Any, ...]:
        """The query's first row; empty if it has none."""
        return self.db.execute(query).fetchone() or ()

    def batches(self, query: str, size: int = 10_000) -> Iterator[list[tuple[Any, ...]]]:
        with self.db.cursor() as cursor:
            cursor.execute(query)
            while batch := cursor.fetchmany(size):
                yield batch

    def refuse(self, column: Column, condition: str, cause: str) -> None:
        """Raise for the first cell of the column that meets the SQL condition."""
        if fault := self.fault(column, condition, cause):
            raise BadInput(fault)

    def fault(self, column: Column, condition: str, cause: str) -> str | None:
        if not (found := self.one(f"SELECT n, {column.sql} FROM cells WHERE {condition} LIMIT 1")):
            return None
        value = "the cell" if found[1] is None else repr(found[1][:60])
        return f"{self.place(found[0])}, column {column.name!r}: {value} {cause}"

    def place(self, n: int) -> str:
        return f"{self.name}, {self._unit} {self.row(n)}"

    def row(self, n: int) -> int:
        """The number that a spreadsheet shows for a row. It reads the file again, so keep it for messages."""
        if self.separator is None:
            return n
        with self._body.open(encoding="utf-8") as body:
            records = enumerate(csv.reader(body, delimiter=self.separator), self._header_row + 1)
            return next(islice((row for row, record in records if record), n - 1, None), n)

    def _load_typed(self, fields: Fields) -> None:
        self._name_columns(fields.names)
        places = {column: int(column.sql[1:]) for column in self.columns}
        self.db.execute(f"CREATE TABLE cells AS {fields.query(list(places.values()))}")
        self.numbers = {column for column, place in places.items() if fields.numeric[place]}

    def _load_csv(self) -> None:
        with self._source.text() as text, self._body.open("w", encoding="utf-8", newline="") as body:
            head = [text.readline(_LINE_CHARACTERS) for _ in range(_TITLE_LINES)]
            body.writelines(head[self._find_header(head) :])
            shutil.copyfileobj(text, body)

        # A spare column shows the rows that are too long; NULL shows those that are too short.
        width = len(self.header)
        raw = [f"r{place}" for place in range(width + 1)]
        last = max(place for place, name in enumerate(self.header) if name)
        self.db.execute(
            f"""CREATE TABLE cells AS
            SELECT n, {", ".join(f"{_csv_text('r' + c.sql[1:])} AS {c.sql}" for c in self.columns)},
                r{last} IS NULL AS short, {_any_text(raw[last + 1 :])} AS long
            FROM (SELECT row_number() OVER () AS n, * FROM read_csv(
                {literal(self._body)}, auto_detect = false, header = false, delim = {literal(self.separator)},
                quote = '"', escape = '"', new_line = '\\n', null_padding = true, nullstr = chr(1),
                parallel = false, buffer_size = 8000000, columns = {dict.fromkeys(raw, "VARCHAR")}))
            WHERE CASE WHEN ascii(r0) BETWEEN 33 AND 126 THEN true ELSE {_any_text(raw)} END"""
        )
        self._check_rows()

    def _check_rows(self) -> None:
        remark = last_line_remark(self._body, str(self.separator))
        if remark and remark not in self.spelling.literal:
            place = self.place(self.one("SELECT coalesce(max(n), 1) FROM cells")[0])
            raise BadInput(f"{place} looks like a row of totals or a footer ({remark[:60]!r}): remove it")
        if found := self.one("SELECT n, short FROM cells WHERE short OR long LIMIT 1"):
            advice = (
                "fewer cells than the header: cut off, a footer, or an open quote?"
                if found[1]
                else self._too_long()
            )
            raise BadInput(f"{self.place(found[0])} has {advice}")
        again = " AND ".join(f"{column.sql} = {literal(column.name)}" for column in self.columns)
        if found := self.one(f"SELECT n FROM cells WHERE {again} LIMIT 1"):
            raise BadInput(f"{self.place(found[0])} repeats the header, as joined files do: remove it")

    def _find_header(self, head: list[str]) -> int:
        """Sets the separator and the columns, and returns how many lines come before the data."""
        keys = list(map(key, head))
        if not any(keys):
            raise BadInput(f"{self.name} is empty")
        mentions = [
            sum(any(key(name) in text for name in names) for names in self._required) for text in keys
        ]
        likely = [line for line, count in enumerate(mentions) if count == max(mentions) and keys[line]]
        refusals = []
        for line in likely[:5]:
            sample = self._body.with_name(f"header-{line}.csv")
            sample.write_text(head[line], "utf-8")
            sniffed = self.one(f"SELECT Delimiter FROM sniff_csv({literal(sample)}, header = false)")
            self.separator = sniffed[0]
            reader = csv.reader(head[line:], delimiter=str(self.separator), skipinitialspace=True)
            try:
                self._name_columns([re.sub(f"^'(?={FORMULA})", "", name).strip() for name in next(reader)])
            except BadInput as refusal:
                refusals.append((len(self.header), refusal))
                continue
            self._header_row = line + 1
            return line + reader.line_num
        raise max(refusals, key=lambda tried: tried[0])[1]

    def _name_columns(self, header: list[str]) -> None:
        self.header = header
        wanted = {key(name) for names in self._required for name in names}
        self.columns = [
            Column(name, f"c{place}")
            for place, name in enumerate(header)
            if name and (key(name) in wanted or self._keep(name))
        ]
        for names in self._required:
            self.column(*names)
        self._source.space.make_room(len(self.columns))

    def _too_long(self) -> str:
        return f"more cells than the header: put quotes around a cell that holds {self.separator!r}"

    def _unreadable(self, error: Exception) -> BadInput:
        if item := re.search(r"Malformed JSON .* in (?:line|record/value) (\d+): (.*)", first_line(error)):
            # DuckDB counts items, and names the one after the bad one.
            return BadInput(f"{self.name}, item {int(item[1]) - 1} is not JSON: {item[2].strip()}")
        line = re.search(r"CSV Error on Line: (\d+)", str(error))
        if not line:
            cause = re.sub(rf"{re.escape(str(self.folder))}[/\w.-]*", lambda _: self.name, first_line(error))
            return BadInput(f"{self.name} cannot be read as a table: {cause}")
        place = f"{self.name}, row {int(line[1]) + self._header_row}"
        if "Expected Number of Columns" in str(error):
            return BadInput(f"{place} has {self._too_long()}")
        if "Maximum line size" in str(error):
            return BadInput(
                f"{place} is longer than {_LINE_CHARACTERS:,} bytes, or opens a quote and never closes it"
            )
        return BadInput(f"{place} has a quote that is not closed, or text after a closing quote")


def _any_text(cells: list[str]) -> str:
    joined = f"concat({', '.join(cells)})"
    return f"CASE WHEN {joined} = '' THEN false ELSE trim({joined}, {literal(_BLANKS)}) != '' END"


def _csv_text(cell: str) -> str:
    """Trimmed and unescaped. Both are slow, so only cells that may need it pay."""
    escaped = literal(f"^'({FORMULA})")
    trimmed = rf"nullif(regexp_replace(trim({cell}, {literal(_BLANKS)}), {escaped}, '\1'), '')"
    plain = f"ascii({cell}) BETWEEN 40 AND 126 AND ascii({cell}[-1]) BETWEEN 33 AND 126"
    return f"CASE WHEN {plain} THEN {cell} WHEN {cell} != '' THEN {trimmed} END"
