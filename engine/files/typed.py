"""Parquet and JSON, whose fields have names and types of their own, as cells of text."""

import shutil
from collections.abc import Callable
from typing import NamedTuple

import duckdb

from engine.errors import BadInput
from engine.files.scratch import literal
from engine.files.source import Source

_JSON_FIELDS = 2_000


class Fields(NamedTuple):
    names: list[str]
    numeric: list[bool]
    """For each, whether a point in it can only be a decimal point."""
    query: Callable[[list[int]], str]
    """SQL for the row number `n` and the text of the fields at these places, named like `c0`."""


def parquet_fields(source: Source) -> Fields:
    file = f"read_parquet({literal(source.path)})"
    names, kinds, *_ = zip(*source.space.db.execute(f"DESCRIBE FROM {file}").fetchall(), strict=True)

    def query(places: list[int]) -> str:
        texts = (f"nullif({_parquet_text(f'#{at + 1}', kinds[at])}, '') AS c{at}" for at in places)
        return f"SELECT row_number() OVER () AS n, {', '.join(texts)} FROM {file}"

    return Fields(list(names), [kind != "VARCHAR" for kind in kinds], query)


def json_fields(source: Source, key: Callable[[str], str], usual: list[str]) -> Fields:
    """Each object is a row, and may bring new fields. Names with one `key` are one field; `[]` has the `usual`."""
    path = source.space.folder / "body.json"
    with source.text() as text, path.open("w", encoding="utf-8") as body:
        shutil.copyfileobj(text, body)
    items = (
        f"(SELECT row_number() OVER () AS n, json FROM read_json_objects({literal(path)}, format = 'auto'))"
    )
    by_key: dict[str, list[str]] = {}
    for field in field_names(source.space.db, items, source.name) or usual:
        by_key.setdefault(key(field), []).append(field)
    spellings = list(by_key.values())

    def query(places: list[int]) -> str:
        wanted = [field for at in places for field in spellings[at]]
        texts = {field: f"texts[{number}]" for number, field in enumerate(wanted, 1)}
        cells = (
            f"nullif(coalesce({', '.join(texts[f] for f in spellings[at])}), '') AS c{at}" for at in places
        )
        extracted = f"SELECT n, {field_texts('json', wanted)} AS texts FROM {items}"
        return f"SELECT n, {', '.join(cells)} FROM ({extracted})"

    return Fields([alike[0] for alike in spellings], [True] * len(spellings), query)


def field_names(db: duckdb.DuckDBPyConnection, items: str, file_name: str) -> list[str]:
    """The fields of the objects that `items` gives as `n` and `json`."""
    found = db.execute(
        f"""SELECT field FROM (SELECT n, unnest(json_keys(json)) AS field FROM {items})
        GROUP BY 1 ORDER BY min(n), 1 LIMIT {_JSON_FIELDS + 1}"""
    ).fetchall()
    if len(found) > _JSON_FIELDS:
        raise BadInput(f"{file_name} has more than {_JSON_FIELDS:,} different fields")
    return [field for (field,) in found]


def field_texts(json: str, fields: list[str]) -> str:
    """SQL for a list of the texts of these fields of an object."""
    pointers = ", ".join(literal("/" + field.replace("~", "~0").replace("/", "~1")) for field in fields)
    return f"json_extract_string({json}, [{pointers}])"


def _parquet_text(cell: str, kind: str) -> str:
    if kind in ("DOUBLE", "FLOAT"):  # pandas turns whole numbers into these as soon as one is missing
        exact = 2**53 if kind == "DOUBLE" else 2**24
        whole = f"{cell} = floor({cell}) AND abs({cell}) <= {exact}"
        return (
            f"CASE WHEN {whole} THEN {cell}::BIGINT::VARCHAR WHEN NOT isnan({cell}) THEN {cell}::VARCHAR END"
        )
    nested = kind.endswith("]") or kind.startswith(("STRUCT", "MAP"))
    return f"to_json({cell})::VARCHAR" if nested else f"{cell}::VARCHAR"
