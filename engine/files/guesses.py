"""Attributes from columns that no schema describes. Most cells decide a column's type, and any other stays text."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Literal

import msgspec

from engine.files import cells
from engine.files.profiles import Profile
from engine.files.scratch import literal
from engine.files.table import Column, Table, some

Kind = Literal["point", "comma", "boolean", "text", "checked"]
"""The first two are numbers. `checked` is text whose missing values have been taken out already."""


def guess_kinds(table: Table, profiles: Mapping[Column, Profile]) -> dict[Column, Kind]:
    kinds: dict[Column, Kind] = {}
    file_style: cells.Style | None = None
    mixed = []
    for column, profile in profiles.items():
        if _holds_booleans(profile):
            kinds[column] = "boolean"
        elif not holds_numbers(profile):
            kinds[column] = "text"
        else:
            if not (style := _own_style(table, column, profile)):
                style = file_style = file_style or cells.decimal_style(table, column)
            kinds[column] = style
            if profile.numbers < profile.filled or (
                profile.only_comma if style == "point" else profile.only_point
            ):
                mixed.append(column.name)
    if mixed:
        table.spelling.notify(f"Columns of numbers with some other cells, which stay text: {some(mixed)}.")
    return kinds


def holds_numbers(profile: Profile) -> bool:
    """Beside 01234, the cell 12345 is a code too; beside 12.5, it is 01234 that is out of place."""
    all_codes = profile.codes and not (profile.only_point or profile.only_comma or profile.unsure)
    return 2 * profile.numbers >= profile.filled and not all_codes


def object_sql(table: Table, attributes: Mapping[str, tuple[Column, Kind]]) -> str:
    """SQL for a row's attributes as the text of a JSON object, less the missing ones; NULL if that is all.

    Columns of one kind share one expression, so that the query stays small however wide the file is.
    """
    by_kind = defaultdict[Kind, dict[str, str]](dict)
    for name, (column, kind) in attributes.items():
        by_kind[kind][literal(msgspec.json.encode(name).decode() + ":")] = column.sql
    parts = []
    for kind, own in by_kind.items():
        tidied = "cell" if kind == "checked" else cells.tidy("cell")
        seen = f"list_transform([{', '.join(own.values())}], lambda cell: {tidied})"
        field = f"[{', '.join(own)}][place] || ({_value(table, kind)})::VARCHAR"
        fields = f"list_transform({seen}, lambda cell, place: {field})"
        parts.append(f"list_aggregate({fields}, 'string_agg', ',')")
    return f"'{{' || nullif(concat_ws(',', {', '.join(parts)}), '') || '}}'"


def _holds_booleans(profile: Profile) -> bool:
    """Ones and zeros alone are numbers, and `F` alone may be a gender."""
    words, both = profile.true_words + profile.false_words, bool(profile.true_words and profile.false_words)
    if profile.flags == profile.filled:
        return both or words > profile.letters
    return both and 2 * words > profile.filled


def _own_style(table: Table, column: Column, profile: Profile) -> cells.Style | None:
    """None if only the rest of the file can tell."""
    if column in table.numbers and not profile.only_comma and (profile.only_point or not profile.unsure):
        return "point"
    if table.spelling.decimal:
        return table.spelling.decimal
    if profile.only_comma > profile.only_point:
        return "comma"
    return "point" if profile.only_point or not profile.unsure else None


def _value(table: Table, kind: Kind) -> str:
    """SQL for `cell` as JSON."""
    if kind == "checked":
        return "to_json(cell)"
    items = "list_filter(json_extract_string(cell, '$[*]'), lambda item: item NOT NULL)"
    other = f"""CASE WHEN {cells.is_list("cell")} THEN to_json({items})
        WHEN NOT {cells.marks_missing_text(table, "cell")} THEN to_json(cell) END"""
    if kind == "text":
        return other
    if kind == "boolean":
        return f"coalesce(to_json({cells.either('cell', cells.TRUE, cells.FALSE)}), {other})"
    # A whole number is written without `.0`, as a live request would have it.
    value = cells.digits_as_number("cell", kind)
    mark = "." if kind == "point" else ","
    almost_json = rf"0|-?[1-9]\d{{0,14}}|-?(0|[1-9]\d{{0,14}})[{mark}]\d*[1-9]"
    is_number = f"{cells.spelled('cell', kind)} AND NOT {cells.is_code('cell')}"
    return f"""CASE WHEN regexp_full_match(cell, '{almost_json}') THEN replace(cell, ',', '.')
        WHEN {is_number} AND isfinite({value}) THEN regexp_replace({value}::VARCHAR, '\\.0$', '')
        ELSE ({other})::VARCHAR END"""
