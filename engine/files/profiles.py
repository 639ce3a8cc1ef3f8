"""What the cells of columns look like, counted. Types and identifiers are judged from these counts alone."""

from collections.abc import Sequence
from typing import NamedTuple

from engine.files import cells
from engine.files.scratch import literal
from engine.files.table import Column, Table

_CELLS_AT_ONCE = 500_000
"""A query for each column is slow on a wide file, and one for all needs too much memory on a long one."""
_CONTACT = "|".join(
    (
        r"[^@\s]@[^@\s]+\.\pL{2}",  # e-mail
        r"^\+\d([ ()./-]*\d){7,14}$|^\(?\d{3}\)?[ .-]\d{3}[.-]\d{4}$|^\(?0\d{2,4}\)?[ /]\d{3,4} ?\d{3,4}$",  # phone
        r"^\d+\pL?,? .* (street|st|road|rd|avenue|ave|lane|ln|drive|dr|boulevard|blvd)\b",
        r"^[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12,}$",  # a UUID or a hash
    )
)


class Rows(NamedTuple):
    """The rows that get attributes. All three fields are SQL."""

    customer: str
    source: str = "cells"
    positive: str = "false"


class Profile(NamedTuple):
    """Counts of rows, unless a field says otherwise. Missing cells count nowhere."""

    filled: int = 0
    values: int = 0
    """Different ones."""
    personal: int = 0
    """With a value that no other customer has."""
    contacts: int = 0
    """With an e-mail address, a phone number, a street address or a UUID."""
    numbers: int = 0
    """In either decimal style. Codes are none."""
    only_point: int = 0
    only_comma: int = 0
    unsure: int = 0
    """With a number that each style reads differently."""
    codes: int = 0
    digits: int = 0
    """With nothing but digits. The next three are about those cells."""
    shortest: int = 0
    longest: int = 0
    highest: float = 0
    flags: int = 0
    """With any spelling of a boolean, 1 and 0 too."""
    true_words: int = 0
    false_words: int = 0
    letters: int = 0
    """With `T` or `F`."""
    lists: int = 0
    objects: int = 0
    set_on_positives: int = 0
    """With a value other than zero or false."""
    set_on_others: int = 0


def profiles(table: Table, columns: Sequence[Column], rows: Rows) -> dict[Column, Profile]:
    found = dict.fromkeys(columns, Profile())
    step = max(1, _CELLS_AT_ONCE // max(table.rows, 2_048))
    for start in range(0, len(columns), step):
        some = columns[start : start + step]
        for place, *counts in table.db.execute(_query(table, some, rows)).fetchall():
            found[some[place]] = Profile._make(count or 0 for count in counts)
    return found


def _query(table: Table, columns: Sequence[Column], rows: Rows) -> str:
    """Each different cell of a column is looked at once."""
    is_set = f"word NOT IN {cells.FALSE} AND NOT regexp_full_match(cell, '[-+]?[0.,]+|\\[\\]')"
    conditions = {
        "filled": "true",
        "personal": "one_customer",
        "contacts": f"regexp_matches(word, {literal(_CONTACT)})",
        "numbers": "(point OR comma) AND NOT code",
        "only_point": "point AND NOT comma AND NOT code",
        "only_comma": "comma AND NOT point AND NOT code",
        "unsure": f"point AND comma AND {cells.has_unsure_mark(table, 'cell')}",
        "codes": "(point OR comma) AND code",
        "digits": "digits",
        "flags": f"word IN {cells.TRUE + cells.FALSE}",
        "true_words": f"word IN {cells.TRUE} AND NOT (point OR comma)",
        "false_words": f"word IN {cells.FALSE} AND NOT (point OR comma)",
        "letters": "word IN ('t', 'f')",
        "lists": cells.is_list("cell"),
        "objects": "CASE WHEN regexp_matches(cell, '^\\[?\\s*\\{') THEN json_valid(cell) END",
    }
    counts = {name: f"sum(rows) FILTER ({condition})" for name, condition in conditions.items()} | {
        "values": "count(*)",
        "shortest": "min(strlen(cell)) FILTER (digits)",
        "longest": "max(strlen(cell)) FILTER (digits)",
        "highest": "max(TRY_CAST(cell AS DOUBLE)) FILTER (digits)",
        "set_on_positives": f"sum(positives) FILTER ({is_set})",
        "set_on_others": f"sum(rows - positives) FILTER ({is_set})",
    }
    return f"""WITH long AS (
            SELECT unnest(range({len(columns)})) AS place, unnest([{", ".join(c.sql for c in columns)}]) AS written,
                hash({rows.customer}) AS customer, {rows.positive} AS positive FROM {rows.source}),
        different AS (
            SELECT place, {cells.tidy("written")} AS cell, count(*) AS rows, count_if(positive) AS positives,
                min(customer) = max(customer) AS one_customer
            FROM long WHERE written NOT NULL GROUP BY place, written),
        described AS (
            SELECT *, replace(lower(cell), ',0', '.0') AS word, {cells.is_code("cell")} AS code,
                {cells.spelled("cell", "point")} AS point, {cells.spelled("cell", "comma")} AS comma,
                regexp_full_match(cell, '\\d+') AS digits
            FROM different WHERE NOT {cells.marks_missing_text(table, "cell")})
        SELECT place, {", ".join(counts[field] for field in Profile._fields)} FROM described GROUP BY 1"""
